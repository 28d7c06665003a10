"""Building a graph and declaring its state: each test passes on both engines."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pydantic
import pytest

from bsp_async import Command
from tests.compat.kit import END, START, State, fails_once, says, schema_of, single, wired


def first(state):
    return {"log": ["first"]}


def second(state):
    return {"log": ["second"]}


class Callable:
    def __call__(self, state):
        return {"log": ["called"]}


class Small(TypedDict):
    x: int


def test_a_node_given_alone_brings_its_name(e):
    child = wired(e, "S>a").compile(name="child")
    builder = e.StateGraph(State).add_sequence([first, Callable(), ("third", second)])
    builder.add_node(child).add_edge("third", "child")
    chunks = builder.set_entry_point("first").set_finish_point("child").compile().stream({})
    assert [name for chunk in chunks for name in chunk] == ["first", "Callable", "third", "child"]


def test_older_option_names_work_with_a_warning(e):
    with pytest.warns(DeprecationWarning):
        builder = e.StateGraph(State, input=Small, output=Small, config_schema=Small)
    retry = e.RetryPolicy(initial_interval=0.001, jitter=False, retry_on=ValueError)
    with pytest.warns(DeprecationWarning):
        builder.add_node("a", fails_once({"x": 2}), retry=retry, input=Small)
    assert builder.add_edge(START, "a").compile().invoke({"x": 1}) == {"x": 2}


@pytest.mark.parametrize(("paths", "answer"), [({True: "a", False: END}, True), (["a"], "a")])
def test_a_path_map_is_a_dict_or_a_list(e, paths, answer):
    builder = wired(e, "", a=says("a")).set_conditional_entry_point(lambda state: answer, paths)
    assert builder.compile().invoke({"x": 1})["log"] == ["a"]


def test_harmless_oddities_are_accepted(e):
    builder = wired(e, "S>x S>x", unreachable=says("never"))
    graph = builder.add_edge(("x",), END).compile()
    builder.add_node("later", says("later")).add_edge(START, "later")
    assert graph.invoke({}) == {"log": ["x"]}
    assert e.StateGraph(State).add_edge(START, END).compile().invoke({"x": 1})["x"] == 1


def test_destinations_do_not_restrict_goto(e):
    jump = (lambda state: e.Command(goto="c"), {"destinations": ("b",)})
    assert wired(e, "S>a", a=jump, b=says("b"), c=says("c")).compile().invoke({})["log"] == ["c"]


def test_defaults_reach_earlier_nodes_but_not_subgraphs(e):
    retry = e.RetryPolicy(initial_interval=0.001, jitter=False, retry_on=ValueError)
    builder = wired(e, "S>a", a=fails_once({"x": 1})).set_node_defaults(retry_policy=retry)
    assert builder.compile().invoke({})["x"] == 1
    own = (fails_once({}), {"retry_policy": e.RetryPolicy(max_attempts=1)})
    with pytest.raises(ValueError, match="broken"):
        wired(e, "S>a", a=own).set_node_defaults(retry_policy=retry).compile().invoke({})


def _goes_nowhere(e):
    def node(state) -> e.Command[Literal["nowhere"]]: ...

    return node


def _with(reducer):
    return TypedDict("With", {"n": Annotated[int, reducer]})


MISTAKES = {
    "one-argument reducer": lambda e, b: e.StateGraph(_with(lambda a: a)),
    "two reducers": lambda e, b: e.StateGraph(
        _with(operator.add), input_schema=_with(operator.mul)
    ),
    "managed output": lambda e, b: e.StateGraph(
        State, output_schema=TypedDict("Out", {"left": e.RemainingSteps})
    ),
    "duplicate name": lambda e, b: b.add_node("a", first),
    "START as a name": lambda e, b: b.add_node(START, first),
    "END as a name": lambda e, b: b.add_node(END, first),
    "colon": lambda e, b: b.add_node("a:b", first),
    "bar": lambda e, b: b.add_node("a|b", first),
    "reserved name": lambda e, b: b.add_node("__interrupt__", first).compile(),
    "timeout of 0": lambda e, b: b.add_node("b", first, timeout=0),
    "END as a source": lambda e, b: b.add_edge(END, "a"),
    "START as a target": lambda e, b: b.add_edge("a", START),
    "join from START": lambda e, b: b.add_edge([START, "a"], "a"),
    "join from a later node": lambda e, b: b.add_edge(["a", "later"], "a"),
    "same router twice": lambda e, b: b.add_conditional_edges("a", first).add_conditional_edges(
        "a", first
    ),
    "empty sequence": lambda e, b: b.add_sequence([]),
    "repeated sequence": lambda e, b: b.add_sequence([first, first]),
    "no entry": lambda e, b: e.StateGraph(State).add_node(first).compile(),
    "unknown target": lambda e, b: b.add_edge("a", "nowhere").compile(),
    "unknown source": lambda e, b: b.add_edge("nowhere", "a").compile(),
    "unknown path": lambda e, b: b.add_conditional_edges("a", first, ["nowhere"]).compile(),
    "unknown destination": lambda e, b: b.add_node(first, destinations=("nowhere",)).compile(),
    "unknown annotation": lambda e, b: b.add_node("b", _goes_nowhere(e)).compile(),
    "unknown breakpoint": lambda e, b: b.compile(interrupt_before=["nowhere"]),
}
WRONG_TYPES = {
    "not callable": (lambda e, b: b.add_node("b", 3), TypeError),
    "not compiled": (lambda e, b: b.add_node("b", wired(e, "S>a")), TypeError),
    "no action": (lambda e, b: b.add_node("b"), RuntimeError),
    "list target": (lambda e, b: b.add_edge("a", ["a"]), TypeError),
    "not a saver": (lambda e, b: b.compile("saver"), TypeError),
}
ALL_MISTAKES = {name: (mistake, ValueError) for name, mistake in MISTAKES.items()} | WRONG_TYPES


@pytest.mark.parametrize("name", ALL_MISTAKES)
def test_a_mistake_raises_the_same_builtin(e, name):
    mistake, kind = ALL_MISTAKES[name]
    builder = wired(e, "S>a")
    with pytest.raises(kind):
        mistake(e, builder)


def test_reducer_fields_start_empty_and_plain_ones_absent(e):
    class Empty(TypedDict):
        plain: int
        items: Annotated[Sequence[int], operator.add]
        table: Annotated[Mapping[str, int], operator.or_]
        marks: NotRequired[Annotated[set, operator.or_]]
        count: Annotated[int, operator.add]
        text: Annotated[str, operator.add]
        flag: Annotated[bool, operator.or_]
        maybe: Annotated[list | None, operator.add]
        anything: Annotated[Any, operator.add]

    empty = {"items": [], "table": {}, "marks": set(), "count": 0, "text": "", "flag": False}
    graph = single(e, lambda state: {"anything": None}, Empty)
    assert graph.invoke({}) == {**empty, "anything": None}


def test_input_and_none_go_through_reducers(e):
    schema = schema_of(v=Annotated[list, lambda old, new: [*old, new]], x=int)
    graph = single(e, lambda state: {"v": None, "x": None}, schema)
    assert graph.invoke({"v": 1}) == {"v": [1, None], "x": None}


def test_equal_writes_to_a_plain_field_still_clash(e):
    graph = wired(e, "S>a S>b", a=says("a", x=1), b=says("b", x=1)).compile()
    with pytest.raises(e.InvalidUpdateError, match="Can receive only one value per step"):
        graph.invoke({})


def test_every_spelling_of_overwrite_discards_the_steps_other_writes(e):
    for spelt in (
        e.Overwrite([0]),
        {"__overwrite__": [0]},
        {"type": "__overwrite__", "value": [0]},
    ):
        graph = wired(e, "S>a S>b S>c", b=lambda state, spelt=spelt: {"log": spelt}).compile()
        assert graph.invoke({"log": ["in"]}) == {"log": [0]}


def test_annotations_select_what_nodes_and_routers_see(e):
    class Private(TypedDict):
        secret: str

    seen = []

    def reads(state: Private):
        seen.append(state)
        return {"x": 2}

    def annotated(state: Small):
        return seen.append(state) or END

    builder = e.StateGraph(State, output_schema=Small).add_edge(START, "writes")
    builder.add_sequence([("writes", lambda state: {"secret": "s"}), reads])
    builder.add_conditional_edges("reads", annotated)
    builder.add_conditional_edges("reads", lambda state: seen.append(state) or END)
    assert builder.compile().invoke({"x": 1}) == {"x": 2}
    assert seen[:2] == [{"secret": "s"}, {"x": 2}]
    assert seen[2]["secret"] == "s"
    assert "log" not in seen[2]


def test_a_schema_without_fields_is_one_value(e):
    assert single(e, lambda state: {"b": 2}, dict).invoke({"a": 1}) == {"b": 2}
    assert single(e, lambda state: [2], Annotated[list, operator.add]).invoke([1]) == [1, 2]


@dataclass
class Record:
    x: int
    log: Annotated[list, operator.add] = field(default_factory=list)


class Model(pydantic.BaseModel):
    x: int
    log: Annotated[list, operator.add] = []


@pytest.mark.parametrize(
    ("schema", "missing"), [(Record, TypeError), (Model, pydantic.ValidationError)]
)
def test_nodes_get_instances_and_callers_get_dicts(e, schema, missing):
    graph = single(e, lambda state: {"log": [type(state).__name__]}, schema)
    assert graph.invoke(schema(x=1, log=["in"])) == {"x": 1, "log": ["in", schema.__name__]}
    assert graph.invoke({"x": 1}, version="v2").value == schema(x=1, log=[schema.__name__])
    with pytest.raises(missing):
        graph.invoke({"log": []})


def test_a_subscripted_command_can_be_called():
    command = Command[Literal["a"]](goto="a")
    assert command == Command(goto="a")
    with pytest.raises(AttributeError):
        command.goto = "b"
