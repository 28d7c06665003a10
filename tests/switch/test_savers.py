"""LangGraph's savers, with ours behind them."""

import asyncio
import copy
import gc
import operator
import os
import sqlite3
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import Annotated, TypedDict

import aiosqlite
import langgraph.graph
import langgraph.types
import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

import bsp_async
from bsp_async import START, CheckpointError, NotSupportedError, ThreadBusyError, checkpoint
from bsp_async.compat._savers import as_stored_by_langgraph, ours_for, switch_savers, theirs
from tests.switch.kit import recent


class State(TypedDict):
    n: int
    log: Annotated[list, operator.add]


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def counter(saver, engine=bsp_async):
    builder = engine.StateGraph(State).add_node("a", lambda state: {"log": [len(state["log"])]})
    return builder.add_edge(START, "a").compile(ours_for(saver) if engine is bsp_async else saver)


def pausing(saver, engine=bsp_async):
    types = bsp_async if engine is bsp_async else langgraph.types
    child = engine.StateGraph(State).add_node("ask", lambda state: {"n": types.interrupt("why?")})
    builder = engine.StateGraph(State).add_node("a", lambda state: {"log": ["a"]})
    builder.add_node("b", lambda state: {"log": ["b"]}).add_node("d", lambda state: None)
    builder.add_node("c", child.add_edge(START, "ask").compile())
    builder.add_edge(START, "a").add_edge("a", "b").add_edge("a", "c")
    builder.add_conditional_edges("a", lambda state: [types.Send("d", {"k": 1})])
    return builder.compile(ours_for(saver) if engine is bsp_async else saver)


async def run_on_langgraph(graph, value, config):
    if type(graph.checkpointer) in (SqliteSaver, PostgresSaver):
        return graph.invoke(value, config)
    return await graph.ainvoke(value, config)


async def listed(saver, config, **options):
    if type(saver) in (SqliteSaver, PostgresSaver):
        return list(saver.list(config, **options))
    return [item async for item in saver.alist(config, **options)]


def places(items):
    return [(item.config["configurable"]["thread_id"], item.metadata["step"]) for item in items]


def saver_threads():
    return {one for one in threading.enumerate() if one.name in ("bsp-sqlite", "bsp-leases")}


@pytest.fixture
def switch(monkeypatch):
    return lambda: switch_savers(partial(monkeypatch.setattr, raising=False))


@pytest.fixture(params=["memory", "sqlite", "async sqlite", "postgres", "async postgres"])
async def saver(request, tmp_path):
    kind, file = request.param, str(tmp_path / "threads.db")
    dsn = "postgres" in kind and request.getfixturevalue("postgres_dsn")
    async with AsyncExitStack() as stack:
        if kind == "memory":
            made = InMemorySaver()
        elif kind == "sqlite":
            made = stack.enter_context(SqliteSaver.from_conn_string(file))
        elif kind == "async sqlite":
            made = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(file))
        elif kind == "postgres":
            made = stack.enter_context(PostgresSaver.from_conn_string(dsn))
            made.setup()
        else:
            made = await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(dsn))
            await made.setup()
        yield made
        await ours_for(made).aclose()


def shape(item):
    """All but the ids, and the writes of a step that has ended, which we do not keep."""
    where = item.config["configurable"]
    writes = [
        (channel, [(type(one), one.value) for one in value] if "interrupt" in channel else value)
        for _, channel, value in item.pending_writes
    ]
    is_open = any(channel == "__interrupt__" for channel, _ in writes)
    assert item.checkpoint["id"] == where["checkpoint_id"]
    return {
        "keys": (sorted(where), sorted(item.checkpoint.keys() - {"pending_sends"})),
        "ns": where["checkpoint_ns"].partition(":")[0],
        "values": {k: v for k, v in item.checkpoint["channel_values"].items() if v != []},
        "metadata": item.metadata | {"parents": list(item.metadata["parents"])},
        "parent": item.parent_config and sorted(item.parent_config["configurable"]),
        "writes": is_open and sorted(writes, key=repr),
    }


