"""The small states and graph shapes that the engine's tests share."""

import asyncio
import functools
import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from pydantic import BaseModel

from bsp_async import START, StateGraph
from tests.loops import PATIENCE


class State(TypedDict, total=False):
    x: int
    total: Annotated[int, operator.add]
    log: Annotated[list, operator.add]
    items: list
    table: dict
    tags: set


@dataclass
class DataState:
    x: int = 0
    total: Annotated[int, operator.add] = 0
    log: Annotated[list, operator.add] = field(default_factory=list)
    items: list = field(default_factory=list)
    table: dict = field(default_factory=dict)
    tags: set = field(default_factory=set)


class ModelState(BaseModel):
    x: int = 0
    total: Annotated[int, operator.add] = 0
    log: Annotated[list, operator.add] = []
    items: list = []
    table: dict = {}
    tags: set = set()


def read(state, name):
    return state[name] if isinstance(state, dict) else getattr(state, name)


def as_async(fn):
    @functools.wraps(fn)
    async def node(*args, **kwargs):
        await asyncio.sleep(0)
        return fn(*args, **kwargs)

    return node


def logs(name):
    async def node(state):
        return {"log": [name]}

    return node


def writes(patch):
    async def node(state):
        return patch

    return node


def side_by_side(schema=State, /, **nodes):
    """A builder whose nodes all run in the first step."""
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def in_a_row(schema=State, /, **nodes):
    return StateGraph(schema).add_sequence(nodes.items()).add_edge(START, next(iter(nodes)))


def wired(edges, **options):
    """From `"START>a a>b a+b>c"`: nodes that log their names. `options` are by node name."""
    pairs = [edge.split(">") for edge in edges.split()]
    builder = StateGraph(State)
    names = [name for source, target in pairs for name in (*source.split("+"), target)]
    for name in dict.fromkeys([*names, *options]):
        if name != "START":
            builder.add_node(name, logs(name), **options.get(name, {}))
    for source, target in pairs:
        builder.add_edge(source.split("+") if "+" in source else _key(source), target)
    return builder


def _key(name):
    return START if name == "START" else name


async def chunks_of(graph, given, config=None, **options):
    return [chunk async for chunk in graph.astream(given, config, **options)]


async def steps_of(graph, given=None, config=None):
    """The names of each step's tasks, in plan order."""
    steps = {}
    for event in await chunks_of(graph, given or {}, config, stream_mode="debug"):
        if event["type"] == "task":
            steps.setdefault(event["step"], []).append(event["payload"]["name"])
    return [" ".join(names) for names in steps.values()]


async def forever(state=None):
    await asyncio.Event().wait()


async def turns(count=20):
    """Let everything that is ready on the loop run as far as it can."""
    for _ in range(count):
        await asyncio.sleep(0)


async def until(condition):
    """For conditions that another thread brings about."""
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)
