"""Tasks, entrypoints and a `ToolNode` among LangChain's runnables, against LangGraph."""

from types import SimpleNamespace

import langgraph.func
import langgraph.prebuilt
import pytest
from langchain_core.callbacks import adispatch_custom_event
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from typing_extensions import TypedDict

import bsp_async.prebuilt
from benchmarks.differential import engines
from tests.compat.kit import END, T, asks, fails_once, questions, saved, single, wired
from tests.compat.test_events import double, outline

pytestmark = pytest.mark.filterwarnings("ignore:This API is in beta")

OURS = SimpleNamespace(**vars(engines.OURS), ToolNode=bsp_async.prebuilt.ToolNode)
THEIRS = SimpleNamespace(
    **vars(engines.THEIRS),
    ToolNode=langgraph.prebuilt.ToolNode,
    entrypoint=langgraph.func.entrypoint,
    task=langgraph.func.task,
)


@pytest.fixture(params=[OURS, THEIRS], ids=["bsp_async", "langgraph"])
def e(request):
    return request.param


class Number(TypedDict):
    n: int


def model():
    return GenericFakeChatModel(messages=iter(["one two"]), name="model")


def calling(name, **args):
    return {"messages": [AIMessage("", tool_calls=[{"name": name, "args": args, "id": "1"}])]}


def workflow(e, **options):
    @e.task
    async def inner(n):
        return AIMessage("inner")

    @e.task(**options)
    async def talk(n, times=1):
        await adispatch_custom_event("progress", {})
        await inner(n)
        return [await model().ainvoke("hi"), AIMessage("listed")]

    @e.task
    def sort(message):
        return {"messages": [message, AIMessage("new")], "too": {"deep": AIMessage("deep")}}

    @e.entrypoint()
    async def flow(given: Number) -> dict:
        replies = await talk(given["n"], times=2)
        await sort(AIMessage("given", id="given"))
        return {"messages": [*replies, AIMessage("last")]}

    return flow


async def events_below(graph, given, config=None):
    """Less the graph's own chunks, whose place among the others is not fixed, and step numbers."""
    events = await outline(graph.astream_events(given, {"run_name": "top", **(config or {})}))
    return [{**event, "tags": None} for event in events if event["what"][1] != "top"]


@pytest.mark.parametrize("retries", [False, True])
async def test_a_task_is_a_chain_under_its_caller(retries):
    ours, theirs = [
        await events_below(workflow(e, retry_policy=e.RetryPolicy() if retries else None), {"n": 1})
        for e in (OURS, THEIRS)
    ]
    assert ["top", "flow", "talk"] in [event["under"] for event in ours]
    assert ours == theirs


async def test_a_tasks_tokens_and_messages_are_streamed_once(e):
    chunks = await workflow(e).ainvoke({"n": 1}, stream_mode="messages")
    assert [(message.content, where["langgraph_node"]) for message, where in chunks] == [
        ("inner", "inner"),
        *[(text, "talk") for text in ("one", " ", "two", "listed")],
        ("new", "sort"),
        ("last", "flow"),
    ]


def test_nor_is_its_message_repeated_when_a_node_adds_it_to_the_conversation(e):
    reply = e.task(name="reply")(lambda: AIMessage("hello"))
    graph = single(e, lambda state: {"messages": [reply().result()]}, e.MessagesState)
    chunks = graph.stream({"messages": []}, stream_mode="messages")
    assert [(message.content, where["langgraph_node"]) for message, where in chunks] == [
        ("hello", "reply")
    ]


async def test_a_finished_task_is_not_shown_again_on_resume(e):
    first, ask = e.task(name="first")(lambda: 1), e.task(name="ask")(lambda: e.interrupt("?"))

    @e.entrypoint(checkpointer=e.InMemorySaver())
    def flow(given):
        return first().result() + ask().result()

    for given, names in [(1, ["flow", "first", "ask"]), (e.Command(resume=2), ["flow", "ask"])]:
        events = await events_below(flow, given, T)
        assert [x["what"][1] for x in events if x["what"][0] == "on_chain_start"] == names


async def test_a_tasks_attempts_share_its_chain_and_a_router_may_call_it():
    finish = fails_once(END)

    @OURS.task(retry_policy=OURS.RetryPolicy(initial_interval=0.001, retry_on=ValueError))
    def choose():
        return finish(model().invoke("hi"))

    async def route(state):
        return await choose()

    graph = wired(OURS, "S>a").add_conditional_edges("a", route).compile()
    events = await events_below(graph, {})
    under = [event["under"] for event in events if event["what"][0] == "on_chat_model_start"]
    assert under == [["top", "choose"]] * 2


async def test_a_tool_nodes_events_are_langgraphs():
    def agent(e):
        return single(e, e.ToolNode([double]), e.MessagesState)

    ours, theirs = [await events_below(agent(e), calling("double", n=2)) for e in (OURS, THEIRS)]
    assert ("on_tool_end", "double") in [event["what"] for event in ours]
    assert ours == theirs


async def test_a_task_that_a_tool_calls_is_under_that_tool(e):
    @e.task
    async def talk():
        return [await model().ainvoke("hi"), AIMessage("more")]

    @tool
    async def ask() -> str:
        """Asks."""
        return (await talk())[0].content

    graph = single(e, e.ToolNode([ask]), e.MessagesState)
    events = await events_below(graph, calling("ask"))
    [start] = [event for event in events if event["what"][0] == "on_chat_model_start"]
    assert (start["under"], start["where"][0]) == (["top", "a", "ask", "talk"], "talk")
    chunks = await graph.ainvoke(calling("ask"), stream_mode="messages")
    assert [message.content for message, _ in chunks] == ["one", " ", "two", "more", "one two"]


def test_an_entrypoint_has_schemas_and_can_be_a_tool(e):
    @e.entrypoint()
    def twice(given: Number) -> e.entrypoint.final[int, str]:
        return e.entrypoint.final(value=2 * given["n"], save="")

    assert twice.get_output_jsonschema()["type"] == "integer"
    assert twice.get_input_schema().model_validate({"n": "1"}).root == {"n": 1}
    made = twice.as_tool(name="twice")
    assert made.args == {"n": {"title": "N", "type": "integer"}}
    assert made.invoke({"n": 2}) == (twice | int).invoke({"n": 2}) == 4


def test_a_graph_that_is_a_tool_can_pause_its_agent():
    helper = single(OURS, lambda state: {"n": asks(OURS)(state)["log"][0]}, Number)
    tools = OURS.ToolNode([helper.as_tool(name="helper")])
    graph = saved(OURS, "S>a", OURS.MessagesState, a=tools)
    assert questions(graph.invoke(calling("helper", n=1), T)) == ["?"]
    assert graph.invoke(OURS.Command(resume=7), T)["messages"][-1].content == '{"n": 7}'
