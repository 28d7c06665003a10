"""`graph.signal`."""

import asyncio
import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from bsp_async import (
    Command,
    InvalidUpdateError,
    NotSupportedError,
    Overwrite,
    QueueFullError,
    SerializationError,
    entrypoint,
    get_runtime,
    interrupt,
)
from bsp_async._graph import queueing
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, open_saver, sketch
from tests.long_runs.kit import NEVER, SOON, Gate, past, reaches, sleeps


def sees(state):
    return {"note": list(state["log"])}


async def run_and_signal(graph, config, gate, *patches, sender=None, **options):
    run = asyncio.create_task(graph.ainvoke({}, config, **options))
    await gate.reached.wait()
    for patch in patches:
        await (sender or graph).asignal(config, patch)
    gate.opened.set()
    return await run


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_signals_follow_the_writes_of_the_running_step(build, config, durability):
    gate = Gate()
    graph = build(sketch("START a b", a=gate.node, b=sees))
    result = await run_and_signal(
        graph, config, gate, {"log": [1]}, {"log": [2]}, durability=durability
    )
    assert result == {"log": ["gate", 1, 2], "note": ["gate", 1, 2]}
    assert (await graph.aget_state(config)).values == result
    assert await graph.aget_signals(config) == []
    assert (await graph.ainvoke({}, config))["log"] == ["gate", 1, 2, "gate"]
    history = graph.aget_state_history(config, filter={"source": "signal"})
    assert [old.values["log"][-1] async for old in history] == [2, 1]


async def test_a_signal_from_another_process_makes_the_next_barrier(address, config):
    gate = Gate()
    builder = sketch("START a b", a=gate.node, b=sees)
    with open_saver(address) as ours, open_saver(address) as theirs:
        graph, sender = builder.compile(ours), builder.compile(theirs)
        result = await run_and_signal(graph, config, gate, {"log": [1]}, sender=sender)
    assert result["note"] == ["gate", 1]


async def test_a_signal_in_the_last_step_is_in_the_result_and_the_stream(build, config):
    async def signals_itself(state):
        await graph.asignal(config, {"log": Overwrite(["only"])})

    graph = build(sketch("START a", a=signals_itself))
    chunks = [chunk async for chunk in graph.astream({}, config, stream_mode="values")]
    state = await graph.aget_state(config)
    assert (chunks[-1], state.values, state.status) == ({"log": ["only"]}, chunks[-1], "done")


async def test_a_thread_at_rest_takes_its_signals_when_it_next_runs(build, config):
    graph = build(sketch("START a", a=sees))
    id = await graph.asignal(config, {"log": ["early"]})
    [waiting] = await graph.aget_signals(config)
    assert (waiting.id, waiting.patch, waiting.reason) == (id, {"log": ["early"]}, None)
    assert (await graph.ainvoke({"log": ["in"]}, config))["note"] == ["in", "early"]
    await graph.asignal(config, {"log": ["late"]})
    assert (await graph.aget_state(config)).values["log"] == ["in", "early"]
    assert (await graph.ainvoke(None, config))["log"] == ["in", "early", "late"]
    assert (await graph.ainvoke({}, config))["note"] == ["in", "early", "late"]


async def test_a_node_that_wakes_sees_the_signals_sent_meanwhile(build, runner, config):
    async def follow_up(state):
        await sleeps(SOON)(state)
        return sees(state)

    graph = build(sketch("START a", a=follow_up))
    await graph.ainvoke({}, config)
    await graph.asignal(config, {"log": ["unsubscribed"]})
    runner.watch(graph)
    values = (await reaches(graph, config, "done")).values
    assert values == {"log": ["unsubscribed"], "note": ["unsubscribed"]}


async def test_a_signal_comes_after_the_write_of_a_task_that_has_finished(build, config):
    graph = build(sketch("START a, START b", a=lambda state: {"note": "a"}, b=asks("ok?")))
    await graph.ainvoke({}, config)
    await graph.asignal(config, {"note": "signal"})
    assert await graph.ainvoke(Command(resume="yes"), config) == {"log": ["yes"], "note": "signal"}


async def test_a_refused_answer_loses_no_signal(build, config):
    graph = build(sketch("START a", a=asks("n?", response_schema=int)))
    await graph.ainvoke({}, config)
    await graph.asignal(config, {"log": ["signal"]})
    with pytest.raises(ValueError, match="valid integer"):
        await graph.ainvoke(Command(resume="many", update={"log": ["edit"]}), config)
    assert await graph.ainvoke(Command(resume=1), config) == {"log": ["signal", 1]}


def _keeps(old, new):
    return object() if new == "unsavable" else new


class Checked(BaseModel):
    log: Annotated[list, operator.add] = []
    count: int = 0
    kept: Annotated[object, _keeps] = None


