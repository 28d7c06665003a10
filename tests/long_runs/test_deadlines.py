"""`interrupt(timeout=...)`."""

import asyncio
import pickle
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from bsp_async import (
    ArgumentTypeError,
    Command,
    Interrupt,
    InterruptTimeoutError,
    InvalidArgumentError,
    InvalidResumeError,
    RetryPolicy,
    ThreadBusyError,
    entrypoint,
    interrupt,
    task,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, sketch
from tests.long_runs.kit import NEVER, SOON, past, reaches, until


async def test_a_watcher_gives_the_default_at_the_deadline(build, runner, config):
    graph = build(sketch("START a b", a=asks("ok?", timeout=SOON, default=None)))
    [question] = (await graph.ainvoke({}, config))["__interrupt__"]
    assert (await graph.aget_state(config)).interrupts == (question,)
    runner.watch(graph)
    assert (await reaches(graph, config, "done")).values == {"log": [None, "b"]}
    assert datetime.now(UTC) >= question.expires_at


async def test_an_answer_in_time_wins_and_leaves_no_timer(build, saver, config):
    graph = build(sketch("START a", a=asks("ok?", timeout=timedelta(hours=1), default="no")))
    before = datetime.now(UTC)
    [question] = (await graph.ainvoke({}, config))["__interrupt__"]
    longest_trip = datetime.now(UTC) - before  # by which the store's time may be overestimated
    assert before <= question.expires_at - timedelta(hours=1) <= before + 2 * longest_trip
    assert await graph.ainvoke(Command(resume="yes"), config) == {"log": ["yes"]}


@pytest.mark.parametrize("by_id", [False, True])
async def test_a_late_answer_is_refused_even_with_no_watcher(build, config, by_id):
    graph = build(sketch("START a", a=asks("ok?", timeout=SOON, default="no")))
    [question] = (await graph.ainvoke({}, config))["__interrupt__"]
    await past(question.expires_at)
    with pytest.raises(InvalidResumeError, match="expired at"):
        await graph.ainvoke(Command(resume={question.id: "yes"} if by_id else "yes"), config)
    assert await graph.ainvoke(None, config) == {"log": ["no"]}


async def test_with_no_default_the_node_gets_an_error_that_no_answer_undoes(build, config):
    calls, retried = Counter(), {"a": {"retry_policy": RetryPolicy(initial_interval=0.001)}}
    graph = build(sketch("START a", calls, options=retried, a=asks("ok?", timeout=0)))
    await graph.ainvoke({}, config)
    await asyncio.sleep(SOON)
    with pytest.raises(InterruptTimeoutError, match="'a' got no answer"):
        await graph.ainvoke(None, config)
    assert calls["a"] == 2
    with pytest.raises(InvalidResumeError):
        await graph.ainvoke(Command(resume="yes"), config)


async def test_a_node_can_catch_the_expiry_and_ask_again(build, runner, config):
    def escalate(state):
        try:
            return {"log": [interrupt("clerk", timeout=SOON)]}
        except InterruptTimeoutError:
            return {"log": [interrupt("manager")]}

    async def asks_manager():
        return [q for q in (await graph.aget_state(config)).interrupts if q.value == "manager"]

    graph = build(sketch("START a", a=escalate))
    await graph.ainvoke({}, config)
    runner.watch(graph)
    assert (await until(asks_manager))[0].expires_at is None
    assert await graph.ainvoke(Command(resume="yes"), config, on_busy="wait") == {"log": ["yes"]}


async def test_asking_again_does_not_move_the_deadline(build, config):
    graph = build(sketch("START a", a=asks("n?", timeout=NEVER, response_schema=int)))
    asked = (await graph.ainvoke({}, config))["__interrupt__"]
    assert (await graph.ainvoke(None, config))["__interrupt__"] == asked
    with pytest.raises(ValueError, match="valid integer"):
        await graph.ainvoke(Command(resume="many"), config)
    assert list((await graph.aget_state(config)).interrupts) == asked


async def test_each_deadline_of_a_step_fires_alone(build, runner, config):
    calls = Counter()
    nodes = {"a": asks("a", timeout=SOON, default="A"), "b": asks("b", timeout=NEVER)}
    graph = build(sketch("START a, START b", calls, **nodes))
    await graph.ainvoke({}, config)
    runner.watch(graph)

    async def one_is_left():
        state = await graph.aget_state(config)
        return state.status == "interrupted" and state.next == ("b",)

    await until(one_is_left)
    assert calls == {"a": 2, "b": 1}
    assert await graph.ainvoke(Command(resume="B"), config) == {"log": ["A", "B"]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_a_deadline_in_a_subgraph_fires(build, runner, config, durability):
    child = sketch("START x", x=asks("ok?", timeout=SOON, default="no")).compile()
    graph = build(sketch("START a b", a=child))
    await graph.ainvoke({}, config, durability=durability)
    runner.watch(graph, durability=durability)
    assert (await reaches(graph, config, "done")).values == {"log": ["no", "b"]}


async def test_a_deadline_in_a_task_fires(saver, runner, config):
    @task
    def approve(n):
        return interrupt(n, timeout=SOON * n, default=-n)

    @entrypoint(checkpointer=saver)
    def approves_two(given):
        return [future.result() for future in [approve(1), approve(2)]]

    await approves_two.ainvoke("go", config)
    runner.watch(approves_two)
    assert (await reaches(approves_two, config, "done")).values == [-1, -2]


async def test_an_edit_of_the_state_keeps_the_deadline(build, runner, config):
    graph = build(sketch("START a b", b=asks("ok?", timeout=SOON, default="no")))
    await graph.ainvoke({}, config)
    await graph.aupdate_state(config, {"note": 1})
    runner.watch(graph)
    assert (await reaches(graph, config, "done")).values == {"log": ["a", "no"], "note": 1}


async def test_a_deadline_passes_no_breakpoint_beside_it(build, runner, config):
    calls = Counter()
    child = sketch("START x y", calls).compile(interrupt_before=["y"])
    graph = build(sketch("START a, START b", a=child, b=asks("ok?", timeout=SOON, default="no")))
    await graph.ainvoke({}, config)
    runner.watch(graph)

    async def has_fired():
        state = await graph.aget_state(config)
        return state.status == "interrupted" and not state.interrupts

    await until(has_fired)
    assert calls == {"x": 1}
    assert await graph.ainvoke(None, config) == {"log": ["x", "y", "no"]}


async def test_of_an_answer_and_a_deadline_exactly_one_wins(build, runner, thread):
    graph = build(sketch("START a", a=asks("ok?", timeout=0.3, default="default")))
    runner.watch(graph)

    async def race(n):
        config = {"configurable": {"thread_id": f"{thread}-{n}"}}
        [question] = (await graph.ainvoke({}, config))["__interrupt__"]
        await past(question.expires_at + timedelta(seconds=(n - 20) * 0.005))
        try:
            told = (await graph.ainvoke(Command(resume="answer"), config))["log"]
        except (InvalidResumeError, ThreadBusyError):
            told = ["default"]
        assert (await reaches(graph, config, "done")).values["log"] == told

    await asyncio.gather(*map(race, range(40)))


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"default": 1}, InvalidArgumentError, "Give a timeout"),
        ({"timeout": -1}, InvalidArgumentError, "from 0 to"),
        ({"timeout": float("nan")}, InvalidArgumentError, "from 0 to"),
        ({"timeout": 1e30}, InvalidArgumentError, "1,000 years"),
        ({"timeout": "1h"}, ArgumentTypeError, "seconds, a timedelta or a datetime"),
        ({"timeout": True}, ArgumentTypeError, "seconds, a timedelta or a datetime"),
        ({"timeout": datetime(2100, 1, 1)}, InvalidArgumentError, "no time zone"),
    ],
)
async def test_a_bad_timeout_is_refused(config, options, error, text):
    graph = sketch("START a", a=asks("ok?", **options)).compile(InMemorySaver())
    with pytest.raises(error, match=text):
        await graph.ainvoke({}, config)


def test_an_interrupt_that_was_pickled_with_no_deadline_loads():
    saved = b"\x80\x02cbsp_async._control\nInterrupt\n)\x81](K\x01X\x01\x00\x00\x00iNeb."
    assert pickle.loads(saved) == Interrupt(1, "i")
    assert repr(Interrupt(1, "i")) == "Interrupt(value=1, id='i', response_schema=None)"
