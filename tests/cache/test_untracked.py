"""Live objects in untracked fields."""

import gc
import threading
import weakref
from dataclasses import dataclass
from typing import Annotated, Any

import pytest

from bsp_async import START, CachePolicy, Command, Send, StateGraph, UntrackedValue
from bsp_async.cache import InMemoryCache
from tests.cache.kit import Counted, Pickling, State, cached, plan


class Live(State, total=False):
    client: Annotated[Any, UntrackedValue]


class Client:
    def __init__(self):
        self.lock, self.uses = threading.Lock(), 0

    def use(self):
        self.uses += 1

    def __reduce_ex__(self, protocol):
        pytest.fail("A live object was read or copied.")


@dataclass
class Job:
    client: Any


async def ys_with(graph, *clients):
    return [(await graph.ainvoke({"client": client}))["y"] for client in clients]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("key_func", [None, lambda state: state["client"]])
async def test_a_live_object_counts_by_its_identity(strict, key_func):
    builder = plan(Counted().node, Live, policy=CachePolicy(key_func=key_func))
    graph, a, b = builder.compile(cache=Pickling(), strict=strict), Client(), Client()
    assert await ys_with(graph, a, b, {"db": [a]}) == [1, 2, 3]
    a.use()
    assert await ys_with(graph, a, b, {"db": [a]}, {"db": [b]}) == [1, 2, 3, 4]


async def test_plain_data_counts_by_its_value():
    graph = cached(Counted().node, Live)
    assert await ys_with(graph, "ann", "bob", "ann", [1], [True], [1]) == [1, 2, 1, 3, 4, 3]


@pytest.mark.parametrize("kind", [Client, object])
async def test_a_new_object_never_passes_for_one_that_is_gone(kind):
    graph = cached(Counted().node, Live)
    assert [(await ys_with(graph, kind()))[0] for _ in range(20)] == list(range(1, 21))


async def test_the_cache_does_not_keep_a_live_object_alive():
    graph, client = cached(Counted().node, Live), Client()
    assert await ys_with(graph, client, client) == [1, 1]
    client = weakref.ref(client)
    gc.collect()
    assert client() is None


async def test_a_key_func_can_leave_it_out():
    graph = cached(Counted().node, Live, policy=CachePolicy(key_func=lambda state: state.get("x")))
    assert await ys_with(graph, Client(), Client()) == [1, 1]


@pytest.mark.parametrize("payload", [lambda c: {"client": c}, Job, lambda c: [{"other": c}]])
async def test_it_counts_by_identity_in_a_payload_too(payload):
    builder = StateGraph(Live).add_node("work", Counted().node, cache_policy=CachePolicy())
    builder.add_conditional_edges(START, lambda state: Send("work", payload(state["client"])))
    a, b = Client(), Client()
    assert await ys_with(builder.compile(cache=InMemoryCache()), a, b, a) == [1, 2, 1]


async def test_a_subgraph_may_be_the_one_to_declare_it():
    class Parent(State, total=False):
        client: Any

    child = StateGraph(Live).add_node("work", Counted().node).add_edge(START, "work").compile()
    a, b = Client(), Client()
    assert await ys_with(cached(child, Parent), a, b, a) == [1, 2, 1]


@pytest.mark.parametrize(
    "body",
    [
        lambda _: {"client": Client()},
        lambda _: {"client": "a secret"},
        lambda _: Send("sent", {"client": Client()}),
        lambda _: Command(goto=Send("sent", Job(Client()))),
        lambda state: Send("sent", [state["client"]]),
        lambda state: {"y": Job({"db": state["client"]})},
        lambda state: {"y": state["client"].use},
    ],
)
async def test_a_result_that_writes_sends_or_holds_one_is_not_kept(body):
    work, cache, client = Counted(body), Pickling(), Client()
    graph = plan(work.node, Live).add_node("sent", lambda _: None).compile(cache=cache)
    for _ in range(2):
        await graph.ainvoke({"client": client})
    assert (work.calls, cache.rows) == (2, {})
