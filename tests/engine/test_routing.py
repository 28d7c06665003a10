"""Edges, routers, `Send`, `Command`, merge order and the step budget."""

import operator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest

from bsp_async import (
    END,
    START,
    Command,
    GraphRecursionError,
    InvalidRouteError,
    IsLastStep,
    RemainingSteps,
    Send,
    StateGraph,
)

from .kit import DataState, ModelState, State, in_a_row, logs, read, steps_of, wired, writes


def with_targets(builder):
    return builder.add_node("left", logs("left")).add_node("right", logs("right"))


@pytest.mark.parametrize(
    ("chosen", "path_map", "log"),
    [
        ("left", None, ["left"]),
        (END, None, []),
        ([], None, []),
        (("right", "left", "right", END), None, ["right", "left"]),
        ("left", ["left", "right"], ["left"]),
        (True, {True: "left", False: END}, ["left"]),
        (False, {True: "left", False: END}, []),
        (None, {None: "right"}, ["right"]),
        ("left", {"left": "right"}, ["right"]),
        ([1, 0], {0: "left", 1: "right"}, ["right", "left"]),
        ([Send("left", 1), "r"], {"r": "right"}, ["right", "left"]),
    ],
)
async def test_a_router_picks_what_runs_next(flavour, chosen, path_map, log):
    router = flavour(lambda state: chosen)
    after = with_targets(in_a_row(a=writes({}))).add_conditional_edges("a", router, path_map)
    entry = with_targets(StateGraph(State)).set_conditional_entry_point(router, path_map)
    for builder in (after, entry):
        assert (await builder.compile().ainvoke({}))["log"] == log


async def test_the_shorthands_and_add_sequence_link_nodes_under_their_own_names():
    def first(state):
        return {"log": ["first"]}

    class Second:
        async def __call__(self, state):
            return {"log": ["second"]}

    builder = StateGraph(State).add_sequence([first, Second(), ("third", logs("third"))])
    builder.set_entry_point("first").set_finish_point("third").add_edge("first", "Second")
    assert await steps_of(builder.compile()) == ["first", "Second", "third"]


async def test_later_edits_to_the_builder_leave_a_compiled_graph_alone():
    builder = in_a_row(a=logs("a"))
    graph = builder.compile()
    builder.add_node("b", logs("b")).add_edge("a", "b").add_conditional_edges("a", lambda s: "b")
    assert (await graph.ainvoke({}))["log"] == ["a"]
    assert (await builder.compile().ainvoke({}))["log"] == ["a", "b"]


async def test_a_router_sees_its_own_tasks_patch_and_no_siblings(schema, flavour):
    seen = []
    builder = StateGraph(schema).add_node("a", lambda name: {"log": [name]})
    builder.add_conditional_edges(START, lambda state: [Send("a", "one"), Send("a", "two")])
    builder.add_conditional_edges("a", flavour(lambda s: seen.append(read(s, "log")) or END))
    await builder.compile().ainvoke({"log": ["given"]})
    assert sorted(seen) == [["given", "one"], ["given", "two"]]


async def test_a_send_payload_is_the_whole_input_and_the_successor_runs_once(schema, flavour):
    payloads = [3, 3, None, "text", {"x": "not coerced"}, (1,), *range(200)]
    builder = StateGraph(schema).add_node("a", flavour(lambda payload: {"log": [payload]}))
    builder.add_conditional_edges(START, lambda state: [Send("a", arg) for arg in payloads])
    graph = builder.add_node("b", logs("b")).add_edge("a", "b").compile()
    assert (await graph.ainvoke({}))["log"] == [*payloads, "b"]


@pytest.mark.parametrize(
    ("result", "log"),
    [
        (Command(update={"log": ["a"]}, goto="left"), ["a", "right", "left"]),
        (Command(update=[("log", ["1"]), ("log", ["2"])]), ["1", "2", "right"]),
        (Command(goto=END), ["right"]),
        (Command(goto=None), ["right"]),
        (Command(goto=[Send("right", 0), "left"]), ["right", "left", "right"]),
        (Send("left", 0), ["right", "left"]),
        ([Command(goto="left"), {"log": ["a"]}], ["a", "right", "left"]),
    ],
)
async def test_a_command_writes_and_adds_to_the_nodes_edges(flavour, result, log):
    builder = with_targets(in_a_row(a=flavour(lambda state: result))).add_edge("a", "right")
    assert (await builder.compile().ainvoke({}))["log"] == log