async def test_a_saver_answers_as_it_does_on_langgraph(saver, switch):
    async def answers(thread):
        root = on(thread, checkpoint_ns="")
        newest, middle, _ = await listed(saver, root)
        assert newest.parent_config == middle.config
        return [
            [shape(item) for item in await listed(saver, config, **options)]
            for config, options in [
                (on(thread), {}),
                (root, {"limit": 2}),
                (root, {"before": middle.config}),
                (on(thread), {"filter": {"source": "input", "user": "ann"}}),
                (on(thread), {"filter": {"user": "bob"}}),
                (middle.config, {}),
            ]
        ]

    await run_on_langgraph(pausing(saver, langgraph.graph), {"n": 1}, on("old", user="ann"))
    expected = await answers("old")
    switch()
    await pausing(saver).ainvoke({"n": 1}, on("new", user="ann"))
    assert await answers("new") == expected
    assert await answers("old") == expected
    for thread in "old", "new":
        newest = await saver.aget_tuple(on(thread))
        assert shape(newest) == expected[1][0]
        assert await asyncio.to_thread(saver.get_tuple, on(thread)) == newest
        assert await saver.aget(newest.config) == newest.checkpoint
    assert await saver.aget_tuple(on("unknown")) is None


async def test_old_and_new_threads_are_listed_and_deleted_together(saver, switch):
    old = counter(saver, langgraph.graph)
    for thread in "old", "moved":
        await run_on_langgraph(old, {"n": 1}, on(thread))
    before = await listed(saver, on("moved"))
    switch()
    for thread in "moved", 7:
        await counter(saver).ainvoke({"n": 2}, on(thread))

    order = ["old", "moved", "7"] if type(saver) is InMemorySaver else ["7", "moved", "old"]
    everything = await listed(saver, None)
    assert places(everything) == [(thread, step) for thread in order for step in (1, 0, -1)]
    assert await listed(saver, None, limit=2) == everything[:2]
    if type(saver) is not InMemorySaver:
        for last in 5, 6:
            page = await listed(saver, None, before=everything[last].config, limit=2)
            assert page == everything[last + 1 : last + 3]
    assert (await saver.aget(on("moved")))["channel_values"]["n"] == 2
    assert await saver.aget_tuple(before[0].config) == before[0]

    view = as_stored_by_langgraph(saver)
    assert [item async for item in view.alist(on("moved"))] == before
    assert (await counter(view, langgraph.graph).aget_state(on("moved"))).values["n"] == 1
    assert await view.aget_tuple(on("7")) is None
    with pytest.raises(NotSupportedError, match="never changed"):
        await view.adelete_thread("old")

    await saver.aprune([7])
    assert places(await listed(saver, on(7))) == [("7", 1)]
    await saver.adelete_thread("moved")
    await asyncio.to_thread(saver.prune, ["old"], strategy="delete")
    assert places(await listed(saver, None)) == [("7", 1)]
    assert [item async for item in view.alist(None)] == []


async def test_the_view_rebuilds_fields_that_langgraph_keeps_in_parts(saver, switch):
    DeltaChannel = recent("channels.DeltaChannel")

    class Parts(langgraph.graph.MessagesState):
        log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log))]

    builder = langgraph.graph.StateGraph(Parts).add_edge(START, "a")
    builder.add_node("a", lambda state: {"log": [1], "messages": [("ai", "yes")]})
    for _ in range(2):
        last = await run_on_langgraph(builder.compile(saver), {"messages": ["so?"]}, on("t"))
    switch()
    reader = builder.compile(as_stored_by_langgraph(saver))
    assert (await reader.aget_state(on("t"))).values == last
    assert (await asyncio.to_thread(reader.get_state, on("t"))).values == last


async def test_ours_keeps_one_writer_and_cancels_it(saver):
    started = asyncio.Event()

    async def wait(state):
        started.set()
        await asyncio.Event().wait()

    graph = bsp_async.StateGraph(State).add_node(wait).add_edge(START, "wait")
    run = asyncio.create_task(graph.compile(ours_for(saver)).ainvoke({}, on("t")))
    await started.wait()
    with pytest.raises(ThreadBusyError):
        await counter(saver).ainvoke({}, on("t"))
    assert await ours_for(saver).request_cancel("t")
    with pytest.raises(bsp_async.RunCancelledError):
        await run
    assert (await ours_for(saver).get_thread("t")).status == "cancelled"


