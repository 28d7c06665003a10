"""Stream modes, the shapes of their chunks, and how a reader paces a run."""

import asyncio
import time

import pytest

from bsp_async import (
    START,
    GraphOutput,
    Overwrite,
    Send,
    StateGraph,
    StreamOverflowError,
    get_stream_writer,
)
from tests.loops import idle

from .kit import (
    PATIENCE,
    State,
    chunks_of,
    forever,
    in_a_row,
    logs,
    side_by_side,
    turns,
    until,
    writes,
)

pytestmark = pytest.mark.usefixtures("no_task_left")

EMPTY, AFTER = {"total": 0, "log": []}, {"total": 0, "log": ["a"]}
UPDATE = {"a": {"log": ["a"]}}


def says_hello(state):
    get_stream_writer()("hello")
    return {"log": ["a"]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [UPDATE]),
        ({"stream_mode": "values"}, [EMPTY, AFTER]),
        ({"stream_mode": "custom"}, ["hello"]),
        ({"stream_mode": ["custom"]}, [("custom", "hello")]),
        ({"stream_mode": ("updates", "custom")}, [("custom", "hello"), ("updates", UPDATE)]),
        ({"subgraphs": True}, [((), UPDATE)]),
        ({"stream_mode": ["updates"], "subgraphs": True}, [((), "updates", UPDATE)]),
        ({"version": "v2"}, [{"type": "updates", "ns": (), "data": UPDATE}]),
        (
            {"stream_mode": "values", "version": "v2"},
            [{"type": "values", "ns": (), "data": d, "interrupts": ()} for d in (EMPTY, AFTER)],
        ),
        ({"stream_mode": "values", "output_keys": "log"}, [[], ["a"]]),
        ({"stream_mode": "checkpoints"}, []),
    ],
)
async def test_the_options_decide_the_shape_of_a_chunk(flavour, options, expected):
    graph = in_a_row(a=flavour(says_hello)).compile()
    assert await chunks_of(graph, {}, **options) == expected
    assert await asyncio.to_thread(lambda: list(graph.stream({}, **options))) == expected


async def test_invoke_returns_what_its_options_ask_for():
    graph = in_a_row(a=says_hello).compile()
    assert await graph.ainvoke({}, stream_mode="updates") == [UPDATE]
    assert await graph.ainvoke({}, output_keys="log") == ["a"]
    assert await graph.ainvoke({}, output_keys=["log"]) == {"log": ["a"]}
    assert await graph.ainvoke({}, version="v2") == GraphOutput(AFTER, ())


async def test_print_mode_prints_and_changes_no_result(capsys):
    assert await in_a_row(a=says_hello).compile().ainvoke({}, print_mode="updates") == AFTER
    assert capsys.readouterr().out == f"[updates] {UPDATE}\n"


async def test_values_skips_only_the_steps_that_wrote_nothing():
    graph = in_a_row(a=writes({"x": 1}), b=writes({}), c=writes({"x": 1})).compile()
    snapshots = await chunks_of(graph, {}, stream_mode="values")
    assert [snapshot.get("x") for snapshot in snapshots] == [None, 1, 1]


async def test_updates_show_a_patch_as_it_was_before_the_reducer():
    graph = in_a_row(a=writes({"total": 1}), b=writes({"log": Overwrite([])})).compile()
    chunks = await chunks_of(graph, {"total": 5})
    assert chunks == [{"a": {"total": 1}}, {"b": {"log": Overwrite([])}}]


async def test_an_update_arrives_while_a_sibling_still_runs():
    was_read, names = asyncio.Event(), []

    async def slow(state):
        await was_read.wait()

    async for chunk in side_by_side(slow=slow, fast=logs("fast")).compile().astream({}):
        names += chunk
        was_read.set()
    assert names == ["fast", "slow"]


async def test_a_step_emits_start_custom_update_end_and_values_in_that_order():
    modes = ["values", "updates", "custom", "tasks"]
    chunks = await chunks_of(in_a_row(a=says_hello).compile(), {}, stream_mode=modes)
    assert " ".join(mode for mode, _ in chunks) == "values tasks custom updates tasks values"
    start, end = (data for mode, data in chunks if mode == "tasks")
    task = {"id": start["id"], "name": "a"}
    assert start == {**task, "input": EMPTY, "triggers": ("branch:to:a",)}
    assert end == {**task, "result": {"log": ["a"]}, "error": None, "interrupts": []}


async def test_debug_wraps_the_task_events_and_shows_a_failure():
    builder = StateGraph(State).add_node("a", lambda number: 1 / number)
    graph = builder.add_conditional_edges(START, lambda state: Send("a", 0)).compile()
    chunks = graph.astream({}, stream_mode="debug")
    start, end = await anext(chunks), await anext(chunks)
    with pytest.raises(ZeroDivisionError) as caught:
        await anext(chunks)
    assert start.keys() == end.keys() == {"step", "timestamp", "type", "payload"}
    assert (start["step"], start["type"], start["payload"]["input"]) == (1, "task", 0)
    assert (end["type"], end["payload"]["error"]) == ("task_result", caught.value)


