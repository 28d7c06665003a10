"""`invoke`, `stream` and `batch`, and the threads behind them and behind sync nodes."""

import asyncio
import gc
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from bsp_async import END, START, RetryPolicy, Send, StateGraph

from .kit import PATIENCE, State, forever, in_a_row, logs, side_by_side, turns

PRELUDE = """
import asyncio, operator, os, signal, threading
from typing import Annotated, TypedDict
from bsp_async import START, Send, StateGraph

class State(TypedDict):
    total: Annotated[int, operator.add]

def fan_out(node, count):
    builder = StateGraph(State).add_node("a", node)
    return builder.add_conditional_edges(START, lambda s: [Send("a", {})] * count).compile()
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def output_of(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_invoke_runs_sync_and_async_nodes_alike():
    graph = side_by_side(a=logs("async"), b=lambda state: {"log": ["sync"]}).compile()
    assert graph.invoke({})["log"] == ["async", "sync"]


async def test_the_sync_api_works_inside_a_running_loop():
    loop = asyncio.get_running_loop()
    graph = in_a_row(a=logs("a")).compile()
    assert graph.invoke({})["log"] == ["a"]
    assert list(graph.stream({})) == [{"a": {"log": ["a"]}}]
    assert [result["x"] for result in graph.batch([{"x": 1}, {"x": 2}])] == [1, 2]
    assert asyncio.get_running_loop() is loop


def test_callers_on_many_threads_do_not_wait_for_each_other():
    barrier = threading.Barrier(20, timeout=PATIENCE)

    async def blocks_its_loop(state):
        barrier.wait()

    graph = in_a_row(a=blocks_its_loop).compile()
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(graph.invoke, [{"x": n} for n in range(20)]))
    assert [result["x"] for result in results] == list(range(20))


def test_what_a_node_bound_to_its_loop_still_works_in_the_next_call():
    async def note_loop(state):
        return {"log": [asyncio.get_running_loop()]}

    graph = in_a_row(a=note_loop).compile()
    assert graph.invoke({}) == graph.invoke({})


def test_a_sync_node_may_run_a_loop_of_its_own():
    graph = in_a_row(a=lambda state: asyncio.run(logs("a")(state))).compile()
    assert graph.invoke({})["log"] == ["a"]


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt])
def test_any_exception_reaches_the_caller_and_the_next_call_works(error, flavour):
    def fail(state):
        raise error

    with pytest.raises(error):
        side_by_side(a=flavour(fail), b=forever).compile().invoke({})
    assert in_a_row(a=logs("a")).compile().invoke({})["log"] == ["a"]


def test_leaving_a_sync_stream_waits_for_cleanup_and_starts_no_next_step():
    events = []

    async def hang(state):
        try:
            await forever()
        finally:
            await turns()
            events.append("cleaned up")

    builder = side_by_side(hang=hang, a=logs("a")).add_node("next", events.append)
    for _ in builder.add_edge("a", "next").compile().stream({}):
        break
    assert events == ["cleaned up"]


def test_a_sync_reader_gets_every_chunk_of_many_threads_through_a_small_buffer():
    def talk(name, writer):
        for number in range(50):
            writer((name, number))

    builder = StateGraph(State).add_node(talk)
    builder.add_conditional_edges(START, lambda state: [Send("talk", name) for name in "abcd"])
    chunks = list(builder.compile().stream({}, {"stream_buffer": 3}, stream_mode="custom"))
    in_order = sorted(chunks, key=lambda chunk: chunk[0])
    assert in_order == [(name, number) for name in "abcd" for number in range(50)]


@posix_only
@pytest.mark.parametrize(
    "call", ["graph.invoke({})", "list(graph.stream({}))", "asyncio.run(graph.ainvoke({}))"]
)
def test_ctrl_c_cancels_the_run_and_waits_for_its_cleanup(call):
    script = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    barrier = asyncio.Barrier(2)

    async def hang(state):
        try:
            if await barrier.wait():
                await asyncio.sleep(0.25)  # until the main thread has begun to wait
                signal.pthread_kill(threading.main_thread().ident, {signal.SIGINT.value})
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            print("cleaned")

    graph = fan_out(hang, 2)
    try:
        {call}
    except KeyboardInterrupt:
        print("interrupted", fan_out(lambda state: {{"total": 1}}, 2).invoke({{}})["total"])
    """
    assert output_of(script) == ["cleaned", "cleaned", "interrupted", "2"]