def test_a_failed_task_shows_among_the_pending_writes(switch):
    def errors(engine, saver):
        builder = engine.StateGraph(State).add_node("a", lambda state: 1 / 0).add_edge(START, "a")
        with pytest.raises(ZeroDivisionError):
            builder.compile(ours_for(saver) if engine is bsp_async else saver).invoke({}, on("t"))
        return [write[1:] for write in saver.get_tuple(on("t")).pending_writes]

    expected = errors(langgraph.graph, InMemorySaver())
    switch()
    assert errors(bsp_async, InMemorySaver()) == expected


async def test_a_thread_that_is_running_is_not_deleted(switch):
    saver = InMemorySaver()
    counter(saver, langgraph.graph).invoke({"n": 1}, on("t"))
    switch()
    lease = await ours_for(saver).acquire("t")
    with pytest.raises(ThreadBusyError):
        saver.delete_thread("t")
    await ours_for(saver).release(lease, None)
    assert saver.get(on("t"))["channel_values"]["n"] == 1


@pytest.mark.parametrize("name", ["put", "put_writes", "copy_thread", "delete_for_runs"])
async def test_a_write_behind_our_back_is_refused(switch, name):
    switch()
    with pytest.raises(NotSupportedError, match=rf"InMemorySaver\.{name} is not offered"):
        getattr(InMemorySaver(), name)(on("t"))
    with pytest.raises(NotSupportedError, match=f"a{name} is not offered"):
        await getattr(InMemorySaver(), f"a{name}")(on("t"))


class Redacting(SqliteSaver):
    def put(self, *args):
        return super().put(*args)


class Reversed:
    def encrypt(self, text):
        return "reversed", text[::-1]

    def decrypt(self, name, text):
        return text[::-1]


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (BaseCheckpointSaver(), "conditional write"),
        (Redacting(None), "overrides put"),
        (SqliteSaver(None, serde=EncryptedSerializer(Reversed())), "EncryptedSerializer"),
        (SqliteSaver(object()), "not from the sqlite3 module"),
    ],
)
def test_a_saver_whose_promise_we_would_break_is_refused(refused, reason):
    with pytest.raises(NotSupportedError, match=reason):
        ours_for(refused)


def test_a_saver_in_memory_warns_of_the_parts_that_are_not_used():
    class Kept(defaultdict, closing):
        def __exit__(self, *error): ...

        def __enter__(self): ...

    class Checking(InMemorySaver):
        def put(self, *args): ...

    with pytest.warns(bsp_async.GraphWarning, match="put, factory, serde of this Checking"):
        ours_for(Checking(factory=Kept, serde=EncryptedSerializer(Reversed())))


async def test_a_refused_saver_can_still_be_read(switch):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        saver = SqliteSaver(connection, serde=EncryptedSerializer(Reversed()))
        counter(saver, langgraph.graph).invoke({"n": 1}, on("t"))
        switch()
        assert saver.get(on("t"))["channel_values"]["n"] == 1
        assert await as_stored_by_langgraph(saver).aget(on("t")) == saver.get(on("t"))


def test_a_subclass_that_leaves_the_data_alone_is_honoured(switch):
    deleted = []

    class Audited(InMemorySaver):
        def delete_thread(self, thread_id):
            deleted.append(thread_id)
            super().delete_thread(thread_id)

    switch()
    counter(saver := Audited()).invoke({"n": 1}, on("t"))
    saver.delete_thread("t")
    asyncio.run(saver.adelete_thread("u"))
    assert (deleted, saver.get(on("t"))) == (["t", "u"], None)


def test_copies_of_a_saver_share_what_they_share_on_langgraph(switch):
    switch()
    saver, own = InMemorySaver(), checkpoint.InMemorySaver()
    assert ours_for(copy.copy(saver)) is ours_for(saver) is not ours_for(InMemorySaver())
    assert ours_for(own) is own
    counter(saver).invoke({"n": 1}, on("t"))
    assert counter(copy.deepcopy(saver)).invoke({"n": 1}, on("t"))["log"] == [0, 1]
    assert saver.get(on("t"))["channel_values"]["log"] == [0]


