"""Pauses, failures, cancellation and streams."""

import asyncio
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage

from bsp_async import (
    START,
    Command,
    MessagesState,
    Overwrite,
    RetryPolicy,
    Send,
    StateGraph,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver, SqliteSaver
from bsp_async.prebuilt import ToolNode, ToolRuntime
from tests.loops import idle

from .kit import T, add, calling, graph_of, texts

pytestmark = pytest.mark.usefixtures("no_task_left")


def placed(node, place):
    """The node as a graph would be given it."""

    async def in_async(state):
        return await node.ainvoke(state)

    async def blocking(state):
        return node.invoke(state)

    def in_sync(state):
        return node.invoke(state)

    return {"node": node, "async": in_async, "sync": in_sync, "blocking": blocking}[place]


def runner(node, place):
    return node if place == "no graph" else graph_of(placed(node, place))


@pytest.mark.parametrize("place", ["no graph", "node", "sync"])
async def test_sync_and_async_tools_all_run_at_once(place):
    meeting = threading.Barrier(3, timeout=10)

    def on_thread(n: int):
        meeting.wait()
        return n

    async def on_loop():
        await asyncio.to_thread(meeting.wait)
        return "loop"

    given = calling(("on_thread", {"n": 1}), "on_loop", ("on_thread", {"n": 2}))
    result = await runner(ToolNode([on_thread, on_loop]), place).ainvoke(given)
    assert texts(result) == ["1", "loop", "2"]


@pytest.mark.parametrize("place", ["node", "async", "sync"])
async def test_all_questions_come_at_once_and_no_finished_call_is_repeated(place):
    started = []

    def note():
        started.append("note")
        return "noted"

    def ask():
        started.append("ask")
        return interrupt("sync?")

    async def ask_async():
        started.append("ask_async")
        return interrupt("async?")

    node = ToolNode([ask, note, ask_async], handle_tool_errors=True)
    graph = graph_of(placed(node, place), checkpointer=InMemorySaver())
    first, second = (await graph.ainvoke(calling("ask", "note", "ask_async"), T))["__interrupt__"]
    assert (first.value, second.value) == ("sync?", "async?")
    result = await graph.ainvoke(Command(resume={second.id: "B"}), T)
    assert list(result["__interrupt__"]) == [first]
    assert texts(await graph.ainvoke(Command(resume="A"), T)) == ["A", "noted", "B"]
    assert sorted(started) == ["ask", "ask", "ask_async", "ask_async", "note"]


async def test_calls_that_block_their_nodes_loop_ask_in_turn():
    def ask(n: int):
        return interrupt(n)

    graph = graph_of(placed(ToolNode([ask]), "blocking"), checkpointer=InMemorySaver())
    result = await graph.ainvoke(calling(("ask", {"n": 1}), ("ask", {"n": 2})), T)
    for n in (1, 2):
        assert [question.value for question in result["__interrupt__"]] == [n]
        result = await graph.ainvoke(Command(resume=n * 10), T)
    assert texts(result) == ["10", "20"]


def test_a_finished_command_comes_back_whole_in_another_process(tmp_path):
    class State(MessagesState):
        log: list

    made = []

    def plan(runtime: ToolRuntime):
        made.append(1)
        answer = ToolMessage("planned", tool_call_id=runtime.tool_call_id)
        update = {"messages": [answer], "log": Overwrite([(1, 2)])}
        return Command(update=update, goto=[Send("after", {"n": 3}, timeout=5)])

    def ask():
        return interrupt("?")

    builder = StateGraph(State).add_node(ToolNode([plan, ask])).add_edge(START, "tools")
    builder.add_node("after", lambda sent: {"messages": [str(sent)]})
    for given in (calling("plan", "ask"), Command(resume="yes")):
        with SqliteSaver(tmp_path / "threads.db") as saver:
            result = builder.compile(saver).invoke(given, T)
    assert [message.content for message in result["messages"]] == ["", "planned", "yes", "{'n': 3}"]
    assert (made, result["log"]) == ([1], [(1, 2)])


async def test_a_call_that_is_edited_during_a_pause_runs_anew():
    def ask():
        return interrupt("?")

    graph = graph_of(ToolNode([add, ask]), checkpointer=InMemorySaver())
    await graph.ainvoke(calling(("add", {"a": 1}), "ask"), T)
    edit = Command(resume="yes", update=calling(("add", {"a": 5}), "ask"))
    assert texts(await graph.ainvoke(edit, T)) == ["6", "yes"]


async def test_a_retry_repeats_only_the_call_that_failed():
    keys, is_paid = [], asyncio.Event()

    async def pay(runtime: ToolRuntime):
        keys.append(runtime.idempotency_key)
        asyncio.current_task().add_done_callback(lambda _: is_paid.set())

    async def flaky(runtime: ToolRuntime):
        await is_paid.wait()
        await idle()
        keys.append(runtime.idempotency_key)
        if len(keys) == 2:
            raise ConnectionError

    policy = {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}
    await graph_of(ToolNode([pay, flaky]), options=policy).ainvoke(calling("pay", "flaky"))
    assert len(keys) == 3 and keys[0] != keys[1] == keys[2]


async def test_a_graph_inside_each_call_pauses_apart():
    inner = StateGraph(dict).add_node("ask", lambda state: {"said": interrupt(state["n"])})
    inner = inner.add_edge(START, "ask").compile()

    async def delegate(n: int):
        return (await inner.ainvoke({"n": n}))["said"]

    graph = graph_of(ToolNode([delegate]), checkpointer=InMemorySaver())
    paused = await graph.ainvoke(calling(("delegate", {"n": 1}), ("delegate", {"n": 2})), T)
    answers = {question.id: question.value * 10 for question in paused["__interrupt__"]}
    assert texts(await graph.ainvoke(Command(resume=answers), T)) == ["10", "20"]


@pytest.mark.parametrize("ending", ["failure", "cancellation"])
@pytest.mark.parametrize("place", ["no graph", "node", "async", "sync"])
async def test_the_other_calls_end_with_the_node(place, ending):
    started, cleaned = asyncio.Event(), []

    async def slow():
        try:
            started.set()
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            cleaned.append(1)

    async def fail():
        await (started.wait() if ending == "failure" else asyncio.Future())
        raise KeyError("broken")

    node = ToolNode([slow, fail], handle_tool_errors=ending == "cancellation")
    run = asyncio.ensure_future(runner(node, place).ainvoke(calling("slow", "fail")))
    await started.wait()
    if ending == "cancellation":
        run.cancel()
    with pytest.raises(KeyError if ending == "failure" else asyncio.CancelledError):
        await run
    assert cleaned == [1]


def test_the_answers_beside_a_handoff_reach_the_parent_too():
    def hand(runtime: ToolRuntime):
        answer = ToolMessage("handed", tool_call_id=runtime.tool_call_id)
        return Command(graph=Command.PARENT, goto="expert", update={"messages": [answer]})

    builder = StateGraph(MessagesState).add_node("agent", graph_of(ToolNode([add, hand])))
    builder.add_node("expert", lambda state: {"messages": ["here"]}).add_edge(START, "agent")
    result = builder.compile().invoke(calling(("add", {"a": 1}), "hand"))
    assert [message.content for message in result["messages"]] == ["", "handed", "2", "here"]


def test_a_graph_inside_a_tool_can_command_the_tools_graph():
    answer = {"messages": [ToolMessage("from inside", tool_call_id="0")]}
    inner = graph_of(lambda state: Command(graph=Command.PARENT, update=answer))

    def delegate():
        inner.invoke({"messages": []})

    graph = graph_of(ToolNode([delegate, add], handle_tool_errors=True))
    assert texts(graph.invoke(calling("delegate", ("add", {"a": 1})))) == ["from inside", "2"]


@pytest.mark.parametrize("name", ["on_thread", "on_loop"])
async def test_streams_and_callbacks_reach_inside_a_tool(name):
    model, events = GenericFakeChatModel(messages=iter(["two words"])), []

    def on_thread(runtime: ToolRuntime):
        runtime.stream_writer("working")
        return model.invoke("?").content

    async def on_loop(runtime: ToolRuntime):
        await runtime.stream_writer.send("working")
        return (await model.ainvoke("?")).content

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, *args, run_id, name, **details):
            self.node = run_id, name

        def on_tool_start(self, *args, run_id, parent_run_id, tags, inputs, **details):
            self.tool = run_id
            events.append((self.node == (parent_run_id, "tools"), "mine" in tags, inputs))

        def on_chat_model_start(self, *args, parent_run_id, **details):
            events.append(parent_run_id == self.tool)

    graph = graph_of(ToolNode([on_thread, on_loop], tags=["mine"]))
    stream = graph.astream(
        calling(name), {"callbacks": [Listener()]}, stream_mode=["custom", "messages"]
    )
    chunks = [chunk async for _, chunk in stream]
    assert chunks[0] == "working"
    assert [message.content for message, _ in chunks[1:]] == ["two", " ", "words", "two words"]
    assert {metadata["langgraph_node"] for _, metadata in chunks[1:]} == {"tools"}
    assert events == [(True, True, {}), True]


