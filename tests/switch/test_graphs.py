"""Plain LangGraph graphs give the same under the switch."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableLambda
from langgraph.channels import AnyValue, EphemeralValue, Topic, UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config, get_store, get_stream_writer
from langgraph.errors import GraphInterrupt, GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import bsp_async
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

DeltaChannel = recent("channels.DeltaChannel")
NodeError = recent("errors.NodeError")
Overwrite = recent("types.Overwrite")


def chain(state, *nodes, **options):
    named = [(f"n{place}", node) for place, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile(**options)


def test_it_runs_on_our_engine(switch):
    graph = chain(Log, lambda state: {"log": [bsp_async.get_runtime().idempotency_key]})
    assert isinstance(graph, bsp_async.CompiledStateGraph)
    assert graph.invoke({})["log"][0]


@pytest.mark.parametrize("limit", [None, 1, 30, 31])
@same_on_both
def test_the_step_budget(limit):
    class State(TypedDict):
        seen: Annotated[list, operator.add]
        left: RemainingSteps

    builder = StateGraph(State).add_node("a", lambda s: {"seen": [s["left"]]}).add_edge(START, "a")
    builder.add_conditional_edges("a", lambda s: "a" if len(s["seen"]) < 30 else "end")
    try:
        return builder.compile().invoke({}, {"recursion_limit": limit})
    except GraphRecursionError as error:
        return type(error).__name__


@same_on_both
def test_channels():
    class State(TypedDict):
        once: Annotated[list, Topic(str)]
        all: Annotated[list, Topic(str, accumulate=True)]
        last: Annotated[str, AnyValue]
        brief: Annotated[str, EphemeralValue]
        live: Annotated[object, UntrackedValue]
        delta: Annotated[list, DeltaChannel(lambda now, writes: [*now, len(writes)])]

    seen, builder = [], StateGraph(State)
    for name in "ba":
        patch = {"once": [name, "!"], "all": name, "last": name, "delta": name}
        builder.add_node(name, lambda state, patch=patch: patch).add_edge(START, name)
    builder.add_sequence([("c", lambda s: seen.append(s) or {"all": "c"}), ("d", seen.append)])
    graph = builder.add_edge(["a", "b"], "c").compile(InMemorySaver())
    graph.invoke({"brief": "in", "live": 1}, T)
    return seen, graph.get_state(T).values


class Order(BaseModel):
    quantity: int = 1
    note: str = "none"
    log: Annotated[list, operator.add] = []


@dataclass
class Data:
    quantity: int = 1
    note: str = "none"


@pytest.mark.parametrize("schema", [Order, Data])
@same_on_both
def test_a_model_is_made_for_each_node_and_never_stored(schema):
    seen = []
    graph = chain(schema, seen.append, lambda state: schema(note="reset"))
    return seen, list(graph.stream({"quantity": "3", "unknown": 1}, stream_mode="values"))


@same_on_both
def test_an_edit_in_place_reaches_later_nodes():
    graph = chain(Log, lambda s: s["log"].append("edit"), lambda s: {"x": len(s["log"])})
    return graph.invoke({"log": ["given"]})


def test_an_edit_in_place_is_saved(switch):
    graph = chain(Log, lambda s: s["log"].append("edit"), checkpointer=InMemorySaver())
    graph.invoke({"log": ["given"]}, T)
    assert graph.get_state(T).values == {"log": ["given", "edit"]}


@same_on_both
async def test_sends_commands_and_overwrites():
    def fan(state):
        return [Command(goto=[Send("work", n) for n in (2, 1)]), {"log": Overwrite(["fresh"])}]

    builder = StateGraph(Log).add_node(fan).add_node("work", lambda n: {"log": [n]})
    graph = builder.add_edge(START, "fan").compile()
    return await graph.ainvoke({"log": ["old"]}), await anext(graph.astream({}))


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.parametrize("is_called", [False, True])
@same_on_both
def test_a_subgraph_hands_over_its_whole_state(leaves, is_called):
    handover = Command(graph=Command.PARENT, update={"log": ["left"]}, goto="after")
    child = chain(Log, lambda s: {"log": ["child"]}, lambda s: handover if leaves else None)
    builder = StateGraph(Log).add_node("child", (lambda s: child.invoke(s)) if is_called else child)
    builder.add_node("after", lambda s: {"log": ["after"]}).add_edge(START, "child")
    return builder.compile().invoke({"log": ["parent"]}), raised(child.invoke, {})


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
@same_on_both
def test_a_pause_passes_through_user_code_as_langgraphs_exception(saver):
    caught = []
    child = chain(Log, lambda s: {"x": interrupt("how many?")}, checkpointer=InMemorySaver())

    def parent(state):
        try:
            return child.invoke(state)
        except GraphInterrupt as pause:
            caught.append(pause.args[0][0].value)
            raise

    graph = chain(Log, parent, checkpointer=saver())
    [question] = graph.invoke({}, T)["__interrupt__"]
    resumed = graph.checkpointer and graph.invoke(Command(resume=3), T)
    return caught, type(question), question.value, resumed


@same_on_both
async def test_the_caller_picks_the_sync_or_the_async_function():
    async def later(state):
        return {"log": ["async"]}

    graph = chain(Log, chain(Log, RunnableLambda(lambda state: {"log": ["sync"]}, later)))
    return graph.invoke({}), await graph.ainvoke({})


@same_on_both
def test_a_node_finds_its_surroundings():
    def node(state, runtime, store):
        get_stream_writer()((runtime.context, store is get_store(), runtime.previous))
        get_stream_writer()(get_config()["configurable"]["user"])

    graph = chain(Log, node, store=InMemoryStore()).with_config(user="ann")
    return list(graph.stream({}, context={"a": 1}, stream_mode=["custom", "updates"]))


@needs("errors.NodeError")
@same_on_both
def test_retries_and_a_handler():
    class Flaky(Exception):
        pass

    tries = []

    def fails(state):
        tries.append(1)
        raise Flaky

    def handler(state, error: NodeError):
        return {"log": [f"{error.node} {type(error.error).__name__}"]}

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(Log).add_node(fails, retry_policy=policy, error_handler=handler)
    builder.add_node("next", lambda s: {"x": 1}).add_edge(START, "fails").add_edge("fails", "next")
    return list(builder.add_edge("next", END).compile().stream({})), len(tries)


@same_on_both
def test_attributes_can_be_set_after_compile():
    graph = chain(Log, lambda s: {"x": 1}, lambda s: {"x": 2})
    first = graph.invoke({})
    graph.checkpointer, graph.name, graph.interrupt_before_nodes = InMemorySaver(), "late", ["n1"]
    paused = graph.invoke({}, T)
    graph.update_state(T, {"log": Overwrite(["edited"]), "unknown": 1})
    drawn = graph.get_graph().draw_mermaid()
    return first, paused, graph.get_state(T)[:2], graph.invoke(None, T), graph.get_name(), drawn


@pytest.mark.parametrize("written", ["a", ("ai", "a"), {"role": "ai", "content": "a"}, ["a"]])
@differs_in_early_releases
@same_on_both
def test_messages_stream_as_they_were_written(written):
    graph = chain(MessagesState, lambda s: {"messages": written})
    [chunk] = graph.stream({"messages": "hi"})
    return type(chunk["n0"]["messages"]), said(graph.invoke({"messages": "hi"}))


@same_on_both
async def test_an_agent_with_an_approval():
    paid = []

    def pay(amount: int) -> str:
        """Pays."""
        paid.append(amount)
        return "paid"

    agent = create_agent(
        scripted([("pay", {"amount": 5})], "Done."),
        [pay],
        middleware=[HumanInTheLoopMiddleware({"pay": True})],
        checkpointer=InMemorySaver(),
    )
    [question] = (await agent.ainvoke({"messages": "Pay 5."}, T))["__interrupt__"]
    result = await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), T)
    return question.value, said(result), paid
