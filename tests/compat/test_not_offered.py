"""Each thing that we do not offer fails with what to do instead."""

import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langgraph.callbacks import GraphCallbackHandler
from langgraph.channels import EphemeralValue, Topic
from langgraph.prebuilt import ToolNode

import bsp_async
from benchmarks.differential.engines import OURS, THEIRS
from bsp_async import NotSupportedError, StateGraph
from bsp_async.checkpoint import SqliteSaver
from tests.compat.kit import T, says, single, wired


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from bsp_async import InMemoryStore", "langgraph.store"),
        ("from bsp_async import InMemoryCache", "from bsp_async.cache"),
        ("from bsp_async import ToolNode", "from bsp_async.prebuilt"),
        ("from bsp_async.prebuilt import create_react_agent", "tool_agent.py"),
        ("from bsp_async import Topic", "reducer"),
        ("from bsp_async import create_react_agent", "tool_agent.py"),
        ("from bsp_async import InMemorySaver", "from bsp_async.checkpoint"),
        ("from bsp_async.checkpoint import MemorySaver", "InMemorySaver"),
        ("from bsp_async.checkpoint import AsyncSqliteSaver", "SqliteSaver"),
    ],
)
def test_importing_a_missing_name(statement, advice):
    with pytest.raises(ImportError, match=advice):
        exec(statement)


def test_missing_names_are_not_public_and_typos_stay_ordinary():
    graph = single(OURS, says("a"))
    assert "Topic" not in dir(bsp_async)
    assert "step_timeout" not in dir(graph)
    assert not hasattr(graph, "step_timeout")
    for owner in (bsp_async, graph):
        with pytest.raises(AttributeError, match="has no attribute 'typo'"):
            owner.typo  # noqa: B018


def _channel(kind):
    return StateGraph(TypedDict("Channels", {"x": Annotated[int, kind]}))


USES = {
    "with_config": lambda graph: graph.config,
    "get_subgraphs": lambda graph: graph.nodes,
    "shows the nodes": lambda graph: graph.get_graph().nodes,
    "draw_mermaid": lambda graph: graph.get_graph().draw_mermaid_png(),
    "set_node_defaults": lambda graph: setattr(graph, "step_timeout", 1),
    r"compile\(name": lambda graph: setattr(graph, "name", "new"),
    "Runner": lambda graph: graph.invoke({}, control=THEIRS.RunControl()),
    '"custom"': lambda graph: graph.invoke({}, stream_mode="tools"),
    "observer": lambda graph: graph.invoke({}, {"callbacks": [GraphCallbackHandler()]}),
    "channel": lambda _: _channel(Topic(int)),
    "Import EphemeralValue": lambda _: _channel(EphemeralValue),
    "import RemainingSteps": lambda _: StateGraph(TypedDict("S", {"x": THEIRS.RemainingSteps})),
    "Import ToolNode from bsp_async.prebuilt": lambda _: single(OURS, ToolNode([])),
    "bsp_async's StateGraph": lambda _: single(OURS, single(THEIRS, says("a"))),
    "Import Command": lambda _: single(OURS, lambda state: THEIRS.Command(goto="a")).invoke({}),
    "gave LangGraph's Command": lambda graph: graph.invoke(THEIRS.Command(resume=1)),
    "Import Send": lambda _: (
        wired(OURS, "S>a")
        .add_conditional_edges("a", lambda s: THEIRS.Send("a", 1))
        .compile()
        .invoke({})
    ),
}


@pytest.mark.parametrize("advice", USES)
def test_using_what_is_not_offered(advice):
    with pytest.raises(NotSupportedError, match=advice):
        USES[advice](single(OURS, says("a")))


def test_langgraphs_saver_is_refused():
    with pytest.raises(TypeError, match="LangGraph's savers"):
        wired(OURS, "S>a").compile(THEIRS.InMemorySaver())


def test_langgraphs_database_is_refused_and_left_as_it_was(tmp_path):
    theirs = pytest.importorskip("langgraph.checkpoint.sqlite")
    path = tmp_path / "threads.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        wired(THEIRS, "S>a").compile(theirs.SqliteSaver(connection)).invoke({}, T)
    before = path.read_bytes()
    with (
        pytest.raises(bsp_async.CheckpointError, match="other than bsp_async"),
        SqliteSaver(path) as saver,
    ):
        wired(OURS, "S>a").compile(saver).get_state(T)
    assert path.read_bytes() == before
