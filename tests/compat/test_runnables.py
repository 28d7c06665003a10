"""Runnables as nodes and inside them, and the callbacks that watch both."""

from uuid import uuid4

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig, RunnableLambda, ensure_config
from langchain_core.tools import tool

from benchmarks.differential.engines import OURS
from bsp_async._graph.definition import definition_of
from bsp_async._graph.launch import root_run
from bsp_async._graph.options import read_options
from tests.compat.kit import (
    END,
    T,
    asks,
    either,
    fails,
    fails_once,
    row,
    saved,
    says,
    single,
    wired,
)


class Recorder(BaseCallbackHandler):
    """Each chain run as the path of names that leads to it."""

    raise_error = run_inline = True

    def __init__(self):
        self.paths, self.details, self.endings = {}, {}, {}

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id, name, **details):
        assert run_id not in self.paths
        path = self.paths[run_id] = (*self.paths.get(parent_run_id, ()), name)
        self.details[path] = {**details, "inputs": inputs, "run_id": run_id}

    def on_chain_end(self, outputs, *, run_id, **details):
        self.endings.setdefault(self.paths[run_id], []).append(outputs)

    on_chain_error = on_chain_end


INNER = RunnableLambda(lambda given: {"x": 1}, name="inner")


async def _awaits(state):
    return await INNER.ainvoke(0)


@pytest.mark.parametrize(
    "node",
    [_awaits, lambda state: INNER.invoke(0), lambda state, config: INNER.invoke(0, config), INNER],
)
async def test_callbacks_tags_and_metadata_reach_a_runnable_under_its_node(e, node):
    recorder, run_id = Recorder(), uuid4()
    config = {"callbacks": [recorder], "tags": ["t"], "metadata": {"m": 1}, "run_id": run_id}
    child = wired(e, "S>c", c=node).compile(name="child")
    await single(e, child).ainvoke({"x": 0}, {**config, "run_name": "top"})
    inner = recorder.details["top", "a", "child", "c", "inner"]
    assert "t" in inner["tags"]
    assert (inner["metadata"]["m"], inner["metadata"]["langgraph_node"]) == (1, "c")
    assert recorder.details["top",]["run_id"] == run_id
    assert recorder.details["top", "a", "child", "c"]["inputs"] == {"log": [], "x": 0}
    assert recorder.endings["top", "a", "child", "c"] == [{"x": 1}]
    assert recorder.endings["top",] == [{"log": [], "x": 1}]
    assert recorder.endings.keys() == recorder.details.keys()


async def test_a_tool_finds_the_config_with_no_callbacks_in_it(e):
    @tool
    def whoami(config: RunnableConfig) -> list:
        """Who asks."""
        return [
            config["configurable"]["user"],
            config["tags"],
            config["metadata"]["langgraph_node"],
        ]

    graph = single(e, lambda state: {"log": whoami.invoke({})})
    result = await graph.ainvoke({}, {"configurable": {"user": "u"}, "tags": ["t"]})
    assert result["log"] == ["u", ["t"], "a"]
    assert ensure_config()["configurable"] == {}


async def test_a_graph_inside_a_runnable_is_traced_under_it(e):
    recorder, graph = Recorder(), wired(e, "S>a").compile(name="graph")

    async def outer(given):
        return await graph.ainvoke({})

    await RunnableLambda(outer).ainvoke(0, {"callbacks": [recorder], "tags": ["t"]})
    assert "t" in recorder.details["outer", "graph", "a"]["tags"]


def test_a_subgraphs_own_callbacks_join_its_parents():
    above, own = Recorder(), Recorder()
    child = wired(OURS, "S>c").compile(name="child").with_config(callbacks=[own])
    single(OURS, child).invoke({}, {"callbacks": [above]})
    assert ("graph", "a", "child", "c") in above.endings
    assert list(own.endings) == [("child", "c"), ("child",)]


def test_a_failure_ends_its_node_and_its_graph(e):
    recorder = Recorder()
    with pytest.raises(ValueError, match="broken") as caught:
        single(e, fails).invoke({}, {"callbacks": [recorder], "run_name": "top"})
    assert recorder.endings == {("top", "a"): [caught.value], ("top",): [caught.value]}


def test_each_attempt_is_a_run_of_its_own(e):
    recorder = Recorder()
    policy = e.RetryPolicy(initial_interval=0.001, jitter=False, retry_on=ValueError)
    graph = single(e, fails_once({"x": 1}), retry_policy=policy)
    graph.invoke({}, {"callbacks": [recorder], "run_name": "top"})
    assert [type(ending) for ending in recorder.endings["top", "a"]] == [ValueError, dict]


def test_a_runnable_may_pause_and_may_route(e):
    builder = wired(e, "S>a", a=RunnableLambda(asks(e)), b=says("b"))
    graph = builder.add_conditional_edges(
        "a", RunnableLambda(lambda s: "b", name="router")
    ).compile(e.InMemorySaver())
    graph.invoke({}, T)
    assert graph.invoke(e.Command(resume=1), T) == {"log": [1, "b"]}


@row("Callbacks")
def test_callbacks(e):
    def router(state):
        return END

    recorder = Recorder()
    graph = wired(e, "S>a").add_conditional_edges("a", router).compile(name="top")
    graph.invoke({}, {"callbacks": [recorder]})
    assert (("top", "a", "router") in recorder.details) == either(e, False, True)
    saved(e, "S>a", a=asks(e)).invoke({}, {**T, "callbacks": [recorder], "run_name": "paused"})
    assert isinstance(recorder.endings["paused", "a"][0], Exception) == either(e, False, True)


def test_callbacks_must_be_a_list():
    with pytest.raises(TypeError, match="list of handlers"):
        single(OURS, says("a")).invoke({}, {"callbacks": Recorder()})


async def test_a_run_that_does_not_use_langchain_gets_no_hook_for_it():
    graph = definition_of(single(OURS, says("a")))
    run = root_run(graph, {}, read_options(graph, {"tags": ["t"], "thread_id": 1}, {}))
    assert (list(run.hooks), run.perform) == ([], graph.layers.perform)