@pytest.mark.parametrize("name", ["my threads.db", "file:my%20threads.db?mode=rwc"])
async def test_our_file_is_beside_theirs_and_as_private(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my threads.db").touch(0o600)
    with closing(sqlite3.connect(name, uri=True)) as plain:
        async with aiosqlite.connect(name, uri=True) as connection:
            monkeypatch.chdir(tmp_path.parent)
            for count, saver in enumerate([SqliteSaver(plain), AsyncSqliteSaver(connection)], 1):
                async with ours_for(saver):
                    assert len((await counter(saver).ainvoke({}, on("t")))["log"]) == count
    assert sorted(os.listdir(tmp_path)) == ["my threads.db", "my threads.db.bsp"]
    assert (tmp_path / "my threads.db.bsp").stat().st_mode & 0o777 == 0o600


async def test_a_database_in_memory_is_shared_as_far_as_sqlite_shares_it(tmp_path, monkeypatch):
    async def runs(saver):
        return len((await counter(saver).ainvoke({}, on("t")))["log"])

    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect(":memory:")) as one, closing(sqlite3.connect(":memory:")) as other:
        assert await runs(SqliteSaver(one)) == 1
        gc.collect(1)
        assert (await runs(SqliteSaver(one)), await runs(SqliteSaver(other))) == (2, 1)
    shared = "file:threads?mode=memory&cache=shared"
    with closing(sqlite3.connect(shared, uri=True)) as plain:
        saver = AsyncSqliteSaver(aiosqlite.connect(shared, uri=True))  # never awaited
        try:
            assert (await runs(saver), await runs(SqliteSaver(plain))) == (1, 2)
        finally:
            await saver.conn.close()
    assert os.listdir() == []


def test_a_connection_that_serves_one_thread_can_be_read(tmp_path, switch):
    with SqliteSaver.from_conn_string(file := str(tmp_path / "threads.db")) as saver:
        counter(saver, langgraph.graph).invoke({"n": 1}, on("t"))
    switch()
    with closing(sqlite3.connect(file)) as connection:
        assert len(list(SqliteSaver(connection).list(None))) == 3


async def test_a_saver_per_request_leaves_no_threads(tmp_path, switch):
    switch()
    file, before, kept = str(tmp_path / "threads.db"), saver_threads(), []
    with SqliteSaver.from_conn_string(file) as saver:
        saver.setup()
        counter(saver).invoke({}, on("t"))
    async with AsyncSqliteSaver.from_conn_string(file) as async_saver:
        await counter(async_saver).ainvoke({}, on("t"))
    assert saver_threads() <= before
    for _ in range(3):
        with closing(sqlite3.connect(file)) as connection:
            kept.append(SqliteSaver(connection))
            last = counter(kept[-1]).invoke({}, on("t"))
    assert len(last["log"]) == 5 and len(saver_threads() - before) <= 3


def test_a_saver_that_is_dropped_takes_its_threads_with_it(tmp_path):
    before = saver_threads()
    with closing(sqlite3.connect(tmp_path / "threads.db")) as connection:
        ours_for(saver := SqliteSaver(connection)).list_threads()
    assert saver_threads() - before
    del saver
    assert saver_threads() <= before


async def test_a_sync_call_on_an_async_savers_loop_fails_and_does_not_hang(switch, monkeypatch):
    switch()
    async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
        with pytest.raises(asyncio.InvalidStateError, match="aget_tuple"):
            saver.get_tuple(on("t"))
        with monkeypatch.context() as patch, pytest.raises(CheckpointError, match="is blocked"):
            patch.setattr(theirs, "_LOOP_WAIT", 0.01)
            counter(saver).invoke({}, on("t"))
        assert await asyncio.to_thread(counter(saver).invoke, {}, on("t")) == {"log": [0]}


def test_a_saver_imported_later_is_switched_and_the_process_exits(tmp_path):
    script = """
import sqlite3, sys, typing
from bsp_async import START, StateGraph
from bsp_async.compat._savers import ours_for, switch_savers

switch_savers()
from langgraph.checkpoint.sqlite import SqliteSaver

saver = SqliteSaver(sqlite3.connect(sys.argv[1], check_same_thread=False))
builder = StateGraph(typing.TypedDict("State", {"n": int})).add_node("a", lambda state: {"n": 2})
config = {"configurable": {"thread_id": "t"}}
builder.add_edge(START, "a").compile(ours_for(saver)).invoke({}, config)
print(saver.get(config)["channel_values"], {"psycopg", "aiosqlite", "asyncpg"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, str(tmp_path / "threads.db")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("{'n': 2} set()\n", "")
