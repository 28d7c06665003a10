"""Conversations, whose messages get new ids in every run."""

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

from bsp_async import CachePolicy, MessagesState
from bsp_async.checkpoint import InMemorySaver
from tests.cache.kit import Counted, cached, thread

BY_LAST_TEXT = CachePolicy(key_func=lambda state: state["messages"][-1].content)


async def say(graph, *texts, config=None):
    return (await graph.ainvoke({"messages": list(map(HumanMessage, texts))}, config))["messages"]


def texts(messages):
    return [message.content for message in messages]


async def test_equal_conversations_share_a_reply_under_ids_of_their_own():
    work = Counted(lambda _: {"messages": [AIMessage("hello")]})
    graph = cached(work.node, MessagesState)
    first, second = await say(graph, "hi"), await say(graph, "hi")
    assert texts(first) == texts(second) == ["hi", "hello"] and work.calls == 1
    assert len({message.id for message in first + second}) == 4


async def test_a_second_hit_in_a_conversation_does_not_replace_the_first():
    for reply_id in (None, "short"):
        work = Counted(lambda _, key=reply_id: {"messages": [AIMessage("hello", id=key)]})
        graph = cached(work.node, MessagesState, policy=BY_LAST_TEXT, saver=InMemorySaver())
        await say(graph, "hi", config=thread("a"))
        assert texts(await say(graph, "hi", config=thread("a"))) == ["hi", "hello"] * 2
        assert work.calls == 1


async def test_a_hit_removes_and_edits_the_messages_of_its_own_conversation():
    def tidy(state):
        old, last = state["messages"]
        return {"messages": [RemoveMessage(old.id), HumanMessage("tidied", id=last.id)]}

    for policy, calls in ((None, 1), (BY_LAST_TEXT, 2)):
        graph = cached((work := Counted(tidy)).node, MessagesState, policy=policy)
        for _ in range(2):
            assert texts(await say(graph, "old", "new")) == ["tidied"]
        assert work.calls == calls


async def test_a_hit_streams_its_messages_whole():
    work = Counted(lambda _: {"messages": [AIMessage("hello")]})
    graph = cached(work.node, MessagesState)
    for _ in range(2):
        stream = graph.astream({"messages": ["hi"]}, stream_mode="messages")
        assert [(m.content, at["langgraph_node"]) async for m, at in stream] == [("hello", "work")]
    assert work.calls == 1
