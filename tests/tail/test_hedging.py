import asyncio
from collections import Counter

import pytest

from bsp_async import END, Command, HedgePolicy, NodeTimeoutError, get_stream_writer, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.tracing import AttemptStarted
from tests.engine.kit import chunks_of, forever, logs, until
from tests.loops import idle

from .kit import AT_ONCE, BRIEF, THREAD, Gated, alone, attempt, fanned, running

EAGER = HedgePolicy(after=0, budget=1)
RECHECKS = 5  # a call that cannot be hedged yet is looked at again and again


async def only_a_hedge_ends(state):
    get_stream_writer()(f"try {attempt()}")
    if attempt() == 1:
        await forever()
    return {"log": [attempt()]}


async def test_a_call_that_is_quick_enough_is_not_hedged():
    calls = Gated()
    async with running(alone(calls.node, hedge=HedgePolicy(after=60)).compile().ainvoke({})) as run:
        await idle()
        calls.finish(1)
        assert (await run)["log"] == calls.started == [1]


@pytest.mark.parametrize(("winner", "loser"), [(1, 2), (2, 1)])
async def test_the_first_success_wins_and_the_other_is_cancelled(winner, loser):
    calls = Gated()
    async with running(alone(calls.node, hedge=EAGER).compile().ainvoke({})) as run:
        await calls.has_started(2)
        await idle()
        calls.finish(winner)
        assert (await run)["log"] == [winner]
    assert (calls.started, calls.cancelled) == ([1, 2], [loser])


async def test_a_losing_thread_is_left_behind():
    calls = Gated()
    calls.finish(2)
    assert (await alone(calls.sync_node, hedge=EAGER).compile().ainvoke({}))["log"] == [2]
    assert calls.ended == [2]
    calls.finish(1)


@pytest.mark.parametrize(("fails", "wins"), [(1, 2), (2, 1)])
async def test_one_failure_leaves_the_other_attempt_to_finish(fails, wins):
    calls = Gated()
    async with running(alone(calls.node, hedge=EAGER).compile().ainvoke({})) as run:
        await calls.has_started(2)
        calls.finish(fails, error=ValueError())
        await until(lambda: calls.ended)
        calls.finish(wins)
        assert (await run)["log"] == [wins]


async def test_when_both_fail_the_task_is_retried_and_may_be_hedged_again():
    calls = Gated()
    graph = alone(calls.node, hedge=EAGER, retry_policy=AT_ONCE).compile()
    async with running(chunks_of(graph, {}, version="v2")) as run:
        await calls.has_started(2)
        calls.finish(2, error=ValueError())  # the first attempt's error is the one that counts
        calls.finish(1, error=ConnectionError())
        calls.finish(4)
        [update] = await run
    assert (update["attempt"], update["data"]) == (4, {"work": {"log": [4]}})


async def test_a_failure_before_the_hedge_is_due_goes_to_the_handler_at_once():
    calls = Gated()
    calls.finish(1, error=ValueError())
    graph = alone(calls.node, hedge=HedgePolicy(after=60), error_handler=logs("handled")).compile()
    assert (await graph.ainvoke({}))["log"] == ["handled"]


async def test_each_attempt_has_its_own_timeout():
    calls = Gated()
    with pytest.raises(NodeTimeoutError):
        await alone(calls.node, hedge=EAGER, timeout=5 * BRIEF).compile().ainvoke({})
    assert sorted(calls.cancelled) == calls.started


async def test_routers_run_once_and_all_that_counts_carries_the_winners_number():
    def route(state, writer):
        writer("routed")
        return END

    graph = alone(only_a_hedge_ends, hedge=EAGER).add_conditional_edges("work", route).compile()
    chunks = await chunks_of(graph, {}, stream_mode=["custom", "updates"], version="v2")
    assert [(chunk["attempt"], chunk["data"]) for chunk in chunks] == [
        (1, "try 1"),
        (2, "try 2"),
        (2, "routed"),
        (2, {"work": {"log": [2]}}),
    ]


