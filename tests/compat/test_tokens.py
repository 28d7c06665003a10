"""`stream_mode="messages"`."""

import asyncio
import subprocess
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler, dispatch_custom_event
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableLambda

from benchmarks.differential.engines import OURS
from benchmarks.web.serving import routed
from bsp_async import MessagesState
from tests.compat.kit import END, T, either, row, saved, single, wired
from tests.engine.kit import until
from tests.loops import idle
from tests.web.serving import read_all

HI = {"messages": [("user", "hi")]}


def model(*replies, **options):
    return GenericFakeChatModel(messages=iter(replies or ["one two"]), **options)


def talks(chat):
    async def node(state):
        return {"messages": await chat.ainvoke(state["messages"])}

    return node


async def heard(graph, given=HI, config=None, **options):
    chunks = await graph.ainvoke(given, config, stream_mode="messages", **options)
    return [(metadata["langgraph_node"], message.content) for message, metadata in chunks]


def tokens(node):
    return [(node, "one"), (node, " "), (node, "two")]


async def _iterates(state):
    return {"messages": sum([c async for c in model().astream("hi")], AIMessageChunk(""))}


async def _blocks_the_loop(state):
    return {"messages": model().invoke("hi")}


CALLERS = {
    "ainvoke": lambda: talks(model()),
    "astream": lambda: _iterates,
    "invoke on a thread": lambda: lambda state: {"messages": model().invoke("hi")},
    "invoke on the loop": lambda: _blocks_the_loop,
    "with the config": lambda: lambda state, config: {"messages": model().invoke("hi", config)},
    "a chain as the node": lambda: (
        RunnableLambda(lambda state: state["messages"]) | model() | (lambda m: {"messages": m})
    ),
}


@pytest.mark.parametrize("caller", CALLERS)
async def test_tokens_come_once_with_the_nodes_name(e, caller):
    assert await heard(single(e, CALLERS[caller](), e.MessagesState)) == tokens("a")


async def test_a_token_arrives_while_its_node_still_runs():
    has_arrived = asyncio.Event()

    async def node(state):
        await model().ainvoke("hi")
        await has_arrived.wait()

    async for _ in single(OURS, node, MessagesState).astream(HI, stream_mode="messages"):
        has_arrived.set()
    assert has_arrived.is_set()


async def test_parallel_nodes_keep_their_own_tokens(e):
    graph = wired(e, "S>a S>b", e.MessagesState, a=talks(model()), b=talks(model())).compile()
    assert sorted(await heard(graph), key=lambda pair: pair[0]) == tokens("a") + tokens("b")


async def test_whole_messages_come_before_their_update_and_old_ones_never(e):
    nodes = {
        "a": talks(model(disable_streaming=True)),
        "b": lambda state: {"messages": [*state["messages"], AIMessage("own"), ("ai", "short")]},
    }
    graph = wired(e, "S>a a>b", e.MessagesState, **nodes).compile()
    chunks = await graph.ainvoke(HI, stream_mode=["messages", "updates"])
    shown = [data[0].content if mode == "messages" else mode for mode, data in chunks]
    assert shown == ["one two", "updates", "own", "updates"]


async def test_a_message_in_any_field_is_streamed(e):
    child = single(e, lambda state: {"log": [AIMessage("kept")]})
    assert await heard(child, {}) == [("a", "kept")]


async def test_tags_come_along_and_nostream_silences_a_model(e):
    async def node(state):
        await model().with_config(tags=["nostream"]).ainvoke("hi")
        await model("word").with_config(tags=["mine"]).ainvoke("hi")

    graph = single(e, node, e.MessagesState)
    [(message, metadata)] = await graph.ainvoke(HI, {"metadata": {"m": 1}}, stream_mode="messages")
    assert (message.content, metadata["tags"], metadata["m"]) == ("word", ["mine"], 1)


async def test_a_routers_tokens_are_streamed(e):
    async def router(state):
        await model().ainvoke("hi")
        return END

    builder = wired(e, "S>a", e.MessagesState, a=lambda state: None)
    assert await heard(builder.add_conditional_edges("a", router).compile()) == tokens("a")


@pytest.mark.parametrize("callbacks", [[], [BaseCallbackHandler()]])
@pytest.mark.parametrize("is_called", [False, True])
async def test_tokens_rise_through_subgraphs_once(e, is_called, callbacks):
    child = wired(e, "S>inner", e.MessagesState, inner=talks(model())).compile()

    async def calls(state):
        return await child.ainvoke(state)

    graph = single(e, single(e, calls if is_called else child, e.MessagesState), e.MessagesState)
    chunks = await graph.ainvoke(
        HI, {"callbacks": callbacks}, stream_mode="messages", subgraphs=True
    )
    assert [(len(ns), message.content) for ns, (message, _) in chunks] == [
        (2, t) for _, t in tokens("")
    ]


