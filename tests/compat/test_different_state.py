"""Where the engines differ on state, routing and steps. Each test shows both behaviours."""

import asyncio
import gc
import operator
import warnings
from typing import Annotated, TypedDict

import pydantic
import pytest

from bsp_async import GraphWarning
from tests.compat.kit import (
    END,
    START,
    T,
    attempt,
    either,
    row,
    saved,
    says,
    schema_of,
    single,
    wired,
)


def warned(call, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call(*args)
    return result, [w.category.__name__ for w in caught if issubclass(w.category, GraphWarning)]


@row("Step budget")
def test_step_budget(e):
    two_steps = attempt(wired(e, "S>a a>b").compile().invoke, {}, {"recursion_limit": 2})
    assert two_steps == either(e, {"log": ["a", "b"]}, "GraphRecursionError")
    thirty = wired(e, "S>a").add_conditional_edges("a", lambda s: END if s["log"][29:] else "a")
    assert attempt(thirty.compile().invoke, {}) == either(
        e, "GraphRecursionError", {"log": ["a"] * 30}
    )
    schema = schema_of(x=int, left=e.RemainingSteps)
    graph = single(e, lambda state: {"x": state["left"]}, schema)
    assert graph.invoke({}, {"recursion_limit": 5})["x"] == either(e, 5, 4)
    endless = saved(e, "S>a a>a")
    for given in ({}, None):
        attempt(endless.invoke, given, {**T, "recursion_limit": 2})
    assert len(endless.get_state(T).values["log"]) == either(e, 2 + 2, 2 + 4)


@row("Merge order")
def test_merge_order(e):
    builder = wired(e, "S>z S>a")
    assert builder.compile().invoke({})["log"] == either(e, ["z", "a"], ["a", "z"])
    assert builder.compile(**e.by_name).invoke({})["log"] == ["a", "z"]


@row("Order of tasks")
def test_order_of_tasks(e):
    builder = wired(e, "S>z S>a").add_conditional_edges(START, lambda state: e.Send("z", {}))
    graph = builder.compile(e.InMemorySaver(), interrupt_before="*", **e.by_name)
    graph.invoke({}, T)
    assert graph.get_state(T).next == either(e, ("a", "z", "z"), ("z", "z", "a"))


@row("Empty patch")
def test_empty_patch(e):
    graph = single(e, lambda state: {}, TypedDict("Plain", {"x": int}))
    assert list(graph.stream({})) == [{"a": either(e, {}, None)}]
    assert graph.invoke({}) == either(e, {}, None)


@row("Two writes to one field")
def test_two_writes_to_one_field(e):
    graph = saved(e, "S>a S>b", a=says("a", x=1), b=says("b", x=2))
    assert attempt(graph.invoke, {}, T) == "InvalidUpdateError"
    assert attempt(lambda: graph.get_state(T).next) == either(e, ("a", "b"), "InvalidUpdateError")
    twice = single(e, lambda state: [e.Command(update={"log": [n]}) for n in (1, 2)])
    assert list(twice.stream({})) == [
        {"a": either(e, {"log": [1, 2]}, [{"log": [1]}, {"log": [2]}])}
    ]


@row("Changing state in place")
def test_changing_state_in_place(e):
    graph = single(e, lambda state: state["log"].append("edit"))
    expected = either(e, ({"log": [1]}, ["StateMutationWarning"]), ({"log": [1, "edit"]}, []))
    assert warned(graph.invoke, {"log": [1]}) == expected


@row("In-place reducers")
def test_in_place_reducers(e):
    builder = wired(e, "S>a", TypedDict("InPlace", {"log": Annotated[list, operator.iadd]}))
    graph = builder.add_conditional_edges("a", lambda state: END).compile()
    assert graph.invoke({})["log"] == either(e, ["a"], ["a", "a"])


class Model(pydantic.BaseModel):
    x: int = 0
    y: int = 0
    total: Annotated[int, operator.add] = 10


@row("Returning the state")
def test_returning_the_state(e):
    assert single(e, lambda state: state).invoke({"log": [1]})["log"] == either(e, [1], [1, 1])
    assert single(e, lambda state: Model(x=1), Model).invoke({"y": 5})["y"] == either(e, 5, 0)


@row("Unknown keys")
def test_unknown_keys(e):
    result, caught = warned(single(e, says("a", lgo=1)).invoke, {})
    assert (result, caught) == ({"log": ["a"]}, either(e, ["UnknownKeyWarning"], []))


@row("Unknown names")
def test_unknown_names(e):
    lost = wired(e, "S>a").add_conditional_edges("a", lambda state: "nowhere").compile()
    assert attempt(lost.invoke, {}) == either(e, "InvalidRouteError", {"log": ["a"]})
    graph = saved(e, "S>a")
    assert attempt(graph.invoke, {}, T, stream_mode="value") == either(
        e, "InvalidArgumentError", []
    )
    for option in ({"durability": "never"}, {"interrupt_before": ["nobody"]}):
        assert isinstance(attempt(graph.invoke, {}, T, **option), either(e, str, dict))
    typo = attempt(wired(e, "").add_node, "b", says("b"), deffer=True)
    assert isinstance(typo, either(e, str, e.StateGraph))


@row("Defaults")
def test_defaults(e):
    result = single(e, lambda state: {"total": 1}, Model).invoke({"x": 1})
    assert result == either(e, {"x": 1, "y": 0, "total": 11}, {"x": 1, "total": 1})


@row("Reducers")
def test_reducers(e):
    noted = schema_of(log=Annotated[list, operator.add, "a note"])
    assert single(e, says("a"), noted).invoke({"log": [1]})["log"] == either(e, [1, "a"], ["a"])
    highest = schema_of(x=Annotated[int, max])
    result = attempt(lambda: single(e, lambda state: {"x": -5}, highest).invoke({"x": -2}))
    assert result == either(e, {"x": -2}, "ValueError")
    replaced = single(e, lambda state: {"x": e.Overwrite(1)}).invoke({})["x"]
    assert replaced == either(e, 1, e.Overwrite(1))


@row("pydantic state")
def test_pydantic_state(e):
    assert single(e, lambda state: {"x": "3"}, Model).invoke({})["x"] == either(e, 3, "3")
    result = attempt(lambda: single(e, lambda state: {"x": "three"}, Model).invoke({})["x"])
    assert result == either(e, "InvalidState", "three")


@row("Hidden fields")
def test_hidden_fields(e):
    class Private(TypedDict):
        secret: int

    def hides(state: Private):
        return {"secret": 1, "x": 1, "y": 1}

    builder = e.StateGraph(Model, output_schema=TypedDict("Out", {"x": int}))
    graph = builder.add_node(hides).add_edge(START, "hides").compile(e.InMemorySaver())
    last = list(graph.stream({}, T, stream_mode="values"))[-1]
    assert set(last) == either(e, {"x"}, {"x", "y", "total", "secret"})
    assert ("secret" in graph.get_state(T).values) == either(e, False, True)


@row("More is accepted")
def test_more_is_accepted(e):
    async def later(state):
        return {"x": 1}

    def annotated(state, config: dict, rt: e.Runtime):
        return {"x": 1}

    def two_lambdas():
        builder = wired(e, "S>a", a=says("a", x=1)).add_conditional_edges("a", lambda s: END)
        return builder.add_conditional_edges("a", lambda s: END).compile()

    for build in (
        lambda: single(e, later),
        lambda: single(e, lambda state: asyncio.sleep(0, {"x": 1})),
        lambda: single(e, annotated),
        lambda: single(e, says("a", x=1), timeout=60),
        two_lambdas,
    ):
        with warnings.catch_warnings(action="ignore"):
            result = attempt(lambda build=build: build().invoke({})["x"])
            gc.collect(0)  # LangGraph leaves a coroutine that it never awaited
        assert isinstance(result, either(e, int, str))


@row("What a router sees")
def test_what_a_router_sees(e):
    seen = []
    child = single(e, lambda state: {"own": 1}, TypedDict("Child", {"x": int, "own": int}))
    builder = wired(e, "S>a", a=child).add_conditional_edges("a", lambda s: seen.append(s) or END)
    builder.compile().invoke({"x": 1})
    assert ("own" in seen[0]) == either(e, False, True)


@row("Deferred nodes")
def test_deferred_nodes(e):
    def log_of(edges, target):
        builder = wired(e, edges, late=(says("late"), {"defer": True}), z=says("z"))
        builder.add_conditional_edges("a", lambda state: e.Send(target, {}))
        return builder.compile(**e.by_name).invoke({})["log"]

    assert log_of("S>a a>b b>z", "late") == either(
        e, ["a", "b", "z", "late"], ["a", "b", "late", "z"]
    )
    assert log_of("S>a S>late", "z") == either(e, ["a", "z", "late"], ["a", "late", "z"])
    graph = saved(e, "S>a", late=(says("late"), {"defer": True}))
    graph.invoke({}, T)
    assert graph.invoke(e.Command(goto="late"), T)["log"] == either(e, ["a", "late"], ["a"])
    builder = wired(e, "S>a", late=(says("late"), {"defer": True}))
    builder.add_conditional_edges("a", lambda state: END if "x" in state else "late")
    graph = builder.compile(e.InMemorySaver(), interrupt_before=["late"])
    graph.invoke({}, T)
    assert graph.get_state(graph.update_state(T, {"x": 1}, "a")).next == either(e, (), ("late",))


@row("Deferred nodes")
def test_an_arrival_while_a_deferred_join_waits(e):
    builder = wired(e, "S>a S>b S>c c>a a+b>late", late=(says("late"), {"defer": True}))
    builder.add_conditional_edges("late", lambda s: "b" if s["log"].count("late") == 1 else END)
    log, _ = warned(lambda: builder.compile().invoke({})["log"])
    assert log.count("late") == either(e, 2, 1)


@row("Unfinished joins")
@pytest.mark.filterwarnings("ignore::bsp_async.UnfinishedJoinWarning")
def test_unfinished_joins(e):
    builder = wired(e, "a+b>j").add_conditional_edges(START, lambda state: "ab"[state["x"]])
    graph = builder.compile(e.InMemorySaver())
    assert warned(graph.invoke, {"x": 0}, T)[1] == either(e, ["UnfinishedJoinWarning"], [])
    assert graph.invoke({"x": 1}, T)["log"] == either(e, ["a", "b"], ["a", "b", "j"])


@row("Uneven joins")
def test_uneven_joins(e):
    graph, caught = warned(wired(e, "S>a S>b b>c a>j c>j").compile)
    assert caught == either(e, ["UnevenJoinWarning"], [])
    assert graph.invoke({})["log"].count("j") == 2


@row("Subgraph patch")
def test_subgraph_patch(e):
    graph = single(e, wired(e, "S>c").compile())
    assert graph.invoke({"log": ["p"]})["log"] == either(e, ["p", "c"], ["p", "p", "c"])
    [update] = graph.stream({"x": 1})
    assert update["a"] == either(e, {"log": ["c"]}, {"log": ["c"], "x": 1})


@row("Command.PARENT")
def test_command_parent(e):
    command = e.Command(graph=e.Command.PARENT, update={"log": ["d"]})
    child = wired(e, "S>c c>d", d=lambda state: command).compile()
    assert single(e, child).invoke({})["log"] == either(e, ["c", "d"], ["d"])
    assert attempt(child.invoke, {}) == either(e, "InvalidUpdateError", "ParentCommand")

    async def router(state):
        return END

    graph = wired(e, "S>a", a=child).add_conditional_edges("a", router).compile()
    routed = attempt(asyncio.run, graph.ainvoke({}))
    assert routed == either(e, {"log": ["c", "d"]}, "TypeError", {"log": ["d"]})


@row("Names and drawings")
def test_names_and_drawings(e):
    graph = single(e, wired(e, "S>inner").compile())
    assert graph.name == either(e, "graph", "LangGraph")
    assert ("inner" in graph.get_graph().draw_mermaid()) == either(e, True, False)
