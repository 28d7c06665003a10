import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest

from bsp_async import START, StateGraph
from bsp_async.checkpoint import InMemorySaver


class State(TypedDict):
    slow: int


async def test_a_thread_that_finishes_after_its_sibling_failed_is_not_run_again():
    calls, has_started, may_finish = [], threading.Event(), threading.Event()

    def slow(state):
        calls.append(1)
        has_started.set()
        may_finish.wait(30)
        return {"slow": len(calls)}

    async def fails_once(state):
        if not may_finish.is_set():
            await asyncio.to_thread(has_started.wait, 30)
            raise OSError

    async def frees_the_thread_when_cancelled(state):
        try:
            await asyncio.sleep(0 if may_finish.is_set() else 30)
        finally:
            may_finish.set()

    with ThreadPoolExecutor(1) as pool:
        builder = StateGraph(State).add_node(slow, executor=pool).add_edge(START, "slow")
        for node in (fails_once, frees_the_thread_when_cancelled):
            builder.add_node(node).add_edge(START, node.__name__)
        graph, config = builder.compile(InMemorySaver()), {"thread_id": "t"}
        with pytest.raises(OSError):
            await graph.ainvoke({}, config)
        assert await graph.ainvoke(None, config) == {"slow": 1}


def on_pool(node, pool, saver=None):
    return StateGraph(State).add_node("a", node, executor=pool).add_edge(START, "a").compile(saver)


async def test_an_awaitable_that_swallows_its_cancellation_is_not_saved():
    has_started, config = asyncio.Event(), {"thread_id": "t"}

    async def swallows():
        has_started.set()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            return {"slow": 1}

    with ThreadPoolExecutor(1) as pool:
        graph = on_pool(lambda state: swallows(), pool, InMemorySaver())
        run = asyncio.create_task(graph.ainvoke({"slow": 0}, config))
        await has_started.wait()
        run.cancel()
        await asyncio.wait([run])
    state = await graph.aget_state(config)
    assert (state.status, state.values) == ("cancelled", {"slow": 0})


async def test_a_result_is_freed_without_the_collector():
    class Large:
        pass

    gc.disable()
    try:
        with ThreadPoolExecutor(1) as pool:
            graph = on_pool(lambda state: {"slow": Large()}, pool)
            alive = [weakref.ref((await graph.ainvoke({}))["slow"]) for _ in range(20)]
        await asyncio.sleep(0)
        assert [result() for result in alive] == [None] * 20
    finally:
        gc.enable()


async def test_the_pools_own_future_has_the_nodes_error():
    futures = []

    class Watching(ThreadPoolExecutor):
        def submit(self, *args):
            futures.append(super().submit(*args))
            return futures[-1]

    with Watching(1) as pool, pytest.raises(ZeroDivisionError) as raised:
        await on_pool(lambda state: 1 / 0, pool).ainvoke({})
    assert [future.exception() for future in futures] == [raised.value]
