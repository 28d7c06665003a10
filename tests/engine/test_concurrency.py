"""Parallel means parallel, limits hold, and runs share the loop but not their context."""

import asyncio
import contextvars
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from bsp_async import START, Command, Send, StateGraph, get_config, interrupt
from bsp_async.checkpoint import InMemorySaver
from tests.loops import idle

from .kit import PATIENCE, State, chunks_of, forever, in_a_row, logs, side_by_side, turns, until

pytestmark = pytest.mark.usefixtures("no_task_left")

VARIABLE = contextvars.ContextVar("variable", default="unset")


def fan_out(node, count, **options):
    builder = StateGraph(State).add_node("a", node, **options)
    return builder.add_conditional_edges(START, lambda s: [Send("a", {})] * count).compile()


class Gauge:
    """A node that stays in until `width` of its calls are in, and notes the most that were."""

    def __init__(self, width):
        self.inside = self.most = 0
        self._barrier = asyncio.Barrier(width)

    async def __call__(self, state):
        self.inside += 1
        self.most = max(self.most, self.inside)
        await asyncio.wait_for(self._barrier.wait(), PATIENCE)
        await turns()
        self.inside -= 1
        return {"total": 1}


async def test_a_thousand_async_tasks_are_all_running_at_once():
    barrier = asyncio.Barrier(1000)

    async def meet(state):
        return {"log": [await barrier.wait()]}

    assert len((await fan_out(meet, 1000).ainvoke({}))["log"]) == 1000


async def test_a_hundred_sync_tasks_run_at_once_though_the_hosts_pools_are_tiny():
    barrier = threading.Barrier(100, timeout=PATIENCE)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    graph = fan_out(lambda state: {"log": [barrier.wait()]}, 100)
    assert sorted((await graph.ainvoke({}))["log"]) == list(range(100))
    assert sorted((await asyncio.to_thread(graph.invoke, {}))["log"]) == list(range(100))


@pytest.mark.parametrize("error", [ValueError, None], ids=["sibling_fails", "caller_cancels"])
async def test_a_run_that_stops_waits_for_its_threads(error):
    started, release, ended = threading.Event(), threading.Event(), []

    def block(state):
        started.set()
        ended.append(release.wait(PATIENCE))

    async def sibling(state):
        await until(started.is_set)
        raise error or await forever()

    caller = asyncio.create_task(side_by_side(a=block, b=sibling).compile().ainvoke({}))
    await until(started.is_set)
    if error is None:
        caller.cancel()
    await idle()
    assert not caller.done()
    release.set()
    with pytest.raises(error or asyncio.CancelledError):
        await caller
    assert ended == [True]


@pytest.mark.parametrize("where", ["run", "node", "with_config"])
async def test_max_concurrency_is_reached_and_never_passed(where):
    gauge = Gauge(3)
    limit = {"max_concurrency": 3}
    graph = fan_out(gauge, 12, **(limit if where == "node" else {}))
    graph = graph.with_config(limit) if where == "with_config" else graph
    assert (await graph.ainvoke({}, limit if where == "run" else None))["total"] == 12
    assert gauge.most == 3


async def test_a_nodes_limit_leaves_other_nodes_and_other_runs_alone():
    gauge = Gauge(4)
    builder = StateGraph(State).add_node("a", gauge, max_concurrency=1).add_node("b", gauge)
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile()
    await asyncio.gather(graph.ainvoke({}), graph.ainvoke({}))
    assert gauge.most == 4


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("way", ["node", "awaited", "with_its_config", "invoked", "gathered"])
async def test_the_runs_limit_spans_subgraphs_whose_parents_hold_no_permit(way, limit):
    gauge = Gauge(limit)
    child = fan_out(gauge, 3)

    async def gathered(state):
        return (await asyncio.gather(child.ainvoke({}), child.ainvoke({})))[0]

    node = {
        "node": child,
        "awaited": lambda state: child.ainvoke({}),
        "with_its_config": lambda state, config: child.ainvoke({}, config),
        "invoked": lambda state: child.invoke({}),
        "gathered": gathered,
    }[way]
    assert (await fan_out(node, 4).ainvoke({}, {"max_concurrency": limit}))["total"] == 12
    assert gauge.most == limit


async def test_permits_come_back_from_tasks_that_were_cancelled_before_they_ran():
    gauge = Gauge(2)

    async def fail(state):
        await turns(2)
        raise ValueError

    async def survive(state):
        with pytest.raises(ValueError):
            await fan_out(fail, 200).ainvoke({})

    graph = in_a_row(a=survive, b=fan_out(gauge, 6)).compile()
    assert (await graph.ainvoke({}, {"max_concurrency": 2}))["total"] == 6
    assert gauge.most == 2


