"""Schemas, reducers, defaults and patches."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NotRequired, TypedDict

import pytest

from bsp_async import (
    START,
    Command,
    GraphWarning,
    InvalidGraphError,
    InvalidUpdateError,
    Overwrite,
    ReducerTypeError,
    Send,
    StateGraph,
    UnknownKeyWarning,
)

from .kit import DataState, ModelState, State, chunks_of, in_a_row, logs, read, side_by_side, writes


def one_field(hint):
    return TypedDict("OneField", {"v": hint})


async def test_a_node_gets_an_instance_and_the_caller_a_dict(schema, flavour):
    seen = []
    graph = in_a_row(schema, a=flavour(lambda state: seen.append(state) or {"x": 2})).compile()
    result = await graph.ainvoke({"x": 1})
    assert type(seen[0]) is (dict if schema is State else schema)
    assert (read(seen[0], "x"), type(result), result["x"]) == (1, dict, 2)
    typed = (await graph.ainvoke({"x": 1}, version="v2")).value
    assert (type(typed), read(typed, "x")) == (type(seen[0]), 2)


async def test_a_plain_key_is_absent_until_written_and_none_is_a_value():
    assert await in_a_row(a=writes(None)).compile().ainvoke({}) == {"total": 0, "log": []}
    assert (await in_a_row(a=writes({"x": None})).compile().ainvoke({"x": 1}))["x"] is None


@pytest.mark.parametrize("patch", [{}, None])
async def test_an_empty_patch_streams_as_itself_and_the_result_is_still_a_dict(patch, flavour):
    graph = in_a_row(one_field(int), a=flavour(lambda state: patch)).compile()
    assert await graph.ainvoke({}) == {}
    assert await chunks_of(graph, {}) == [{"a": patch}]


@pytest.mark.parametrize(
    ("kind", "empty"),
    [(list[int], []), (Sequence[int], []), (Mapping[str, int], {}), (set, set()), (str, "")],
)
async def test_a_reducer_field_starts_at_its_types_empty_value(kind, empty):
    graph = in_a_row(one_field(Annotated[kind, operator.add]), a=writes(None)).compile()
    assert await graph.ainvoke({}) == {"v": empty}


@pytest.mark.parametrize(
    ("hint", "first", "second", "merged"),
    [
        (Annotated[list, operator.add, "a note"], [1], [2], [1, 2]),
        (Annotated[list, "a note", operator.add], [1], [2], [1, 2]),
        (NotRequired[Annotated[list, operator.add]], [1], [2], [1, 2]),
        (Annotated[list, operator.iadd], [1], (2,), [1, 2]),
        (Annotated[tuple, operator.add], (1,), (2,), (1, 2)),
        (Annotated[dict, operator.or_], {"k": 1, "a": 1}, {"k": 2}, {"k": 2, "a": 1}),
        (Annotated[set, operator.or_], {1}, {2}, {1, 2}),
        (Annotated[int, max], -5, -7, -5),
        (Annotated[int, min], 5, 7, 5),
        (Annotated[int | None, operator.sub], 5, 7, -2),
        (Annotated[Any, operator.sub], 5, 7, -2),
        (Annotated[list, lambda current, new: [*current, new]], 1, None, [1, None]),
    ],
)
async def test_a_reducer_merges_a_steps_writes_in_order(hint, first, second, merged):
    graph = side_by_side(one_field(hint), a=writes({"v": first}), b=writes({"v": second})).compile()
    assert await graph.ainvoke({}) == {"v": merged}


@pytest.mark.parametrize("base", [DataState, ModelState])
async def test_a_reducer_field_starts_at_its_default_in_every_run(base):
    class Tens(base):
        total: Annotated[int, operator.add] = 10

    schema = dataclasses.dataclass(Tens) if base is DataState else Tens
    graph = in_a_row(schema, a=writes({"total": 1})).compile()
    assert [(await graph.ainvoke(given))["total"] for given in ({}, {"total": 5}, {})] == [
        11,
        16,
        11,
    ]
    assert (await graph.ainvoke(schema(x=3)))["total"] == 11


@pytest.mark.parametrize(
    "replacement",
    [Overwrite(["new"]), {"__overwrite__": ["new"]}, {"type": "__overwrite__", "value": ["new"]}],
)
async def test_overwrite_discards_the_old_value_and_the_steps_other_writes(schema, replacement):
    graph = side_by_side(schema, a=logs("a"), b=writes({"log": replacement}), c=logs("c")).compile()
    assert (await graph.ainvoke({"log": ["old"]}))["log"] == ["new"]


@pytest.mark.parametrize("hint", [int, Annotated[int | None, operator.add]])
async def test_overwrite_is_unwrapped_where_there_is_nothing_to_replace(hint):
    graph = in_a_row(one_field(hint), a=writes({"v": Overwrite(3)})).compile()
    assert await graph.ainvoke({}) == {"v": 3}


async def test_two_overwrites_in_one_step_are_an_error(schema):
    node = writes({"log": Overwrite([])})
    with pytest.raises(InvalidUpdateError, match=r"'log'.*one Overwrite.*'a' and 'b'.*step 1"):
        await side_by_side(schema, a=node, b=node).compile().ainvoke({})


@pytest.mark.parametrize("source", ["nodes", "sends", "subgraphs", "commands"])
async def test_two_writes_to_a_plain_field_are_an_error_that_shows_no_value(schema, source):
    patch = {"items": ["secret"]}
    node = writes(patch)
    if source == "sends":
        builder = StateGraph(schema).add_node("a", node)
        builder.add_conditional_edges(START, lambda state: [Send("a", 1), Send("a", 1)])
    elif source == "commands":
        builder = in_a_row(schema, a=writes([Command(update=patch), Command(update=patch)]))
    else:
        node = node if source == "nodes" else in_a_row(schema, inner=node).compile()
        builder = side_by_side(schema, a=node, b=node)
    with pytest.raises(InvalidUpdateError, match="Can receive only one value per step") as caught:
        await builder.compile().ainvoke({})
    text = str(caught.value)
    assert "'items'" in text and "'a'" in text and "items: Annotated[list, operator.add]" in text
    assert "secret" not in text


@pytest.mark.parametrize("wrong", ["text", None, 3])
async def test_a_write_that_its_reducer_cannot_merge_names_its_writer(schema, wrong):
    graph = side_by_side(schema, good=logs("good"), bad=writes({"log": wrong})).compile()
    with pytest.raises(ReducerTypeError, match=r"'log'.* that 'bad' wrote in step 1"):
        await graph.ainvoke({})


async def test_a_reducers_own_error_passes_through_with_a_note():
    graph = in_a_row(one_field(Annotated[int, operator.floordiv]), a=writes({"v": 0})).compile()
    with pytest.raises(ZeroDivisionError) as caught:
        await graph.ainvoke({})
    assert "reducer of 'v', on the int that 'a' wrote in step 1" in caught.value.__notes__[0]


@pytest.mark.parametrize("wrap", [dict, lambda patch: Command(update=patch)], ids=["dict", "cmd"])
async def test_an_unknown_key_in_a_patch_is_dropped_with_a_warning(schema, flavour, wrap):
    builder = in_a_row(schema, a=flavour(lambda state: wrap({"totl": 1, "x": 2})))
    with pytest.warns(UnknownKeyWarning, match=r"Node 'a' wrote 'totl'.*Did you mean 'total'"):
        result = await builder.compile().ainvoke({})
    assert "totl" not in result and result["x"] == 2
    with pytest.raises(UnknownKeyWarning):
        await builder.compile(strict=True).ainvoke({})


async def test_an_unknown_key_in_the_input_is_dropped_with_a_warning(schema):
    with pytest.warns(UnknownKeyWarning, match=r"The input.*'totl'.*Did you mean 'total'"):
        result = await in_a_row(schema, a=logs("a")).compile().ainvoke({"totl": 1, "x": 2})
    assert "totl" not in result and result["x"] == 2


async def test_returning_the_state_writes_only_what_is_new(schema, flavour):
    def node(state):
        read(state, "log").append("a")
        return state

    graph = in_a_row(schema, a=flavour(node), b=flavour(lambda state: state)).compile()
    result = await graph.ainvoke({"log": ["given"], "total": 5})
    assert (result["log"], result["total"]) == (["given", "a"], 5)


async def test_a_copy_of_a_dict_state_spares_its_lists_and_warns_of_its_sums():
    graph = in_a_row(State, a=lambda state: {**state, "total": 1}).compile()
    with pytest.warns(GraphWarning, match="'a' returned a copy.*adds 'total' to itself"):
        result = await graph.ainvoke({"log": ["given"], "total": 1})
    assert (result["log"], result["total"]) == (["given"], 2), "the write may well be meant"


@pytest.mark.parametrize("schema", [DataState, ModelState])
async def test_returning_a_copy_of_an_instance_doubles_nothing(schema):
    node = {
        DataState: lambda state: dataclasses.replace(state, x=2),
        ModelState: lambda state: state.model_copy(update={"x": 2}),
    }[schema]
    result = await in_a_row(schema, a=node).compile().ainvoke({"log": ["given"], "total": 5})
    assert (result["x"], result["log"], result["total"]) == (2, ["given"], 5)


async def test_a_write_equal_to_the_current_value_is_still_a_write(schema):
    graph = in_a_row(schema, a=writes({"total": 1, "log": ["a"]})).compile()
    result = await graph.ainvoke({"total": 1, "log": ["a"]})
    assert (result["total"], result["log"]) == (2, ["a", "a"])


async def test_a_new_model_writes_only_the_fields_that_it_was_given():
    graph = in_a_row(ModelState, a=writes(ModelState(x=2))).compile()
    result = await graph.ainvoke({"items": [1], "total": 5})
    assert (result["x"], result["items"], result["total"]) == (2, [1], 5)


async def test_a_new_dataclass_that_might_mean_to_reset_a_field_is_an_error():
    graph = in_a_row(DataState, a=writes(DataState(x=2))).compile()
    assert (await graph.ainvoke({}))["x"] == 2
    with pytest.raises(InvalidUpdateError, match=r"Node 'a'.*'items'.*Return a dict"):
        await graph.ainvoke({"items": [1]})


async def test_a_missing_dataclass_field_names_the_node_that_needs_it():
    schema = dataclasses.make_dataclass("Needs", [("text", str)])
    with pytest.raises(TypeError, match=r"Node 'a' needs a Needs, but 'text' has no value"):
        await in_a_row(schema, a=writes(None)).compile().ainvoke({})


async def test_a_default_of_none_is_nothing_yet_to_a_builtin_reducer():
    @dataclasses.dataclass
    class Unset:
        log: Annotated[list | None, operator.add] = None
        best: Annotated[int | None, max] = None

    a, b = writes({"log": [1], "best": -1}), writes({"log": [2], "best": -2})
    assert await side_by_side(Unset, a=a, b=b).compile().ainvoke({}) == {"log": [1, 2], "best": -1}


async def test_a_frozen_dataclass_with_slots_and_a_class_variable_can_be_state_and_payload():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        KINDS: ClassVar[list] = ["a"]
        log: Annotated[list, operator.add] = dataclasses.field(default_factory=list)

    builder = StateGraph(Frozen).add_node("a", lambda state: {"log": state.KINDS})
    builder.add_conditional_edges(START, lambda state: ["a", Send("a", state)])
    assert await builder.compile().ainvoke(Frozen(["given"])) == {"log": ["given", "a", "a"]}


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Notes(TypedDict):
    notes: str


class Whole(Question, Answer):
    scratch: str


async def test_each_schema_selects_what_its_reader_sees():
    seen = []

    async def think(state):
        seen.append(state)
        return {"notes": "private", "scratch": "shared"}

    async def by_annotation(state: Notes):
        seen.append(state)

    async def by_option(state):
        seen.append(state)
        return {"answer": "42"}

    def route(state: Notes):
        seen.append(state)
        return "by_option"

    builder = StateGraph(Whole, input_schema=Question, output_schema=Answer)
    builder.add_sequence([think, by_annotation]).add_node(by_option, input_schema=Question)
    graph = builder.add_edge(START, "think").add_conditional_edges("by_annotation", route).compile()
    with pytest.warns(UnknownKeyWarning, match="'scratch', which is not in Question"):
        assert await graph.ainvoke({"question": "?", "scratch": "no"}) == {"answer": "42"}
    notes, question = {"notes": "private"}, {"question": "?"}
    assert seen == [question, notes, notes, question]
    assert await chunks_of(graph, question, stream_mode="values") == [{}, {"answer": "42"}]


async def test_a_schema_with_no_fields_is_a_single_value():
    replaced = in_a_row(dict, a=lambda state: {"b": state["a"]}).compile()
    assert await replaced.ainvoke({"a": 1}) == {"b": 1}
    grown = side_by_side(Annotated[list, operator.add], a=writes([2]), b=writes([3])).compile()
    assert await grown.ainvoke([1]) == [1, 2, 3]


def test_two_schemas_may_not_give_a_field_different_reducers():
    adds, multiplies = (one_field(Annotated[int, fn]) for fn in (operator.add, operator.mul))
    with pytest.raises(InvalidGraphError, match="Field 'v' has one reducer"):
        StateGraph(adds, input_schema=multiplies)
