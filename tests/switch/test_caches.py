"""LangGraph's cache policies and caches give the same under the switch."""

import asyncio
import threading
from functools import partial

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.cache.sqlite import SqliteCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy, Command, Send, interrupt

import bsp_async
from tests.switch.kit import Log, T, recent, said, same_on_both

Overwrite = recent("types.Overwrite")


def cached(node, cache, policy=None, state=Log, **options):
    builder = StateGraph(state).add_node("n", node, cache_policy=policy or CachePolicy())
    return builder.add_edge(START, "n").compile(cache=cache, **options)


def counting(calls):
    def node(state):
        calls.append(state["x"])
        return {"log": [state["x"]]}

    return node


@same_on_both
def test_the_key_is_the_input_alone_and_graphs_share_by_name():
    calls, cache = [], InMemoryCache()
    graph = cached(counting(calls), cache)
    for x in (1, 1, 2):
        graph.invoke({"x": x}, {"configurable": {"client": object()}}, context=threading.Lock())
    hit = list(cached(counting(calls), cache).stream({"x": 2}))
    other = cached(lambda state: {"log": ["other"]}, cache).invoke({"x": 2})
    return calls, hit, other


@same_on_both
async def test_key_func_and_the_ways_to_clear():
    calls, cache = [], InMemoryCache()
    graph = cached(counting(calls), cache, CachePolicy(key_func=lambda s: str(s["x"] % 2)))
    clears = [list, lambda: graph.clear_cache([]), graph.clear_cache, cache.clear, list]
    results = []
    for x, clear in enumerate(clears):
        clear()
        results.append(await graph.ainvoke({"x": 2 * x}))
    await graph.aclear_cache(["n"])
    return results, await graph.ainvoke({"x": 100}), calls


@same_on_both
def test_a_cache_can_be_set_later_and_does_not_reach_a_subgraph():
    calls = []
    child = cached(counting(calls), None)
    builder = StateGraph(Log).add_node("own", counting(calls), cache_policy=CachePolicy())
    builder.add_node("child", child).add_edge(START, "own").add_edge("own", "child")
    graph = builder.compile()
    graph.invoke({"x": 1})
    graph.cache = InMemoryCache()
    return [graph.invoke({"x": 1}) for _ in range(2)], calls


@same_on_both
def test_a_sqlite_cache_outlives_its_graph_and_its_connection(tmp_path_factory):
    calls, path = [], str(tmp_path_factory.mktemp("cache") / "cache.db")

    def node(state):
        calls.append(1)
        return {"messages": [AIMessage("hello")]}

    graphs = (cached(node, SqliteCache(path=path), state=MessagesState) for _ in range(2))
    given = {"messages": [{"role": "user", "content": "hi", "id": "1"}]}
    return [said(graph.invoke(given)) for graph in graphs], calls


@same_on_both
def test_a_hit_keeps_its_command():
    calls = []

    def fan(state):
        calls.append(1)
        return Command(update={"log": Overwrite(["new"])}, goto=[Send("b", {"x": 7})])

    builder = StateGraph(Log).add_node(fan, cache_policy=CachePolicy()).add_edge(START, "fan")
    graph = builder.add_node("b", counting([])).compile(cache=InMemoryCache())
    return [graph.invoke({"log": ["old"]}) for _ in range(2)], calls


@same_on_both
def test_tasks_and_entrypoints():
    calls, cache = [], InMemoryCache()

    @task(cache_policy=CachePolicy(key_func=lambda x, note: str(x)))
    def square(x, note):
        calls.append(note)
        return x * x

    @entrypoint(cache=cache, cache_policy=CachePolicy())
    def flow(note):
        calls.append("flow")
        return square(3, note=note).result()

    # One call in each run: LangGraph fills its cache in the background, until the run ends.
    results = []
    for clear in (list, list, flow.clear_cache, partial(square.clear_cache, cache), cache.clear):
        clear()
        results += [flow.invoke("a"), flow.invoke("b"), flow.invoke(len(results))]
    return results, calls


@pytest.mark.parametrize("ttl", [None, 0, 60])
@same_on_both
def test_a_cache_of_the_users_own_that_is_only_sync(ttl):
    calls, ttls = [], set()

    class Own(InMemoryCache):
        def set(self, pairs):
            ttls.update(repr(given) for _, given in pairs.values() if given)
            super().set(pairs)

        async def aget(self, keys):
            raise NotImplementedError

        aset = aget

    graph = cached(counting(calls), Own(), CachePolicy(ttl=ttl))
    return [graph.invoke({"x": 1}) for _ in range(2)], calls, ttls


async def test_equal_calls_at_once_share_one_execution(switch):
    calls = []
    graph = cached(counting(calls), InMemoryCache())
    results = await asyncio.gather(*(graph.ainvoke({"x": 1}) for _ in range(5)))
    assert (results, calls) == ([{"x": 1, "log": [1]}] * 5, [1])


def test_one_threads_answer_does_not_serve_another(switch):
    graph = cached(lambda s: {"x": interrupt("?")}, InMemoryCache(), checkpointer=InMemorySaver())
    graph.invoke({"x": 0}, T)
    assert graph.invoke(Command(resume=1), T)["x"] == 1
    assert "__interrupt__" in graph.invoke({"x": 0}, {"configurable": {"thread_id": "other"}})


def test_what_is_no_cache_is_refused(switch):
    with pytest.raises(bsp_async.GraphError, match=r"one from langgraph\.cache"):
        cached(counting([]), InMemoryCache).invoke({"x": 1})
