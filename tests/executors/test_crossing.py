"""What crosses to a worker and back, what cannot, and what is refused as an executor."""

import errno
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError

import numpy
import pytest

from bsp_async import (
    ArgumentTypeError,
    InvalidGraphError,
    NotSupportedError,
    SerializationError,
    get_config,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from bsp_async.executors import Executor, ProcessExecutor
from tests.executors.kit import THREAD, Thing, fan, single
from tests.tail.clients import http_mock, with_urllib


@pytest.fixture
def connection():
    with socket.socket() as unconnected:
        yield unconnected


async def test_a_socket_in_the_state_is_named(remote, connection):
    graph = single(lambda state: None, remote)
    named = r"Node 'work'.* state\['value'\]\['db'\]\.mark is a socket"
    with pytest.raises(SerializationError, match=named):
        await graph.ainvoke({"value": {"db": Thing(connection)}})


async def test_a_socket_in_a_closure_is_named(processes, connection):
    with pytest.raises(SerializationError, match="function's variable 'connection' is a socket"):
        await single(lambda state: {"value": connection.fileno()}, processes).ainvoke({})


async def test_a_result_or_chunk_that_cannot_come_back_is_named(processes):
    with pytest.raises(SerializationError, match=r"Node 'work'.* result\['value'\] is a lock"):
        await single(lambda state: {"value": threading.Lock()}, processes).ainvoke({})
    graph = single(lambda state, writer: writer([threading.Lock()]), processes)
    with pytest.raises(SerializationError, match=r"a stream chunk\[0\] is a lock"):
        _ = [chunk async for chunk in graph.astream({}, stream_mode="custom")]


async def test_a_context_that_cannot_cross_fails_only_a_node_that_reads_it(processes, connection):
    given = {"context": {"db": connection}, "config": {"configurable": {"db": connection}}}
    skipping = single(lambda state, runtime: {"total": 1}, processes)
    assert (await skipping.ainvoke({}, **given))["total"] == 1
    with pytest.raises(SerializationError, match=r"context\['db'\] is a socket"):
        await single(lambda state, runtime: runtime.context, processes).ainvoke({}, **given)
    with pytest.raises(SerializationError, match=r"config\['configurable'\]\['db'\] is a socket"):
        await single(lambda state: get_config(), processes).ainvoke({}, **given)


async def test_metadata_that_cannot_cross_is_left_out(processes, connection):
    graph = single(lambda state, config: {"log": [*config["metadata"]]}, processes)
    result = await graph.ainvoke({}, {"metadata": {"db": connection, "user": ("ann",)}})
    assert "user" in result["log"] and "db" not in result["log"]


async def test_a_thread_pool_pickles_nothing(threads, connection):
    def work(state):
        return {"log": [state["value"], threading.current_thread().name]}

    same, thread = (await single(work, threads).ainvoke({"value": connection}))["log"]
    assert same is connection
    assert thread.startswith("ThreadPoolExecutor")


async def test_a_value_that_the_other_side_cannot_load_is_explained(processes):
    class Unloadable:
        def __reduce__(self):
            return __import__, ("a_module_that_is_missing",)

    with pytest.raises(SerializationError, match=r"state cannot be loaded on the worker.*missing"):
        await single(lambda state: None, processes).ainvoke({"value": Unloadable()})
    with pytest.raises(SerializationError, match=r"result cannot be loaded here.*missing"):
        await single(lambda state: {"value": Unloadable()}, processes).ainvoke({})


async def test_awkward_exceptions_keep_their_class_and_fields(processes):
    @dataclass(frozen=True, slots=True)
    class Frozen(Exception):
        code: int

    class Holding(OSError):
        def __init__(self, path):
            super().__init__(errno.EIO, "broken", path)
            self.lock, self.tries = threading.Lock(), 3

    def work(state):
        raise ExceptionGroup("both", [Frozen(code=7), Holding("/data")])

    with pytest.raises(ExceptionGroup) as caught:
        await single(work, processes).ainvoke({})
    frozen, holding = caught.value.exceptions
    assert frozen == Frozen(7)
    assert type(holding) is Holding
    assert (holding.errno, holding.filename, holding.tries) == (errno.EIO, "/data", 3)


async def test_an_error_leaves_behind_only_what_cannot_be_pickled(processes):
    class Response:
        def __init__(self):
            self.status, self.lock, self.itself = 503, threading.Lock(), self

    class Talkative(Exception):
        def __str__(self):
            return f"failed on {self.lock}"

    class Custom(Exception):
        def __reduce__(self):
            return Custom, ("its own way",), vars(self)

    def work(state):
        errors = [ValueError(), Talkative(), Custom(), Custom("as any other")]
        for error in errors:
            error.__cause__ = KeyError("why")
        errors[0].response, errors[0].details = Response(), {"held": [threading.Lock(), 7]}
        errors[0].lock = errors[1].lock = errors[3].lock = threading.Lock()
        raise ExceptionGroup("all", errors)

    with pytest.raises(ExceptionGroup) as caught:
        await single(work, processes).ainvoke({})
    plain, talkative, *custom = errors = caught.value.exceptions
    assert (type(plain.response), plain.response.status) == (Response, 503)
    assert plain.details["held"][1] == 7 and not hasattr(plain, "lock")
    assert str(talkative).startswith("failed on <unlocked")
    assert [str(error) for error in custom] == ["its own way", "as any other"]
    assert [error.__cause__.args for error in errors] == [("why",)] * 4


async def test_an_error_may_make_and_restore_itself_in_its_own_way(processes):
    class Group(ExceptionGroup):
        def __new__(cls, errors, code):
            made = super().__new__(cls, "failed", errors)
            made.code = code
            return made

    class Restored(Exception):
        def __setstate__(self, state):
            vars(self).update(state, lock=threading.Lock())

    class Packed(Restored):
        def __getstate__(self):
            return {"tries": self.tries + 1}

    def work(state):
        errors = [Restored(), Packed()]
        for error in errors:
            error.lock, error.tries = threading.Lock(), 1
        raise Group(errors, 3)

    with pytest.raises(Group) as caught:
        await single(work, processes).ainvoke({})
    assert (caught.value.message, caught.value.code) == ("failed", 3)
    assert [(e.tries, e.lock.locked()) for e in caught.value.exceptions] == [(1, False), (2, False)]


async def test_an_http_error_comes_home_from_a_node_and_from_a_plain_call(remote):
    with http_mock() as mock:
        url = mock.reply(503, b"busy", {"X-Id": "7"})
        with pytest.raises(HTTPError) as caught:
            await single(lambda state: with_urllib(url), remote).ainvoke({})
        for error in caught.value, remote.submit(with_urllib, url).exception():
            assert (error.status, error.headers["x-id"], error.read()) == (503, "7", b"busy")
            assert "in with_urllib" in error.__notes__[0]


async def test_a_large_value_is_pickled_once_and_loaded_once_by_each_worker(remote, board):
    def load(data):
        board.post("loaded")
        return data

    class Counted:
        def __reduce__(self):
            board.post("pickled")
            return load, (numpy.arange(1_500_000),)

    def work(payload):
        return {"total": int(payload["job"][0][payload["job"][1]])}

    table = Counted()
    graph = fan(work, remote, [{"job": (table, n)} for n in range(20)])
    assert (await graph.ainvoke({}))["total"] == 190
    assert len(board.read("pickled")) == 1
    assert len(board.read("loaded")) == len(set(board.read("loaded")))


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"rows": rows}])
async def test_a_list_is_pickled_once_although_each_task_has_a_copy(processes, board, wrap):
    class Counted:
        def __reduce__(self):
            return int, (board.post("pickled"),)

    payload = wrap([Counted(), *range(50_000)])
    assert (await fan(lambda _: {"total": 1}, processes, [payload] * 5).ainvoke({}))["total"] == 5
    assert len(board.read("pickled")) == 1


