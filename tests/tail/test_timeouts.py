import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import pytest

from bsp_async import (
    END,
    START,
    BlockedLoopWarning,
    Command,
    NodeTimeoutError,
    Send,
    StateGraph,
    TimeoutPolicy,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.engine.kit import forever, logs, until
from tests.loops import idle

from .kit import AMPLE, AT_ONCE, BRIEF, THREAD, Gated, State, alone, attempt, fanned, running


async def test_the_error_names_the_node_and_comes_after_its_cleanup():
    cleaned = []

    async def work(state):
        try:
            await forever()
        finally:
            await idle()
            cleaned.append(True)

    with pytest.raises(TimeoutError, match=r"'work' passed its run timeout of 0\.01 s") as caught:
        await alone(work, timeout=timedelta(seconds=BRIEF)).compile().ainvoke({})
    error = caught.value
    assert (error.node, error.kind, error.timeout, cleaned) == ("work", "run", BRIEF, [True])
    assert error.elapsed >= BRIEF


async def swallows_its_cancellation(state):
    with suppress(asyncio.CancelledError):
        await forever()
    return {"log": ["late"]}


async def blocks_past_its_deadline(state):
    time.sleep(2 * BRIEF)
    return {"log": ["late"]}


@pytest.mark.parametrize("work", [swallows_its_cancellation, blocks_past_its_deadline])
async def test_a_late_result_is_refused(work):
    with pytest.raises(NodeTimeoutError):
        await alone(work, timeout=BRIEF).compile().ainvoke({})


async def test_a_thread_is_abandoned_and_what_it_says_or_returns_later_is_refused():
    calls, sent, chunks = Gated(), [], []

    def work(state, runtime):
        patch = calls.sync_node(state)
        runtime.stream_writer(patch["log"])
        try:
            runtime.once_sync("mail", sent.append, patch["log"])
        finally:
            calls.finish(2)
        return patch

    graph = alone(work, timeout=AMPLE, retry_policy=AT_ONCE).compile(InMemorySaver())

    async def read():
        async for chunk in graph.astream({}, THREAD, stream_mode="custom"):
            chunks.append(chunk)

    async with running(read()) as run:
        await calls.has_started(2)
        calls.finish(1)
        await run
    [kept] = (await graph.aget_state(THREAD)).values["log"]
    assert kept != 1
    assert chunks == sent == [[kept]]


async def test_each_attempt_has_the_whole_timeout():
    async def work(state):
        await (forever() if attempt() == 1 else asyncio.sleep(0))
        return {"log": [attempt()]}

    graph = alone(work, timeout=AMPLE, retry_policy=AT_ONCE).compile()
    assert (await graph.ainvoke({}))["log"] == [2]


async def test_neither_the_wait_for_a_permit_nor_the_routers_count():
    async def slow_router(state):
        await asyncio.sleep(AMPLE * 0.6)
        return END

    builder = fanned(2, logs("done"), timeout=AMPLE / 2).add_conditional_edges("work", slow_router)
    assert (await builder.compile().ainvoke({}, {"max_concurrency": 1}))["log"] == ["done"] * 2


@pytest.mark.parametrize("own", [None, 60])
async def test_a_sends_timeout_overrides_the_nodes_and_survives_a_pause(own):
    async def work(n):
        await (forever() if n else asyncio.sleep(2 * BRIEF))
        return {"log": ["done"]}

    def handler(n, error):
        return {"log": [error.error.timeout]}

    builder = StateGraph(State).add_node(work, timeout=own, error_handler=handler)
    builder.add_conditional_edges(
        START, lambda _: [Send("work", 0), Send("work", 1, timeout=BRIEF)]
    )
    graph = builder.compile(InMemorySaver(), interrupt_before=["work"])
    await graph.ainvoke({}, THREAD)
    assert (await graph.ainvoke(None, THREAD))["log"] == ["done", BRIEF]


def keeps_busy(sign_of_life):
    async def work(state, runtime):
        while True:
            sign_of_life(runtime)
            await asyncio.sleep(0.001)

    return work


beats = keeps_busy(lambda runtime: runtime.heartbeat())
talks = keeps_busy(lambda runtime: runtime.stream_writer("."))


@pytest.mark.parametrize(
    ("work", "refresh_on", "kind"),
    [
        (forever, "auto", "idle"),
        (beats, "heartbeat", "run"),
        (talks, "auto", "run"),
        (talks, "heartbeat", "idle"),
        (alone(beats).compile(), "heartbeat", "run"),
    ],
)
async def test_signs_of_life_reset_the_idle_timeout_but_not_the_run_timeout(work, refresh_on, kind):
    policy = TimeoutPolicy(run_timeout=1.2 * AMPLE, idle_timeout=AMPLE, refresh_on=refresh_on)
    with pytest.raises(NodeTimeoutError) as caught:
        await alone(work, timeout=policy).compile().ainvoke({})
    assert caught.value.kind == kind


async def test_a_subgraph_is_stopped_with_its_threads_left_behind():
    calls = Gated()
    graph = alone(alone(calls.sync_node).compile(), timeout=BRIEF).compile(InMemorySaver())
    with pytest.raises(NodeTimeoutError):
        await graph.ainvoke({}, THREAD)
    assert calls.ended == []
    assert (await graph.aget_state(THREAD)).next == ("work",)
    calls.finish(1)


async def test_a_pause_passes_through_a_timeout():
    graph = alone(lambda state: {"log": [interrupt("?")]}, timeout=60).compile(InMemorySaver())
    await graph.ainvoke({}, THREAD)
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["yes"]


async def test_a_cancelled_run_waits_for_a_thread_and_keeps_its_result():
    calls = Gated()
    graph = alone(calls.sync_node, timeout=60).compile(InMemorySaver())
    async with running(graph.ainvoke({}, THREAD)) as run:
        await calls.has_started()
        run.cancel()
        await idle()
        assert not run.done()
        calls.finish(1)
    assert (await graph.aget_state(THREAD)).values["log"] == [1]


async def test_a_cancelled_run_waits_for_a_thread_no_longer_than_its_timeout():
    calls, handled = Gated(), []
    builder = alone(calls.sync_node, timeout=AMPLE, error_handler=handled.append)
    async with running(builder.compile().ainvoke({})) as run:
        await calls.has_started()
    assert run.cancelled()
    assert calls.ended == handled == []
    calls.finish(1)


async def test_a_timeout_that_passes_after_a_siblings_failure_does_not_hide_it():
    calls = Gated()

    async def fails(state):
        await calls.has_started()
        raise KeyError

    builder = alone(calls.sync_node, timeout=AMPLE).add_node(fails).add_edge(START, "fails")
    with pytest.raises(KeyError):
        await builder.compile().ainvoke({})
    calls.finish(1)


async def test_a_timeout_outranks_the_error_from_a_siblings_cleanup():
    async def untidy(state):
        try:
            await forever()
        finally:
            raise KeyError

    builder = alone(untidy).add_node("slow", forever, timeout=BRIEF).add_edge(START, "slow")
    with pytest.raises(NodeTimeoutError):
        await builder.compile().ainvoke({})


async def test_an_abandoned_thread_counts_towards_its_nodes_limit_until_it_ends(pools):
    calls = Gated()
    calls.finish(*range(2, 4))
    graph = alone(calls.sync_node, timeout=AMPLE, retry_policy=AT_ONCE, max_concurrency=1).compile()
    async with running(graph.ainvoke({})) as run:
        await calls.has_started()
        await idle()  # which outlasts the timeout, and that of any retry
        assert calls.started == [1] and not run.done()
        calls.finish(1)
        assert (await run)["log"] != [1]
    await until(lambda: [pool.free for pool in pools] == [1])


async def test_an_abandoned_thread_stalls_neither_the_handler_nor_other_nodes():
    calls = Gated()
    builder = alone(
        calls.sync_node, timeout=BRIEF, max_concurrency=1, error_handler=logs("handled")
    )
    graph = builder.add_node("next", logs("next")).add_edge("work", "next").compile()
    assert (await graph.ainvoke({}, {"max_concurrency": 1}))["log"] == ["handled", "next"]
    assert calls.ended == []
    calls.finish(1)


async def test_strict_names_an_async_node_that_blocks_the_loop():
    async def work(state):
        await asyncio.sleep(0)
        time.sleep(0.11)

    with pytest.raises(BlockedLoopWarning, match="Node 'work' blocked the event loop"):
        await alone(work).compile(strict=True).ainvoke({})


async def test_strict_blames_no_node_that_awaits_or_sleeps_on_a_thread():
    async def waits(state):
        with suppress(TimeoutError):
            await asyncio.wait_for(forever(), 0.11)
        return {"log": ["waited"]}

    builder = alone(waits).add_node("sleeps", lambda _: time.sleep(0.11)).add_edge(START, "sleeps")
    assert (await builder.compile(strict=True).ainvoke({}))["log"] == ["waited"]
