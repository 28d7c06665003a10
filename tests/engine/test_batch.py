"""Many runs in one call."""

import asyncio

import pytest

from .kit import forever, in_a_row, turns

pytestmark = pytest.mark.usefixtures("no_task_left")

INPUTS = [{"x": 1}, {"x": 2}, {"x": 3}]


def in_reverse():
    """A graph whose runs can end only from the last input to the first."""
    done = {number: asyncio.Event() for number in (1, 2, 3)}

    async def node(state):
        if state["x"] < 3:
            await done[state["x"] + 1].wait()
            await turns()
        done[state["x"]].set()

    return in_a_row(a=node).compile()


async def test_results_keep_the_order_of_the_inputs():
    assert [result["x"] for result in await in_reverse().abatch(INPUTS)] == [1, 2, 3]
    assert await in_reverse().abatch([]) == []


async def test_as_completed_gives_each_result_with_its_index_as_it_ends():
    pairs = [(index, r["x"]) async for index, r in in_reverse().abatch_as_completed(INPUTS)]
    assert pairs == [(2, 3), (1, 2), (0, 1)]
    assert [index for index, _ in in_reverse().batch_as_completed(INPUTS)] == [2, 1, 0]


async def test_each_input_may_have_its_own_config():
    graph = in_a_row(a=lambda state, config: {"log": config["tags"]}).compile()
    results = await graph.abatch([{}, {}], [{"tags": ["one"]}, {"tags": ["two"]}])
    assert [result["log"] for result in results] == [["one"], ["two"]]


async def test_a_failure_stops_the_other_runs_and_waits_for_them():
    ended = []

    async def node(state):
        if state["x"] == 3:
            raise ValueError
        try:
            await forever()
        finally:
            await turns()
            ended.append(state["x"])

    with pytest.raises(ValueError):
        await in_a_row(a=node).compile().abatch(INPUTS)
    assert sorted(ended) == [1, 2]


async def test_return_exceptions_puts_each_failure_in_its_place():
    graph = in_a_row(a=lambda state: {"x": 6 // (state["x"] - 2)}).compile()
    first, second, third = await graph.abatch(INPUTS, return_exceptions=True)
    assert (first["x"], type(second), third["x"]) == (-6, ZeroDivisionError, 6)


async def test_max_concurrency_bounds_the_number_of_runs():
    inside, counts = [], []

    async def node(state):
        inside.append(1)
        counts.append(len(inside))
        await turns()
        inside.pop()

    await in_a_row(a=node).compile().abatch([{}] * 9, {"max_concurrency": 2})
    assert (len(counts), max(counts)) == (9, 2)
