"""A graph as a node of another, and called inside one."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

from bsp_async import (
    END,
    START,
    Command,
    GraphRecursionError,
    InvalidUpdateError,
    Overwrite,
    RunCancelledError,
    Send,
    StateGraph,
    StreamOverflowError,
    get_config,
    get_runtime,
)

from .kit import (
    DataState,
    ModelState,
    State,
    chunks_of,
    forever,
    in_a_row,
    logs,
    read,
    side_by_side,
    turns,
    writes,
)

pytestmark = pytest.mark.usefixtures("no_task_left")


def as_node(child):
    return child


def awaited(child):
    async def node(state):
        await child.ainvoke({})

    return node


def invoked(child):
    return lambda state: child.invoke({}) and None


WAYS = pytest.mark.parametrize("way", [as_node, awaited, invoked])


@pytest.mark.parametrize("child_schema", [State, DataState, ModelState])
async def test_a_subgraphs_patch_is_what_it_wrote(schema, child_schema):
    def second(state):
        return {"log": [f"saw {read(state, 'log')}"], "total": 2, "x": read(state, "x") + 1}

    child = in_a_row(child_schema, a=writes({"log": ["a"], "total": 1, "x": 7}), b=second).compile()
    graph = in_a_row(schema, sub=child).compile()
    given = {"log": ["p"], "total": 10, "items": [1]}
    patch = {"log": ["a", "saw ['p', 'a']"], "total": 3, "x": 8}
    assert await chunks_of(graph, given) == [{"sub": patch}]
    result = await graph.ainvoke(given)
    assert (result["log"], result["total"], result["items"]) == (["p", *patch["log"]], 13, [1])


async def test_parallel_subgraphs_do_not_clash_on_a_field_that_neither_wrote(schema):
    one, two = (in_a_row(schema, a=logs(name)).compile() for name in ("one", "two"))
    result = await side_by_side(schema, one=one, two=two).compile().ainvoke({"x": 1, "log": ["p"]})
    assert (result["x"], result["log"]) == (1, ["p", "one", "two"])


async def test_nothing_is_doubled_through_many_levels():
    graph = in_a_row(a=logs(0)).compile()
    for level in range(1, 6):
        graph = in_a_row(sub=graph, own=logs(level)).compile()
    assert (await graph.ainvoke({"log": ["p"]}))["log"] == ["p", 0, 1, 2, 3, 4, 5]


async def test_a_childs_writes_reach_the_parents_reducer_one_by_one():
    class Digits(TypedDict):
        v: Annotated[int, lambda current, new: current * 10 + new]

    child = in_a_row(Digits, a=writes({"v": 2}), b=writes({"v": 3})).compile()
    graph = side_by_side(Digits, first=writes({"v": 9}), sub=child).compile()
    assert await graph.ainvoke({"v": 1}) == {"v": 1923}


async def test_the_seed_replaces_the_childs_default_instead_of_adding_to_it():
    class Tens(ModelState):
        total: Annotated[int, operator.add] = 10

    child = in_a_row(Tens, a=lambda state: {"x": state.total}).compile()
    assert (await in_a_row(sub=child).compile().ainvoke({"total": 1}))["x"] == 1


async def test_an_overwrite_in_the_child_becomes_one_overwrite_of_the_final_value():
    child = in_a_row(a=logs("a"), b=writes({"log": Overwrite(["b"])}), c=logs("c")).compile()
    graph = in_a_row(sub=child).compile()
    assert await chunks_of(graph, {"log": ["p"]}) == [{"sub": {"log": Overwrite(["b", "c"])}}]
    assert (await graph.ainvoke({"log": ["p"]}))["log"] == ["b", "c"]


class Plain(TypedDict):
    log: list
    private: int


async def test_with_a_reducer_on_one_side_only_the_final_value_is_passed_on():
    for parent, child, log in ((Plain, State, ["p", "a", "b"]), (State, Plain, ["p", "b"])):
        graph = in_a_row(parent, sub=in_a_row(child, a=logs("a"), b=logs("b")).compile()).compile()
        assert (await graph.ainvoke({"log": ["p"]}))["log"] == log


async def test_a_childs_private_fields_and_output_schema_hide_its_writes():
    builder = StateGraph(State, output_schema=Plain).add_edge(START, "a")
    child = builder.add_node("a", writes({"x": 1, "private": 1, "log": ["a"]})).compile()
    assert await in_a_row(sub=child).compile().ainvoke({}) == {"total": 0, "log": ["a"]}


async def test_each_send_seeds_a_child_of_its_own():
    child = in_a_row(a=lambda state: {"log": [(state["x"], state["log"])]}).compile()
    builder = StateGraph(State).add_node("sub", child)
    builder.add_conditional_edges(START, lambda s: [Send("sub", {"x": n}) for n in range(3)])
    result = await builder.compile().ainvoke({"log": ["p"]})
    assert result == {"total": 0, "log": ["p", (0, []), (1, []), (2, [])]}


@WAYS
async def test_a_child_inherits_context_and_config(way):
    seen = []

    def look(state):
        seen.append((get_runtime().context, get_config()["configurable"]["user"]))

    graph = in_a_row(sub=way(in_a_row(a=look).compile())).compile()
    await graph.ainvoke({}, {"configurable": {"user": "ada"}}, context="db")
    assert seen == [("db", "ada")]


@WAYS
async def test_a_child_counts_its_own_steps_against_the_same_limit(way):
    def parent(**options):
        child = in_a_row(a=logs("a"), b=logs("b"), c=logs("c")).compile(name="child", **options)
        return in_a_row(one=way(child), two=way(child))

    await parent().compile().ainvoke({}, {"recursion_limit": 3})
    await parent(recursion_limit=3).compile(recursion_limit=2).ainvoke({})
    with pytest.raises(GraphRecursionError, match="'child' used its limit of 2"):
        await parent().compile(recursion_limit=2).ainvoke({})


@WAYS
async def test_a_childs_chunks_come_under_its_namespace(way):
    child = in_a_row(a=lambda state, writer: writer("hello")).compile()
    graph = in_a_row(sub=way(child)).compile()
    modes = ["updates", "custom"]
    said, inner, outer = await chunks_of(graph, {}, stream_mode=modes, subgraphs=True)
    (part,) = said[0]
    assert part.startswith("sub:")
    assert (said, inner) == (((part,), "custom", "hello"), ((part,), "updates", {"a": None}))
    assert (outer[0], list(outer[2])) == ((), ["sub"])
    assert await chunks_of(graph, {}, stream_mode=modes) == [said[1:], outer[1:]]


async def test_a_second_call_in_one_node_has_a_namespace_of_its_own():
    child = in_a_row(a=logs("a")).compile()

    async def twice(state):
        await child.ainvoke({})
        return {"log": await chunks_of(child, {})}

    first, second, outer = await chunks_of(in_a_row(a=twice).compile(), {}, subgraphs=True)
    assert second[0] == (*first[0], "1")
    assert outer[1] == {"a": {"log": [{"a": {"log": ["a"]}}]}}


@WAYS
async def test_command_parent_ends_the_child_and_acts_as_the_nodes_result(way, flavour):
    command = Command(graph=Command.PARENT, update={"log": ["handed"]}, goto="target")
    child = in_a_row(early=logs("early"), a=flavour(lambda state: command), never=logs("never"))
    child.add_node("sibling", forever).add_edge("early", "sibling")
    builder = in_a_row(sub=way(child.compile()), edge=logs("edge"))
    result = await builder.add_node("target", logs("target")).compile().ainvoke({})
    kept = ["early"] if way is as_node else []
    assert result["log"] == [*kept, "handed", "edge", "target"]


async def test_except_exception_does_not_swallow_a_command_for_the_parent():
    child = in_a_row(a=writes(Command(graph=Command.PARENT, update={"x": 1}))).compile()

    async def guarded(state):
        try:
            return await child.ainvoke({})
        except Exception:
            return {"x": -1}

    assert (await in_a_row(a=guarded).compile().ainvoke({}))["x"] == 1


async def test_command_parent_with_no_parent_is_an_error():
    with pytest.raises(InvalidUpdateError, match=r"Node 'a'.*has no parent"):
        await in_a_row(a=writes(Command(graph=Command.PARENT, goto=END))).compile().ainvoke({})


async def test_a_child_that_is_never_awaited_ends_with_its_node():
    strays, ended = [], []

    async def hang(state):
        try:
            await forever()
        finally:
            await turns()
            ended.append(1)

    async def careless(state):
        strays.append(asyncio.create_task(in_a_row(a=hang).compile().ainvoke({})))
        await turns()

    await in_a_row(a=careless).compile().ainvoke({})
    assert ended == [1]
    with pytest.raises(RunCancelledError, match="A subgraph ends with the node that started it"):
        await strays[0]


async def test_invoke_in_an_async_node_blocks_but_does_not_deadlock():
    child = in_a_row(a=lambda state, writer: writer("hello") or {"x": 1}).compile()

    async def blocking(state):
        return child.invoke({})

    graph = in_a_row(a=blocking).compile().with_config(max_concurrency=1)
    assert (await graph.ainvoke({}))["x"] == 1
    assert await chunks_of(graph, {}, stream_mode="custom") == ["hello"]


async def test_a_blocking_invoke_that_fills_the_stream_fails_instead_of_deadlocking():
    child = in_a_row(a=lambda state, writer: [writer(n) for n in range(5)] and None).compile()

    async def blocking(state):
        return child.invoke({})

    graph = in_a_row(a=blocking).compile()
    with pytest.raises(StreamOverflowError):
        await chunks_of(graph, {}, {"stream_buffer": 2}, stream_mode="custom")


async def test_a_child_whose_state_is_one_dict_passes_on_only_what_it_changed():
    child = in_a_row(dict, a=lambda state: {**state, "x": 7}).compile()
    result = await in_a_row(sub=child).compile().ainvoke({"x": 1, "total": 5, "log": ["p"]})
    assert result == {"x": 7, "total": 5, "log": ["p"]}
