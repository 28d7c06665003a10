"""Three kinds of straggler, each timed under plain BSP and then with the option that fits it."""

import asyncio
import operator
import time
from typing import Annotated, TypedDict

from bsp_async import START, HedgePolicy, Quorum, Runtime, Send, StateGraph

QUICK, SLOW = 0.01, 0.3


class State(TypedDict, total=False):
    text: str
    image: str
    found: Annotated[list[int], operator.add]


def fan_out(node, **options):
    builder = StateGraph(State).add_node("call", node, **options)
    builder.add_conditional_edges(START, lambda state: [Send("call", n) for n in range(5)])
    return builder.compile()


async def unlucky_call(n: int, runtime: Runtime):
    """Now and then a call is slow, and asking again is quick."""
    is_unlucky = n == 2 and runtime.execution_info.node_attempt == 1
    await asyncio.sleep(SLOW if is_unlucky else QUICK)
    return {"found": [n]}


async def search(n: int):
    """One source is always slow, and the answer is good enough without it."""
    await asyncio.sleep(SLOW if n == 2 else QUICK)
    return {"found": [n]}


class Text(TypedDict):
    text: str


class Image(TypedDict):
    image: str


def stage(field, name, seconds):
    async def node(state):
        await asyncio.sleep(seconds)
        return {field: f"{name}({state[field]})"}

    return node


def two_lanes(**options):
    """Each lane has a slow stage, but in a different step, so plain BSP waits for both in turn."""
    builder = StateGraph(State)
    builder.add_node("translate", stage("text", "translate", SLOW), input_schema=Text)
    builder.add_node("tidy", stage("text", "tidy", QUICK), input_schema=Text, **options)
    builder.add_node("crop", stage("image", "crop", QUICK), input_schema=Image)
    builder.add_node("render", stage("image", "render", SLOW), input_schema=Image, **options)
    builder.add_edge(START, "translate").add_edge("translate", "tidy")
    return builder.add_edge(START, "crop").add_edge("crop", "render").compile()


async def show(title, graph, given):
    started = time.perf_counter()
    result = await graph.ainvoke(given)
    print(f"{title:<24}{time.perf_counter() - started:5.2f} s  {result}")


async def main():
    await show("an unlucky call", fan_out(unlucky_call), {})
    await show("  hedge", fan_out(unlucky_call, hedge=HedgePolicy(after=0.05)), {})
    await show("a slow source", fan_out(search), {})
    await show("  quorum", fan_out(search, quorum=Quorum(4)), {})
    given = {"text": "notes", "image": "photo"}
    await show("lanes out of step", two_lanes(), given)
    await show("  speculative", two_lanes(speculative=True), given)


if __name__ == "__main__":
    asyncio.run(main())