@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_bad_signal_is_set_aside_and_the_run_goes_on(build, config, is_paused):
    graph = build(sketch("START a", state=Checked), interrupt_before=["a"] * is_paused)
    bad = [{"log": 5}, {"count": "many", "log": ["lost"]}, {"kept": "unsavable"}]
    if is_paused:
        await graph.ainvoke({}, config)
    for patch in (*bad, {"log": ["good"]}):
        await graph.asignal(config, patch)
    result = await graph.ainvoke(None if is_paused else {}, config)
    assert result == (await graph.aget_state(config)).values
    assert result == {"log": ["good", "a"], "count": 0, "kept": None}
    set_aside = await graph.aget_signals(config)
    assert [signal.patch for signal in set_aside] == bad
    kinds = ["ReducerTypeError", "StateValidationError", "SerializationError"]
    assert [signal.reason.partition(":")[0] for signal in set_aside] == kinds


async def test_a_repeated_key_makes_no_second_signal(build, config):
    graph = build(sketch("START a"))
    first = await graph.asignal(config, {"log": [1]}, key="k")
    await graph.ainvoke({}, config)
    assert await graph.asignal(config, {"log": [1]}, key="k") == first
    assert await graph.ainvoke({}, config) == {"log": [1, "a", "a"]}


async def test_a_thread_has_a_bound_on_its_signals(build, config, monkeypatch):
    monkeypatch.setattr(queueing, "MOST_SIGNALS", 2)
    graph = build(sketch("START a"))
    for n in range(2):
        await graph.asignal(config, {"log": [n]})
    with pytest.raises(QueueFullError, match="2 signals waiting"):
        await graph.asignal(config, {"log": [2]})
    assert await graph.ainvoke({}, config) == {"log": [0, 1, "a"]}


@pytest.mark.parametrize(
    ("patch", "error", "text"),
    [
        ({"nite": 1}, InvalidUpdateError, "'nite'.*'note'"),
        ({}, InvalidUpdateError, "empty"),
        ("stop", InvalidUpdateError, "dict"),
        ({"note": object()}, SerializationError, "field 'note' of the signal"),
    ],
)
def test_what_is_no_patch_is_refused_at_the_call(config, patch, error, text):
    graph = sketch("START a").compile(InMemorySaver())
    with pytest.raises(error, match=text):
        graph.signal(config, patch)
    assert graph.get_signals(config) == []


def test_an_entrypoint_takes_no_signal(config):
    @entrypoint(checkpointer=InMemorySaver())
    def flow(given):
        return given

    with pytest.raises(NotSupportedError, match="entrypoint"):
        flow.signal(config, {"a": 1})


@pytest.mark.parametrize("is_answered_first", [False, True])
async def test_a_signal_moves_no_answer_to_another_question(build, config, is_answered_first):
    async def node(state):
        if not state.get("note"):
            interrupt("Send a reminder?")
        return {"log": [interrupt("Refund?")]}

    graph = build(sketch("START a", a=node))
    await graph.ainvoke({}, config)
    if is_answered_first:
        await graph.ainvoke(Command(resume="remind"), config)
    await graph.asignal(config, {"note": "paid"})
    [asked] = (await graph.ainvoke(Command(resume="early"), config))["__interrupt__"]
    assert asked.value == "Refund?"
    await graph.asignal(config, {"note": "paid twice"})
    assert (await graph.ainvoke(Command(resume="refund"), config))["log"] == ["refund"]


async def test_a_set_in_another_order_is_the_same_question(build, config):
    orders = iter([(0, 8), (8, 0)])  # these collide, so a set has them as they were added
    asked = sketch("START a", a=lambda state: {"log": [interrupt({"one of": set(next(orders))})]})
    graph = build(asked)
    await graph.ainvoke({}, config)
    await graph.asignal(config, {"note": "news"})
    assert await graph.ainvoke(Command(resume=8), config) == {"log": [8], "note": "news"}


async def test_a_question_that_differs_each_time_is_asked_again_only_once(build, config):
    numbers = iter(range(9))
    graph = build(sketch("START a", a=lambda state: {"log": [interrupt(next(numbers))]}))
    await graph.ainvoke({}, config)
    await graph.asignal(config, {"note": "news"})
    assert "__interrupt__" in await graph.ainvoke(Command(resume="first"), config)
    assert (await graph.ainvoke(Command(resume="second"), config))["log"] == ["second"]


async def test_a_signal_cuts_no_later_sleep_short(build, config):
    async def node(state):
        while not state.get("note"):
            await get_runtime().sleep(SOON)
        await get_runtime().sleep(NEVER)

    graph = build(sketch("START a", a=node))
    await graph.ainvoke({}, config)
    await graph.asignal(config, {"note": "paid"})
    await past((await graph.aget_state(config)).metadata["wakes_at"])
    assert await graph.ainvoke(None, config) == {"log": [], "note": "paid"}
    assert (await graph.aget_state(config)).status == "sleeping"
