"""Which calls count as equal."""

import os
import subprocess
import sys
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntEnum
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypedDict
from uuid import UUID

import pytest
from pydantic import BaseModel

from bsp_async import START, CachePolicy, RemainingSteps, Send, StateGraph, get_config
from bsp_async.cache import InMemoryCache
from tests.cache.kit import Counted, State, cached, plan, thread, ys


class Level(IntEnum):
    LOW = 1


class Pair(NamedTuple):
    a: int
    b: int


@dataclass
class Box:
    v: object


class Model(BaseModel):
    v: object = 1


class Plain:
    def __init__(self, v):
        self.v = v


class Text(str):
    pass


def all_different():
    scalars = [1, True, 1.0, "1", b"1", Text("1"), Level.LOW, Decimal(1), 1j, 0, False, 0.0, -0.0]
    scalars += [None, "None", "", b"", float("nan"), 10**5000, -1, "\ud800", bytearray(b"1")]
    shapes = [[], (), {}, set(), frozenset(), [1, 2], [2, 1], (1, 2), Pair(1, 2), deque([1, 2])]
    shapes += [[[1], 2], [1, [2]], ["a", "b"], ["ab"], ["a", "", "b"], {"a": "b"}, {"b": "a"}]
    shapes += [OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), range(2), Box, Plain, len]
    others = [date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)]
    others += [UUID(int=1), Path("1")]
    for one in (1, True, 1.0):
        others += [[one], {one}, {one: 0}, {"v": one}, Box(one), Model(v=one), Plain(one)]
    return scalars + shapes + others


@pytest.mark.parametrize("key_func", [None, lambda state: state["x"]], ids=["default", "key_func"])
async def test_values_share_a_result_only_if_types_and_contents_match(key_func):
    graph = cached(Counted().node, policy=CachePolicy(key_func=key_func))
    each_once = list(range(1, len(all_different()) + 1))
    assert await ys(graph, *all_different()) == each_once
    assert await ys(graph, *all_different()) == each_once


async def test_the_order_of_a_dict_or_a_set_does_not_count():
    graph = cached(Counted().node)
    assert await ys(graph, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {0, 8}, {8, 0}) == [1, 1, 2, 2]


async def test_closures_of_one_name_are_told_apart():
    one, other = (lambda n=n: n for n in range(2))
    assert await ys(cached(Counted().node), one, other, one) == [1, 2, 1]


async def test_nodes_of_two_graphs_are_not_confused_though_their_code_and_names_match():
    def scaled(factor):
        return cached(lambda state: {"y": state["x"] * factor}, cache=cache)

    cache = InMemoryCache()
    assert await ys(scaled(2), 1) + await ys(scaled(3), 1) == [2, 3]


async def test_two_nodes_of_one_function_are_not_confused():
    work = Counted(lambda _: {"log": [get_config()["metadata"]["langgraph_node"]]})
    builder = plan(work.node).add_node("twin", work.node, cache_policy=CachePolicy())
    graph = builder.add_edge(START, "twin").compile(cache=InMemoryCache())
    assert await graph.ainvoke({}) == await graph.ainvoke({}) == {"log": ["work", "twin"]}
    assert work.calls == 2


async def test_compiles_and_copies_of_one_builder_share_results():
    builder, cache = plan(Counted().node), InMemoryCache()
    graphs = builder.compile(cache=cache), builder.compile().copy({"cache": cache, "name": "b"})
    assert [await ys(graph, 0) for graph in graphs] == [[1], [1]]
    assert await ys(builder.compile(cache=InMemoryCache()), 0) == [2]


async def test_a_namespace_shares_results_between_builders():
    def build(namespace, name="work"):
        return cached(work.node, cache=cache, name=name, policy=CachePolicy(namespace=namespace))

    work, cache = Counted(), InMemoryCache()
    graphs = build("v1"), build("v1"), build("v2"), build("v1", "other")
    assert [await ys(graph, 0) for graph in graphs] == [[1], [1], [2], [3]]


