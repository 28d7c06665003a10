"""`add_messages` and `MessagesState`, on LangChain's objects and on plain dicts."""

import subprocess
import sys
from typing import Annotated, TypedDict

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    AnyMessage,
    HumanMessage,
    RemoveMessage,
)

from benchmarks.differential.engines import OURS, THEIRS
from bsp_async import REMOVE_ALL_MESSAGES, InvalidArgumentError, MessagesState, add_messages
from tests.compat.kit import END, START, T, attempt, either, row, saved, single, wired


class Dicts(TypedDict):
    messages: Annotated[list, add_messages(format="dict")]


def said(messages):
    return [(message.type, message.content) for message in messages]


def test_every_shorthand_becomes_a_message_with_an_id(e):
    forms = ["a", ("ai", "b"), {"role": "system", "content": "c"}, AIMessageChunk("d")]
    forms += [HumanMessage("e").model_dump(), dumpd(HumanMessage("f"))]
    merged = e.add_messages("first", forms)
    kinds = ["human", "human", "ai", "system", "ai", "human", "human"]
    assert said(merged) == list(zip(kinds, ["first", *"abcdef"], strict=True))
    assert len({message.id for message in merged} - {None}) == 7


_WRITES = st.lists(
    st.tuples(st.sampled_from("1234"), st.sampled_from(["x", "y", None])), max_size=5
)


@settings(max_examples=80, deadline=None)
@given(st.lists(st.sampled_from("123"), unique=True), _WRITES)
def test_replacing_and_removing_match_langgraph_for_objects_and_dicts(known, writes):
    left = [{"role": "user", "content": "old", "id": key} for key in known]
    right = [
        {"role": "user" if t else "remove", "content": t or "", "id": key} for key, t in writes
    ]
    try:
        expected = THEIRS.add_messages(left, right)
    except ValueError:
        for format in (None, "dict"):
            with pytest.raises(ValueError, match="Cannot remove message"):
                add_messages(left, right, format=format)
        return
    assert add_messages(left, right) == expected
    as_dicts = [{"role": "user", "content": m.content, "id": m.id} for m in expected]
    assert add_messages(left, right, format="dict") == as_dicts


def test_only_what_follows_remove_all_survives(e):
    writes = ["dropped", RemoveMessage(e.REMOVE_ALL_MESSAGES), "kept"]
    assert said(e.add_messages(["old"], writes)) == [("human", "kept")]


def test_the_openai_format_turns_blocks_into_tool_calls(e):
    blocks = [
        {"type": "text", "text": "x"},
        {"type": "tool_use", "id": "1", "name": "f", "input": {}},
    ]
    [message] = e.add_messages(format="langchain-openai")([], [AIMessage(blocks)])
    assert (message.content, message.tool_calls[0]["name"]) == ("x", "f")


def test_the_dict_format_takes_objects_too():
    call = {"name": "f", "args": {"n": 1}, "id": "c"}
    [message] = add_messages([], AIMessage("x", id="1", tool_calls=[call]), format="dict")
    assert (message["role"], message["content"], message["id"]) == ("assistant", "x", "1")
    assert add_messages([], message)[0].tool_calls == [{**call, "type": "tool_call"}]
    assert add_messages([message], RemoveMessage("1"), format="dict") == []


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        (None, "To add nothing"),
        ([3], "type int"),
        ({"content": "private"}, "needs a role"),
        ({"role": "tool", "content": "private"}, "tool_call_id"),
        ({"role": "narrator", "content": "private"}, 'format="dict"'),
    ],
)
def test_what_is_no_message_is_refused_with_the_nodes_name(wrong, advice):
    with pytest.raises(InvalidArgumentError, match=advice) as caught:
        single(OURS, lambda state: {"messages": wrong}, MessagesState).invoke({})
    assert "private" not in str(caught.value)
    assert "'a'" in caught.value.__notes__[0]


def test_an_update_keeps_the_shape_that_its_node_gave(e):
    nodes = {
        "a": lambda state: {"messages": ("ai", "one")},
        "b": lambda state: {"messages": [{"role": "ai", "content": "two"}]},
    }
    first, second = (
        wired(e, "S>a a>b", e.MessagesState, **nodes).compile().stream({"messages": "hi"})
    )
    assert first["a"]["messages"].content == "one"
    assert second["b"]["messages"][0]["content"] == "two"


@row("Message ids")
def test_message_ids(e):
    seen, mine = [], HumanMessage("hi", id=None)
    builder = wired(e, "S>a", e.MessagesState, a=lambda state: {"messages": [("ai", "reply")]})
    builder.add_conditional_edges("a", lambda state: seen.append(state["messages"][-1].id) or END)
    result = builder.compile().invoke({"messages": [mine]})
    assert (seen == [result["messages"][-1].id]) == either(e, True, False)
    assert (mine.id is None) == either(e, True, False)


