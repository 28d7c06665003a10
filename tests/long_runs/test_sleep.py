"""`runtime.sleep`."""

import asyncio
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta, tzinfo
from enum import IntEnum
from multiprocessing import get_context

import pytest

from bsp_async import (
    END,
    START,
    Command,
    InvalidResumeError,
    NoCheckpointerError,
    NotSupportedError,
    StateGraph,
    ThreadBusyError,
    get_runtime,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import State, asks, sketch
from tests.long_runs.kit import NEVER, SOON, past, reaches, sleeps
from tests.recovery.process import Process


async def test_a_sleeping_thread_holds_nothing_and_a_watcher_wakes_it(
    build, saver, runner, config, thread
):
    graph, before = build(sketch("START a b c", b=sleeps(SOON, SOON))), asyncio.all_tasks()
    assert await graph.ainvoke({}, config) == {"log": ["a"]}
    state = await graph.aget_state(config)
    assert (state.status, state.next, state.interrupts) == ("sleeping", ("b",), ())
    assert state.tasks[0].interrupts == ()
    assert (await saver.read_thread(thread)).token is None
    assert asyncio.all_tasks() == before
    listed = await saver.alist_threads(status="sleeping", graph=graph.name)
    assert [found.thread_id for found in listed] == [thread]
    runner.watch(graph)
    assert (await reaches(graph, config, "done")).values == {"log": ["a", "woke", "c"]}
    assert datetime.now(UTC) >= state.metadata["wakes_at"] + timedelta(seconds=SOON)
    assert not any([old.interrupts async for old in graph.aget_state_history(config)])


async def test_no_caller_cuts_a_sleep_short(build, config):
    graph = build(sketch("START a", a=sleeps(NEVER)))
    await graph.ainvoke({}, config)
    due = (await graph.aget_state(config)).metadata["wakes_at"]
    with pytest.raises(InvalidResumeError, match="sleeps until"):
        await graph.ainvoke(Command(resume="wake up"), config)
    with pytest.raises(ThreadBusyError, match=r"sleeps until.*Runner.submit"):
        await graph.ainvoke({"note": "new"}, config)
    await graph.ainvoke(None, config)
    await graph.ainvoke(Command(update={"note": 1}), config)
    await graph.aupdate_state(config, {"note": 2})
    state = await graph.aget_state(config)
    assert (state.status, state.metadata["wakes_at"]) == ("sleeping", due)
    await graph.aupdate_state(config, None, as_node=END)
    assert (await graph.aget_state(config)).status == "done"


async def test_a_length_worked_out_from_the_clock_counts_once(build, config):
    due = datetime.now(UTC) + timedelta(seconds=0.3)

    def node(state):
        get_runtime().sleep_sync(due - datetime.now(UTC))
        get_runtime().sleep_sync(due)
        get_runtime().sleep_sync(0)
        return {"log": ["woke"]}

    graph = build(sketch("START a", a=node))
    assert await graph.ainvoke({}, config) == {"log": []}
    await past((await graph.aget_state(config)).metadata["wakes_at"])
    assert await graph.ainvoke(None, config) == {"log": ["woke"]}


async def test_a_question_beside_a_sleep_is_shown_and_answered_alone(build, config):
    calls = Counter()
    graph = build(sketch("START a, START b", calls, a=sleeps(NEVER), b=asks("ok?")))
    assert [q.value for q in (await graph.ainvoke({}, config))["__interrupt__"]] == ["ok?"]
    assert (await graph.aget_state(config)).status == "interrupted"
    assert await graph.ainvoke(Command(resume="yes"), config) == {"log": ["yes"]}
    assert (await graph.aget_state(config)).status == "sleeping"
    assert calls == {"a": 1, "b": 2}


async def test_a_breakpoint_beside_a_sleep_is_what_the_thread_shows(build, runner, config):
    child = sketch("START x y").compile(interrupt_before=["y"])
    graph = build(sketch("START a, START b", a=child, b=sleeps(NEVER)))
    assert await runner.start(graph, {}, config).wait() == "interrupted"
    assert (await graph.aget_state(config)).status == "interrupted"
    assert await runner.start(graph, None, config).wait() == "sleeping"


async def test_a_loop_sleeps_at_each_lap_and_repeats_no_effect(build, runner, config):
    sent = []

    async def remind(state, runtime):
        await runtime.once("send", sent.append, len(state["log"]))
        await runtime.sleep(0.01)
        return {"log": ["lap"]}

    builder = StateGraph(State).add_node(remind).add_edge(START, "remind")
    builder.add_conditional_edges("remind", lambda s: "remind" if len(s["log"]) < 3 else END)
    await (graph := build(builder)).ainvoke({}, config)
    runner.watch(graph)
    await reaches(graph, config, "done")
    assert sent == [0, 1, 2]


async def test_sleeps_in_a_nodes_own_tasks_are_told_apart(build, runner, config):
    async def both(state):
        await asyncio.gather(*map(get_runtime().sleep, (NEVER, SOON)))

    graph = build(sketch("START a", a=both))
    await graph.ainvoke({}, config)
    due = (await graph.aget_state(config)).metadata["wakes_at"]
    await asyncio.sleep(2 * SOON)
    await graph.ainvoke(None, config)
    state = await graph.aget_state(config)
    assert state.status == "sleeping"
    assert state.metadata["wakes_at"] >= due


@pytest.mark.parametrize("mode", ["values", "updates", "tasks", "debug"])
async def test_no_stream_shows_a_sleep_as_a_question(config, mode):
    child = sketch("START x", x=sleeps(NEVER)).compile()
    graph = sketch("START a b", b=child).compile(InMemorySaver())
    shown = repr([c async for c in graph.astream({}, config, stream_mode=mode, subgraphs=True)])
    assert "'a'" in shown
    assert "__interrupt__" not in shown
    assert "expires_at" not in shown


def sleeps_then_asks(state):
    get_runtime().sleep_sync(SOON)
    return {"log": [interrupt("ok?", timeout=SOON, default="no")]}


async def test_a_node_in_another_process_sleeps_and_has_deadlines(runner, config):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        builder = StateGraph(State).add_node("a", sleeps_then_asks, executor=pool)
        graph = builder.add_edge(START, "a").compile(InMemorySaver())
        await graph.ainvoke({}, config)
        assert (await graph.aget_state(config)).status == "sleeping"
        runner.watch(graph)
        assert (await reaches(graph, config, "done")).values == {"log": ["no"]}


async def test_a_sleep_needs_a_saver():
    with pytest.raises(NoCheckpointerError, match=r"called sleep\(\)"):
        await sketch("START a", a=sleeps(1)).compile().ainvoke({})


async def test_a_saver_with_no_queue_says_so_and_does_all_else(runner, config):
    class Own(Process):
        def _open_queue(self):
            return None

    def compiled(node):
        return sketch("START a", a=node).compile(Own(InMemorySaver(), set()))

    lacks = pytest.raises(NotSupportedError, match="Own does not")
    for node in (sleeps(1), asks("ok?", timeout=1)):
        with lacks:
            await compiled(node).ainvoke({}, config)
    graph = compiled(asks("ok?"))
    with lacks:
        await runner.submit(graph, {}, config)
    with lacks:
        runner.watch(graph)
    with lacks:
        await graph.asignal(config, {"note": 1})
    await graph.ainvoke({}, config)
    assert await graph.ainvoke(Command(resume="yes"), config) == {"log": ["yes"]}


class Zone(tzinfo):
    """As those of dateutil and pytz, it is nothing that a saver knows."""

    def utcoffset(self, moment):
        return timedelta(hours=1)


@pytest.mark.parametrize(
    "length",
    [
        datetime(2999, 1, 1, tzinfo=Zone()),
        type("Moment", (datetime,), {})(2999, 1, 1, tzinfo=UTC),
        type("Length", (timedelta,), {})(days=1),
        type("Seconds", (float,), {})(3600),
        IntEnum("Wait", {"HOUR": 3600}).HOUR,
    ],
)
async def test_a_length_need_not_be_of_a_type_that_can_be_saved(config, length):
    graph = sketch("START a", a=sleeps(length)).compile(InMemorySaver())
    await graph.ainvoke({}, config)
    assert (await graph.aget_state(config)).status == "sleeping"
