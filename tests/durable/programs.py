"""Graphs that two processes share, and the programs that the tests start as the other one."""

import asyncio
import operator
import resource
import sys
from typing import Annotated, TypedDict

from bsp_async import CheckpointError, Command, GraphError, ThreadBusyError, get_runtime
from tests.durable.kit import asks, open_saver, sketch


class Total(TypedDict):
    total: int


def counter(saver):
    async def add(state):
        await asyncio.sleep(0.001)
        return {"total": state.get("total", 0) + 1}

    return sketch("START add", state=Total, add=add).compile(saver)


async def count(graph, thread, runs, on_busy):
    """How many of these simultaneous runs were let in."""
    calls = [graph.ainvoke({}, {"thread_id": thread}, on_busy=on_busy) for _ in range(runs)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(result, dict | ThreadBusyError) for result in results), results
    return sum(isinstance(result, dict) for result in results)


def approval(saver, paid):
    return sketch("START ask pay", ask=asks("?"), pay=lambda _: paid.append(1)).compile(saver)


async def resume(graph, thread):
    try:
        await graph.ainvoke(Command(resume="yes"), {"thread_id": thread}, on_busy="wait")
    except GraphError as error:
        return type(error).__name__
    return "resumed"


async def rival(address, thread):
    """Does what the test does, at the same moment. It never closes its saver."""
    saver, paid = open_saver(address), []
    await saver.get_thread(thread)
    print("ready")
    while (order := input()) != "exit":
        if order in ("reject", "wait"):
            print(await count(counter(saver), f"{thread}-{order}", 10, order))
        else:
            print(await resume(approval(saver, paid), order), len(paid))


def two_siblings(saver, slow):
    async def side(state):
        await get_runtime().once("announce", print, "side")
        return {"log": ["side"]}

    return sketch("START a side, a slow", side=side, slow=slow).compile(saver)


async def stall(address, thread, lease_seconds):
    """Waits in `slow`, after an effect and with `side` saved, until it is told to go on."""

    async def slow(state):
        await get_runtime().once("effect", lambda: "first")
        while (await graph.aget_state(config)).next != ("slow",):
            await asyncio.sleep(0.005)
        print("waiting")
        input()
        return {"log": ["stale"]}

    config = {"thread_id": thread}
    graph = two_siblings(open_saver(address, lease_seconds=float(lease_seconds)), slow)
    try:
        await graph.ainvoke({}, config)
    except GraphError as error:
        print(type(error).__name__)


class Pile(TypedDict):
    pile: Annotated[list[bytes], operator.add]


def piling(saver):
    sizes = {"a": 10, "b": 2**21, "c": 10}
    nodes = {name: lambda _, size=size: {"pile": [bytes(size)]} for name, size in sizes.items()}
    return sketch("START a b c", state=Pile, **nodes).compile(saver)


def fill_the_disk(address, thread):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
    try:
        piling(open_saver(address)).invoke({}, {"thread_id": thread})
    except CheckpointError as error:
        print(error)


if __name__ == "__main__":
    if work := globals()[sys.argv[1]](*sys.argv[2:]):
        asyncio.run(work)
