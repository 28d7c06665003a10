import asyncio
import operator
import pickle
from typing import Annotated, Any, TypedDict

from bsp_async import START, CachePolicy, StateGraph
from bsp_async.cache import BaseCache, InMemoryCache
from tests.loops import idle

CACHED = {"__metadata__": {"cached": True}}


class State(TypedDict, total=False):
    x: Any
    y: Any
    log: Annotated[list, operator.add]


class Counted:
    """A node that counts its calls. By default it writes that count, so a hit shows."""

    def __init__(self, body=None):
        self.calls, self.body = 0, body

    async def node(self, state):
        self.calls += 1
        return self.body(state) if self.body else {"y": self.calls}


class Held(Counted):
    """Each call waits until it is released. The first `failures` of them then fail."""

    def __init__(self, failures=0):
        super().__init__()
        self.released, self.failures = asyncio.Event(), failures

    async def node(self, state):
        self.calls = number = self.calls + 1
        await self.released.wait()
        if number <= self.failures:
            raise ConnectionError(f"call {number}")
        return {"y": [number]}


class Pickling(BaseCache):
    """A user's own cache, which holds only bytes."""

    def __init__(self):
        self.rows, self.ttls = {}, []

    async def aget(self, namespace, key):
        data = self.rows.get((namespace, key))
        return data and pickle.loads(data)

    async def aset(self, namespace, key, value, ttl):
        self.rows[namespace, key] = pickle.dumps(value)
        self.ttls.append(ttl)

    async def aclear(self, namespace):
        self.rows = {place: data for place, data in self.rows.items() if place[0] != namespace}


def plan(node, schema=State, *, name="work", policy=None, **options):
    builder = StateGraph(schema)
    builder.add_node(name, node, cache_policy=policy or CachePolicy(), **options)
    return builder.add_edge(START, name)


def cached(node, schema=State, *, cache=None, saver=None, **options):
    return plan(node, schema, **options).compile(saver, cache=cache or InMemoryCache())


def around(child, **options):
    """A builder whose one node is `child`."""
    return StateGraph(State).add_node("child", child, **options).add_edge(START, "child")


def thread(name):
    return {"configurable": {"thread_id": name}}


async def ys(graph, *inputs, **options):
    return [(await graph.ainvoke({"x": x}, **options))["y"] for x in inputs]


async def updates(graph, given, config=None, **options):
    return [chunk async for chunk in graph.astream(given, config, stream_mode="updates", **options)]


async def started(*calls):
    """Tasks for these calls, each of which has gone as far as it can before the next."""
    tasks = []
    for call in calls:
        tasks.append(asyncio.ensure_future(call))
        await idle(timer_rounds=0)
    return tasks