def ordering_graph():
    builder = wired("START>z START>y y>e2 y>e1", g1={}, r1={}, r2={}, s1={}, s2={}, s3={})
    builder.add_node("x", writes(Command(goto=[Send("s2", 0), "g1", "e1"])))
    builder.add_node("e0", logs("e0")).add_edge(START, "x").add_edge("x", "e0")
    builder.add_node("j", logs("j"), join="all").add_edge("z", "j")
    builder.add_conditional_edges("x", lambda state: [Send("s1", 0), "r2"], ["r2", "s1"])
    builder.add_conditional_edges("x", lambda state: "r1", ["r1"])
    return builder.add_conditional_edges("z", lambda state: Send("s3", 0), ["s3"])


async def test_writes_merge_by_edges_then_goto_then_routers_then_joins_then_sends():
    log = (await ordering_graph().compile().ainvoke({}))["log"]
    assert " ".join(log) == "z y e2 e1 e0 g1 r2 r1 j s3 s2 s1"


async def test_merge_order_by_name_sorts_all_but_the_sends():
    log = (await ordering_graph().compile(merge_order="name").ainvoke({}))["log"]
    assert " ".join(log) == "y z e0 e1 e2 g1 j r1 r2 s2 s1 s3"


@pytest.mark.parametrize("by", ["router", "goto"])
@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("lefft", "Did you mean 'left'"),
        (["left", "rigth"], "Did you mean 'right'"),
        (Send("lefft", 0), "Send to 'lefft'.*Did you mean 'left'"),
        (Send(END, 0), "Send to '__end__'"),
        (START, "'__start__'"),
        ("END", "constant END"),
        ([None], "return END"),
        ({"left"}, "Return a list"),
        (Command(goto="left"), "Only a node can return a Command"),
        (3.5, "type float"),
    ],
)
async def test_an_unknown_target_is_an_error_with_advice(by, target, advice):
    builder = with_targets(in_a_row(a=writes(Command(goto=target) if by == "goto" else {})))
    if by == "router":
        builder.add_conditional_edges("a", lambda state: target)
    with pytest.raises(InvalidRouteError, match=f"'a'.*{advice}"):
        await builder.compile().ainvoke({})


async def test_a_router_may_not_leave_its_declared_targets():
    def annotated(state) -> Literal["left"]:
        return "right"

    for router, path_map in ((annotated, None), (lambda state: END, ["left"])):
        builder = with_targets(StateGraph(State)).add_conditional_edges(START, router, path_map)
        with pytest.raises(KeyError, match=r"not one of its possible targets.*'left'"):
            await builder.compile().ainvoke({})


def counting_to(last, **options):
    builder = in_a_row(count=writes({"total": 1}))
    builder.add_conditional_edges("count", lambda s: END if s["total"] == last else "count")
    return builder.compile(**options)


async def test_the_default_budget_is_25_steps():
    assert (await counting_to(25).ainvoke({}))["total"] == 25
    with pytest.raises(GraphRecursionError, match=r"25 steps with 'count' still pending") as caught:
        await counting_to(26).ainvoke({})
    assert isinstance(caught.value, RecursionError)


async def test_a_loop_is_not_a_nested_call():
    assert (await counting_to(3000, recursion_limit=3000).ainvoke({}))["total"] == 3000


async def test_a_calls_limit_overrides_with_config_which_overrides_compile():
    graph = counting_to(99, recursion_limit=3)
    bound = graph.with_config(recursion_limit=4)
    for runs, config, limit in ((bound, {"recursion_limit": 5}, 5), (bound, {}, 4), (graph, {}, 3)):
        with pytest.raises(GraphRecursionError, match=f"limit of {limit} steps"):
            await runs.ainvoke({}, config)


class Budget(TypedDict):
    log: Annotated[list, operator.add]
    left: RemainingSteps
    is_last: IsLastStep


class ModelBudget(ModelState):
    left: RemainingSteps
    is_last: IsLastStep


@dataclass(kw_only=True)
class DataBudget(DataState):
    left: RemainingSteps
    is_last: IsLastStep


@pytest.mark.parametrize("budget", [Budget, DataBudget, ModelBudget])
async def test_remaining_steps_counts_from_the_limit_down_to_one(budget):
    builder = in_a_row(budget, a=lambda s: {"log": [(read(s, "left"), read(s, "is_last"))]})
    builder.add_conditional_edges("a", lambda state: END if read(state, "is_last") else "a")
    result = await builder.compile().ainvoke({}, {"recursion_limit": 3})
    assert result["log"] == [(3, False), (2, False), (1, True)]
    assert result.keys().isdisjoint({"left", "is_last"})
