"""Defaults, however a schema declares them."""

import dataclasses
import operator
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest
from pydantic import AliasChoices, Field
from typing_extensions import TypedDict

from bsp_async import START, Command, StateGraph, interrupt
from bsp_async.checkpoint import InMemorySaver

T = {"thread_id": "t"}
Log = Annotated[list, operator.add]


def graph_of(schema, saver, seen, **options):
    def node(state):
        seen.append(state if isinstance(state, dict) else vars(state))
        return interrupt("?")

    return StateGraph(schema, **options).add_node(node).add_edge(START, "node").compile(saver)


def first_state(schema, given, **options):
    """As a node sees it, both before and after a pause."""
    graph = graph_of(schema, InMemorySaver(), seen := [], **options)
    graph.invoke(given, T)
    graph.invoke(Command(resume={}), T)
    assert seen[0] == seen[1]
    return seen[0]


def as_model(body):
    return type("S", (pydantic.BaseModel,), body)


def as_dataclass(body):
    return dataclasses.dataclass(type("S", (), body), kw_only=True)


def as_pydantic_dataclass(body):
    return pydantic.dataclasses.dataclass(type("S", (), body), kw_only=True)


def body():
    return {
        "__annotations__": {"a": int, "b": Annotated[int, Field(default=2)], "c": int, "log": Log},
        "a": Field(1),
        "c": Field(default_factory=lambda data: 10 * data["a"]),
        "log": Field(default_factory=lambda data: [data["c"]]),
    }


@pytest.mark.parametrize("define", [as_model, as_dataclass, as_pydantic_dataclass])
def test_a_pydantic_field_gives_its_default_in_any_class(define):
    schema = define(body())
    assert first_state(schema, {}) == {"a": 1, "b": 2, "c": 10, "log": [10]}
    assert first_state(schema, {"a": 3}) == {"a": 3, "b": 2, "c": 30, "log": [30]}


@pytest.mark.parametrize("define", [as_model, as_dataclass, as_pydantic_dataclass])
def test_fields_added_since_get_those_defaults_too(define):
    saver, seen = InMemorySaver(), []
    graph_of(define({"__annotations__": {"a": int}}), saver, seen).invoke({"a": 3}, T)
    result = graph_of(define(body()), saver, seen).invoke(Command(resume={"log": [1]}), T)
    assert result == {"a": 3, "b": 2, "c": 30, "log": [30, 1]}


@pytest.mark.parametrize("define", [as_model, as_pydantic_dataclass])
@pytest.mark.parametrize("key", ["size", "count", "qty"])
def test_a_default_does_not_replace_a_value_with_an_alias(define, key):
    size = Field(1, validation_alias=AliasChoices("count", "qty"))
    schema = define({"__annotations__": {"size": int}, "size": size})
    assert first_state(schema, {key: 7}) == {"size": 7}


def test_an_input_schemas_defaults_reach_a_model():
    state = pydantic.create_model("S", a=(int, 0), c=(int, 0))
    assert first_state(state, {}, input_schema=as_model(body())) == {"a": 1, "c": 10}


def test_a_reducer_starts_at_an_inherited_annotated_or_validated_default():
    class Base(TypedDict):
        inherited: Log = [1]

    class State(Base):
        noted: Annotated[Log, Field(default_factory=lambda: [2])]

    class Model(pydantic.BaseModel):
        total: Annotated[Decimal, operator.add] = Field("0.5", validate_default=True)

    assert first_state(State, {}) == {"inherited": [1], "noted": [2]}
    assert first_state(Model, {"total": 1}) == {"total": Decimal("1.5")}


def test_a_local_schema_may_inherit_a_field_that_refers_to_its_base():
    @dataclasses.dataclass
    class Tree:
        parts: list["Tree"] = dataclasses.field(default_factory=list)

    @dataclasses.dataclass
    class State(Tree):
        size: int = 0

    assert first_state(State, {"parts": [Tree()]}) == {"parts": [Tree()], "size": 0}
