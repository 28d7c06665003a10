import asyncio
import threading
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
