"""A mistake gets one of our errors, which names its cause and the fix."""

import operator
import re
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest

from bsp_async import END, START, Command, GraphError, InvalidUpdateError, Send, StateGraph

from .kit import DataState, State, in_a_row, logs

NODE = logs("review")


def annotated(state) -> Command[Literal["reveiw"]]:
    return Command()


def misspelt(state, confg):
    return None


def with_reducer(reducer):
    return StateGraph(TypedDict("Reduced", {"v": Annotated[int, reducer]}))


@dataclass
class Settings:
    user: str


def builder():
    return StateGraph(State, Settings).add_node("review", NODE).add_edge(START, "review")


# Each mistake is a function of `builder()`.
BUILDING = [
    (lambda b: StateGraph(DataState()), TypeError, "the class itself"),
    (lambda b: StateGraph(State, input_shema=State), TypeError, "Did you mean 'input_schema'"),
    (lambda b: with_reducer(operator.neg), ValueError, "'v' must be a plain function of two"),
    (lambda b: b.add_node("review", NODE), ValueError, "already a node named 'review'"),
    (lambda b: b.add_node(END, NODE), ValueError, "reserved"),
    (lambda b: b.add_node("a:b", NODE), ValueError, "kept for namespaces"),
    (lambda b: b.add_node("a"), RuntimeError, "Node 'a' needs a function"),
    (lambda b: b.add_node(NODE, "a"), TypeError, "add_node('name', function)"),
    (lambda b: b.add_node("a", {"x": 1}), TypeError, "Node 'a' must be callable"),
    (lambda b: b.add_node("a", builder()), TypeError, "Call .compile() on it"),
    (lambda b: b.add_node("a", lambda: None), TypeError, "Node 'a' must take the state"),
    (lambda b: b.add_node(misspelt), TypeError, "Did you mean 'config'"),
    (lambda b: b.add_node("a", NODE, defered=True), TypeError, "Did you mean 'defer'"),
    (lambda b: b.add_node("a", NODE, join="al"), ValueError, "Did you mean 'all'"),
    (lambda b: b.add_node("a", NODE, join="all", defer=True), ValueError, "Choose one"),
    (lambda b: b.add_node("a", NODE, max_concurrency=0), ValueError, "1 or more"),
    (lambda b: b.add_node("a", NODE, destinations="review"), TypeError, "a tuple of node names"),
    (lambda b: b.add_node("a", NODE, cache_policy=1), TypeError, "must be a CachePolicy"),
    (lambda b: b.add_edge(END, "review"), ValueError, "END cannot be an edge's source"),
    (lambda b: b.add_edge("review", START), ValueError, "START cannot be an edge's target"),
    (lambda b: b.add_edge("review", ["a", "b"]), TypeError, "Add one edge for each"),
    (lambda b: b.add_edge("review", NODE), TypeError, "Pass its name"),
    (lambda b: b.add_edge([], "review"), ValueError, "at least one source"),
    (lambda b: b.add_edge(["reveiw"], END), ValueError, "Did you mean 'review'"),
    (lambda b: b.add_conditional_edges("review", "a"), TypeError, "must be callable"),
    (lambda b: b.add_conditional_edges("review", NODE, "a"), TypeError, "a dict or a list"),
    (lambda b: b.add_sequence([]), ValueError, "at least one node"),
    (lambda b: b.add_sequence(["a", "b"]), TypeError, "add_edge"),
    (lambda b: b.add_sequence(NODE), TypeError, "a list of functions"),
    (lambda b: StateGraph(State).add_node("a", NODE).compile(), ValueError, "add_edge(START, 'a')"),
    (lambda b: b.add_edge("review", "END").compile(), ValueError, "constant END"),
    (lambda b: b.add_edge("START", "review").compile(), ValueError, "constant START"),
    (lambda b: b.compile(merge_order="names"), ValueError, "Did you mean 'name'"),
    (lambda b: b.compile(recursion_limit=0), ValueError, "1 or more"),
    (lambda b: b.compile(stricct=True), TypeError, "Did you mean 'strict'"),
    (lambda b: b.compile("memory"), TypeError, "InMemorySaver()"),
]
TYPOS = [
    lambda b: b.add_edge("review", "reveiw"),
    lambda b: b.add_edge("reveiw", END),
    lambda b: b.add_conditional_edges("reveiw", NODE),
    lambda b: b.add_conditional_edges("review", NODE, {1: "reveiw"}),
    lambda b: b.add_node("a", NODE, destinations=("reveiw",)),
    lambda b: b.add_node(annotated),
]
CALLING = [
    (lambda g: g.invoke(3), InvalidUpdateError, "The input gave a value of type int"),
    (lambda g: g.invoke(None), GraphError, "pass {}"),
    (lambda g: g.invoke(Command(resume=1)), RuntimeError, "needs a saved thread"),
    (lambda g: g.invoke({}, "thread"), TypeError, "config must be a dict"),
    (lambda g: g.invoke({}, {"recursion_limt": 3}), ValueError, "Did you mean 'recursion_limit'"),
    (lambda g: g.invoke({}, {"recursion_limit": "3"}), TypeError, "a whole number"),
    (lambda g: g.invoke({}, {"max_concurrency": 0}), ValueError, "1 or more"),
    (lambda g: g.invoke({}, {"configurable": {"recursion_limit": 3}}), ValueError, "at the top"),
    (lambda g: g.invoke({}, recursion_limit=3), TypeError, "config"),
    (lambda g: g.invoke({}, contxt=1), TypeError, "Did you mean 'context'"),
    (lambda g: g.invoke({}, context={"usr": 1}), TypeError, "Did you mean 'user'"),
    (lambda g: g.invoke({}, context={}), TypeError, "'user'"),
    (lambda g: g.invoke({}, output_keys="lgo"), ValueError, "Did you mean 'log'"),
    (lambda g: g.invoke({}, version="2"), ValueError, "Did you mean 'v2'"),
    (lambda g: g.invoke({}, durability="synk"), ValueError, "Did you mean 'sync'"),
    (lambda g: g.invoke({}, interrupt_before=["review"]), ValueError, "needs a saver"),
    (lambda g: g.stream({}, stream_mode="update"), ValueError, "Did you mean 'updates'"),
    (lambda g: g.astream({}, stream_mode=["custom", "value"]), ValueError, "Did you mean 'values'"),
    (lambda g: g.astream({}, stream_mode=[]), ValueError, "Name a mode"),
    (lambda g: g.batch({"x": 1}), TypeError, "a list of inputs"),
    (lambda g: g.batch([{}], [{}, {}]), ValueError, "1 inputs and 2 configs"),
    (lambda g: g.with_config(max_concurency=2), ValueError, "Did you mean 'max_concurrency'"),
]


