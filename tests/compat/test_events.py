"""`astream_events`, event by event against LangGraph."""

import asyncio
from contextlib import aclosing

import pytest
from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool

from benchmarks.differential.engines import OURS, THEIRS
from bsp_async import NotSupportedError
from tests.compat.kit import T, asks, fails, says, single, wired


@tool
def double(n: int) -> int:
    """Twice n."""
    dispatch_custom_event("doubling", n)
    return 2 * n


def busy(e):
    """A model, a tool and custom events, in a node and in a subgraph."""

    async def talk(state, runtime):
        await adispatch_custom_event("progress", runtime.context)
        runtime.stream_writer("written")
        model = GenericFakeChatModel(messages=iter(["one two"]), tags=["model"])
        return {"log": [(await model.ainvoke("hi")).content]}

    async def use_tool(state):
        return {"x": await double.ainvoke({"n": 2})}

    child = wired(e, "S>c", c=use_tool).compile(name="child")

    async def call(state):
        return {"x": (await child.ainvoke({}))["x"]}

    return wired(e, "S>a a>b", a=talk, b=call).compile(name="top")


def plain(value):
    """Without what differs from one run to the next."""
    if hasattr(value, "content"):
        return value.content
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.partition(":")[0] if isinstance(value, str) else getattr(value, "value", value)


async def outline(events):
    names, found = {}, []
    async for event in events:
        names.setdefault(event["run_id"], event["name"])
        metadata = event["metadata"]
        found.append(
            {
                "what": (event["event"], event["name"]),
                "under": [names.get(parent) for parent in event["parent_ids"]],
                "tags": sorted(tag for tag in event["tags"] if not tag.startswith("seq:")),
                "where": [metadata.get(key) for key in ("langgraph_node", "thread_id", "m")],
                "data": plain(event["data"]),
            }
        )
    return found


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stream_mode": "values"},
        {"include_names": ["a", "progress"]},
        {"include_types": ["chat_model", "tool"]},
        {"include_tags": ["model"]},
        {"exclude_names": ["top"], "exclude_types": ["tool"], "exclude_tags": ["graph:step:1"]},
    ],
    ids=str,
)
async def test_the_events_are_langgraphs(options):
    config = {**T, "tags": ["t"], "metadata": {"m": 1}}
    ours, theirs = [
        await outline(busy(e).astream_events({"x": 0}, config, context={"u": 1}, **options))
        for e in (OURS, THEIRS)
    ]
    assert len(ours) > 3
    assert ours == theirs


async def test_the_graphs_own_chunks_follow_the_options_of_astream():
    options = {"subgraphs": True, "stream_mode": ["updates", "custom"], "include_names": ["top"]}
    ours, theirs = [await outline(busy(e).astream_events({}, **options)) for e in (OURS, THEIRS)]
    assert {"chunk": [["b"], "updates", {"c": {"x": 4}}]} in [event["data"] for event in ours]
    assert ours == theirs


async def test_a_pause_is_a_chunk_and_the_answer_goes_on(e):
    graph = wired(e, "S>a", a=asks(e)).compile(e.InMemorySaver(), name="top")
    *_, chunk, end = await outline(graph.astream_events({}, T, version="v2"))
    assert chunk["data"] == {"chunk": {"__interrupt__": ["?"]}}
    assert end["what"] == ("on_chain_end", "top")
    *_, end = await outline(graph.astream_events(e.Command(resume=1), T, version="v2"))
    assert end["data"] == {"output": {"log": [1]}}


async def test_a_failure_is_an_event_and_is_then_raised(e):
    seen = []
    with pytest.raises(ValueError, match="broken"):
        async for event in single(e, fails).astream_events({}, {"run_name": "top"}):
            seen.append((event["event"], event["name"]))
    assert seen[-2:] == [("on_chain_error", "a"), ("on_chain_error", "top")]


async def test_a_graph_on_a_thread_of_its_own_is_a_run_under_its_node():
    other = wired(OURS, "S>c").compile(OURS.InMemorySaver(), name="other")
    graph = single(OURS, lambda state: other.invoke({}, T))
    events = await outline(graph.astream_events({}, include_types=["chain"]))
    assert [event["under"] for event in events if event["what"][1] == "c"] == [
        ["graph", "a", "other"]
    ] * 3


async def test_a_node_may_read_the_events_of_a_subgraph():
    child = wired(OURS, "S>c").compile(name="child")

    async def node(state):
        return {"log": [event["what"] for event in await outline(child.astream_events({}))]}

    *_, end = await outline(single(OURS, node).astream_events({}))
    assert ["on_chain_stream", "child"] in end["data"]["output"]["log"]


async def test_closing_early_leaves_no_task_alive():
    cleaned, before = [], asyncio.all_tasks()

    async def waits(state):
        try:
            await adispatch_custom_event("started", {})
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(1)

    graph = wired(OURS, "S>a S>b", a=waits, b=waits).compile()
    async with aclosing(graph.astream_events({}, include_names=["started"])) as events:
        await anext(events)
        await anext(events)
    assert (cleaned, asyncio.all_tasks()) == ([1, 1], before)


async def test_the_configs_counts_hold():
    graph = wired(OURS, "S>a a>a").compile(recursion_limit=30)
    for config, limit in [({}, 30), ({"recursion_limit": 25, "stream_buffer": 1}, 25)]:
        with pytest.raises(OURS.GraphRecursionError, match=f"limit of {limit} steps"):
            await outline(graph.astream_events({}, config))


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_other_versions_are_refused(version):
    with pytest.raises(NotSupportedError, match='Use version="v2"'):
        single(OURS, says("a")).astream_events({}, version=version)


@pytest.mark.parametrize("stream_mode", ["values", "messages"])
@pytest.mark.parametrize("config", [None, {"callbacks": []}])
async def test_a_custom_event_may_be_given_the_config_with_nobody_listening(stream_mode, config):
    def sync(state, config):
        dispatch_custom_event("progress", 1, config=config)

    async def last(state, config):
        await adispatch_custom_event("progress", 2, config=config)
        return {"x": 1}

    graph = wired(OURS, "S>a a>b", a=sync, b=last).compile()
    chunks = await graph.ainvoke({}, config, stream_mode=[stream_mode, "updates"])
    assert ("updates", {"b": {"x": 1}}) in chunks
