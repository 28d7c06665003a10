"""The `tools` stream mode, `GraphCallbackHandler`, trace policies and version 3 events."""

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import bsp_async
from tests.switch.kit import Log, T, needs, recent, same_on_both, scripted

GraphCallbackHandler = recent("callbacks.GraphCallbackHandler")
TracePolicy = recent("types.TracePolicy")
omit_payload = recent("types.omit_payload")


@tool
def search(text: str, runtime: ToolRuntime):
    """Searches."""
    runtime.emit_output_delta("half")
    return "found"


def names(namespace):
    return [part.split(":")[0] for part in namespace]


def tool_event(data):
    return {key: getattr(value, "text", value) for key, value in data.items() if key != "input"}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
@needs("pregel._tools.StreamToolCallHandler")
@same_on_both
async def test_the_tools_mode(is_async, subgraphs, is_nested):
    graph = create_agent(scripted([("search", {"text": "x"})], "done"), [search])
    if is_nested:
        graph = (
            StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner").compile()
        )
    given, options = {"messages": ["hi"]}, {"subgraphs": subgraphs, "version": "v2"}
    options["stream_mode"] = ["tools", "updates"]
    if is_async:
        chunks = [chunk async for chunk in graph.astream(given, **options)]
    else:
        chunks = list(graph.stream(given, **options))
    return [
        (names(c["ns"]), tool_event(c["data"]) if c["type"] == "tools" else list(c["data"]))
        for c in chunks
    ]


@same_on_both
def test_a_tools_failure_is_streamed_once_to_each_reader():
    @tool
    def broken():
        """Fails."""
        raise KeyError("gone")

    def call(state):
        with pytest.raises(KeyError):
            broken.invoke({"type": "tool_call", "name": "broken", "args": {}, "id": "1"})

    def read(state):
        return {"log": [event["event"] for event in inner.stream({}, stream_mode="tools")]}

    inner = StateGraph(Log).add_node(call).add_edge(START, "call").compile()
    graph = StateGraph(Log).add_node(read).add_edge(START, "read").compile()
    chunks = graph.stream({}, stream_mode=["tools", "updates"], subgraphs=True)
    return [(mode, data) for ns, mode, data in chunks if mode == "tools" or not ns]


@same_on_both
def test_a_graph_callback_handler():
    log, runs = [], []

    class Handler(GraphCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, run_id, **details):
            runs.append(run_id)

        def on_resume(self, event):
            log.append(("resume", event.status, names(event.checkpoint_ns), event.run_id in runs))

        def on_interrupt(self, event):
            asked = [(type(question), question.value) for question in event.interrupts]
            log.append((event.status, event.checkpoint_ns, asked, event.run_id in runs))
            stood_on.append(event.checkpoint_id)

    child = StateGraph(Log).add_node("ask", lambda s: {"x": interrupt("?")}).add_edge(START, "ask")
    nodes = [
        ("a", lambda s: {}),
        ("child", child.compile()),
        ("c", lambda s: {}),
        ("d", lambda s: {}),
    ]
    builder = StateGraph(Log).add_sequence(nodes).add_edge(START, "a")
    graph = builder.compile(InMemorySaver(), interrupt_before=["child"], interrupt_after=["c"])
    config, stood_on = {**T, "callbacks": [Handler()]}, []
    for given in ({"x": 0}, None, Command(resume=1)):
        graph.invoke(given, config)
        assert graph.get_state(config).config["configurable"]["checkpoint_id"] == stood_on[-1]
    return graph.invoke(None, config), log


def test_our_own_graph_takes_that_handler_only_from_a_switched_caller(switch):
    ours = (
        bsp_async.StateGraph(Log).add_node("a", lambda s: {"x": 1}).add_edge(START, "a").compile()
    )
    theirs = StateGraph(Log).add_node("ours", lambda s: ours.invoke(s)).add_edge(START, "ours")
    config = {"callbacks": [GraphCallbackHandler()]}
    assert theirs.compile().invoke({}, config)["x"] == 1
    with pytest.raises(bsp_async.NotSupportedError, match="GraphCallbackHandler"):
        ours.invoke({}, config)


class Secret(BaseModel):
    text: str


async def traced(policy):
    builder = StateGraph(Secret).add_edge(START, "n")
    builder.add_node("n", lambda s: Command(update={"text": s.text * 2}), trace_policy=policy)
    graph, tracer = builder.compile(), RunCollectorCallbackHandler()
    events = graph.astream_events({"text": "secret"}, {"callbacks": [tracer]}, version="v2")
    ends = [e["data"] async for e in events if (e["name"], e["event"]) == ("n", "on_chain_end")]
    [run] = tracer.traced_runs[0].child_runs
    return run.inputs, run.outputs, ["secret" in str(data) for data in ends[0].values()]


@same_on_both
async def test_a_trace_policy_changes_what_tracers_get_and_no_event():
    policy = TracePolicy(
        process_inputs=lambda state: {"size": len(state.text)},
        process_outputs=lambda command: {"size": len(command.update["text"])},
    )
    return await traced(policy), await traced(
        TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)
    )


async def test_a_trace_policy_that_raises_shows_nothing(switch, caplog):
    policy = TracePolicy(process_inputs=lambda state: 1 / 0, process_outputs=lambda result: 1 / 0)
    assert await traced(policy) == ({}, {}, [True, True])
    assert "trace policy raised" in caplog.text


@needs("stream.StreamTransformer")
async def test_version_3_events_are_refused_and_transformers_act_on_nothing_else(switch):
    made = []
    builder = StateGraph(Log).add_node("a", lambda state: {"x": 1}).add_edge(START, "a")
    graph = builder.compile(transformers=[lambda scope: made.append(scope)])
    for method in (graph.stream_events, graph.astream_events):
        with pytest.raises(bsp_async.NotSupportedError, match='version="v2"'):
            method({}, version="v3")
    events = [event async for event in graph.astream_events({}, version="v2")]
    assert events[-1]["data"]["output"]["x"] == 1
    assert (list(graph.stream({})), made) == ([{"a": {"x": 1}}], [])
