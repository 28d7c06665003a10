import asyncio
from collections import Counter

import pytest

from bsp_async import Command, GraphRecursionError, InvalidResumeError, NoCheckpointerError
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import cancel_and_release, fails, sketch


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("where", [{"interrupt_before": ["b"]}, {"interrupt_after": ["a"]}])
def test_a_breakpoint_holds_the_whole_step(saver, config, where, durability):
    graph = sketch("START a b, a c").compile(saver, **where)
    assert graph.invoke({}, config, durability=durability) == {"log": ["a"]}
    state = graph.get_state(config)
    assert (state.next, state.interrupts, state.status) == (("b", "c"), (), "interrupted")
    assert graph.invoke(None, config, durability=durability) == {"log": ["a", "b", "c"]}


def test_a_star_stops_at_every_step_and_a_resume_value_goes_on_too(saver, config):
    graph = sketch("START a b").compile(saver, interrupt_before="*", interrupt_after="*")
    stop = {"__interrupt__": ()}
    assert list(graph.stream({}, config)) == [stop]
    assert list(graph.stream(Command(resume="go"), config)) == [{"a": {"log": ["a"]}}, stop]
    assert list(graph.stream(None, config)) == [{"b": {"log": ["b"]}}, stop]
    assert graph.get_state(config).status == "done"


def test_a_calls_breakpoints_replace_the_compiled_ones(config):
    graph = sketch("START a b c").compile(InMemorySaver(), interrupt_before=["b"])
    assert graph.invoke({}, config, interrupt_before=["c"]) == {"log": ["a", "b"]}


def test_neither_an_update_nor_a_failure_causes_a_second_pause(saver, config):
    graph = sketch("START a b", b=fails()).compile(saver, interrupt_before=["b"])
    graph.invoke({}, config)
    graph.update_state(config, {"log": ["u"]})
    with pytest.raises(OSError):
        graph.invoke(None, config)
    assert graph.invoke(None, config) == {"log": ["a", "u", "mended"]}


async def test_a_run_that_ends_just_short_of_a_breakpoint_still_stops_there(config):
    class Slow(InMemorySaver):
        async def write(self, lease, rows):
            await super().write(lease, rows)
            if calls["a"] and not saved.is_set():
                saved.set()
                await released.wait()

    calls, saved, released = Counter(), asyncio.Event(), asyncio.Event()
    graph = sketch("START a pay", calls).compile(Slow(), interrupt_before=["pay"])
    run = asyncio.ensure_future(graph.ainvoke({}, config))
    await saved.wait()
    await cancel_and_release(run, released)
    with pytest.raises(InvalidResumeError):
        await graph.ainvoke(Command(resume=True), config)
    assert await graph.ainvoke(None, config) == {"log": ["a"]}
    assert await graph.ainvoke(None, config) == {"log": ["a", "pay"]}


def test_a_resumed_run_has_a_whole_step_budget(saver, config):
    graph = sketch("START a b c d e").compile(saver, recursion_limit=2)
    for given in ({}, None):
        with pytest.raises(GraphRecursionError):
            graph.invoke(given, config)
    assert graph.get_state(config).next == ("e",)
    assert graph.invoke(None, {**config, "recursion_limit": 1})["log"] == list("abcde")


def test_a_breakpoint_that_could_never_be_passed_is_an_error(config):
    with pytest.raises(NoCheckpointerError, match="breakpoint"):
        sketch("START a").compile(interrupt_before=["a"]).invoke({})
    child = sketch("START a").compile(False, interrupt_before=["a"])
    with pytest.raises(NoCheckpointerError, match="checkpointer=False"):
        sketch("START child", child=child).compile(InMemorySaver()).invoke({}, config)