def test_the_thread_limit_holds_and_a_node_that_waits_on_a_child_does_not_count():
    script = """
    barrier, inside, most = threading.Barrier(2, timeout=20), [], []

    def leaf(state):
        inside.append(1)
        most.append(len(inside))
        barrier.wait()
        inside.pop()
        return {"total": 1}

    print(fan_out(leaf, 20).invoke({})["total"], max(most))
    graph = fan_out(lambda state: {"total": 1}, 3)
    for _ in range(3):
        graph = fan_out(lambda state, child=graph: child.invoke({}), 3)
    streamed = fan_out(lambda state: [*graph.stream({}, stream_mode="values")][-1], 2)
    print(graph.invoke({})["total"], streamed.invoke({})["total"])
    """
    assert output_of(script, BSP_ASYNC_MAX_THREADS="2") == ["20", "2", "81", "162"]


def test_a_sync_node_that_still_waits_for_a_thread_never_starts_after_a_cancel():
    script = """
    started, release = [], threading.Event()

    async def main():
        graph = fan_out(lambda state: started.append(1) or release.wait(20) and None, 5)
        run = asyncio.create_task(graph.ainvoke({}))
        while not started:
            await asyncio.sleep(0.001)
        run.cancel()
        for _ in range(20):
            await asyncio.sleep(0)
        release.set()
        await asyncio.wait([run])
        await fan_out(lambda state: None, 1).ainvoke({})

    asyncio.run(main())
    print(len(started))
    """
    assert output_of(script, BSP_ASYNC_MAX_THREADS="1") == ["1"]


@posix_only
def test_a_forked_child_can_run_graphs_and_a_half_read_stream_does_not_block_exit():
    script = """
    graph = fan_out(lambda state: {"total": 1}, 2)
    graph.invoke({})
    if (child := os.fork()) == 0:
        os._exit(graph.invoke({})["total"])
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    half_read = graph.stream({})
    next(half_read)
    """
    assert output_of(script, PYTHONWARNINGS="ignore::DeprecationWarning") == ["2"]


def _notes_thread(threads):
    return lambda state: threads.append(threading.current_thread())


@pytest.mark.parametrize(
    "call",
    [
        lambda graph: graph.invoke({}),
        lambda graph: list(graph.stream({})),
        lambda graph: list(graph.stream({}, stream_mode="values")),
    ],
)
def test_a_sync_node_that_runs_alone_runs_on_its_callers_thread(call):
    threads, db = [], sqlite3.connect(":memory:")
    child = in_a_row(inner=_notes_thread(threads)).compile()
    builder = in_a_row(
        first=lambda state: {"x": db.execute("select 1").fetchone()[0]},
        second=_notes_thread(threads),
        as_node=child,
        called=lambda state: child.invoke({}),
    )
    builder.add_node("retried", _notes_thread(threads), retry_policy=RetryPolicy())
    builder.add_conditional_edges("retried", lambda state: _notes_thread(threads)(state) or END)
    call(builder.add_edge("called", "retried").compile())
    db.close()
    assert threads == [threading.current_thread()] * 5


def test_one_that_may_be_left_behind_or_that_has_company_does_not():
    threads = []
    node = _notes_thread(threads)
    side_by_side(a=node, b=node).compile().invoke({})
    StateGraph(State).add_node("a", node, timeout=5).add_edge(START, "a").compile().invoke({})
    in_a_row(a=node).compile().batch([{}])
    list(in_a_row(a=node).compile().stream({}, stream_mode="custom"))
    assert len(threads) == 5
    assert threading.current_thread() not in threads


