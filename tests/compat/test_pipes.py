"""A graph as one of LangChain's runnables."""

import subprocess
import sys
from typing import TypedDict

import pytest
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableParallel
from langchain_core.runnables.config import ensure_config, patch_config
from langchain_core.tools import tool
from langchain_core.tracers.context import collect_runs
from pydantic import BaseModel, create_model

from benchmarks.differential.engines import OURS, THEIRS
from tests.compat.kit import END, T, asks, fails, fails_once, questions, saved, single, wired
from tests.compat.test_runnables import Recorder

pytestmark = pytest.mark.filterwarnings("ignore:This API is in beta")


class Number(TypedDict):
    x: int


def adder(e):
    return single(e, lambda state: {"x": state["x"] + 1}, Number)


async def test_a_pipe_invokes_streams_and_batches(e):
    pipe = RunnableLambda(lambda n: {"x": n}) | adder(e) | (lambda result: [result])
    assert pipe.invoke(1) == await pipe.ainvoke(1) == [{"x": 2}]
    assert pipe.batch([1, 2]) == await pipe.abatch([1, 2]) == [[{"x": 2}], [{"x": 3}]]
    assert list(pipe.stream(1)) == [c async for c in pipe.astream(1)] == [[{"a": {"x": 2}}]]


def test_a_prompt_feeds_a_graph(e):
    graph = single(e, lambda state: {"messages": [("ai", "hello")]}, e.MessagesState)
    prompt = ChatPromptTemplate([("user", "I am {name}")])
    pipe = prompt | graph | (lambda state: [message.content for message in state["messages"]])
    assert pipe.invoke({"name": "Ada"}) == ["I am Ada", "hello"]


def test_a_graph_pipes_with_graphs_functions_and_dicts(e):
    graph = adder(e)
    assert isinstance(graph, Runnable)
    assert (graph | graph).invoke({"x": 0}) == graph.pipe(graph).invoke({"x": 0}) == {"x": 2}
    assert ({"x": len} | graph).invoke("abc") == {"x": 4}
    assert RunnableParallel(g=graph).invoke({"x": 0}) == {"g": {"x": 1}}


def test_the_helpers(e):
    graph, ended = adder(e), []
    assert graph.pick("x").invoke({"x": 0}) == 1
    assert graph.assign(y=lambda state: -state["x"]).invoke({"x": 0}) == {"x": 1, "y": -1}
    assert graph.map().invoke([{"x": 0}, {"x": 1}]) == [{"x": 1}, {"x": 2}]
    assert graph.bind(stream_mode="updates").invoke({"x": 0}) == [{"a": {"x": 1}}]
    assert graph.with_types(output_type=dict).invoke({"x": 0}) == {"x": 1}
    graph.with_listeners(on_end=lambda run: ended.append(run.outputs)).invoke({"x": 0})
    assert ended == [{"x": 1}]


async def test_retries_and_fallbacks(e):
    flaky = single(e, fails_once({"x": 5}), Number).with_retry(wait_exponential_jitter=False)
    assert await flaky.ainvoke({"x": 0}) == {"x": 5}
    assert single(e, fails, Number).with_fallbacks([adder(e)]).invoke({"x": 0}) == {"x": 1}


async def test_as_tool(e):
    class Plain(BaseModel):
        x: int

    tool = single(e, lambda state: {"x": state.x + 1}, Plain).as_tool(name="add", description="+1")
    assert tool.args == {"x": {"title": "X", "type": "integer"}}
    assert tool.invoke({"x": 1}) == await tool.ainvoke({"x": 1}) == {"x": 2}


def test_a_typed_dict_gives_a_tool_its_arguments():
    tool = adder(OURS).copy({"name": "add"}).as_tool()
    assert (tool.name, list(tool.args), tool.invoke({"x": 1})) == ("add", ["x"], {"x": 2})


def test_a_graph_in_a_pipe_is_one_run_under_it(e):
    recorder = Recorder()
    pipe = RunnableLambda(dict) | wired(e, "S>a").compile(name="graph")
    pipe.invoke({}, {"callbacks": [recorder], "run_name": "pipe"})
    assert list(recorder.endings)[1:] == [("pipe", "graph", "a"), ("pipe", "graph"), ("pipe",)]


def test_a_pipe_reaches_a_saved_thread():
    pipe = RunnableLambda(lambda given: given) | saved(OURS, "S>a", a=asks(OURS))
    assert questions(pipe.invoke({}, T)) == ["?"]
    assert pipe.invoke(OURS.Command(resume=1), T) == {"log": [1]}


def test_a_pause_rises_through_a_pipe_that_is_a_node():
    pipe = single(OURS, asks(OURS)).with_retry() | (lambda state: {"x": state["log"][0]})
    graph = saved(OURS, "S>a", a=pipe)
    assert questions(graph.invoke({}, T)) == ["?"]
    assert graph.invoke(OURS.Command(resume=7), T) == {"log": [], "x": 7}


