"""A graph as one of LangChain's runnables."""

import subprocess
import sys
from typing import TypedDict

import pytest
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable, RunnableLambda, RunnableParallel
from pydantic import BaseModel

from benchmarks.differential.engines import OURS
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


def test_langchains_default_limit_does_not_replace_the_graphs():
    builder = wired(OURS, "S>a", Number, a=lambda state: {"x": state["x"] + 1})
    builder.add_conditional_edges("a", lambda state: END if state["x"] == 30 else "a")
    pipe = builder.compile(recursion_limit=30).pick("x")
    assert pipe.invoke({"x": 0}) == 30
    with pytest.raises(OURS.GraphRecursionError):
        pipe.invoke({"x": 0}, {"recursion_limit": 20})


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
