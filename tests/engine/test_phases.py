"""Barrier and plan on plain values, with no run and no event loop."""

import copy
import operator
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from bsp_async import END, START, InvalidUpdateError, Overwrite, ReducerTypeError, StateGraph
from bsp_async._engine.barrier import barrier, blame_for, paused_values
from bsp_async._engine.outcome import Outcome, WriteBuffer
from bsp_async._engine.plan import plan
from bsp_async._engine.program import Plan, Task
from bsp_async._graph.definition import definition_of


def extend_in_place(current, new):
    current.extend(new)
    return current


class State(TypedDict):
    one: int
    log: Annotated[list, operator.add]
    edited: Annotated[list, extend_in_place]


class Model(BaseModel):
    log: Annotated[list[int], operator.add] = []


def program_of(edges, state=State, merge_order="activation", **options):
    builder = StateGraph(state)
    for name in "abcj":
        builder.add_node(name, lambda state: None, **options.get(name, {}))
    for source, target in edges:
        builder.add_edge(source, target)
    return definition_of(builder.compile(merge_order=merge_order)).program


FAN = [(START, "a"), (START, "b"), (START, "c")]


def done(program, name, **patch):
    return Outcome(program.node(name).task, list(patch.items()))


def names(tasks):
    return [task.node.name for task in tasks]


def test_a_barrier_merges_in_the_order_of_its_outcomes():
    program = program_of(FAN)
    buffer = WriteBuffer([done(program, "b", log=["b"]), done(program, "a", log=["a"], one=1)])
    assert barrier(program.channels, {"log": [0]}, buffer, 1) == {"log": [0, "b", "a"], "one": 1}


def test_a_barrier_edits_no_argument_even_under_a_reducer_that_would():
    program = program_of(FAN)
    values = {"log": [0], "edited": [0]}
    buffer = WriteBuffer([done(program, name, log=[name], edited=[name]) for name in "ab"])
    before = copy.deepcopy((values, buffer.writes))
    first, second = (barrier(program.channels, values, buffer, 1) for _ in range(2))
    assert first == second == {"log": [0, "a", "b"], "edited": [0, "a", "b"]}
    assert (values, buffer.writes) == before
    assert buffer.merged is None


def test_an_overwrite_replaces_the_value_and_the_steps_other_writes():
    program = program_of(FAN)
    buffer = WriteBuffer([done(program, "a", log=Overwrite([1])), done(program, "b", log=[2])])
    assert barrier(program.channels, {"log": [0]}, buffer, 1) == {"log": [1]}


@pytest.mark.parametrize(
    ("patches", "kind", "field", "blamed"),
    [
        ([{"one": 1}, {"log": [1]}, {"one": 2}], InvalidUpdateError, "one", {"a", "c"}),
        ([{"log": [1]}, {"log": 2}, {"one": 2}], ReducerTypeError, "log", {"b"}),
        (
            [{}, {"log": Overwrite([])}, {"log": Overwrite([])}],
            InvalidUpdateError,
            "log",
            {"b", "c"},
        ),
    ],
)
def test_a_barriers_error_carries_the_blame(patches, kind, field, blamed):
    program, values = program_of(FAN), {"log": [0]}
    outcomes = [done(program, name, **patch) for name, patch in zip("abc", patches, strict=True)]
    with pytest.raises(kind, match="step 7") as raised:
        barrier(program.channels, values, WriteBuffer(outcomes), 7)
    assert blame_for(raised.value) == (field, blamed)
    assert values == {"log": [0]}


def test_a_model_blames_the_task_whose_item_is_invalid():
    program = program_of(FAN, Model)
    buffer = WriteBuffer([done(program, "a", log=[1]), done(program, "b", log=["x"])])
    with pytest.raises(InvalidUpdateError) as raised:
        barrier(program.channels, {"log": [0]}, buffer, 1)
    assert blame_for(raised.value).tasks == {"b"}
    assert paused_values(program.channels, {"log": [0]}, buffer.outcomes) == {"log": [0, 1, "x"]}


def test_a_paused_step_with_a_clash_shows_its_snapshot():
    program = program_of(FAN)
    first, second = done(program, "a", one=1), done(program, "b", one=2)
    assert paused_values(program.channels, {"one": 0}, [first]) == {"one": 1}
    assert paused_values(program.channels, {"one": 0}, [first, second]) == {"one": 0}


@pytest.mark.parametrize(("order", "expected"), [("activation", "cbj"), ("name", "bcj")])
def test_a_plan_has_edges_then_gotos_then_sends(order, expected):
    program = program_of([(START, "a"), ("a", "c")], merge_order=order)
    outcome = done(program, "a")
    outcome.goto = [program.nodes["b"].task, program.nodes["c"].task]
    outcome.sends = [Task(program.nodes["j"], "payload", "origin")]
    assert names(plan(program, program.nodes["a"].alone, [outcome]).tasks) == list(expected)


def test_a_plan_is_empty_after_the_last_node_or_one_that_does_not_follow_its_edges():
    program = program_of([(START, "a"), ("a", "b"), ("b", END)])
    outcome = done(program, "a")
    assert names(plan(program, Plan(), [outcome]).tasks) == ["b"]
    assert names(plan(program, Plan(), [done(program, "b")]).tasks) == []
    outcome.follows_edges = False
    assert names(plan(program, Plan(), [outcome]).tasks) == []


def test_a_list_edge_remembers_its_arrivals_in_the_plan_alone():
    program = program_of([*FAN, (["a", "b"], "j")])
    half = plan(program, Plan(), [done(program, "a")])
    whole = plan(program, half, [done(program, "b")])
    assert (names(half.tasks), list(half.arrived.values())) == ([], [{"a"}])
    assert (names(whole.tasks), whole.arrived) == (["j"], {})
    assert names(plan(program, Plan(), [done(program, "b")]).tasks) == []


def test_a_join_is_held_while_another_branch_can_reach_it():
    edges = [(START, "a"), (START, "b"), ("a", "j"), ("b", "c"), ("c", "j")]
    program = program_of(edges, j={"join": "all"})
    waiting = plan(program, Plan(), [done(program, "a"), done(program, "b")])
    released = plan(program, waiting, [done(program, "c")])
    assert (names(waiting.tasks), names(waiting.held)) == (["c"], ["j"])
    assert (names(released.tasks), names(released.held)) == (["j"], [])