def thirty_steps(e, **options):
    builder = wired(e, "S>a", Number, a=lambda state: {"x": state["x"] + 1})
    builder.add_conditional_edges("a", lambda state: END if state["x"] == 30 else "a")
    return builder.compile(**options)


async def test_langchains_default_limit_does_not_replace_the_graphs():
    graph, given, end = thirty_steps(OURS, recursion_limit=30), {"x": 0}, {"x": 30}

    @tool
    def hands_on(x: int, config: RunnableConfig):
        """Counts."""
        return graph.invoke({"x": x}, config)

    pipe = RunnableLambda(dict) | graph
    wrapped = [graph.with_retry(), graph.with_fallbacks([adder(OURS)]), graph.bind()]
    for runnable in (pipe, *wrapped, graph.as_tool(), hands_on, single(OURS, pipe, Number)):
        assert runnable.invoke(given) == await runnable.ainvoke(given) == end
        assert runnable.batch([given] * 2) == await runnable.abatch([given] * 2) == [end] * 2
    assert len(list(pipe.stream(given))) == len([c async for c in pipe.astream(given)]) == 30
    assert [event async for event in graph.astream_events(given)][-1]["data"]["output"] == end
    with pytest.raises(OURS.GraphRecursionError):
        pipe.invoke(given, {"recursion_limit": 20})


@pytest.mark.parametrize("outer", [{}, {"recursion_limit": 100}, {"callbacks": [Recorder()]}])
def test_a_limit_of_25_that_the_caller_chose_holds(e, outer):
    graph = thirty_steps(e).with_config(recursion_limit=50)

    def node(state, config):
        return graph.invoke(state, patch_config(config, recursion_limit=25))

    with pytest.raises(e.GraphRecursionError):
        single(e, node, Number).invoke({"x": 0}, outer)
    with pytest.raises(e.GraphRecursionError):
        graph.invoke({"x": 0}, ensure_config({**outer, "recursion_limit": 25}))


def test_a_graph_inherits_the_limit_and_the_thread_of_a_runnable(e):
    graph = thirty_steps(e, checkpointer=e.InMemorySaver())
    arguments = create_model("Arguments", x=int)
    callers = [
        graph.as_tool(arguments, description="+30"),
        RunnableLambda(lambda x: graph.invoke(x)),
    ]
    for name, caller in enumerate(callers):
        config = {"recursion_limit": 40, "configurable": {"thread_id": str(name)}}
        assert caller.invoke({"x": 0}, config) == graph.get_state(config).values == {"x": 30}


def test_the_thread_of_a_langgraph_run_is_not_inherited():
    graph = saved(OURS, "S>a")
    with pytest.raises(ValueError, match="needs a thread"):
        saved(THEIRS, "S>a", a=lambda state: graph.invoke({})).invoke({}, T)


def test_a_pipe_draws_a_graph_as_one_box():
    graph = adder(OURS).copy({"name": "add"})
    drawn = (graph | RunnableLambda(dict, name="middle") | graph.with_retry()).get_graph()
    edges = [(drawn.nodes[edge.source].name, drawn.nodes[edge.target].name) for edge in drawn.edges]
    assert {("add", "middle"), ("middle", "add")} <= set(edges)
    assert "add" in RunnableParallel(one=graph, two=graph).get_graph().draw_mermaid()


def test_a_graph_in_a_nodes_pipe_is_a_subgraph(e):
    graph = adder(e)
    pipe = RunnableLambda(dict) | graph
    for node in (pipe, pipe | (lambda state: state), lambda state: pipe.invoke(state)):
        assert list(single(e, node, Number).get_subgraphs()) == [("a", graph)]


def test_collect_runs_gets_the_graphs_run(e):
    with collect_runs() as collected:
        adder(e).invoke({"x": 0})
    assert [run.outputs for run in collected.traced_runs] == [{"x": 1}]


def test_a_wrapped_tool_finds_its_place_in_the_metadata():
    @tool
    def locate(config: RunnableConfig):
        """Says where it is."""
        return config["metadata"]["langgraph_checkpoint_ns"]

    def node(state, config):
        return {"x": locate.with_retry().invoke({}) == config["configurable"]["checkpoint_ns"]}

    assert single(OURS, node, Number).invoke({}) == {"x": True}


def test_langchain_may_be_missing_or_be_imported_last():
    program = """
import sys
from bsp_async import START, StateGraph
graph = StateGraph(dict).add_node("a", lambda state: {"x": 1}).add_edge(START, "a").compile()
assert hasattr(graph, "as_tool") and "langchain_core" not in sys.modules
sys.modules["langchain_core"] = None
for use in (graph.as_tool, graph.with_retry, lambda: graph | len, lambda: graph.astream_events({})):
    try:
        use()
    except ImportError as error:
        print("`langchain` extra" in str(error))
assert graph.get_input_jsonschema()["type"] == "object"
del sys.modules["langchain_core"]
from langchain_core.runnables import RunnableLambda
print((RunnableLambda(dict) | graph).invoke({}))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "True\n" * 4 + "{'x': 1}\n"
