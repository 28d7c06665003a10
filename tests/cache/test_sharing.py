"""Equal calls that are in flight at once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bsp_async import START, CachePolicy, NodeTimeoutError, Send, StateGraph, get_stream_writer
from bsp_async.cache import InMemoryCache
from tests.cache.kit import (
    CACHED,
    Counted,
    Held,
    State,
    around,
    cached,
    plan,
    started,
    updates,
    ys,
)
from tests.loops import PATIENCE, idle

pytestmark = pytest.mark.usefixtures("no_task_left")


def fan_out(node, **options):
    """Sends each item of `x` to a cached node."""
    builder = StateGraph(State).add_node("work", node, cache_policy=CachePolicy(), **options)
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in state["x"]])
    return builder.compile(cache=InMemoryCache())


async def test_equal_calls_share_one_execution_and_are_marked_as_cached():
    graph = cached((work := Held()).node)
    runs = await started(*(updates(graph, {"x": x}) for x in "aaab"))
    assert work.calls == 2
    work.released.set()
    (first,), (second,), (third,), (other,) = await asyncio.gather(*runs)
    assert (first, other) == ({"work": {"y": [1]}}, {"work": {"y": [2]}})
    assert second == third == first | CACHED


async def test_runs_that_shared_a_call_share_no_object():
    async def work(_):
        await released.wait()
        return {"y": [[]]}

    released, graph = asyncio.Event(), cached(work)
    runs = await started(*(ys(graph, 0) for _ in range(3)))
    released.set()
    results = await asyncio.gather(*runs)
    assert len({id(y[0]) for (y,) in results}) == 3


@pytest.mark.parametrize("limit", [None, "run", "node"])
async def test_equal_sends_of_one_step_run_once(limit):
    async def double(n):
        calls.append(n)
        await asyncio.sleep(0)
        return {"log": [2 * n]}

    calls, graph = [], fan_out(double, max_concurrency=1 if limit == "node" else None)
    config = {"max_concurrency": 1} if limit == "run" else None
    assert (await graph.ainvoke({"x": [1, 2, 3] * 20}, config))["log"] == [2, 4, 6] * 20
    assert calls == [1, 2, 3]


@pytest.mark.parametrize(("victims", "calls"), [([0], 2), ([1], 1), ([0, 1, 2], 4)])
async def test_a_callers_cancellation_does_not_fail_the_others(victims, calls):
    graph = cached((work := Held()).node)
    runs = await started(*(ys(graph, 0) for _ in range(5)))
    for victim in victims:
        runs[victim].cancel()
        await idle()
        assert runs[victim].cancelled()
    work.released.set()
    others = await asyncio.gather(*(run for run in runs if not run.cancelled()))
    assert others == [[[calls]]] * (5 - len(victims))
    assert await ys(graph, 0) == [[calls]]


@pytest.mark.parametrize("is_nested", [False, True])
async def test_what_a_cancelled_node_returns_is_given_to_nobody(is_nested):
    async def work(_):
        try:
            await released.wait()
        except asyncio.CancelledError:
            return {"y": "half"}
        return {"y": "whole"}

    released = asyncio.Event()
    graph = around(cached(work)).compile() if is_nested else cached(work)
    first, second = await started(ys(graph, 0), ys(graph, 0))
    first.cancel()
    await idle()
    released.set()
    assert await second == await ys(graph, 0) == ["whole"]


async def test_a_failure_is_not_shared():
    graph = cached((work := Held(failures=1)).node)
    first, *others = await started(*(ys(graph, 0) for _ in range(3)))
    work.released.set()
    assert await asyncio.gather(*others) == [[[2]], [[2]]]
    assert str(first.exception()) == "call 1"


async def test_calls_that_keep_failing_do_not_queue_behind_each_other():
    graph = cached((work := Held(failures=9)).node)
    runs, begun = await started(*(ys(graph, 0) for _ in range(6))), []
    for _ in range(3):
        begun.append(work.calls)
        held, work.released = work.released, asyncio.Event()
        held.set()
        await idle()
    assert begun == [1, 2, 6]
    assert len({str(run.exception()) for run in runs}) == 6


async def test_a_call_with_a_timeout_does_not_wait_for_one_that_has_none():
    builder = StateGraph(State).add_node("work", (work := Held()).node, cache_policy=CachePolicy())
    builder.add_conditional_edges(START, lambda state: Send("work", 0, timeout=state["x"]))
    graph = builder.compile(cache=InMemoryCache())
    (patient,) = await started(ys(graph, None))
    with pytest.raises(NodeTimeoutError):
        await asyncio.wait_for(ys(graph, 0.001), PATIENCE)
    work.released.set()
    assert await patient == [[1]]


async def test_calls_to_different_caches_are_not_shared():
    builder = plan((work := Held()).node)
    runs = await started(*(ys(builder.compile(cache=InMemoryCache()), 0) for _ in range(2)))
    work.released.set()
    assert await asyncio.gather(*runs) == [[[1]], [[2]]]


async def test_a_node_that_calls_its_graph_with_the_same_key_does_not_wait_for_itself():
    async def descend(state):
        return {"y": state["x"] and 1 + (await graph.ainvoke({"x": state["x"] - 1}))["y"]}

    graph = cached(descend, policy=CachePolicy(key_func=lambda _: "same"))
    assert await asyncio.wait_for(ys(graph, 3), PATIENCE) == [3]


async def test_two_calls_that_need_each_other_both_end():
    async def cross(state):
        if "y" in state:
            return None
        await both.wait()
        return {"y": (await graph.ainvoke({"x": 1 - state["x"], "y": "inner"}))["y"]}

    both = asyncio.Barrier(2)
    graph = cached(cross, policy=CachePolicy(key_func=lambda state: state["x"]))
    runs = asyncio.gather(ys(graph, 0), ys(graph, 1))
    assert await asyncio.wait_for(runs, PATIENCE) == [["inner"], ["inner"]]


async def test_a_recursive_graph_under_limits_computes_each_value_once():
    async def fib(state):
        calls.append(n := state["x"])
        parts = await asyncio.gather(*(ys(graph, n - d) for d in (1, 2))) if n > 1 else [[n]]
        return {"y": sum(y for (y,) in parts)}

    calls, graph = [], cached(fib, policy=CachePolicy(key_func=lambda state: state["x"]))
    run = ys(graph, 12, config={"max_concurrency": 2})
    assert await asyncio.wait_for(run, PATIENCE) == [144]
    assert sorted(calls) == list(range(13))


async def test_a_call_does_not_wait_for_one_that_needs_the_permit_around_it():
    async def descend(n):
        await asyncio.sleep(0)
        return {"log": (await graph.ainvoke({"x": [n - 1]}))["log"] if n else ["end"]}

    graph = fan_out(descend, max_concurrency=1)
    result = await asyncio.wait_for(graph.ainvoke({"x": [2, 1, 0]}), PATIENCE)
    assert result["log"] == ["end"] * 3


@pytest.mark.parametrize("api", ["invoke", "a loop each"])
def test_threads_share_one_execution(api):
    def key(_):
        keyed.release()
        return 0

    def work(_):
        calls.append(1)
        assert all(keyed.acquire(timeout=PATIENCE) for _ in range(4))
        return {"y": "done"}

    def call(_):
        return graph.invoke({}) if api == "invoke" else asyncio.run(graph.ainvoke({}))

    calls, keyed = [], threading.Semaphore(0)
    graph = cached(work, policy=CachePolicy(key_func=key))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(4))) == [{"y": "done", "log": []}] * 4
    assert calls == [1]


async def test_a_sync_call_does_not_wait_for_the_loop_that_it_blocks(monkeypatch):
    async def work(state):
        if state["x"] == "first":
            await released.wait()
        return {"y": state["x"]}

    monkeypatch.setattr("bsp_async._features.cache.flights._BLOCKED_AFTER", 0.01)
    released, graph = asyncio.Event(), cached(work, policy=CachePolicy(key_func=lambda _: 0))
    (first,) = await started(ys(graph, "first"))
    assert graph.invoke({"x": "second"})["y"] == "second"
    released.set()
    assert await first == ["first"]


def test_the_reader_of_a_sync_stream_may_make_an_equal_call():
    builder = StateGraph(State).add_node("first", lambda _: None).add_edge(START, "first")
    builder.add_node("work", lambda _: {"y": 1}, cache_policy=CachePolicy())
    graph = builder.add_edge("first", "work").compile(cache=InMemoryCache())
    assert [graph.invoke({})["y"] for _ in graph.stream({}, stream_mode="updates")] == [1, 1]


@pytest.mark.parametrize("held_at", ["its next step", "a full buffer"])
async def test_a_stream_that_is_not_read_holds_up_no_other_run(held_at, monkeypatch):
    async def talk(_):
        get_stream_writer()("begun")

    monkeypatch.setattr("bsp_async._features.cache.flights._BLOCKED_AFTER", 0.01)
    sends = [Send("talk", n) for n in range(1 if held_at == "its next step" else 300)]
    inner = StateGraph(State).add_node("talk", talk).add_node("work", Counted().node)
    inner.add_conditional_edges(START, lambda _: sends)
    graph = cached(inner.add_edge("talk", "work").compile())
    async with graph.astream({"x": 0}, stream_mode=["custom", "updates"], subgraphs=True) as chunks:
        await anext(chunks)
        await idle()
        others = asyncio.gather(ys(graph, 0), ys(graph, 0))
        assert await asyncio.wait_for(others, PATIENCE) == [[1], [1]]
