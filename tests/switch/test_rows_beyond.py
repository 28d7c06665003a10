"""What LangGraph does beyond the migration page's rows: inputs, streams, callbacks and errors."""

import asyncio
import re
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph.message import MessageGraph, push_message
from langgraph.graph.ui import push_ui_message, ui_message_reducer
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from benchmarks.differential.engines import OURS
from benchmarks.differential.engines import THEIRS as e
from tests.compat.kit import START, asks, fails_once, outline, saved, says, schema_of, single, wired
from tests.switch.kit import (
    Log,
    T,
    differs_in_early_releases,
    needs,
    raised,
    recent,
    said,
    same_on_both,
    scripted,
)

TranscriptChannel = recent("channels.transcript.TranscriptChannel")


def without_ids(value):
    return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}", "#", repr(value))


class Count(BaseModel):
    n: int = 0


@same_on_both
def test_a_command_with_nothing_to_answer():
    graph, flaky = saved(e, "S>a", b=says("b")), saved(e, "S>a", a=fails_once({"x": 1}))
    raised(flaky.invoke, {}, T)
    return [
        graph.invoke(Command(resume=1), T),
        graph.invoke(Command(resume=1, update={"x": 2}), T),
        outline(graph),
        graph.invoke(Command(update={"x": 1}, goto="b"), {"thread_id": 1.5}),
        graph.copy({"checkpointer": None}).invoke(Command(update={"x": 1}, goto="b")),
        flaky.invoke(Command(resume=1), T),
    ]


@same_on_both
def test_an_answer_at_a_breakpoint_serves_the_next_question_only():
    graph = saved(e, "S>a a>b", a=asks(e, "first", "second"), b=asks(e))
    graph.invoke({}, T, interrupt_before=["a"])
    return without_ids([graph.invoke(Command(resume=answer), T) for answer in "xyz"])


@pytest.mark.parametrize("answer", [{}, 1, {"0" * 32: 1}])
@needs("errors.UnknownInterruptError")
@same_on_both
def test_a_strict_resume(answer):
    graph = saved(e, "S>a S>b", a=asks(e), b=asks(e))
    graph.invoke({}, T)
    with pytest.raises(e.UnknownInterruptError) as caught:
        graph.invoke(Command(resume=answer), {"thread_id": "t", "__pregel_strict_resume": True})
    return caught.value.reason, caught.value.interrupt_ids, len(caught.value.pending_ids)


@needs("errors.is_invalid_resume")
@same_on_both
def test_a_bad_answer_is_known_as_one():
    graph = saved(e, "S>a", a=lambda state: {"x": e.interrupt("?", response_schema=Count).n})
    graph.invoke({}, T)
    with pytest.raises(ValidationError, match=r"^1 validation error for Count\nn\n") as caught:
        graph.invoke(Command(resume={"n": "x"}), T)
    return e.is_invalid_resume(caught.value), graph.invoke(Command(resume={"n": 1}), T)


@pytest.mark.parametrize("given", [None, Command(resume=1), Command(update={"x": 1}, goto="d")])
@same_on_both
def test_a_subgraph_given_none_or_a_command(given):
    child = wired(e, "S>c", d=says("d")).compile()
    return raised(saved(e, "S>a", a=lambda state: child.invoke(given)).invoke, {}, T)


@same_on_both
def test_a_graph_with_its_own_saver_and_thread_is_a_run_apart():
    child = saved(e, "S>c", c=asks(e))

    def calls(state):
        return {"log": [*child.invoke({}, T), *child.invoke(Command(resume=1), T)["log"]]}

    return saved(e, "S>a", a=calls).invoke({}, T), child.get_state(T).values


@same_on_both
async def test_a_handover_lets_its_siblings_finish():
    leaving, ended = asyncio.Event(), []

    async def leaves(state):
        leaving.set()
        return Command(graph=Command.PARENT, update={"x": 1})

    async def slow(state):
        await leaving.wait()
        for _ in range(100):
            await asyncio.sleep(0)
        ended.append("slow")

    child = wired(e, "S>b S>c", b=leaves, c=slow).compile()
    return await single(e, child).ainvoke({}), ended


@same_on_both
def test_a_run_that_writes_nothing_gives_nothing():
    graph = saved(e, "S>a", a=lambda state: None)
    results = [graph.invoke(given, T) for given in ({}, {"x": 1}, {}, None)]
    return results, list(graph.stream({}, T, stream_mode=["values", "unknown"]))


@needs("runtime.RunControl")
@same_on_both
def test_a_drain_inside_a_subgraph_is_no_failure():
    control = e.RunControl()
    child = wired(e, "S>c c>d", c=lambda state: control.request_drain("why")).compile()
    graph = saved(e, "S>a a>b", a=child)
    with pytest.raises(e.GraphDrained) as caught:
        graph.invoke({}, T, control=control)
    return caught.value.reason, graph.get_state(T).tasks[0].error, graph.invoke(None, T)


