import asyncio
import threading

import pytest

from bsp_async import (
    START,
    ArgumentTypeError,
    NoCheckpointerError,
    Runner,
    RunStoppedError,
    StateGraph,
)
from bsp_async.checkpoint import InMemorySaver, PostgresSaver
from tests.runner.graphs import Log, Steps, one_node, thread, until

pytestmark = pytest.mark.usefixtures("no_task_left")


async def close_then_release(runner, steps):
    closing = asyncio.create_task(runner.aclose())
    await asyncio.sleep(0)
    steps.release.set()
    await closing


async def stopped_threads(saver, ids, name="graph"):
    """Threads that have run "a" and have "b" left."""
    steps = Steps("a", "b", held=["a"])
    graph, runner = steps.compile(saver, name=name), Runner()
    for thread_id in ids:
        runner.start(graph, {}, thread(thread_id))
    await until(lambda: len(steps.calls) == len(ids))
    await close_then_release(runner, steps)


async def test_a_shutdown_lets_the_step_finish_and_saves_queued_runs_too():
    steps, saver = Steps("a", "b", held=["a"]), InMemorySaver()
    graph, runner = steps.compile(saver), Runner(max_runs=1)
    running = runner.start(graph, {}, thread("t"))
    await running.started()  # places go in the order in which inputs are saved
    await runner.start(graph, {}, thread("queued")).started()
    await close_then_release(runner, steps)
    with pytest.raises(RunStoppedError, match="recover"):
        await running.result()
    states = [await graph.aget_state(thread(name)) for name in ("t", "queued")]
    assert [(s.status, s.next) for s in states] == [("stopped", ("b",)), ("stopped", ("a",))]
    async with Runner() as after:
        results = [await run.result() for run in await after.recover(graph)]
    assert results == [{"log": ["a", "b"]}] * 2
    assert sorted(steps.calls) == ["a", "a", "b", "b"]


async def test_a_subgraph_stops_at_its_own_barrier():
    steps = Steps("a", "b", held=["a"])
    builder = StateGraph(Log).add_node("inner", steps.compile()).add_edge(START, "inner")
    graph, runner = builder.compile(InMemorySaver()), Runner()
    run = runner.start(graph, {}, thread("t"))
    await steps.entered["a"].wait()
    await close_then_release(runner, steps)
    assert (run.status, steps.calls) == ("stopped", ["a"])
    async with runner:
        [again] = await runner.recover(graph)
        assert await again.result() == {"log": ["a", "b"]}
    assert steps.calls == ["a", "b"]


async def test_a_run_with_no_saver_has_until_the_deadline_to_finish():
    steps, runner = Steps("a", "b", held=["a"]), Runner()
    run = runner.start(steps.compile(), {})
    await close_then_release(runner, steps)
    assert await run.result() == {"log": ["a", "b"]}


async def test_at_the_deadline_a_node_is_cancelled_and_its_thread_is_recoverable():
    steps, saver = Steps("a", held=["a"]), InMemorySaver()
    async with Runner(shutdown_timeout=0.01) as runner:
        run = runner.start(steps.compile(saver), {}, thread("t"))
        await steps.entered["a"].wait()
    assert (run.status, steps.cleaned) == ("stopped", ["a"])
    assert (await saver.get_thread("t")).status == "stopped"


async def test_a_stuck_sync_node_does_not_hold_up_the_shutdown(monkeypatch):
    monkeypatch.setattr("bsp_async._runner.pool._CLEANUP_SECONDS", 0.01)
    entered, release = threading.Event(), threading.Event()

    def stuck(state):
        entered.set()
        release.wait()

    try:
        async with Runner(shutdown_timeout=0) as runner:
            run = runner.start(one_node(stuck, InMemorySaver()), {}, thread("t"))
            await until(entered.is_set)
        assert run.status == "stopped"
    finally:
        release.set()


async def test_a_waiting_input_does_not_replace_the_work_that_was_stopped():
    steps = Steps("a", "b", held=["a"])
    graph, runner = steps.compile(InMemorySaver()), Runner()
    runner.start(graph, {}, thread("t"))
    waiting = runner.start(graph, {"log": ["late"]}, thread("t"), on_busy="wait")
    await steps.entered["a"].wait()
    await close_then_release(runner, steps)
    with pytest.raises(RunStoppedError, match="Nothing of it was saved"):
        await waiting.started()
    state = await graph.aget_state(thread("t"))
    assert (state.values, state.next) == ({"log": ["a"]}, ("b",))