@row("Chunks from subgraphs")
async def test_tokens_from_subgraphs(e):
    child = wired(e, "S>inner", e.MessagesState, inner=talks(model())).compile()
    assert await heard(single(e, child, e.MessagesState)) == either(
        e, tokens("inner"), [("a", "one two")]
    )


async def test_a_node_and_its_caller_may_both_read_a_subgraphs_tokens():
    child, inside = wired(OURS, "S>inner", MessagesState, inner=talks(model())).compile(), []

    async def node(state):
        inside.extend(await heard(child))

    assert await heard(single(OURS, node, MessagesState)) == inside == tokens("inner")


async def test_a_resumed_run_does_not_repeat_a_finished_siblings_message():
    nodes = {"a": talks(model()), "b": lambda state: {"messages": AIMessage(OURS.interrupt("?"))}}
    graph = saved(OURS, "S>a S>b", MessagesState, **nodes)
    assert await heard(graph, HI, T) == tokens("a")
    assert await heard(graph, OURS.Command(resume="yes"), T) == [("b", "yes")]


@pytest.mark.parametrize("is_sync", [False, True])
async def test_a_slow_reader_holds_the_model_back_and_loses_nothing(is_sync):
    class Noting(GenericFakeChatModel):
        def _stream(self, *args, **options):
            for chunk in super()._stream(*args, **options):
                made.append(chunk)
                yield chunk

    text, made = " ".join(map(str, range(40))), []
    chat = Noting(messages=iter([text]))
    node = (lambda state: {"messages": chat.invoke("hi")}) if is_sync else talks(chat)
    graph, read = single(OURS, node, MessagesState), []
    async for message, _ in graph.astream(HI, {"stream_buffer": 2}, stream_mode="messages"):
        read.append(message.content)
        most = min(len(read) + 3, 79)  # two in the buffer and one in hand, of 79 tokens
        await until(lambda most=most: len(made) >= most)
        await idle()
        assert len(made) == most
    assert "".join(read) == text


def test_the_sync_api_streams_tokens(e):
    graph = single(e, lambda state: {"messages": model().invoke("hi")}, e.MessagesState)
    assert [m.content for m, _ in graph.stream(HI, stream_mode="messages")] == ["one", " ", "two"]


async def test_tokens_reach_a_client_over_sse():
    child = wired(OURS, "S>inner", MessagesState, inner=talks(model())).compile()
    async with routed(single(OURS, child, MessagesState), stream_modes=["messages"]) as client:
        body = {
            "input": {"messages": [{"role": "user", "content": "hi"}]},
            "stream_mode": ["messages"],
        }
        events = await read_all(client, "/runs", body)
    chunks = [event.data for event in events if event.name == "messages"]
    assert [(meta["langgraph_node"], message["content"]) for message, meta in chunks] == tokens(
        "inner"
    )


@pytest.mark.parametrize("model_config", [None, {"tags": ["its own"]}])
async def test_a_graph_called_with_the_nostream_tag_stays_out_of_the_stream(model_config):
    async def think(state):
        return {"messages": [await model("notes").ainvoke("x", model_config), AIMessage("more")]}

    helper = single(OURS, single(OURS, think, MessagesState), MessagesState)

    async def reply(state):
        await helper.ainvoke(HI, {"tags": ["nostream"]})
        return {"messages": AIMessage("public")}

    assert await heard(single(OURS, reply, MessagesState)) == [("a", "public")]
    assert await heard(single(OURS, helper.with_config(tags=["nostream"]), MessagesState)) == []


@pytest.mark.parametrize("stream_mode", ["values", "messages"])
def test_a_node_may_dispatch_a_custom_event_that_nobody_listens_for(stream_mode):
    heard = []

    class Listener(BaseCallbackHandler):
        def on_custom_event(self, name, data, **details):
            heard.append((name, data))

    graph = single(OURS, lambda state: dispatch_custom_event("progress", 1))
    graph.invoke({}, stream_mode=stream_mode)
    graph.invoke({}, {"callbacks": [Listener()]}, stream_mode=stream_mode)
    assert heard == [("progress", 1)]


def test_also_in_a_program_that_imports_nothing_else_of_langchain():
    program = """
from langchain_core.callbacks import dispatch_custom_event
from bsp_async import START, StateGraph
builder = StateGraph(dict).add_node("a", lambda state: dispatch_custom_event("p", 1) or {"x": 1})
print(builder.add_edge(START, "a").compile().invoke({}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'x': 1}\n"
