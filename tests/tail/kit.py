"""Nodes that a test lets through one call at a time, and the graph shapes that they go in."""

import asyncio
import operator
import threading
from collections import defaultdict
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from bsp_async import START, RetryPolicy, Send, StateGraph, get_runtime
from tests.engine.kit import PATIENCE, until

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0)
BRIEF = 0.01  # a timeout for a call that never ends
AMPLE = 0.2  # one that a call which does not wait should beat, on a loaded machine too


class State(TypedDict, total=False):
    x: int
    lane: Annotated[list, operator.add]
    log: Annotated[list, operator.add]


class Lane(TypedDict):
    lane: Annotated[list, operator.add]


class Gated:
    """A node whose calls wait until the test ends them. A call's key is its `Send` payload, or
    else its number, from 1."""

    def __init__(self):
        self.started, self.cancelled, self.ended = [], [], []
        self._endings = {}
        self._gates = defaultdict(threading.Event)
        self._loop_gates = defaultdict(asyncio.Event)  # polling would keep the loop from idling
        self._lock = threading.Lock()

    def finish(self, *keys, error=None):
        for key in keys:
            self._endings[key] = error
            with self._lock:
                self._gates[key].set()
                self._loop_gates[key].set()

    async def has_started(self, count=1):
        await until(lambda: len(self.started) >= count)

    async def node(self, state):
        key, gate = self._begin(state, self._loop_gates)
        try:
            async with asyncio.timeout(PATIENCE):
                await gate.wait()
        except asyncio.CancelledError:
            self.cancelled.append(key)
            raise
        return self._end(key)

    def sync_node(self, state):
        key, gate = self._begin(state, self._gates)
        assert gate.wait(PATIENCE)
        return self._end(key)

    def _begin(self, state, gates):
        with self._lock:
            key = state if isinstance(state, int | str) else len(self.started) + 1
            self.started.append(key)
            return key, gates[key]

    def _end(self, key):
        self.ended.append(key)
        if (error := self._endings[key]) is not None:
            raise error
        return {"log": [key]}


def attempt():
    return get_runtime().execution_info.node_attempt


def raises(error):
    async def node(state):
        raise error

    return node


def alone(action, **options):
    return StateGraph(State).add_node("work", action, **options).add_edge(START, "work")


def fanned(count, action, **options):
    """Sends 0 to `count - 1` to the node."""
    builder = StateGraph(State).add_node("work", action, **options)
    return builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(count)])


def beside(straggler, *lane, **options):
    """`straggler` and `head` in the first step. After `head`, speculative nodes n1, n2, ..."""

    async def head(state):
        return {"lane": ["head"]}

    builder = StateGraph(State).add_node("straggler", straggler).add_node(head)
    builder.add_edge(START, "straggler").add_edge(START, "head")
    options = {"speculative": True, "input_schema": Lane, **options}
    for place, action in enumerate(lane, 1):
        builder.add_node(f"n{place}", action, **options)
        builder.add_edge(f"n{place - 1}" if place > 1 else "head", f"n{place}")
    return builder


@asynccontextmanager
async def running(work):
    """`work` as a task, which is stopped if the test fails first."""
    task = asyncio.ensure_future(work)
    try:
        async with asyncio.timeout(PATIENCE):
            yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def collect(stream, chunks):
    async for chunk in stream:
        chunks.append(chunk)