async def test_a_large_result_comes_back_whole(remote):
    graph = single(lambda state: {"value": numpy.arange(1e6).reshape(1000, -1).T}, remote)
    assert numpy.array_equal((await graph.ainvoke({}))["value"].T.ravel(), numpy.arange(1e6))


def test_a_script_with_no_main_guard_gets_its_own_classes_back():
    script = Path(__file__).with_name("script.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    assert (done.stdout.splitlines(), done.stderr) == (["started", "in a worker", "checked"], "")


class Inline:
    """The least that an executor can be."""

    def submit(self, fn, /, *args):
        future = Future()
        future.set_result(fn(*args))
        return future


async def test_anything_with_submit_is_an_executor():
    def work(state, writer):
        writer("chunk")
        return {"value": os.getpid()}

    assert isinstance(Inline(), Executor)
    stream = single(work, Inline()).astream({}, stream_mode=["custom", "updates"])
    assert [chunk async for _, chunk in stream] == ["chunk", {"work": {"value": os.getpid()}}]


async def test_a_worker_with_no_line_to_the_caller_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "bsp_async.executors._back_channel._listen", lambda: str(tmp_path / "nothing")
    )
    writing = single(lambda state, writer: writer(1) or writer(2), Inline())
    assert [chunk async for chunk in writing.astream({}, stream_mode="custom")] == [1, 2]
    asking = single(lambda state: interrupt("?"), Inline(), saver=InMemorySaver())
    with pytest.raises(NotSupportedError, match=r"interrupt\(\).*cannot reach the caller"):
        await asking.ainvoke({}, THREAD)


async def test_an_executor_that_breaks_the_protocol_is_named():
    class Forgetful:
        def submit(self, fn, /, *args):
            pass

    class Cancelling:
        def submit(self, fn, /, *args):
            future = Future()
            future.cancel()
            return future

    with pytest.raises(ArgumentTypeError, match="Node 'work''s executor returned a NoneType"):
        await single(lambda state: None, Forgetful()).ainvoke({})
    with pytest.raises(BrokenExecutor, match="Node 'work''s executor cancelled the call"):
        await single(lambda state: None, Cancelling()).ainvoke({})


def test_what_is_no_executor_is_refused(client, threads):
    for given, advice in [
        ("process", "a str, with no plain submit"),
        (ProcessExecutor, "Pass an instance"),
        (client, r"Wrap it: DaskExecutor\(client\)"),
    ]:
        with pytest.raises(ArgumentTypeError, match=advice):
            single(lambda state: None, given)
    with pytest.raises(InvalidGraphError, match="Give the executor to the subgraph's nodes"):
        single(single(lambda state: None, None), threads)