@pytest.mark.parametrize("shape", ["solo", "parallel", "subgraph"])
async def test_a_node_sees_the_callers_context_and_leaks_none_of_its_own(flavour, shape):
    def node(state):
        seen = VARIABLE.get()
        VARIABLE.set("leaked")
        return {"log": [seen]}

    node = flavour(node)
    first = {
        "solo": {"a": node},
        "parallel": {"a": node, "b": node},
        "subgraph": {"a": in_a_row(a=node, b=node).compile()},
    }[shape]
    graph = side_by_side(**first).add_node("last", node).add_edge("a", "last").compile()
    VARIABLE.set("the caller's")
    assert set((await graph.ainvoke({}))["log"]) == {"the caller's"}
    assert set((await chunks_of(graph, {}, stream_mode="values"))[-1]["log"]) == {"the caller's"}
    assert set(graph.invoke({})["log"]) == {"the caller's"}
    assert VARIABLE.get() == "the caller's"
    with pytest.raises(RuntimeError, match="only inside a running node"):
        get_config()


async def test_a_context_token_can_be_reset_after_an_await():
    async def node(state):
        token = VARIABLE.set("mine")
        await turns(2)
        seen = VARIABLE.get()
        VARIABLE.reset(token)
        return {"log": [seen, VARIABLE.get()]}

    assert (await in_a_row(a=node).compile().ainvoke({}))["log"] == ["mine", "unset"]


async def test_one_graph_serves_many_runs_at_once():
    barrier = asyncio.Barrier(50)

    async def meet(state, runtime):
        await barrier.wait()
        return {"log": [state["x"], runtime.context]}

    graph = in_a_row(a=meet, b=meet).compile()
    results = await asyncio.gather(*(graph.ainvoke({"x": n}, context=-n) for n in range(50)))
    assert [result["log"] for result in results] == [[n, -n] * 2 for n in range(50)]


@pytest.mark.parametrize("shape", ["chain", "fan_out"])
async def test_a_run_whose_nodes_never_suspend_still_shares_the_loop(shape):
    ticks, seen = 0, set()

    async def tick():
        nonlocal ticks
        while True:
            ticks += 1
            await asyncio.sleep(0)

    async def node(state):
        seen.add(ticks)

    looping = in_a_row(a=node).add_conditional_edges("a", lambda s: "a" if len(seen) < 5 else [])
    graph = looping.compile(recursion_limit=100_000) if shape == "chain" else fan_out(node, 2000)
    ticker = asyncio.create_task(tick())
    await graph.ainvoke({})
    ticker.cancel()
    await asyncio.wait([ticker])
    assert len(seen) >= 5


class Payload:
    pass


@pytest.mark.parametrize("mode", ["values", "updates"])
async def test_a_finished_run_is_freed_without_the_cycle_collector(flavour, mode):
    node = flavour(lambda state: None)
    child = side_by_side(a=node, b=node).compile()
    graph = in_a_row(a=node, b=child, c=lambda state: child.invoke(state) and None).compile()
    payload = Payload()
    reference = weakref.ref(payload)
    gc.disable()
    try:
        await graph.ainvoke({"items": [payload]}, stream_mode=mode)
        del payload
        await until(lambda: reference() is None)
    finally:
        gc.enable()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_runs_work_under_a_hosts_eager_task_factory():
    def factory(loop, coroutine, **options):  # uvloop may pass an `eager_start` of its own
        return asyncio.Task(coroutine, loop=loop, **{**options, "eager_start": True})

    async def fail(state):
        raise ValueError

    asyncio.get_running_loop().set_task_factory(factory)
    child = side_by_side(a=logs("a"), b=logs("b")).compile()
    builder = side_by_side(sub=child, calls=lambda state: child.ainvoke({}), sync=lambda s: None)
    graph = builder.add_node("last", logs("last")).add_edge("sub", "last").compile()
    for config in ({}, {"max_concurrency": 1}):
        assert (await graph.ainvoke({}, config))["log"] == ["a", "b", "a", "b", "last"]
    assert len(await chunks_of(graph, {}, subgraphs=True)) == 8
    with pytest.raises(ValueError):
        await side_by_side(a=forever, b=fail, c=forever).compile().ainvoke({})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(side_by_side(a=forever, b=forever).compile().ainvoke({}), 0.01)

    async def asks(state, runtime):
        await runtime.once("notify", asyncio.sleep, 0)  # it suspends only the first time
        return {"x": interrupt("?")}

    graph = side_by_side(a=asks, b=asks).compile(InMemorySaver(), merge_order="name")
    config = {"configurable": {"thread_id": "t"}}
    first, second = (await graph.ainvoke({}, config))["__interrupt__"]
    resumed = await graph.ainvoke(Command(resume={first.id: 1}), config)
    assert (resumed["x"], resumed["__interrupt__"]) == (1, [second])
