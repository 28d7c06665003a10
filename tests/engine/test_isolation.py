"""An edit in place reaches no sibling, later step, retry, stream reader or caller."""

import asyncio
import copy
import operator
from typing import Annotated, TypedDict

import pytest

from bsp_async import END, START, Command, RetryPolicy, Send, StateGraph, StateMutationWarning

from .kit import ModelState, State, as_async, chunks_of, in_a_row, read, side_by_side, writes

GIVEN = {"log": ["given"], "items": [1], "table": {"k": 1}, "tags": {1}}


def scribble(state):
    read(state, "log").append("edit")
    read(state, "items").clear()
    read(state, "table")["k"] = "edit"
    read(state, "tags").add("edit")


def containers(state):
    return {name: read(state, name) for name in GIVEN}


@pytest.mark.parametrize("reached_by", ["edge", "send", "subgraph"])
async def test_an_edit_reaches_no_sibling_no_later_node_and_no_caller(schema, flavour, reached_by):
    loop, edited, seen = asyncio.get_running_loop(), asyncio.Event(), []

    def edit(state):
        scribble(state)
        loop.call_soon_threadsafe(edited.set)

    async def look(state):
        await edited.wait()
        seen.append(containers(state))

    node = flavour(edit)
    builder = StateGraph(schema).add_node("sibling", look).add_node("later", look)
    builder.add_node(
        "edit", in_a_row(schema, edit=node).compile() if reached_by == "subgraph" else node
    )
    if reached_by == "send":
        builder.add_conditional_edges(START, lambda s: [Send("edit", s), Send("sibling", s)])
    else:
        builder.add_edge(START, "edit").add_edge(START, "sibling")
    given = copy.deepcopy(GIVEN)
    with pytest.warns(StateMutationWarning, match="Node 'edit' changed .*'log'") as caught:
        result = await builder.add_edge("edit", "later").compile().ainvoke(given)
    assert all(repr(name) in str(caught[0].message) for name in GIVEN)
    assert [*seen, given, containers(result)] == [GIVEN] * 4


async def test_assigning_a_field_warns_and_strict_raises(schema, flavour):
    def node(state):
        (operator.setitem if schema is State else setattr)(state, "x", 2)

    builder = in_a_row(schema, a=flavour(node))
    with pytest.warns(StateMutationWarning, match=r"Node 'a' changed 'x'.*\{'x': ...\}"):
        assert (await builder.compile().ainvoke({"x": 1}))["x"] == 1
    with pytest.raises(StateMutationWarning):
        await builder.compile(strict=True).ainvoke({"x": 1})


async def test_an_edited_field_that_is_returned_is_written_once_without_warning(schema, flavour):
    def node(state):
        scribble(state)
        return containers(state)

    result = await in_a_row(schema, a=flavour(node)).compile().ainvoke(GIVEN)
    edited = {"log": ["given", "edit"], "items": [], "table": {"k": "edit"}, "tags": {1, "edit"}}
    assert containers(result) == edited


async def test_a_retry_starts_from_a_clean_state(schema, flavour):
    seen = []

    def node(state):
        seen.append(copy.deepcopy(containers(state)))
        if len(seen) == 1:
            scribble(state)
            raise ConnectionError

    policy = RetryPolicy(initial_interval=0.001)
    builder = StateGraph(schema).add_node("a", flavour(node), retry_policy=policy)
    await builder.add_edge(START, "a").compile().ainvoke(copy.deepcopy(GIVEN))
    assert seen == [GIVEN, GIVEN]


@pytest.mark.parametrize("is_sent", [False, True])
async def test_strict_catches_a_deep_edit_and_keeps_it_from_the_caller(schema, flavour, is_sent):
    def node(state):
        read(state, "items")[0]["k"].append(2)

    builder = StateGraph(schema).add_node("a", flavour(node))
    builder.add_conditional_edges(START, lambda state: Send("a", state) if is_sent else "a")
    given = {"items": [{"k": [1]}]}
    with pytest.raises(StateMutationWarning, match="Node 'a' changed 'items'"):
        await builder.compile(strict=True).ainvoke(given)
    assert given == {"items": [{"k": [1]}]}


