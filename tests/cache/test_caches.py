"""Where results are kept, for how long, and how a cache is set up."""

import asyncio
import pickle
import threading
from datetime import timedelta

import pytest

from bsp_async import START, CachePolicy, Command, InvalidGraphError, Overwrite, Send, StateGraph
from bsp_async.cache import BaseCache, InMemoryCache
from tests.cache.kit import Counted, Held, Pickling, State, around, cached, plan, started, ys


async def test_a_result_expires_after_its_ttl_however_often_it_is_read(monkeypatch):
    graph, seen = cached(Counted().node, policy=CachePolicy(ttl=timedelta(minutes=1))), []
    for now in (0, 30, 59, 60, 119, 121):
        monkeypatch.setattr("bsp_async.cache._memory.monotonic", lambda now=now: now)
        seen += await ys(graph, 0)
    assert seen == [1, 1, 1, 2, 2, 3]


async def test_the_least_recently_used_result_goes_first():
    graph = cached(Counted().node, cache=InMemoryCache(max_entries=2))
    assert await ys(graph, *"abacab") == [1, 2, 1, 3, 1, 4]


async def test_a_cache_is_bounded_by_default():
    cache = InMemoryCache()
    for n in range(4097):
        await cache.aset("node", str(n), n, None)
    assert [await cache.aget("node", key) for key in ("0", "1")] == [None, 1]


async def test_an_edit_to_a_result_reaches_no_other_run():
    graph = cached(lambda _: {"y": {"deep": [[1]]}})
    for _ in range(3):
        (result,) = await ys(graph, 0)
        assert result == {"deep": [[1]]}
        result["deep"][0].append(2)


async def test_a_result_that_cannot_be_copied_is_refused():
    with pytest.raises(TypeError, match=r"Node 'work'.*cannot be copied.*plain data"):
        await ys(cached(lambda _: {"y": threading.Lock()}), 0)


def test_clear_cache_forgets_the_named_nodes_or_all_of_one_graph():
    a, b, elsewhere, cache = Counted(), Counted(lambda _: None), Counted(), InMemoryCache()
    builder = plan(a.node, name="a").add_node("b", b.node, cache_policy=CachePolicy())
    graph = builder.add_edge(START, "b").compile(cache=cache)
    other = cached(elsewhere.node, name="a", cache=cache)

    def calls():
        graph.invoke({}), other.invoke({})
        return a.calls, b.calls, elsewhere.calls

    assert graph.cache is cache and calls() == calls() == (1, 1, 1)
    graph.clear_cache(["a"])
    assert calls() == (2, 1, 1)
    graph.clear_cache()
    assert calls() == (3, 2, 1)
    cache.clear()
    assert calls() == (4, 3, 2)
    with pytest.raises(InvalidGraphError, match="names 'c', which is not a node"):
        graph.clear_cache(["c"])


@pytest.mark.parametrize("holder", ["parent", "child", "both"])
async def test_clear_cache_reaches_a_subgraphs_nodes(holder):
    child = plan(Counted().node).compile(cache=None if holder == "parent" else InMemoryCache())
    graph = around(child).compile(cache=None if holder == "child" else InMemoryCache())
    assert await ys(graph, 0, 0) == [1, 1]
    await graph.aclear_cache(["child"])
    assert await ys(graph, 0, 0) == [2, 2]


async def test_a_call_that_began_before_a_clear_is_neither_kept_nor_joined():
    work = Held()
    graph = cached(work.node)
    (old,) = await started(ys(graph, 0))
    await graph.aclear_cache()
    first, work.released = work.released, asyncio.Event()
    work.released.set()
    assert await ys(graph, 0) == [[2]]
    first.set()
    assert await old == [[1]]
    assert await ys(graph, 0) == [[2]]


async def test_a_slow_write_does_not_outlive_a_clear():
    class Slow(Pickling):
        async def aset(self, *row):
            await arrived.wait()
            await super().aset(*row)

    arrived, graph = asyncio.Event(), cached(Counted().node, cache=Slow())
    (old,) = await started(ys(graph, 0))
    await graph.aclear_cache()
    arrived.set()
    assert await old + await ys(graph, 0) == [1, 2]


async def test_a_cache_of_ones_own_may_pickle_what_it_is_given():
    command = Command(update={"log": Overwrite(["new"])}, goto=Send("sent", 7, timeout=60))
    work, cache = Counted(lambda _: command), Pickling()
    builder = plan(work.node, policy=CachePolicy(ttl=90)).add_node("sent", lambda n: {"y": n})
    graph = builder.compile(cache=cache)
    for _ in range(2):
        assert await graph.ainvoke({"log": ["old"]}) == {"log": ["new"], "y": 7}
    assert (work.calls, cache.ttls) == (1, [90])
    await graph.aclear_cache()
    assert cache.rows == {}


@pytest.mark.parametrize("fault", ["aget", "aset", "bytes"])
async def test_a_broken_cache_is_logged_and_the_node_runs(fault, caplog):
    async def down(*_):
        raise ConnectionError("down")

    async def still_pickled(*_):
        return b"data"

    cache = Pickling()
    setattr(cache, *(("aget", still_pickled) if fault == "bytes" else (fault, down)))
    assert await ys(cached(Counted().node, cache=cache), 0, 0) == [1, 2]
    assert "Node 'work' could not" in caplog.text
    caplog.clear()


async def test_a_pickled_memory_cache_starts_empty():
    cache = InMemoryCache()
    await cache.aset("node", "key", 1, None)
    assert await pickle.loads(pickle.dumps(cache)).aget("node", "key") is None


async def test_a_default_policy_reaches_every_node_that_has_none():
    own, early = Counted(), Counted(lambda _: None)
    builder = plan(own.node, policy=CachePolicy(key_func=lambda _: 0))
    builder.add_node("early", early.node).add_edge(START, "early")
    builder.set_node_defaults(cache_policy=CachePolicy()).set_node_defaults(timeout=60)
    assert await ys(builder.compile(cache=InMemoryCache()), 1, 2, 1) == [1, 1, 1]
    assert early.calls == 2


@pytest.mark.parametrize(
    ("make", "error", "said"),
    [
        (lambda: CachePolicy(ttl=-1), ValueError, "ttl"),
        (lambda: CachePolicy(ttl="1"), (TypeError, ValueError), "ttl"),
        (lambda: CachePolicy(key_func="x"), TypeError, "sync function"),
        (lambda: CachePolicy(key_func=Counted().node), TypeError, "sync function"),
        (lambda: CachePolicy(namespace=""), TypeError, "must be a name"),
        (lambda: InMemoryCache(max_entries=0), ValueError, "max_entries"),
        (lambda: plan(len, policy=CachePolicy), TypeError, r"must be a CachePolicy\(...\)"),
        (lambda: StateGraph(State).set_node_defaults(cache_policy=1), TypeError, "The default"),
        (lambda: cached(Counted().node, cache=InMemoryCache), TypeError, "not the class"),
        (lambda: cached(Counted().node).copy({"cache": {}}), TypeError, "builtins.dict.$"),
        (lambda: type("Half", (BaseCache,), {"aget": None})(), TypeError, "aclear"),
    ],
)
def test_bad_settings_are_refused(make, error, said):
    with pytest.raises(error, match=said):
        make()
