"""A handoff leaves the parent a conversation that a model accepts."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage

from bsp_async import START, Command, MessagesState, Send, StateGraph
from bsp_async.prebuilt import ToolNode, ToolRuntime
from tests.prebuilt.kit import add, calling

HI = {"messages": [HumanMessage("hi", id="hi")]}


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


def team(written, *others, schema=MessagesState, wrap=lambda agent: agent):
    """Its agent calls a tool that hands over, with the messages that `written` makes of its own."""

    def hand(runtime: ToolRuntime):
        update = written and {"messages": written(runtime.state["messages"])}
        return Command(graph=Command.PARENT, goto=[Send("expert", {})], update=update)

    agent = StateGraph(schema).add_sequence(
        [("think", lambda state: calling("hand", *others)), ("tools", ToolNode([hand, add]))]
    )
    builder = StateGraph(schema).add_node("agent", wrap(agent.add_edge(START, "think").compile()))
    builder.add_node("expert", lambda state: {"messages": [AIMessage("here")]})
    return builder.add_edge(START, "agent").compile()


def said(state):
    return [message.content or "calls" for message in state["messages"]]


def answered(messages):
    return [*messages, ToolMessage("moved", tool_call_id="0")]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (None, ["2", "Handed over."]),
        (lambda messages: [AIMessage("note")], ["2", "Handed over.", "note"]),
        (answered, ["moved", "2"]),
    ],
)
def test_every_call_is_answered_straight_after_the_models_message(written, expected):
    result = team(written, ("add", {"a": 1})).invoke(HI)
    assert said(result) == ["hi", "calls", *expected, "here"]


def test_a_handoff_that_brings_the_call_leaves_it_for_the_next_node_to_answer():
    assert said(team(lambda messages: messages).invoke(HI)) == ["hi", "calls", "here"]


def test_no_answer_goes_where_its_call_does_not():
    called = team(None, ("add", {"a": 1}), wrap=lambda agent: lambda state: agent.invoke(state))
    assert said(called.invoke(HI)) == ["hi", "here"]
    removing = team(lambda messages: [RemoveMessage(messages[-1].id)])
    assert said(removing.invoke(HI)) == ["hi", "here"]


@pytest.mark.parametrize("schema", [MessagesState, Appended])
def test_a_handoff_of_the_whole_conversation_shows_each_message_once(schema):
    first, _ = team(answered, schema=schema).stream(HI)
    assert said(first["agent"]) == ["hi", "calls", "moved"]