_PROGRAM = """
import sys
from {module} import START, MessagesState, StateGraph
builder = StateGraph(MessagesState).add_node("a", lambda state: {{"messages": ("ai", "hello")}})
graph = builder.add_edge(START, "a").compile()
given = {{"messages": [{{"role": "user", "content": "hi"}}]}}
print(*[type(message).__name__ for message in graph.invoke(given, {{"tags": ["x"]}})["messages"]])
print(len(list(graph.stream(given, stream_mode="messages"))), "langchain_core" in sys.modules)
"""


@row("Messages without LangChain")
def test_messages_without_langchain(e):
    program = _PROGRAM.format(module=either(e, "bsp_async", "langgraph.graph"))
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert printed == either(e, ["dict dict", "1 False"], ["HumanMessage AIMessage", "0 True"])


@pytest.mark.parametrize("schema", [MessagesState, Dicts])
def test_a_subgraph_adds_and_removes_once_under_the_same_ids(schema):
    ids = []

    def key(message):
        return message["id"] if isinstance(message, dict) else message.id

    def look(state):
        ids.extend(map(key, state["messages"]))
        return {"messages": [{"role": "remove", "id": ids[0]}]}

    child = wired(OURS, "S>c c>d", schema, c=lambda state: {"messages": "reply"}, d=look).compile()
    result = saved(OURS, "S>a", schema, a=child).invoke({"messages": ["old", "hi"]}, T)
    assert list(map(key, result["messages"])) == ids[1:]
    assert len(ids) == 3


def test_a_send_to_a_subgraph_may_use_shorthand(e):
    child = single(e, lambda s: {"messages": s["messages"][0].content.upper()}, e.MessagesState)
    builder = wired(e, "", e.MessagesState, a=child)
    builder.add_conditional_edges(START, lambda state: e.Send("a", {"messages": "hi"}))
    assert builder.compile().invoke({"messages": []})["messages"][-1].content == "HI"


def test_an_overwrite_is_converted_like_any_write():
    graph = single(OURS, lambda state: {"messages": OURS.Overwrite("fresh")}, MessagesState)
    assert said(graph.invoke({"messages": ["old"]})["messages"]) == [("human", "fresh")]


def test_a_node_may_append_to_the_conversation_and_return_it(e):
    def node(state):
        state["messages"].append(AIMessage("reply"))
        return state

    result = single(e, node, e.MessagesState).invoke({"messages": "hi"})
    assert said(result["messages"]) == [("human", "hi"), ("ai", "reply")]


def test_a_pydantic_state_holds_messages(e):
    class Chat(pydantic.BaseModel):
        messages: Annotated[list[AnyMessage], e.add_messages] = []

    graph = saved(e, "S>a", Chat, a=lambda state: {"messages": ("ai", state.messages[-1].content)})
    graph.invoke({"messages": [("user", "hi")]}, T)
    assert said(graph.get_state(T).values["messages"]) == [("human", "hi"), ("ai", "hi")]


def test_update_state_edits_and_clears_a_conversation(e):
    graph = saved(e, "S>a", e.MessagesState, a=lambda state: {"messages": AIMessage("draft")})
    reply = graph.invoke({"messages": "hi"}, T)["messages"][-1]
    graph.update_state(T, {"messages": AIMessage("final", id=reply.id)}, "a")
    assert said(graph.get_state(T).values["messages"]) == [("human", "hi"), ("ai", "final")]
    assert attempt(graph.update_state, T, {"messages": RemoveMessage("none")}, "a").endswith(
        "Error"
    )
    graph.update_state(T, {"messages": RemoveMessage(REMOVE_ALL_MESSAGES)}, "a")
    assert graph.get_state(T).values["messages"] == []


_LATE_IMPORT = """
from bsp_async import END, START, MessagesState, StateGraph

def graph(node, route=lambda state: "a"):
    builder = StateGraph(MessagesState).add_node("a", node)
    return builder.add_conditional_edges(START, route, ["a", END]).compile()

def echo(state):
    return {"messages": type(state["messages"][-1]).__name__}

def show(graph, given="hi"):
    last = graph.invoke({"messages": given})["messages"][-1]
    print(f"{last['content']}:dict" if type(last) is dict else f"{last.content}:object")

has_run, has_not_run = graph(echo), graph(echo)
outer = graph(graph(echo), lambda state: "a" if len(state["messages"]) > 1 else END)
has_run.invoke({"messages": "hi"}), outer.invoke({"messages": "hi"})
from langchain_core.messages import HumanMessage
show(has_run), show(outer, ["hi", "ho"]), show(has_not_run), show(graph(echo))
show(has_run, HumanMessage("hi")), show(has_run)
"""


def test_a_later_import_of_langchain_does_not_change_a_graph_that_has_run_on_dicts():
    printed = subprocess.check_output([sys.executable, "-c", _LATE_IMPORT], text=True).split()
    dicts, objects = "dict:dict", "HumanMessage:object"
    assert printed == [dicts, dicts, objects, objects, objects, dicts]
