"""What `benchmarks.programs` showed that libraries rely on, in graphs that need none of them."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.switch.kit import Log, T, recent, same_on_both

DeltaChannel = recent("channels.DeltaChannel")


@same_on_both
def test_a_delta_field_gets_message_dicts_with_ids():
    class State(TypedDict):
        writes: Annotated[list, DeltaChannel(lambda current, writes: [*current, *writes])]

    def shape(item):
        if isinstance(item, list):
            return [shape(one) for one in item]
        return type(item).__name__, bool(getattr(item, "id", None) or "id" in item)

    message, others = {"role": "user", "content": "Hi."}, [{"role": "admin"}, {"content": "a"}, "b"]
    builder = StateGraph(State).add_node("a", lambda _: {"writes": dict(message)})
    result = builder.add_edge(START, "a").compile().invoke({"writes": [dict(message), *others]})
    return shape(result["writes"])


@same_on_both
async def test_the_last_event_holds_fields_that_the_output_schema_leaves_out():
    builder = StateGraph(Log, output_schema=TypedDict("Output", {"x": int}))
    graph = builder.add_node("a", lambda _: {"x": 1, "log": ["a"]}).add_edge(START, "a").compile()
    return [event["data"] async for event in graph.astream_events({"log": []})][-1]


@same_on_both
async def test_a_router_of_start_runs_in_a_chain_of_that_name():
    def choose(state):
        return "a"

    builder = StateGraph(Log).add_node("a", lambda _: {"x": 1})
    graph = builder.add_conditional_edges(START, choose).compile()
    return [
        (event["event"], event["name"], len(event["parent_ids"]), event["data"].get("output"))
        async for event in graph.astream_events({"x": 0})
    ]


class Report(BaseModel):
    city: str


@same_on_both
def test_a_field_may_be_declared_as_any_model():
    builder = StateGraph(TypedDict("State", {"report": dict | BaseModel}))
    builder.add_node("a", lambda _: {"report": Report(city="Oslo")}).add_edge(START, "a")
    graph = builder.compile(InMemorySaver())
    return graph.invoke({}, T), graph.get_state(T).values


@same_on_both
def test_a_snapshot_has_only_the_plain_metadata():
    graph = StateGraph(Log).add_node("a", lambda _: None).add_edge(START, "a")
    graph = graph.compile(InMemorySaver())
    graph.invoke({"x": 0}, {**T, "metadata": {"a": 1.5, "b": None, "c": {"d": 1}, "e": False}})
    return graph.get_state(T).metadata


def handing_over():
    update = {"messages": [AIMessage("Over to you.")]}
    child = StateGraph(MessagesState).add_edge(START, "leave")
    child.add_node("leave", lambda _: Command(graph=Command.PARENT, goto="b", update=update))
    builder = StateGraph(MessagesState).add_node("a", child.compile()).add_edge(START, "a")
    return builder.add_node("b", lambda _: {"messages": [AIMessage("Got it.")]}).compile()


@same_on_both
def test_a_handover_streams_no_message():
    chunks = handing_over().stream({"messages": []}, stream_mode="messages")
    return [message.text for message, _ in chunks]


@same_on_both
async def test_a_handover_is_the_error_of_the_chains_that_it_leaves():
    events = [event async for event in handing_over().astream_events({"messages": []})]
    return [(e["event"], e["name"], type(e["data"].get("error")).__name__) for e in events]


@same_on_both
def test_a_subgraph_streams_the_fields_that_its_caller_gets():
    child = StateGraph(Log, output_schema=TypedDict("Output", {"x": int}))
    child.add_sequence([("a", lambda _: {"log": ["a"]}), ("b", lambda _: {"x": 1, "log": ["b"]})])
    child = child.add_edge(START, "a").compile()
    builder = StateGraph(Log).add_edge(START, "invoked")
    builder.add_sequence([("invoked", child), ("streamed", lambda s: [*child.stream(s)][-1])])
    chunks = builder.compile().stream({"x": 0}, stream_mode=["updates", "values"], subgraphs=True)
    return [(len(namespace), mode, data) for namespace, mode, data in chunks]


@same_on_both
def test_a_resumed_subgraph_does_not_stream_its_earlier_messages_again():
    child = StateGraph(MessagesState).add_edge(START, "say")
    say, ask = lambda _: {"messages": AIMessage("One.")}, lambda _: {"messages": interrupt("?")}
    child.add_sequence([("say", say), ("ask", ask)])
    builder = StateGraph(MessagesState).add_node("a", child.compile()).add_edge(START, "a")
    graph, shown = builder.compile(InMemorySaver()), []
    for subgraphs in (True, False):
        for given in ({"messages": []}, Command(resume=AIMessage("Two."))):
            chunks = graph.stream(given, T, stream_mode="messages", subgraphs=subgraphs)
            shown.append([(chunk[1] if subgraphs else chunk)[0].text for chunk in chunks])
    return shown


@same_on_both
def test_a_stream_in_a_node_gives_values_only_if_it_is_passed_the_config():
    child = StateGraph(Log).add_node("a", lambda _: {"x": 1}).add_edge(START, "a").compile()

    def node(state, config):
        return {"log": [[*child.stream(state, given)] for given in (None, {"tags": []}, config)]}

    return StateGraph(Log).add_node(node).add_edge(START, "node").compile().invoke({"x": 0})
