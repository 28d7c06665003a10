import asyncio
import copy
import gc
import subprocess
import sys
import weakref

import pytest

from bsp_async import (
    ArgumentTypeError,
    Command,
    GraphOutput,
    InvalidArgumentError,
    InvalidResumeError,
    ReplayGapError,
    RunCancelledError,
    Runner,
    RunnerClosedError,
    RunnerFullError,
    StateGraph,
    ThreadBusyError,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.loops import idle
from tests.runner.graphs import Log, Steps, one_node, thread

pytestmark = pytest.mark.usefixtures("no_task_left")


async def test_a_run_outlives_the_task_that_waited_for_it():
    steps = Steps("a", "b", held=["a"])
    async with Runner() as runner:
        run = runner.start(steps.compile(), {})
        waiting = asyncio.create_task(run.result())
        await steps.entered["a"].wait()
        waiting.cancel()
        await asyncio.wait([waiting])
        assert (run.status, runner.runs) == ("running", (run,))
        steps.release.set()
        assert await run.result() == {"log": ["a", "b"]}
        assert (run.status, runner.runs, run.cancel()) == ("done", (), False)


async def test_a_result_has_the_shape_that_ainvoke_gives():
    graph = one_node(lambda state: {"log": [interrupt("ok?")]}, InMemorySaver())
    async with Runner() as runner:
        paused = runner.start(graph, {}, thread("t"))
        assert (await paused.result())["__interrupt__"][0].value == "ok?"
        assert (paused.status, paused.thread_id) == ("interrupted", "t")
        resumed = runner.start(graph, Command(resume="yes"), thread("t"), version="v2")
        assert await resumed.result() == GraphOutput({"log": ["yes"]})


async def test_cancel_lets_nodes_clean_up_and_marks_the_thread():
    steps, saver = Steps("a", "b", held=["a"]), InMemorySaver()
    async with Runner() as runner:
        run = runner.start(steps.compile(saver), {}, thread("t"))
        await steps.entered["a"].wait()
        assert run.cancel()
        with pytest.raises(RunCancelledError, match="thread 't'"):
            await run.result()
    assert (steps.cleaned, run.status) == (["a"], "cancelled")
    assert (await saver.get_thread("t")).status == "cancelled"


async def test_a_run_can_be_cancelled_before_its_first_turn():
    steps = Steps("a")
    async with Runner(1, 0) as runner:
        run = runner.start(steps.compile(), {})
        run.cancel()
        assert await run.wait() == "cancelled"
        assert await runner.start(steps.compile(), {}).wait() == "done"
    assert steps.calls == ["a"]


@pytest.mark.parametrize("status", ["done", "interrupted"])
async def test_a_cancel_that_comes_too_late_reads_as_the_thread_does(status):
    releasing, go_on = asyncio.Event(), asyncio.Event()

    class Slow(InMemorySaver):
        async def release_thread(self, lease, status):
            releasing.set()
            await go_on.wait()
            await super().release_thread(lease, status)

    saver = Slow()
    graph = one_node(lambda state: None if status == "done" else interrupt("?"), saver)
    async with Runner() as runner:
        run = runner.start(graph, {}, thread("t"))
        await releasing.wait()
        run.cancel()
        go_on.set()
        assert await run.wait() == (await saver.get_thread("t")).status == status
        assert ("__interrupt__" in await run.result()) == (status == "interrupted")


async def test_a_full_runner_refuses_at_once_and_a_queue_goes_in_order():
    steps = Steps("a", held=["a"])
    graph = steps.compile(InMemorySaver())
    async with Runner(max_runs=1, max_queued=3) as runner:
        runs = []
        for number in range(4):
            runs.append(runner.start(graph, {"log": ["in"]}, thread(number), context=number))
            await runs[-1].started()
        with pytest.raises(RunnerFullError, match="max_runs=1 and max_queued=3"):
            runner.start(graph, {}, thread("over"))
        assert [run.status for run in runs] == ["running", "queued", "queued", "queued"]
        assert (await graph.aget_state(thread(3))).values == {"log": ["in"]}
        runs[1].cancel()
        steps.release.set()
        assert [await run.wait() for run in runs] == ["done", "cancelled", "done", "done"]
    assert steps.contexts == [0, 2, 3]


async def test_a_run_that_waits_for_its_thread_takes_no_place():
    steps = Steps("a", held=["a"])
    graph = steps.compile(InMemorySaver())
    async with Runner(max_runs=2) as runner:
        first = runner.start(graph, {}, thread("t"))
        second = runner.start(graph, {}, thread("t"), on_busy="wait")
        assert await runner.start(Steps("x").compile(), {}).wait() == "done"
        assert (first.status, second.status) == ("running", "queued")
        steps.release.set()
        assert await second.result() == {"log": ["a", "a"]}


async def test_started_raises_what_turned_the_run_away():
    steps = Steps("a", held=["a"])
    graph = steps.compile(InMemorySaver())
    async with Runner() as runner:
        await runner.start(graph, {}, thread("t")).started()
        with pytest.raises(ThreadBusyError):
            await runner.start(graph, {}, thread("t")).started()
        with pytest.raises(InvalidResumeError):
            await runner.start(graph, Command(resume=1), thread("new")).started()
        steps.release.set()


async def test_a_failure_is_logged_unless_somebody_is_handed_it(caplog):
    graph = one_node(lambda state: 1 / 0)
    async with Runner() as runner:
        with pytest.raises(ZeroDivisionError):
            await runner.start(graph, {}).result()
        assert caplog.records == []
        assert await runner.start(graph, {}).wait() == "failed"
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


async def test_readers_join_at_any_point_with_no_gap_and_no_repeat():
    steps = Steps("a", "b", "c", held=["b"])
    async with Runner() as runner:
        run = runner.start(steps.compile(), {})
        async for first in run.events():  # noqa: B007
            break
        rest = asyncio.create_task(_all(run.events(after=first.id)))
        steps.release.set()
        expected = [(n, {name: {"log": [name]}}) for n, name in enumerate("abc", 1)]
        assert [first, *await rest] == expected == await _all(run.events())


async def test_a_reader_that_falls_behind_is_told_and_never_slows_the_run():
    def count(state, writer):
        for number in range(100):
            writer(number)

    async with Runner(max_events=10) as runner:
        run = runner.start(one_node(count), {}, {"stream_buffer": 1}, stream_mode="custom")
        await run.result()
        with pytest.raises(ReplayGapError) as gap:
            await _all(run.events(after=89))
        events = await _all(run.events(after=gap.value.lost_until))
        assert [event.data for event in events] == list(range(90, 100))
        with pytest.raises(InvalidArgumentError, match="no event 101"):
            await _all(run.events(after=101))
        with pytest.raises(ArgumentTypeError):
            await _all(run.events(after="3"))


async def test_chunks_from_many_threads_all_arrive_once():
    def count(state, writer):
        for number in range(500):
            writer(number)

    builder = StateGraph(Log)
    for name in "abcd":
        builder.add_node(name, count).add_edge("__start__", name)
    async with Runner() as runner:
        events = await _all(runner.start(builder.compile(), {}, stream_mode="custom").events())
    assert [event.id for event in events] == list(range(1, 2001))
    assert sorted(event.data for event in events) == sorted([*range(500)] * 4)


async def test_a_run_started_in_a_node_is_not_its_subgraph():
    steps, started = Steps("a", held=["a"]), []
    async with Runner() as runner:

        async def hand_over(state):
            started.append(runner.start(steps.compile(), {}))
            await steps.entered["a"].wait()

        await one_node(hand_over).ainvoke({}, context="the parent's")
        steps.release.set()
        assert await started[0].result() == {"log": ["a"]}
    assert steps.contexts == [None]


async def test_an_ended_run_is_freed_without_the_collector():
    class Context:
        pass

    context = Context()
    freed = weakref.ref(context)
    gc.disable()
    try:
        async with Runner() as runner:
            await runner.start(one_node(_nothing), {}, context=context).result()
        del context
        await asyncio.sleep(0)
        assert freed() is None
    finally:
        gc.enable()


async def test_misuse_is_explained():
    graph = Steps("a").compile()
    with pytest.raises(InvalidArgumentError, match="max_queued"):
        Runner(max_queued=-1)
    with pytest.raises(InvalidArgumentError, match="max_runs"):
        Runner(max_runs=0)
    async with Runner() as runner:
        with pytest.raises(ArgumentTypeError, match=r"builder\.compile"):
            runner.start(StateGraph(Log), {})
        with pytest.raises(InvalidArgumentError, match="'updates'"):
            runner.start(graph, {}, stream_mode="update")
        with pytest.raises(InvalidArgumentError, match="stream_mode is empty"):
            runner.start(graph, {}, stream_mode=[])
        with pytest.raises(InvalidArgumentError, match="async def"):
            await asyncio.to_thread(runner.start, graph, {})
        assert runner.runs == ()
    with pytest.raises(RunnerClosedError):
        runner.start(graph, {})


def test_importing_the_runner_loads_no_heavy_module():
    heavy = "{'fastapi', 'starlette', 'msgpack', 'pydantic'}"
    code = f"import sys; from bsp_async import Runner; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def _nothing(state):
    return None


async def _all(events):
    return [event async for event in events]


@pytest.mark.parametrize("lag", range(10))
async def test_a_newcomer_does_not_share_a_place_that_is_being_handed_on(lag):
    steps = Steps("a", held=["a"])
    first, later = Steps("a", held=["a"]), steps.compile()
    async with Runner(max_runs=1) as runner:
        runner.start(first.compile(), {})
        runner.start(later, {}, context="queued")
        await idle()
        first.release.set()
        for _ in range(lag):
            await asyncio.sleep(0)
        runner.start(later, {}, context="newcomer")
        await idle()
        assert steps.contexts == ["queued"]
        steps.release.set()


async def test_an_unused_runner_can_be_copied():
    async with copy.deepcopy(Runner(max_runs=1)) as runner:
        assert await runner.start(Steps("a").compile(), {}).result() == {"log": ["a"]}
