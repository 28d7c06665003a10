"""The same programs on both engines."""

import langgraph.cache.memory
import pytest

import bsp_async.cache
from benchmarks.differential.engines import OURS, THEIRS
from tests.cache.kit import Counted, State, cached, plan, thread


def new_cache(e):
    return (bsp_async.cache if e is OURS else langgraph.cache.memory).InMemoryCache()


def single(e, node, **policy):
    builder = e.StateGraph(State).add_node("work", node, cache_policy=e.CachePolicy(**policy))
    return builder.add_edge(e.START, "work")


def counting():
    def work(state):
        calls.append(1)
        return {"y": len(calls)}

    calls = []
    return work


@pytest.fixture(params=[OURS, THEIRS], ids=["bsp_async", "langgraph"])
def e(request):
    return request.param


def test_threads_share_results_until_they_are_cleared(e):
    def run(name, x):
        return list(graph.stream({"x": x}, thread(name), stream_mode="updates"))

    graph = single(e, counting(), ttl=600).compile(e.InMemorySaver(), cache=new_cache(e))
    assert run("a", 0) == [{"work": {"y": 1}}]
    assert run("b", 0) == [{"work": {"y": 1}, "__metadata__": {"cached": True}}]
    assert run("c", 1) == [{"work": {"y": 2}}]
    graph.clear_cache(["work"])
    assert run("d", 0) == [{"work": {"y": 3}}]


def test_only_our_subgraph_uses_its_parents_cache(e):
    child = single(e, counting(), key_func=lambda state: state["x"].lower()).compile()
    builder = e.StateGraph(State).add_node("child", child).add_edge(e.START, "child")
    graph = builder.compile(cache=new_cache(e))
    seen = [graph.invoke({"x": x})["y"] for x in "aAb"]
    assert seen == ([1, 1, 2] if e is OURS else [1, 2, 3])


def test_a_key_func_decides_what_is_equal(e):
    builder = single(e, counting(), key_func=lambda state: state["x"].lower())
    graph = builder.compile(cache=new_cache(e))
    assert [graph.invoke({"x": x})["y"] for x in "aAb"] == [1, 1, 2]


async def test_a_hit_has_no_events_of_its_own(e):
    async def names():
        return {event["name"] async for event in graph.astream_events({"x": 0}, version="v2")}

    graph = single(e, counting()).compile(cache=new_cache(e), name="whole")
    assert (await names(), await names()) == ({"whole", "work"}, {"whole"})


def test_a_default_policy_caches_a_commands_goto(e):
    work = counting()
    builder = e.StateGraph(State).set_node_defaults(cache_policy=e.CachePolicy())
    builder.add_node("work", lambda state: e.Command(update=work(state), goto="after"))
    builder.add_node("after", lambda _: {"log": ["after"]}).add_edge(e.START, "work")
    graph = builder.compile(cache=new_cache(e))
    assert [graph.invoke({"x": 0}) for _ in range(2)] == [{"x": 0, "y": 1, "log": ["after"]}] * 2


def test_a_policy_does_nothing_without_a_cache(e):
    graph = single(e, counting()).compile()
    assert [graph.invoke({"x": 0})["y"] for _ in range(2)] == [1, 2]
    with pytest.raises(ValueError, match="cache"):
        graph.clear_cache()


def test_only_langgraph_gives_one_contexts_result_to_another(e):
    graph = single(e, counting()).compile(cache=new_cache(e))
    seen = [graph.invoke({"x": 0}, context={"user": user})["y"] for user in "ab"]
    assert seen == ([1, 2] if e is OURS else [1, 1])


def test_only_langgraph_replays_a_routers_old_decision(e):
    routes = iter(["after", e.END])
    builder = single(e, counting()).add_node("after", lambda _: {"log": ["after"]})
    graph = builder.add_conditional_edges("work", lambda _: next(routes)).compile(
        cache=new_cache(e)
    )
    graph.invoke({"x": 0})
    assert graph.invoke({"x": 0})["log"] == ([] if e is OURS else ["after"])


def test_our_graph_has_hits_when_a_langgraph_node_hands_it_its_config():
    ours = cached(counting())
    builder = THEIRS.StateGraph(State).add_node("call", lambda s, config: ours.invoke(s, config))
    graph = builder.add_edge(THEIRS.START, "call").compile()
    assert [graph.invoke({"x": 0})["y"] for _ in range(2)] == [1, 1]


def test_langgraphs_own_objects_are_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"from bsp_async\.cache.*LangGraph's caches cannot"):
        plan(Counted().node).compile(cache=new_cache(THEIRS))
    with pytest.raises(TypeError, match="Import CachePolicy from bsp_async"):
        plan(Counted().node, policy=THEIRS.CachePolicy())
    with pytest.raises(TypeError, match="Import CachePolicy from bsp_async"):
        OURS.StateGraph(State).set_node_defaults(cache_policy=THEIRS.CachePolicy())