async def test_a_routers_edit_is_lost_with_a_warning(schema, flavour):
    builder = in_a_row(schema, a=writes({"x": 1}))
    builder.add_conditional_edges("a", flavour(lambda state: scribble(state) or END))
    with pytest.warns(StateMutationWarning, match="Router .* of 'a' changed"):
        result = await builder.compile().ainvoke(copy.deepcopy(GIVEN))
    assert containers(result) == GIVEN


async def test_sends_that_share_a_list_each_get_their_own():
    def node(payload):
        payload.append(len(payload))
        return {"log": [payload]}

    shared = [0]
    builder = StateGraph(State).add_node("a", node)
    builder.add_conditional_edges(START, lambda state: [Send("a", shared)] * 3)
    assert (await builder.compile().ainvoke({}))["log"] == [[0, 1]] * 3
    assert shared == [0]


@pytest.mark.parametrize("wrap", [dict, lambda patch: Command(update=patch)], ids=["dict", "cmd"])
async def test_a_patch_is_fixed_when_it_is_returned(wrap):
    reused = []

    async def node(number):
        reused[:] = [number]
        return wrap({"log": reused})

    builder = StateGraph(State).add_node("a", node)
    builder.add_conditional_edges(START, lambda state: [Send("a", n) for n in range(3)])
    assert (await builder.compile().ainvoke({}))["log"] == [0, 1, 2]


async def test_a_readers_edit_of_a_chunk_does_not_reach_the_run(schema):
    seen = []
    graph = in_a_row(schema, a=writes(copy.deepcopy(GIVEN)), b=seen.append).compile()
    async for mode, chunk in graph.astream({}, stream_mode=["updates", "values"]):
        shown = chunk if mode == "values" else chunk.get("a")
        if shown and shown.get("items"):
            scribble(shown)
    assert containers(seen[0]) == GIVEN


async def test_an_edit_of_one_result_reaches_no_later_run(schema):
    graph = in_a_row(schema, a=writes(copy.deepcopy(GIVEN))).compile()
    scribble(await graph.ainvoke({}))
    assert containers(await graph.ainvoke({})) == GIVEN
    assert ModelState.model_fields["log"].default == []


def extend(current, new):
    current.extend(new["k"])
    return current


def extend_inside(current, new):
    for key, items in new.items():
        if key in current:
            current[key] += items
        else:
            current[key] = items
    return current


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Annotated[list, extend], [[], [1, 2], [1, 2, 3]]),
        (Annotated[dict, extend_inside], [{}, {"k": [1, 2]}, {"k": [1, 2, 3]}]),
    ],
)
async def test_a_reducer_that_edits_in_place_applies_each_write_once(hint, expected):
    a, b, c = (writes({"v": {"k": [number]}}) for number in (1, 2, 3))
    builder = side_by_side(TypedDict("InPlace", {"v": hint}), a=a, b=b).add_node("c", c)
    builder.add_conditional_edges("a", lambda state: "c").add_conditional_edges("c", lambda s: END)
    for _ in range(2):  # the nodes return the same objects again
        snapshots = await chunks_of(builder.compile(), {}, stream_mode="values")
        assert [snapshot["v"] for snapshot in snapshots] == expected


@pytest.mark.parametrize("strict", [False, True])
async def test_values_that_cannot_be_compared_or_copied_pass_through(schema, strict):
    class Touchy:
        def __eq__(self, other):
            raise TypeError("ambiguous")

        def __deepcopy__(self, memo):
            raise TypeError("cannot be copied")

    value = Touchy()
    graph = in_a_row(schema, a=as_async(lambda state: {"x": 1})).compile(strict=strict)
    result = await graph.ainvoke({"items": [value, float("nan")]})
    assert result["items"][0] is value