def check(mistake, subject, builtin, advice):
    with pytest.raises(GraphError, match=re.escape(advice)) as caught:
        mistake(subject)
    assert isinstance(caught.value, builtin)


@pytest.mark.parametrize(("mistake", "builtin", "advice"), BUILDING)
def test_a_mistake_in_building_is_explained(mistake, builtin, advice):
    check(mistake, builder(), builtin, advice)


@pytest.mark.parametrize("typo", TYPOS)
def test_compile_finds_a_misspelt_node_wherever_it_is_named(typo):
    check(lambda b: typo(b).compile(), builder(), ValueError, "Did you mean 'review'")


@pytest.mark.parametrize(("mistake", "builtin", "advice"), CALLING)
def test_a_mistake_in_a_call_is_explained(mistake, builtin, advice):
    check(mistake, builder().compile(), builtin, advice)


def test_a_refused_call_leaves_the_builder_as_it_was():
    good = builder()
    for mistake in (lambda: good.add_node("a", NODE, timeout=0), lambda: good.add_node("a", 3)):
        with pytest.raises(GraphError):
            mistake()
    assert good.add_node("a", NODE).compile().invoke({})["log"] == ["review"]


@pytest.mark.parametrize(
    ("result", "advice"),
    [
        (3, "type int, which is not a patch. Give a dict"),
        ("secret", "type str"),
        ([{"x": 1}], "type list"),
        (Command(update=3), "type int"),
        ("a", "return Command(goto='a')"),
        ([Send("a", 1)], "return Command(goto=[Send(...), ...])"),
        (Command(resume=1), "only a caller can use"),
        (Command(graph="parent"), "Use Command.PARENT"),
    ],
)
def test_a_result_that_is_no_patch_names_the_node_and_the_fix(schema, flavour, result, advice):
    with pytest.raises(InvalidUpdateError, match=f"Node 'a'.*{re.escape(advice)}") as caught:
        in_a_row(schema, a=flavour(lambda state: result)).compile().invoke({})
    assert "secret" not in str(caught.value)