async def test_a_stream_that_is_never_read_runs_nothing():
    ran = []

    async def node(state):
        ran.append(1)

    async with in_a_row(a=node).compile().astream({}) as chunks:
        await idle()
    assert await anext(chunks, "the end") == "the end"
    assert ran == []


@pytest.mark.parametrize("mode", ["updates", "custom", ["updates", "values"]])
@pytest.mark.parametrize("in_subgraph", [False, True])
async def test_the_next_step_starts_only_when_the_reader_asks_for_more(mode, in_subgraph):
    ran = []

    async def node(state):
        ran.append(1)
        return says_hello(state)

    graph = in_a_row(a=node, b=node).compile()
    graph = in_a_row(sub=graph).compile() if in_subgraph else graph
    async for _ in graph.astream({}, stream_mode=mode, subgraphs=True):
        await idle()
        if ran:
            break
    await until(lambda: len(asyncio.all_tasks()) == 1)
    assert ran == [1]


async def test_a_break_does_not_cancel_the_reader():
    async for _ in side_by_side(a=logs("a"), b=logs("b")).compile().astream({}):
        break
    await idle()
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("kind", ["send", "thread"])
async def test_at_a_full_buffer_the_writer_waits_and_no_chunk_is_lost(kind):
    written = []

    async def send(state, writer):
        for number in range(50):
            await writer.send(number)
            written.append(number)

    def thread(state, writer):
        for number in range(50):
            writer(number)
            written.append(number)

    graph = in_a_row(a=send if kind == "send" else thread).compile()
    chunks = graph.astream({}, {"stream_buffer": 4}, stream_mode="custom")
    read = [await anext(chunks)]
    await until(lambda: len(written) >= 4)
    async for number in chunks:
        read.append(number)
        await idle()
        assert len(written) <= len(read) + 4
    assert read == list(range(50))


@pytest.mark.parametrize("kind", ["send", "thread"])
async def test_closing_the_stream_frees_a_writer_that_waits_for_room(kind):
    ended = []

    async def send(state, writer):
        try:
            while True:
                await writer.send(0)
        finally:
            ended.append(1)

    def thread(state, writer):
        for number in range(100):
            writer(number)
        ended.append(1)

    graph = in_a_row(a=send if kind == "send" else thread).compile()
    async with graph.astream({}, {"stream_buffer": 2}, stream_mode="custom") as chunks:
        await anext(chunks)
        await turns()
    assert ended == [1]


@pytest.mark.parametrize(("config", "bound"), [({"stream_buffer": 3}, 3), (None, 65_536)])
async def test_a_plain_write_on_the_loop_overflows_at_the_bound(config, bound):
    async def flood(state, writer):
        for number in range(bound + 1):
            writer(number)

    read = []
    with pytest.raises(StreamOverflowError, match=r"Node 'a'.*await writer.send"):
        async for number in in_a_row(a=flood).compile().astream({}, config, stream_mode="custom"):
            read.append(number)
    assert read == list(range(bound))


async def test_a_step_wider_than_the_buffer_loses_no_update():
    builder = StateGraph(State).add_node("a", lambda number: {"total": number})
    builder.add_conditional_edges(START, lambda state: [Send("a", n) for n in range(100)])
    chunks = await chunks_of(builder.compile(), {}, {"stream_buffer": 2})
    assert sorted(chunk["a"]["total"] for chunk in chunks) == list(range(100))


async def test_a_writer_does_nothing_when_nobody_reads_its_mode():
    async def flood(state, writer):
        for number in range(5):
            writer(number)
            await writer.send(number)

    graph = in_a_row(a=flood).compile().with_config(stream_buffer=1)
    assert await graph.ainvoke({}) == EMPTY
    assert await chunks_of(graph, {}) == [{"a": None}]


async def test_a_writer_that_outlives_its_node_is_ignored():
    writers = []

    async def keep(state, writer):
        writers.append(writer)

    async def use(state):
        writers[0]("late")

    assert await chunks_of(in_a_row(a=keep, b=use).compile(), {}, stream_mode="custom") == []


def endless_sender(gave_up):
    async def node(state, writer):
        deadline = time.monotonic() + PATIENCE / 4
        while time.monotonic() < deadline:
            await writer.send(0)
        gave_up.append(True)

    inner = side_by_side(a=node, b=forever).compile()
    return side_by_side(sub=inner, b=forever).compile()


async def test_a_loop_of_sends_deep_in_a_run_stops_when_the_stream_is_closed():
    gave_up = []
    graph = endless_sender(gave_up)
    async with graph.astream({}, {"stream_buffer": 2}, stream_mode="custom") as chunks:
        await anext(chunks)
        await turns()
    assert gave_up == []


async def test_a_loop_of_sends_that_nobody_reads_can_be_cancelled():
    gave_up = []
    caller = asyncio.create_task(endless_sender(gave_up).ainvoke({}))
    await turns()
    caller.cancel()
    await asyncio.wait([caller])
    assert gave_up == []
