import pytest
from langchain_core.messages import AIMessage, RemoveMessage

from bsp_async import (
    REMOVE_ALL_MESSAGES,
    START,
    Command,
    MessagesState,
    Send,
    StateGraph,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver


@pytest.mark.parametrize("removes_all", [False, True])
async def test_a_sent_subgraph_trims_only_its_own_conversation(removes_all):
    def summarise(state):
        gone = REMOVE_ALL_MESSAGES if removes_all else state["messages"][0].id
        return {"messages": [RemoveMessage(id=gone), AIMessage("summary")]}

    child = StateGraph(MessagesState).add_node(summarise).add_edge(START, "summarise").compile()
    builder = StateGraph(MessagesState).add_node("child", child)
    builder.add_conditional_edges(START, lambda state: Send("child", {"messages": ["task"]}))
    result = await builder.compile().ainvoke({"messages": ["hello"]})
    assert [message.content for message in result["messages"]] == ["hello", "summary"]


async def test_a_resumed_subgraph_does_not_stream_its_earlier_messages_again():
    def first(state):
        return {"messages": [AIMessage("before")]}

    def second(state):
        return {"messages": [AIMessage(interrupt("?"))]}

    child = StateGraph(MessagesState).add_sequence([first, second]).add_edge(START, "first")
    builder = StateGraph(MessagesState).add_node("child", child.compile()).add_edge(START, "child")
    graph = builder.compile(InMemorySaver()).with_config(thread_id="t")
    for given, expected in (({}, ["before"]), (Command(resume="after"), ["after"])):
        chunks = graph.astream(given, stream_mode="messages")
        assert [message.content async for message, _ in chunks] == expected
