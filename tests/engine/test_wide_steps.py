"""A step of thousands of tasks is gathered in slices, and must come out the same."""

import operator
from typing import Annotated, TypedDict

import pytest

from bsp_async import START, Command, Overwrite, ReducerTypeError, Send, StateGraph

WIDTH = 2500


class State(TypedDict):
    log: Annotated[list, operator.add]


def sending(worker):
    builder = StateGraph(State).add_node("work", worker)
    builder.add_node("extra", lambda state: {"log": ["extra"]})
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(WIDTH)])
    return builder.compile()


async def test_every_write_and_route_counts_in_order():
    async def worker(n):
        return Command(update={"log": [n]}, goto="extra" if n == WIDTH - 2 else ())

    result = await sending(worker).ainvoke({"log": ["given"]})
    assert result["log"] == ["given", *range(WIDTH), "extra"]


@pytest.mark.parametrize("odd_one", [0, 1500, WIDTH - 1])
async def test_a_write_that_is_no_list_is_noticed_in_any_slice(odd_one):
    def with_one(write):
        async def worker(n):
            return {"log": write if n == odd_one else [n]}

        return sending(worker)

    assert await with_one(Overwrite(["only"])).ainvoke({}) == {"log": ["only"]}
    with pytest.raises(ReducerTypeError, match="the str that 'work' wrote"):
        await with_one("text").ainvoke({})