def test_with_retry_repeats_no_finished_call_and_keeps_the_answer():
    paid, has_paid, failures = [], threading.Event(), [ConnectionError()]

    def pay():
        """Pay."""
        paid.append(1)
        has_paid.set()

    def ask():
        """Fail once, and then ask."""
        has_paid.wait(20)
        if failures:
            raise failures.pop()
        return interrupt("ok?")

    node = ToolNode([pay, ask]).with_retry(wait_exponential_jitter=False)
    graph = graph_of(node, checkpointer=InMemorySaver())
    graph.invoke(calling("pay", "ask"), T)
    assert (texts(graph.invoke(Command(resume="yes"), T))[-1], paid) == ("yes", [1])


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_each_tool_has_a_lasting_sub_agent_of_its_own(is_wrapped):
    def recite(state):
        return {"messages": [("ai", "".join(m.text for m in state["messages"] if m.type != "ai"))]}

    def tool(name):
        agent = graph_of(recite, checkpointer=True)
        agent = graph_of(agent) if is_wrapped else agent

        def ask(question: str):
            """Ask."""
            return agent.invoke({"messages": [question]})["messages"][-1].text

        ask.__name__ = name
        return ask

    graph = graph_of(ToolNode([tool("shop:a"), tool("shop:b")]), checkpointer=InMemorySaver())
    graph.invoke(calling(("shop:a", {"question": "1"}), ("shop:b", {"question": "2"})), T)
    again = calling(("shop:b", {"question": "3"}), ("shop:a", {"question": "4"}))
    assert texts(graph.invoke(again, T)) == ["1", "2", "23", "14"]


@pytest.mark.parametrize("is_saved", [False, True])
def test_with_retry_goes_on_with_a_saved_sub_agent_and_spares_other_calls(is_saved):
    ran, has_paid, divisors = [], threading.Event(), iter([0, 1])
    builder = StateGraph(MessagesState).add_node("a", lambda state: ran.append("a"))
    builder.add_node("b", lambda state: has_paid.wait(20) and 1 / next(divisors) and None)
    agent = builder.add_edge(START, "a").add_edge("a", "b").compile()

    def pay():
        """Pay."""
        ran.append("pay")
        has_paid.set()
        return "paid"

    def delegate():
        """Fail once."""
        agent.invoke({"messages": []})
        return "done"

    node = ToolNode([pay, delegate]).with_retry(wait_exponential_jitter=False)
    graph = graph_of(node, checkpointer=InMemorySaver() if is_saved else None)
    assert texts(graph.invoke(calling("pay", "delegate"), T)) == ["paid", "done"]
    assert (ran.count("pay"), ran.count("a")) == (1, 1 if is_saved else 2)
