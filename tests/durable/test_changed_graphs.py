"""A saved thread meets a later version of its graph."""

import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pydantic
import pytest

from bsp_async import END, CheckpointError, Command, interrupt
from tests.durable.kit import asks, history, sketch


class LaterDict(TypedDict):
    log: Annotated[list, operator.add]
    tags: Annotated[list, operator.add]


@dataclass
class LaterClass:
    log: Annotated[list, operator.add]
    tags: list = field(default_factory=list)


class LaterModel(pydantic.BaseModel):
    log: Annotated[list, operator.add]
    tags: list = []


@pytest.mark.parametrize("later", [LaterDict, LaterClass, LaterModel])
def test_a_thread_opens_after_a_field_and_a_node_are_added(saver, config, later):
    def added(state):
        return {"tags": [len(state["tags"] if later is LaterDict else state.tags)]}

    sketch("START a ask", ask=asks("?")).compile(saver).invoke({}, config)
    graph = sketch("START a ask added", state=later, ask=asks("?"), added=added).compile(saver)
    assert graph.get_state(config).values == {"log": ["a"], "tags": []}
    assert graph.invoke(Command(resume=1), config) == {"log": ["a", 1], "tags": [0]}
    assert graph.get_state(config).values == {"log": ["a", 1], "tags": [0]}


@pytest.mark.parametrize("gone", ["ask", "side"])
def test_saved_work_for_a_node_that_is_gone_is_an_error_that_names_it(saver, config, gone):
    builder = sketch("START a ask, a side", ask=asks("?"))
    builder.compile(saver).invoke({}, config)
    graph = sketch("START a side" if gone == "ask" else "START a ask").compile(saver)
    for call in (lambda: graph.invoke(None, config), lambda: graph.update_state(config, {})):
        with pytest.raises(CheckpointError, match=f"node '{gone}'"):
            call()
    state = graph.get_state(config)
    assert (state.values, state.next) == ({"log": ["a", "side"]}, ("ask",))
    assert state.status == "interrupted" and len(history(graph, config)) == 3
    assert builder.compile(saver).invoke(Command(resume=1), config) == {"log": ["a", 1, "side"]}


def test_a_list_edge_that_is_gone_is_named_too(saver, config):
    builder = sketch("START a, START b ask, join", ask=asks("?")).add_edge(["a", "ask"], "join")
    builder.compile(saver).invoke({}, config)
    graph = sketch("START a, START b ask").compile(saver)
    with pytest.raises(CheckpointError, match="list edge"):
        graph.invoke(None, config)
    assert graph.invoke({}, config)["log"] == ["a", "b", "a", "b", "ask"]


def test_pending_work_moves_to_a_renamed_node(saver, config):
    sketch("START a old", old=asks("?")).compile(saver).invoke({}, config)
    graph = sketch("START a new z", new=asks("?")).compile(saver)
    graph.update_state(config, None, as_node=END)
    graph.invoke(Command(goto="new"), config)
    assert graph.invoke(Command(resume=1), config) == {"log": ["a", 1, "z"]}


def test_a_thread_whose_last_node_is_gone_can_be_updated(saver, config):
    sketch("START old ask", ask=asks("?")).compile(saver).invoke({}, config)
    graph = sketch("START new ask", ask=asks("?")).compile(saver)
    graph.update_state(config, {"log": ["u"]})
    assert graph.invoke(Command(resume=1), config) == {"log": ["old", "u", 1]}


def test_a_renamed_fields_value_can_be_read_and_copied(saver, config):
    class Renamed(TypedDict):
        remark: str

    def ask(state):
        return {"remark": state["remark"] + interrupt("?")}

    sketch("START ask", ask=asks("?")).compile(saver).invoke({"note": "kept"}, config)
    graph = sketch("START ask", state=Renamed, ask=ask).compile(saver)
    graph.update_state(config, {"remark": graph.get_state(config).values["note"]})
    assert graph.invoke(Command(resume="!"), config) == {"remark": "kept!"}
