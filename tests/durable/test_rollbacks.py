"""A thread passes back and forth between versions of its graph, as in a rolling deploy."""

import operator
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from bsp_async import Command
from bsp_async.checkpoint import InMemorySaver
from tests.durable.test_changed_schemas import T, asking, beside, model, refused, typed_dict

CENTS = Annotated[int, AfterValidator(lambda n: 100 * n)]


@pytest.fixture
def deploy():
    saver = InMemorySaver()
    return lambda define, **hints: asking(define("S", **hints), questions=5).compile(saver)


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    "go_on",
    [
        lambda graph: graph.invoke({"y": 1}, T),
        lambda graph: graph.invoke(Command(resume=1), T),
        lambda graph: graph.update_state(T, {"y": 1}, as_node="ask"),
    ],
)
def test_a_field_that_a_version_lacks_comes_back_exactly(deploy, go_on, is_edited):
    old = deploy(model, cents=CENTS, y=int)
    old.invoke({"cents": 1 if is_edited else 5, "y": 0}, T)
    if is_edited:
        old.invoke(Command(resume=1, update={"cents": 5}), T)
    for kind in (int, float):
        go_on(graph := deploy(model, y=kind))
        assert graph.get_state(T).values["cents"] == 500
    assert old.get_state(T).values["cents"] == 500


def test_a_field_that_comes_back_with_another_type_is_coerced_or_refused(deploy):
    deploy(typed_dict, x=str, y=int).invoke({"x": "5"}, T)
    deploy(typed_dict, y=int).invoke({"y": 1}, T)
    graph = deploy(typed_dict, x=list[int], y=int)
    refused(graph, graph.checkpointer, "'x'")
    assert deploy(typed_dict, x=int, y=int).get_state(T).values == {"x": 5, "y": 1}
    renamed = deploy(typed_dict, z=Annotated[int, Field(alias="x")], y=int)
    assert renamed.get_state(T).values == {"z": 5, "y": 1}


def test_a_renamed_field_goes_back_and_forth(deploy):
    old = deploy(model, qty=CENTS)
    new = deploy(model, quantity=Annotated[CENTS, Field(alias="qty")])
    old.invoke({"qty": 7}, T)
    assert new.get_state(T).values == {"quantity": 700}
    new.update_state(T, {"quantity": 8})
    assert old.get_state(T).values == {"qty": 800}
    old.update_state(T, {"qty": 9})
    assert new.get_state(T).values == {"quantity": 900}


def test_a_finished_tasks_write_outlasts_a_version_without_its_field():
    saver, log = InMemorySaver(), Annotated[list[CENTS], operator.add]
    old = beside(typed_dict("S", x=CENTS, log=log), {"x": 5, "log": [5]}, 2).compile(saver)
    old.invoke({}, T)
    beside(typed_dict("S", y=int), None, 2).compile(saver).invoke(Command(resume=1), T)
    assert old.invoke(Command(resume=1), T) == {"x": 5, "log": [5]}