@same_on_both
def test_pushed_messages_come_at_once():
    class State(e.MessagesState):
        ui: Annotated[list, ui_message_reducer]

    def pushes(state):
        push_message(AIMessage("kept", id="1"))
        push_message(AIMessage("only shown", id="2"), state_key=None)
        push_ui_message("card", {"a": 1}, id="3")

    chunks = single(e, pushes, State).stream({}, stream_mode=["messages", "custom", "updates"])
    return [data[0] if mode == "messages" else data for mode, data in chunks]


@pytest.mark.filterwarnings("ignore:MessageGraph")
@same_on_both
def test_other_kinds_of_conversation():
    root = MessageGraph().add_node("a", lambda state: [("ai", "x")]).add_edge(START, "a").compile()
    schema = schema_of(messages=Annotated[list, TranscriptChannel(list)])
    graph = saved(e, "S>a", schema, a=lambda state: {"messages": [("ai", "x")]})
    graph.invoke({"messages": ["first"]}, T)
    return [m.text for m in root.invoke("hi")], said(graph.invoke({"messages": ["second"]}, T))


@needs("graph.message.input_message_id")
@same_on_both
def test_an_inputs_messages_get_their_ids_from_the_run():
    graph, config = single(e, lambda state: None, e.MessagesState), {"run_id": "1" * 32}
    given = ["a", HumanMessage("b"), {"role": "user", "content": "c"}]
    return graph.invoke({"messages": given}, {"configurable": config})


@same_on_both
def test_what_is_printed(capsys):
    list(single(e, single(e, says("a"))).stream({"x": 1}, debug=True, subgraphs=True))
    return without_ids(capsys.readouterr().out)


@differs_in_early_releases
@same_on_both
def test_payloads():
    graph = saved(e, "S>a", Count, a=lambda state: {"n": 1})
    config, modes = {**T, "tags": ["x"], "metadata": {"m": 1}}, ["tasks", "checkpoints"]
    chunks = graph.stream({"n": 3}, config, stream_mode=modes, version="v2")
    payloads = [chunk["data"] for chunk in chunks]
    return [{k: without_ids(v) for k, v in one.items() if "config" not in k} for one in payloads]


@same_on_both
def test_a_checkpoint_lists_sends_first():
    builder = wired(e, "S>z S>a").add_conditional_edges(START, lambda state: e.Send("z", {}))
    chunks = builder.compile(e.InMemorySaver()).stream({}, T, stream_mode="checkpoints")
    return [(chunk["next"], [task["name"] for task in chunk["tasks"]]) for chunk in chunks]


@same_on_both
def test_what_handlers_are_told():
    told, names = [], {}

    class Handler(BaseCallbackHandler):
        def on_chain_start(self, _, given, *, run_id, parent_run_id, name, tags, **details):
            names[run_id] = name
            told.append((name, names.get(parent_run_id), tags, given))

        def on_chain_end(self, result, *, run_id, **details):
            told.append((names[run_id], result))

        def on_chain_error(self, error, *, run_id, **details):
            told.append((names[run_id], type(error)))

    def router(state):
        return "b"

    builder = wired(e, "S>a", Count, a=lambda state: Command(update={"n": 1}), b=asks(e))
    graph = builder.add_conditional_edges("a", router).compile()
    graph.invoke({"n": 0}, {"callbacks": [Handler()]})
    return told


@dataclass
class Context:
    user: str


def surroundings():
    e.get_stream_writer()((e.get_runtime().context.user, e.get_store().get(("n",), "k").value))


@pytest.mark.parametrize("has_agent", [False, True])
def test_langgraphs_parts_work_in_a_node_of_our_own_api(switch, has_agent):
    def look() -> str:
        """Looks around, and asks."""
        surroundings()
        return e.interrupt("go on?")

    agent = create_agent(scripted([("look", {})], "Done."), [look])

    def node(state):
        reply = agent.invoke({"messages": "Look."})["messages"][-2].text if has_agent else look()
        return {"log": [reply]}

    store = InMemoryStore()
    store.put(("n",), "k", {"v": 1})
    builder = OURS.StateGraph(Log).add_node(node).add_edge(START, "node")
    graph, context = builder.compile(OURS.InMemorySaver(), store=store), Context("ann")
    assert list(graph.stream({}, T, context=context, stream_mode="custom")) == [("ann", {"v": 1})]
    assert [question.value for question in graph.get_state(T).interrupts] == ["go on?"]
    assert graph.invoke(OURS.Command(resume="yes"), T, context=context) == {"log": ["yes"]}
