"""`Runner.submit`, `find` and `watch`."""

import asyncio
import operator
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from bsp_async import (
    END,
    START,
    ArgumentTypeError,
    Command,
    InvalidArgumentError,
    InvalidResumeError,
    NoCheckpointerError,
    QueueFullError,
    RunCancelledError,
    RunFailedError,
    Runner,
    RunnerClosedError,
    SerializationError,
    StateGraph,
    entrypoint,
    get_config,
    get_runtime,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import State, asks, open_saver, sketch
from tests.long_runs.kit import NEVER, SOON, Gate, past, reaches, sleeps, until


def on(thread, **configurable):
    return {"configurable": {"thread_id": thread, **configurable}}


async def test_a_run_waits_in_the_store_until_a_runner_watches(build, runner, config, thread):
    graph = build(sketch("START a b"))
    run = await runner.submit(graph, {"log": ["in"]}, config)
    assert (run.thread_id, await run.status()) == (thread, "queued")
    assert (await graph.aget_state(config)).status == "queued"
    async with Runner() as worker:
        worker.watch(graph)
        assert await run.result() == {"log": ["in", "a", "b"]}
    assert (await run.status(), await run.cancel()) == ("done", False)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_runs_go_once_each_and_in_order_on_their_thread(build, runner, thread, durability):
    graph, names = build(sketch("START a")), [f"{thread}-{n}" for n in range(4)]

    async def submit_all(name):
        return [await runner.submit(graph, {"log": [n]}, on(name)) for n in range(5)]

    async with Runner() as first, Runner() as second:
        first.watch(graph, durability=durability)
        second.watch(graph, durability=durability)
        for runs in await asyncio.gather(*map(submit_all, names)):
            for count, run in enumerate(runs, 1):
                expected = [entry for n in range(count) for entry in (n, "a")]
                assert await run.result() == {"log": expected}


async def test_a_repeated_key_makes_no_second_run(build, runner, config):
    graph = build(sketch("START a"))
    runs = await asyncio.gather(*[runner.submit(graph, {}, config, key="k") for _ in range(5)])
    runner.watch(graph)
    await runs[0].wait()
    late = await runner.submit(graph, {"log": ["other"]}, on("elsewhere"), key="k")
    assert {run.id for run in (*runs, late, await runner.find(graph, key="k"))} == {late.id}
    assert await late.result() == {"log": ["a"]}
    assert (await graph.aget_state(on("elsewhere"))).status is None


async def test_a_delayed_run_starts_no_sooner_and_holds_up_no_other(build, runner, config):
    graph = build(sketch("START a", a=lambda state: {"note": datetime.now(UTC)}))
    runner.watch(graph)
    never = await runner.submit(graph, {"log": ["never"]}, config, delay=NEVER)
    before = datetime.now(UTC)
    result = await (await runner.submit(graph, {}, config, delay=0.2)).result()
    assert (result["note"] - before).total_seconds() >= 0.2
    assert (result["log"], await never.status()) == ([], "queued")


async def test_runs_for_one_moment_go_in_order_of_arrival(build, runner, config):
    graph, moment = build(sketch("START a", a=lambda state: None)), datetime.now(UTC)
    moment += timedelta(seconds=0.5)
    runs = [await runner.submit(graph, {"log": [n]}, config, delay=moment) for n in range(8)]
    runner.watch(graph)
    assert (await runs[-1].result())["log"] == list(range(8))
    assert datetime.now(UTC) >= moment


async def test_runs_wait_behind_a_question_and_an_answer_goes_ahead(build, runner, config):
    graph = build(sketch("START a", a=asks("ok?")))
    runner.watch(graph)
    first, second = [await runner.submit(graph, {"log": [n]}, config) for n in (1, 2)]
    assert [q.value for q in (await first.result())["__interrupt__"]] == ["ok?"]
    assert await second.status() == "queued"
    answer = await runner.submit(graph, Command(resume="yes", update={"note": 1}), config)
    assert await answer.result() == await first.result() == {"log": [1, "yes"], "note": 1}
    assert await second.wait() == "interrupted"
    assert await graph.ainvoke(Command(resume="no"), config) == await second.result()


async def test_a_queued_answer_reaches_no_later_question(build, runner, config):
    graph = build(sketch("START a", a=asks("first", "second")))
    await graph.ainvoke({}, config)
    _, again = [await runner.submit(graph, Command(resume="yes"), config) for _ in range(2)]
    runner.watch(graph)
    with pytest.raises(RunFailedError, match="InvalidResumeError"):
        await again.result()
    assert [q.value for q in (await graph.aget_state(config)).interrupts] == ["second"]


@pytest.mark.parametrize("pause", ["question", "breakpoint"])
async def test_an_answer_that_finds_nothing_open_reaches_no_later_pause(
    build, runner, config, pause
):
    gate = Gate()
    builder = sketch("START a b c", a=asks("first"), b=gate.node, c=asks("second"))
    graph = build(builder, interrupt_before=["c"] if pause == "breakpoint" else [])
    await graph.ainvoke({}, config)
    runner.watch(graph)
    await runner.submit(graph, Command(resume="yes"), config)
    await gate.reached.wait()
    again = await runner.submit(graph, Command(resume="yes"), config)
    gate.opened.set()
    with pytest.raises(RunFailedError, match="had no open question"):
        await again.result()
    assert (await graph.aget_state(config)).next == ("c",)


async def test_a_queued_answer_passes_the_breakpoint_that_it_found(build, runner, config):
    graph = build(sketch("START a"), interrupt_before=["a"])
    await graph.ainvoke({}, config)
    runner.watch(graph)
    answer = await runner.submit(graph, Command(resume="go"), config)
    assert await answer.result() == {"log": ["a"]}


async def test_an_answer_must_say_which_question_it_is_for(build, runner, config):
    graph = build(sketch("START a, START b", a=asks("a"), b=asks("b")))
    await graph.ainvoke({}, config)
    with pytest.raises(InvalidResumeError, match="2 open interrupts"):
        await runner.submit(graph, Command(resume="yes"), config)


async def test_an_answer_that_was_queued_in_time_beats_the_deadline(build, runner, config):
    graph = build(sketch("START a", a=asks("ok?", timeout=0.5, default="no")))
    [question] = (await graph.ainvoke({}, config))["__interrupt__"]
    answer = await runner.submit(graph, Command(resume="yes"), config)
    await past(question.expires_at)
    runner.watch(graph)
    assert await answer.result() == {"log": ["yes"]}


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_each_answer_that_was_queued_in_time_beats_its_deadline(
    build, runner, config, is_stopped
):
    gate = Gate("a")

    async def slow(state):
        await asks("a", timeout=NEVER)(state)
        return await gate.node(state)

    graph = build(sketch("START a, START b", a=slow, b=asks("b", timeout=0.5, default="late")))
    asked = (await graph.ainvoke({}, config))["__interrupt__"]
    answers = [await runner.submit(graph, Command(resume={q.id: "yes"}), config) for q in asked]
    if is_stopped:
        async with Runner(shutdown_timeout=0) as dying:
            dying.watch(graph)
            await gate.reached.wait()
    gate.opened.set()
    await past(asked[1].expires_at)
    runner.watch(graph)
    assert await answers[1].result() == {"log": ["a", "yes"]}


async def test_an_answer_that_does_not_fit_fails_alone(build, runner, config):
    graph = build(sketch("START a", a=asks("n?", response_schema=int)))
    runner.watch(graph)
    await (run := await runner.submit(graph, {}, config)).wait()
    with pytest.raises(RunFailedError, match="valid integer"):
        await (await runner.submit(graph, Command(resume="many"), config)).result()
    assert await run.wait() == "interrupted"


async def test_a_run_keeps_its_config_through_a_sleep(build, runner, thread):
    async def node(state):
        await get_runtime().sleep(SOON)
        given = get_config()["configurable"]
        return {"log": [given["user"], given["region"], get_runtime().context]}

    graph = build(sketch("START a", a=node))
    runner.watch(graph, {"region": "eu", "user": "nobody"}, context=lambda info: info.thread_id)
    run = await runner.submit(graph, {}, on(thread, user="ann"))
    assert await run.result() == {"log": ["ann", "eu", thread]}


async def test_a_stopped_run_is_finished_elsewhere_with_its_config(build, runner, thread):
    gate = Gate()
    last = lambda state: {"log": [get_config()["configurable"]["user"], get_runtime().context]}  # noqa: E731
    graph = build(sketch("START a b", a=gate.node, b=last))
    async with Runner(shutdown_timeout=0) as dying:
        dying.watch(graph)
        run = await runner.submit(graph, {}, on(thread, user="ann"))
        behind = await runner.submit(graph, {}, on(thread, user="bob"))
        await gate.reached.wait()
    assert (await run.status(), await behind.status()) == ("stopped", "queued")
    gate.opened.set()
    runner.watch(graph, context="shared")
    assert await run.result() == {"log": ["gate", "ann", "shared"]}
    assert (await behind.result())["log"][3:] == ["gate", "bob", "shared"]


async def test_a_failed_run_says_why_and_the_next_one_goes(build, runner, config):
    graph = build(sketch("START a", a=lambda state: {"log": [1 / state["note"]]}))
    bad_input = await runner.submit(graph, {"log": "no list"}, config)
    failing = await runner.submit(graph, {"note": 0}, config)
    good = await runner.submit(graph, {"note": 1}, config)
    runner.watch(graph)
    assert (await good.result())["log"] == [1]
    with pytest.raises(RunFailedError, match="ReducerTypeError"):
        await bad_input.result()
    with pytest.raises(RunFailedError, match="ZeroDivisionError: division by zero"):
        await failing.result()


@pytest.mark.parametrize("status", ["queued", "running", "sleeping", "interrupted", "stopped"])
async def test_a_run_is_cancelled_wherever_it_stands(build, runner, config, status):
    gate = Gate()
    holds = {"sleeping": sleeps(NEVER), "interrupted": asks("ok?")}.get(status, gate.node)

    async def node(state):
        return await holds(state) if state["note"] == "first" else {"log": ["second"]}

    graph = build(sketch("START a", a=node))
    first, second = [await runner.submit(graph, {"note": n}, config) for n in ("first", "second")]
    async with Runner(shutdown_timeout=0) as worker:
        if status != "queued":
            worker.watch(graph)
            await (gate.reached.wait() if holds == gate.node else reaches(graph, config, status))
        if status == "stopped":
            await worker.aclose()
        assert await first.status() == status
        assert await (await runner.find(graph, first.id)).cancel()
        runner.watch(graph)
        assert (await second.result())["log"] == ["second"]
    with pytest.raises(RunCancelledError):
        await first.result()


async def test_a_paused_run_whose_finished_writes_clash_can_be_cancelled(build, runner, config):
    writers = dict.fromkeys("bc", lambda state: {"note": 1})
    graph = build(sketch("START a, START b, START c", a=asks("ok?"), **writers))
    runner.watch(graph)
    run = await runner.submit(graph, {"log": ["given"]}, config)
    assert await run.wait() == "interrupted"
    assert await run.cancel()
    state = await graph.aget_state(config)
    assert (state.values, state.next) == ({"log": ["given"]}, ())


async def test_a_run_that_is_cancelled_as_it_starts_runs_no_node(build, runner, config):
    calls = Counter()
    graph = build(sketch("START a", calls))
    first, second = [await runner.submit(graph, {"log": [n]}, config) for n in (1, 2)]

    async def cancel_first(thread):
        await first.cancel()

    runner.watch(graph, context=cancel_first, durability="async")
    assert await second.result() == {"log": [2, "a"]}
    assert (calls["a"], await first.status()) == (1, "cancelled")


@pytest.mark.parametrize("how", ["input", "end"])
async def test_a_run_whose_work_a_caller_drops_is_cancelled(build, runner, config, how):
    graph = build(sketch("START a", a=asks("ok?")))
    runner.watch(graph)
    await (run := await runner.submit(graph, {}, config)).wait()
    if how == "input":
        await graph.ainvoke({}, config)
    else:
        await graph.aupdate_state(config, None, as_node=END)
    assert await run.status() == "cancelled"


async def test_another_saver_on_the_store_finds_awaits_and_cancels(address, runner, config):
    gate = Gate()
    with open_saver(address) as ours, open_saver(address) as theirs:
        builder = sketch("START a", a=gate.node)
        here, there = (builder.compile(saver, name=str(config)) for saver in (ours, theirs))
        first, second = [await runner.submit(here, {}, config) for _ in range(2)]
        async with Runner() as worker:
            worker.watch(here)
            await gate.reached.wait()
            assert await (await runner.find(there, first.id)).cancel()
            gate.opened.set()
            assert await (await runner.find(there, second.id)).result() == {"log": ["gate"]}
        assert await runner.find(there, "unknown") is None


async def test_the_backlog_has_a_bound(build, thread):
    graph = build(sketch("START a"))
    async with Runner(max_backlog=3) as runner:
        runs = [await runner.submit(graph, {}, on(f"{thread}-{n}"), key=str(n)) for n in range(3)]
        with pytest.raises(QueueFullError, match=r"3 runs waiting.*max_backlog"):
            await runner.submit(graph, {}, on(thread))
        assert (await graph.aget_state(on(thread))).status is None
        assert (await runner.submit(graph, {}, on(thread), key="1")).id == runs[1].id
        await runs[0].cancel()
        assert await (await runner.submit(graph, {}, on(thread))).status() == "queued"


async def test_a_watcher_takes_no_more_than_it_can_run(build, runner, thread):
    gate = Gate()
    graph = build(sketch("START a", a=gate.node))
    runs = [await runner.submit(graph, {}, on(f"{thread}-{n}")) for n in range(5)]
    async with Runner(max_runs=2) as worker:
        worker.watch(graph)
        await gate.reached.wait()
        await asyncio.sleep(0.15)
        assert Counter([await run.status() for run in runs]) == {"running": 2, "queued": 3}
        gate.opened.set()
        assert [await run.wait() for run in runs] == ["done"] * 5


@pytest.mark.parametrize("context", [lambda thread: 1 / 0, lambda thread: {"usr": "ann"}])
async def test_a_context_that_cannot_be_made_leaves_the_run_to_others(
    build, runner, config, caplog, context
):
    class Context(BaseModel):
        user: str

    builder = StateGraph(State, context_schema=Context).add_node("a", lambda state: None)
    graph = build(builder.add_edge(START, "a"))
    run = await runner.submit(graph, {}, config)
    async with Runner() as broken:
        broken.watch(graph, context=context)
        await until(lambda: asyncio.sleep(0, "could not start" in caplog.text))
    assert await run.status() == "queued"
    runner.watch(graph)
    await runner.submit(graph, {}, config, delay=NEVER)  # which spares us the hold
    assert await run.wait() == "done"


async def test_a_thread_takes_no_run_of_another_graph(build, saver, runner, config):
    await build(sketch("START a")).ainvoke({}, config)
    with pytest.raises(InvalidArgumentError, match="belongs to another graph"):
        await runner.submit(sketch("START a").compile(saver, name="other"), {}, config)


async def test_a_deleted_thread_takes_its_runs_along(build, saver, runner, config, thread):
    graph = build(sketch("START a"))
    run = await runner.submit(graph, {}, config, key="k")
    await saver.adelete_thread(thread)
    with pytest.raises(InvalidArgumentError, match="has been deleted"):
        await run.wait()
    assert (await runner.submit(graph, {}, config, key="k")).id != run.id


class Order(BaseModel):
    note: str
    log: list = ["default"]

    @field_validator("note")
    @classmethod
    def shout(cls, note):
        return note + "!"


@entrypoint(checkpointer=InMemorySaver())
def doubles(given):
    return given * 2


def _root_graph():
    builder = StateGraph(Annotated[list, operator.add]).add_node("a", lambda state: ["a"])
    return builder.add_edge(START, "a").compile(InMemorySaver())


def _graph_with_input_model():
    builder = StateGraph(State, input_schema=Order).add_node("a", lambda state: {"log": ["a"]})
    return builder.add_edge(START, "a").compile(InMemorySaver())


@pytest.mark.parametrize(
    ("graph", "given"),
    [
        (doubles, [1]),
        (_root_graph(), ["in"]),
        (_graph_with_input_model(), {"note": "hi"}),
        (_graph_with_input_model(), Order(note="hi")),
    ],
)
async def test_a_queued_input_gives_what_a_call_gives(runner, graph, given):
    runner.watch(graph)
    run = await runner.submit(graph, given, on("queued"))
    assert await run.result() == await graph.ainvoke(given, on("called"))


@pytest.mark.parametrize(
    ("given", "config", "options", "error", "text"),
    [
        ({"note": object()}, on("t"), {}, SerializationError, "field 'note' of the input"),
        ({}, {}, {}, InvalidArgumentError, "needs a thread"),
        ({}, on("t", checkpoint_id="1"), {}, InvalidArgumentError, "no checkpoint_id"),
        ({}, on("t", db=object()), {}, SerializationError, "config of a queued run"),
        ({}, on("t", token=SecretStr("x" * 5000)), {}, InvalidArgumentError, "secret"),
        ({}, on("t", __token="x"), {}, InvalidArgumentError, "secret"),
        ({}, {**on("t"), "callbacks": [print]}, {}, InvalidArgumentError, "callback"),
        ({}, on("t"), {"delay": -1}, InvalidArgumentError, "delay"),
        ({}, on("t"), {"key": 7}, ArgumentTypeError, "key must be text"),
        ({}, on("t"), {"key": ""}, InvalidArgumentError, "1 to 1,000"),
    ],
)
async def test_a_bad_submission_is_refused_and_saves_nothing(
    runner, given, config, options, error, text
):
    graph = sketch("START a").compile(saver := InMemorySaver())
    with pytest.raises(error, match=text):
        await runner.submit(graph, given, config, **options)
    assert await saver.alist_threads() == []


async def test_a_bad_watch_is_refused_at_the_call(runner):
    graph = sketch("START a").compile(InMemorySaver())
    with pytest.raises(NoCheckpointerError):
        runner.watch(sketch("START a").compile())
    with pytest.raises(InvalidArgumentError, match="delete_after"):
        runner.watch(graph, delete_after=0)
    with pytest.raises(InvalidArgumentError, match="stream_mode"):
        runner.watch(graph, stream_mode="all")
    await runner.aclose()
    with pytest.raises(RunnerClosedError):
        runner.watch(graph)


async def test_a_closed_runner_leaves_no_task(build, no_task_left):
    async with Runner() as runner:
        runner.watch(build(sketch("START a")), delete_after=NEVER)
        await asyncio.sleep(0.01)
