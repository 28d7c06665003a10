"""The rules that go by identity hold although the state was pickled on the way."""

import array
import operator
from dataclasses import replace
from typing import Annotated, TypedDict

import numpy
import pytest
from pydantic import BaseModel

from bsp_async import START, Command, StateGraph, StateMutationWarning
from tests.executors.kit import Log, Record, Thing, fan, single


@pytest.fixture(params=["loop", "processes"])
def where(request):
    """All executors that pickle share this code."""
    return None if request.param == "loop" else request.getfixturevalue(request.param)


def beside_a_sibling(node, executor, schema=Log, strict=False):
    """An `Overwrite` in place of an append would lose what the sibling wrote."""
    builder = StateGraph(schema).add_node("work", node, executor=executor).add_edge(START, "work")
    builder.add_node("sibling", lambda state: {"log": ["sibling"]}).add_edge(START, "sibling")
    return builder.compile(strict=strict)


@pytest.mark.parametrize("size", [2, 40_000])
async def test_returning_the_state_doubles_nothing(anywhere, size):
    given = {"log": list(range(size)), "total": 1000, "value": "kept"}
    assert await single(lambda state: state, anywhere).ainvoke(given) == given


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "wrap", [lambda s: s, lambda s: {"log": s["log"]}, lambda s: Command(update=s)]
)
async def test_a_list_that_grew_in_place_writes_its_new_items(where, wrap, strict):
    def work(state):
        state["log"].append("new")
        return wrap(state)

    old = Thing("old")
    result = await beside_a_sibling(work, where, strict=strict).ainvoke({"log": [old]})
    assert result["log"] == [old, "new", "sibling"]


async def test_fields_assigned_on_the_state_are_written(where):
    def work(state):
        state["value"], state["total"] = "set", 5
        del state["items"]
        return state

    result = await single(work, where).ainvoke({"log": [1], "total": 1000, "items": [2]})
    assert result == {"log": [1], "total": 1005, "value": "set", "items": [2]}


async def test_a_list_that_was_reordered_replaces_the_field(where):
    def work(state):
        state["log"].sort()
        return state

    assert (await single(work, where).ainvoke({"log": [1, 3, 2]}))["log"] == [1, 2, 3]


async def test_an_edit_deep_inside_a_returned_field_counts(where):
    def work(state):
        task, thing, vector = state["log"]
        task["done"], thing.mark = True, "edited"
        vector += 1
        state["value"]["inner"].append(2)
        state["value"]["new"] = 3
        return {"log": state["log"], "value": state["value"]}

    given = {"log": [{"done": False}, Thing("old"), numpy.zeros(2)], "value": {"inner": [1]}}
    result = await beside_a_sibling(work, where).ainvoke(given)
    task, thing, vector, sibling = result["log"]
    assert (task, thing.mark, list(vector), sibling) == (
        {"done": True},
        "edited",
        [1, 1],
        "sibling",
    )
    assert result["value"] == {"inner": [1, 2], "new": 3}


async def test_objects_edited_in_place_are_not_reduced_with_themselves(where):
    class Sums(TypedDict):
        vector: Annotated[numpy.ndarray | None, lambda a, b: b if a is None else a + b]
        packed: Annotated[array.array | None, lambda a, b: b if a is None else a + b]
        seen: Annotated[set, operator.or_]

    def work(state):
        state["vector"] += 1
        state["packed"].append(2)
        state["seen"].add(2)
        return state

    given = {"vector": numpy.ones(2), "packed": array.array("i", [1]), "seen": {1}}
    result = await single(work, where, Sums).ainvoke(given)
    assert [list(value) for value in result.values()] == [[2, 2], [1, 2], [1, 2]]


@pytest.mark.parametrize("change", [lambda s: replace(s, value="new"), lambda s: s])
async def test_a_dataclass_state_doubles_nothing(where, change):
    result = await single(change, where, Record).ainvoke({"log": [Thing(1)], "total": 1000})
    assert (len(result["log"]), result["total"]) == (1, 1000)
    assert result["value"] == change(Record()).value


async def test_a_pydantic_state_writes_what_its_author_meant(where, processes):
    class Model(BaseModel):  # pydantic keeps this function's locals, the pool among them
        log: Annotated[list[int], operator.add] = []
        total: Annotated[int, operator.add] = 0
        value: str = ""

    def assigning(state):
        state.value = "new"
        return state

    for work in (assigning, lambda s: s.model_copy(update={"value": "new"})):
        result = await single(work, where, Model).ainvoke({"log": [1], "total": 1000})
        assert result == {"log": [1], "total": 1000, "value": "new"}
    fresh = await single(lambda s: Model(total=1), where, Model).ainvoke({"total": 5, "value": "x"})
    assert fresh == {"log": [], "total": 6, "value": "x"}


async def test_a_change_that_is_not_returned_warns_and_is_lost(anywhere):
    def work(state):
        state["log"].append("lost")
        state["value"] = "lost"
        return {"total": 1}

    with pytest.warns(StateMutationWarning, match="Node 'work' changed 'log' and 'value'"):
        result = await single(work, anywhere).ainvoke({"log": [], "value": 0})
    assert result == {"log": [], "total": 1, "value": 0}


async def test_a_field_returned_under_another_name_does_not_warn(where):
    graph = single(lambda state: {"value": state["items"]}, where)
    assert (await graph.ainvoke({"items": [Thing(1)]}))["value"][0].mark == 1


async def test_strict_catches_a_deep_edit(where):
    graph = single(lambda state: state["items"][0].clear(), where, strict=True)
    with pytest.raises(StateMutationWarning, match="'items'"):
        await graph.ainvoke({"items": [{"a": 1}]})


async def test_tasks_that_share_a_large_list_each_get_their_own(where):
    def work(payload):
        payload["items"].append(0)
        return {"log": [len(payload["items"])]}

    graph = fan(work, where, [{"items": list(range(40_000))}] * 4)
    with pytest.warns(StateMutationWarning):
        assert (await graph.ainvoke({}))["log"] == [40_001] * 4