async def test_both_attempts_share_one_effect():
    effect, entered = Gated(), []

    async def work(state, runtime):
        entered.append(runtime.idempotency_key)
        return await runtime.once("charge", effect.node, {})

    async with running(
        alone(work, hedge=EAGER).compile(InMemorySaver()).ainvoke({}, THREAD)
    ) as run:
        await until(lambda: len(entered) == 2)
        effect.finish(1)
        assert (await run)["log"] == effect.started == [1]
    assert entered[0] == entered[1]


async def test_a_pause_ends_the_race_and_asks_one_question():
    async def work(state):
        await only_a_hedge_ends(state)
        return {"log": [interrupt("?")]}

    graph = alone(work, hedge=EAGER).compile(InMemorySaver())
    assert len((await graph.ainvoke({}, THREAD))["__interrupt__"]) == 1
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["yes"]


async def test_only_the_winning_subgraph_is_saved():
    first, second, saver = Gated(), Gated(), InMemorySaver()
    first.finish(1)
    child = alone(first.node).add_node("second", second.node).add_edge("work", "second").compile()
    graph = alone(child, hedge=EAGER).compile(saver)
    async with running(graph.ainvoke({}, THREAD)) as run:
        await first.has_started(2)
        await second.has_started()
        first.finish(2)
        second.finish(2)
        assert (await run)["log"] == [2, 2]
    [ns] = filter(None, await saver.list_namespaces("t"))
    history = graph.aget_state_history({"configurable": {"thread_id": "t", "checkpoint_ns": ns}})
    assert [snapshot.values["log"] async for snapshot in history] == [[2, 2], [2], [], []]


async def test_cancelling_the_run_cancels_both_attempts():
    calls = Gated()
    async with running(alone(calls.node, hedge=EAGER).compile().ainvoke({})):
        await calls.has_started(2)
    assert sorted(calls.cancelled) == [1, 2]


async def test_a_hedge_waits_for_a_permit_that_no_task_wants(pools):
    calls = Gated()
    graph = fanned(3, calls.node, hedge=HedgePolicy(after=0, budget=0.1)).compile()
    async with running(graph.ainvoke({}, {"max_concurrency": 2})) as run:
        await idle(timer_rounds=RECHECKS)
        assert calls.started == [0, 1]
        calls.finish(1, 2)
        await calls.has_started(4)
        calls.finish(0)
        assert (await run)["log"] == [0, 1, 2]
    assert calls.started == [0, 1, 2, 0]
    assert [pool.free for pool in pools] == [2]


class Kinds(Counter):
    def on_event(self, event):
        if isinstance(event, AttemptStarted):
            self[event.attempt.kind] += 1


async def test_a_backend_that_is_slow_for_everyone_gets_only_the_budget():
    async def slow(n):
        await asyncio.sleep(BRIEF)

    kinds = Kinds()
    graph = fanned(20, slow, hedge=HedgePolicy(after=0, budget=0.1)).compile(observers=[kinds])
    for _ in range(5):
        await graph.ainvoke({})
    assert kinds["first"] == 100
    assert 0 < kinds["hedge"] <= 10


async def test_a_wide_fan_out_may_use_its_whole_budget():
    async def work(n):
        await (only_a_hedge_ends(n) if n % 10 == 0 else gate.wait())

    gate, kinds = asyncio.Event(), Kinds()
    graph = fanned(300, work, hedge=HedgePolicy(after=5 * BRIEF, budget=0.5)).compile()
    async with running(graph.ainvoke({}, observers=[kinds])) as run:
        await until(lambda: kinds["hedge"] >= 100)
    assert run.cancelled()
    assert kinds["hedge"] <= 150


async def test_by_default_a_straggler_is_hedged_once_its_siblings_show_what_is_usual():
    async def work(n):
        return await only_a_hedge_ends(n) if n == 7 else None

    assert (await fanned(40, work, hedge=HedgePolicy()).compile().ainvoke({}))["log"] == [2]


async def test_by_default_the_node_learns_over_runs_and_hedges_nothing_until_then():
    calls = Gated()
    graph = alone(calls.node, hedge=HedgePolicy()).compile()
    async with running(graph.ainvoke({})) as run:
        await idle(timer_rounds=RECHECKS)
        assert calls.started == [1]
        calls.finish(*range(1, 21))
        await run
    for _ in range(19):
        await graph.ainvoke({})
    calls.finish(22)
    assert (await graph.ainvoke({}))["log"] == [22]
