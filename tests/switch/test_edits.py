"""Edits in place to a conversation that also grows in each step."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.switch.kit import T

pytestmark = pytest.mark.usefixtures("switch")


@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("editor", ["a", "b", "c"])
@pytest.mark.parametrize("also_writes", [False, True])
def test_an_edit_to_any_message_in_any_step_is_saved(place, editor, also_writes):
    def node(name):
        def speak(state):
            if name == editor:
                state["messages"][place].additional_kwargs["seen"] = True
            return {"messages": [AIMessage(name)]} if name != editor or also_writes else None

        return name, speak

    builder = StateGraph(MessagesState).add_sequence([node(name) for name in "abc"])
    graph = builder.add_edge(START, "a").compile(InMemorySaver())
    result = graph.invoke({"messages": ["Hi."]}, T)
    assert sum("seen" in message.additional_kwargs for message in result["messages"]) == 1
    assert graph.get_state(T).values == result