async def test_cancelling_a_shutdown_does_not_cut_it_short():
    steps, runner = Steps("a", "b", held=["a"]), Runner()
    run = runner.start(steps.compile(InMemorySaver()), {}, thread("t"))
    await steps.entered["a"].wait()
    closing = asyncio.create_task(runner.aclose())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.sleep(0)
    steps.release.set()
    await asyncio.wait([closing])
    assert (closing.cancelled(), run.status) == (True, "stopped")


async def test_recover_takes_only_this_graphs_stopped_threads_and_makes_their_contexts():
    saver = InMemorySaver()
    await stopped_threads(saver, ["mine"])
    await stopped_threads(saver, ["theirs"], name="other")
    steps = Steps("a", "b", held=["a"])
    graph = steps.compile(saver)

    async def context(info):
        return f"for {info.thread_id}"

    async with Runner() as runner:
        cancelled = runner.start(graph, {}, thread("cancelled"))
        await steps.entered["a"].wait()
        cancelled.cancel()
        await cancelled.wait()
        [run] = await runner.recover(graph, context=context)
        await run.result()
        assert await runner.recover(graph) == []
    assert (run.thread_id, steps.contexts[-1]) == ("mine", "for mine")


async def test_recover_takes_what_it_has_room_for():
    saver = InMemorySaver()
    await stopped_threads(saver, "vwxyz")
    steps = Steps("a", "b", held=["b"])
    async with Runner(max_runs=1, max_queued=2) as runner:
        first = await runner.recover(steps.compile(saver))
        steps.release.set()
        await asyncio.gather(*(run.wait() for run in first))
        second = await runner.recover(steps.compile(saver))
    assert [[run.thread_id for run in runs] for runs in (first, second)] == [[*"vwx"], [*"yz"]]


async def test_a_thread_that_another_finished_since_the_listing_is_left_alone():
    saver, steps = InMemorySaver(), Steps("a", "b")
    await stopped_threads(saver, ["t"])
    graph = steps.compile(saver)

    async def overtaken(info):
        await graph.ainvoke(None, thread("t"))

    async with Runner() as runner:
        assert await runner.recover(graph, context=overtaken) == []


async def test_a_cancel_that_its_holder_never_saw_still_holds():
    saver = InMemorySaver()
    await stopped_threads(saver, ["t"])
    lease = await saver.acquire("t")
    await saver.request_cancel("t")
    await saver.release(lease, "stopped")
    async with Runner() as runner:
        assert await runner.recover(Steps("a", "b").compile(saver)) == []
    assert (await saver.get_thread("t")).status == "cancelled"


async def test_one_thread_that_cannot_go_on_does_not_keep_the_others_back(caplog):
    saver = InMemorySaver()
    await stopped_threads(saver, ["bad", "good"])
    async with Runner() as runner:
        graph = Steps("a", "b").compile(saver)
        runs = await runner.recover(graph, context=lambda info: {"good": 1}[info.thread_id])
        assert [run.thread_id for run in runs] == ["good"]
        with pytest.raises(ArgumentTypeError, match="lambda thread"):
            await runner.recover(graph, context={"user": 1})
        with pytest.raises(NoCheckpointerError):
            await runner.recover(Steps("a").compile())
    assert "'bad' could not be recovered" in caplog.text
    assert (await saver.get_thread("bad")).status == "stopped"


async def test_two_replicas_never_recover_the_same_thread(postgres_dsn):
    ids = [f"t{number:02}" for number in range(30)]
    steps = Steps("a", "b")
    async with PostgresSaver(postgres_dsn) as one, PostgresSaver(postgres_dsn) as other:
        await stopped_threads(one, ids)
        async with Runner() as left, Runner() as right:
            taken = await asyncio.gather(
                left.recover(steps.compile(one)), right.recover(steps.compile(other))
            )
            runs = [*taken[0], *taken[1]]
            assert {await run.wait() for run in runs} == {"done"}
    assert sorted(run.thread_id for run in runs) == ids
    assert steps.calls == ["b"] * 30
