"""Graphs whose nodes a test can hold and release."""

import asyncio
import operator
from collections import defaultdict
from typing import Annotated, TypedDict

from bsp_async import START, StateGraph


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


class Steps:
    """A chain of nodes. Those in `held` wait for `release`."""

    def __init__(self, *names, held=()):
        self.names, self.held = names, held
        self.calls = []
        self.cleaned = []
        self.contexts = []
        self.entered = defaultdict(asyncio.Event)
        self.release = asyncio.Event()

    def compile(self, saver=None, **options):
        builder = StateGraph(Log)
        for before, name in zip((START, *self.names), self.names, strict=False):
            builder.add_node(name, self._node(name))
            builder.add_edge(before, name)
        return builder.compile(saver, **options)

    def _node(self, name):
        async def node(state, runtime):
            self.calls.append(name)
            self.contexts.append(runtime.context)
            self.entered[name].set()
            try:
                if name in self.held:
                    await self.release.wait()
            finally:
                await asyncio.sleep(0)
                self.cleaned.append(name)
            return {"log": [name]}

        return node


def one_node(node, saver=None, state=Log, **schemas):
    builder = StateGraph(state, **schemas).add_node("only", node).add_edge(START, "only")
    return builder.compile(saver)


def thread(thread_id):
    return {"configurable": {"thread_id": thread_id}}


async def until(condition):
    """For what gives no event to wait on. The test's timeout bounds it."""
    while True:
        met = condition()
        if await met if asyncio.iscoroutine(met) else met:
            return
        await asyncio.sleep(0.005)