def test_a_key_is_the_same_in_another_process():
    program = """
import asyncio
from bsp_async import START, CachePolicy, StateGraph
from bsp_async.cache import InMemoryCache
class Printing(InMemoryCache):
    async def aset(self, namespace, key, value, ttl): print(namespace, key)
builder = StateGraph(dict).add_node("n", lambda s: s, cache_policy=CachePolicy(namespace="v1"))
graph = builder.add_edge(START, "n").compile(cache=Printing())
asyncio.run(graph.ainvoke({"x": set("abcdefgh"), "y": asyncio.Queue}))
"""
    one, other = (
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert one == other and one.startswith(b"v1:n ")


async def test_context_and_settings_count_and_the_thread_does_not():
    graph = cached(Counted().node)
    calls = [{"config": thread("a")}, {"config": thread("b")}, {"config": {"tags": ["t"]}}]
    calls += [{"context": {"user": user}} for user in "aba"]
    calls += [{"config": {"configurable": {"user": user}}} for user in "aba"]
    assert [(await ys(graph, 0, **call))[0] for call in calls] == [1, 1, 1, 2, 3, 2, 4, 5, 4]


async def test_key_func_alone_decides_and_can_read_the_config():
    def key(state):
        return state.pop("x").lower(), get_config()["configurable"]["thread_id"]

    graph = cached(Counted().node, policy=CachePolicy(key_func=key))
    assert await ys(graph, "a", "A", config=thread("1"), context=threading.Lock()) == [1, 1]
    assert await graph.ainvoke({"x": "a"}, thread("2")) == {"x": "a", "y": 2, "log": []}


async def test_only_the_fields_that_a_node_is_shown_count():
    class Narrow(TypedDict):
        x: int

    graph = cached(Counted().node, input_schema=Narrow)
    assert [(await graph.ainvoke({"x": 0, "log": [n]}))["y"] for n in range(2)] == [1, 1]


async def test_remaining_steps_count_for_a_node_that_is_shown_them():
    class Limited(State):
        left: RemainingSteps

    graph = cached(Counted().node, Limited)
    assert [await ys(graph, 0, config={"recursion_limit": n}) for n in (5, 6, 5)] == [[1], [2], [1]]


async def test_a_payload_is_not_confused_with_an_equal_state():
    builder = StateGraph(State).add_node("echo", lambda given: given, cache_policy=CachePolicy())
    builder.add_conditional_edges(
        START, lambda state: Send("echo", {"log": ["a"]}) if "x" in state else "echo"
    )
    graph = builder.compile(cache=InMemoryCache())
    assert await graph.ainvoke({"log": ["a"]}) == {"log": ["a"]}
    assert await graph.ainvoke({"x": 0}) == {"x": 0, "log": ["a"]}


@pytest.mark.parametrize("kind", ["dataclass", "pydantic"])
@pytest.mark.parametrize("key_func", [None, lambda state: state.x], ids=["default", "key_func"])
async def test_a_state_may_be_a_record(kind, key_func):
    @dataclass
    class Data:
        x: int
        y: int = 0
        tags: list = field(default_factory=list)

    class Checked(BaseModel):
        x: int
        y: int = 0

    def work(state):
        state.y = next(numbers)
        return state

    numbers, schema = count(1), Data if kind == "dataclass" else Checked
    assert await ys(cached(work, schema, policy=CachePolicy(key_func=key_func)), 5, 6, 5) == [
        1,
        2,
        1,
    ]


def circular():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("given", "options", "said"),
    [
        (threading.Lock(), {}, "its input holds a value of type lock"),
        (object(), {}, "its input holds a value of type object"),
        (circular(), {}, "its input contains itself"),
        (0, {"context": Box(threading.Lock())}, "the run's context holds"),
        (0, {"config": {"configurable": {"db": threading.Lock()}}}, "configurable.* holds"),
    ],
)
async def test_what_cannot_be_compared_is_refused_before_the_call(given, options, said):
    work = Counted()
    with pytest.raises(TypeError, match=f"Node 'work' has a cache_policy.*{said}.*key_func"):
        await ys(cached(work.node), given, **options)
    assert work.calls == 0