def test_graphs_that_call_graphs_do_not_fill_their_callers_stack():
    def deeper(state):
        return graph.invoke({"x": state["x"] + 1}) if state["x"] < 200 else {}

    graph = in_a_row(a=deeper).compile()
    assert graph.invoke({"x": 0})["x"] == 200


@posix_only
@pytest.mark.parametrize("call", ["graph.invoke({}, T)", "list(graph.stream({}, T))"])
def test_ctrl_c_in_a_node_on_the_callers_thread_cancels_the_run(call):
    script = f"""
    import time
    from bsp_async.checkpoint import InMemorySaver
    signal.signal(signal.SIGINT, signal.default_int_handler)
    T = {{"configurable": {{"thread_id": "t"}}}}

    def node(state):
        try:
            signal.raise_signal(signal.SIGINT)
            time.sleep(30)
        finally:
            print("cleaned")

    builder = StateGraph(State).add_node(node, error_handler=lambda state: print("handled"))
    graph = builder.add_edge(START, "node").compile(InMemorySaver())
    try:
        {call}
    except KeyboardInterrupt:
        print(graph.get_state(T).status, *graph.get_state(T).next)
    """
    assert output_of(script) == ["cleaned", "cancelled", "node"]


def test_under_gevent_a_sync_call_is_refused_at_once():
    script = """
    import warnings, gevent.monkey
    from bsp_async import NotSupportedError
    with warnings.catch_warnings(action="ignore"):
        gevent.monkey.patch_all()
    try:
        fan_out(lambda state: {"total": 1}, 2).invoke({})
    except NotSupportedError as error:
        print("gthread" in str(error))
    """
    assert output_of(script) == ["True"]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_router_that_has_blocked_once_stays_off_the_loop(fails):
    threads = []

    def router(state):
        threads.append(threading.current_thread())
        time.sleep(state["x"] / 100)
        if fails and state["x"]:
            raise OSError
        return END

    graph = StateGraph(State).add_conditional_edges(START, router).compile()
    gc.disable()  # a full collection would be blamed for the time
    try:
        await graph.abatch([{"x": 1}], return_exceptions=True)
    finally:
        gc.enable()
    for _ in range(3):
        await graph.ainvoke({"x": 0})
    assert [thread is threading.current_thread() for thread in threads] == [True, *[False] * 3]


async def test_a_cancel_count_that_one_call_left_does_not_reach_the_next():
    counts = []

    async def leaves_one(state):
        counts.append(asyncio.current_task().cancelling())
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        if len(counts) < 3:
            raise ConnectionError

    policy = RetryPolicy(initial_interval=0, max_attempts=2)
    builder = StateGraph(State).add_node(
        "a", leaves_one, retry_policy=policy, error_handler=leaves_one
    )
    await (
        builder.add_node("b", leaves_one)
        .add_edge(START, "a")
        .add_edge("a", "b")
        .compile()
        .ainvoke({})
    )
    assert counts == [0] * 4


def test_a_thread_with_tasks_pending_does_not_count_however_it_waits():
    script = """
    from concurrent.futures import ThreadPoolExecutor, as_completed
    from contextvars import copy_context
    from bsp_async import task

    leaf, inside, most = task(lambda: 1), [], []

    def waits(state):
        return {"total": sum(future.result() for future in as_completed([leaf(), leaf()]))}

    def through_own_thread(state):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, waits, state).result()

    def leaves(state):
        leaf()

    def counted(state):
        inside.append(1)
        most.append(len(inside))
        threading.Event().wait(0.01)
        inside.pop()

    for node in (waits, through_own_thread, leaves, counted):
        print(fan_out(node, 3).invoke({}).get("total", 0))
    print(max(most))
    """
    assert output_of(script, BSP_ASYNC_MAX_THREADS="1") == ["6", "6", "0", "0", "1"]
