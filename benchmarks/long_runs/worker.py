"""The suite's graphs. As a program, a worker for one of them: `worker GRAPH DSN [ARGUMENT]`."""

import asyncio
import logging
import operator
import os
import sys
import time
from datetime import UTC, datetime
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from benchmarks.harness import run
from bsp_async import START, Runner, StateGraph, get_config, get_runtime, interrupt
from bsp_async.checkpoint import PostgresSaver

STAGES = ("began", "waited", "ended")


class Order(TypedDict, total=False):
    number: int  # of the run on its thread
    seconds: float  # that it waits
    began_at: float
    log: Annotated[list[tuple[int, str]], operator.add]
    signals: Annotated[int, operator.add]


class Alarm(TypedDict, total=False):
    wake_at: float
    began_at: float
    woke_at: float


class Count(TypedDict):
    count: int


def _chain(state: type, saver: Any, name: str, **nodes: Any) -> Any:
    builder = StateGraph(state)
    for source, target in pairwise([START, *nodes]):
        builder.add_node(target, nodes[target]).add_edge(source, target)
    return builder.compile(saver, name=name)


def orders(saver: Any, trace: str = os.devnull) -> Any:
    """Even runs sleep, and odd ones ask with a deadline. A node adds a line to `trace`."""

    def note(state: Order, stage: str) -> dict[str, Any]:
        with open(trace, "a") as file:  # one appending write, so the lines are in order of time
            file.write(f"{get_config()['configurable']['thread_id']} {state['number']} {stage}\n")
        return {"log": [(state["number"], stage)]}

    async def begin(state: Order) -> dict[str, Any]:
        return {**note(state, "began"), "began_at": time.time()}

    async def wait(state: Order) -> dict[str, Any]:
        stage = "waited"
        if state["number"] % 2:
            stage = interrupt("approve?", timeout=state["seconds"], default=stage)
        else:
            await get_runtime().sleep(state["seconds"])
        is_early = time.time() < state["began_at"] + state["seconds"]
        return note(state, "early" if is_early else stage)

    async def end(state: Order) -> dict[str, Any]:
        return note(state, "ended")

    return _chain(Order, saver, "orders", begin=begin, wait=wait, end=end)


def alarms(saver: Any) -> Any:
    async def begin(state: Alarm) -> Alarm:
        return {"began_at": time.time()}

    async def wake(state: Alarm) -> Alarm:
        await get_runtime().sleep(datetime.fromtimestamp(state["wake_at"], UTC))
        return {"woke_at": time.time()}

    return _chain(Alarm, saver, "alarms", begin=begin, wake=wake)


class Progress:
    """Prints the time of a worker's first step, and again once it has made that many."""

    def __init__(self, steps: int) -> None:
        self._steps, self._made = steps, iter(range(1, sys.maxsize))

    def step(self, count: int) -> int:
        if next(self._made) in (1, self._steps):
            print(time.time())
        return count + 1


def counts(saver: Any, runs: str = "0") -> Any:
    progress = Progress(3 * int(runs))

    async def step(state: Count) -> Count:
        return {"count": progress.step(state["count"])}

    return _chain(Count, saver, "counts", first=step, second=step, third=step)


async def _work(graph: str, dsn: str, *arguments: str) -> None:
    async with PostgresSaver(dsn) as saver, Runner() as runner:
        runner.watch(globals()[graph](saver, *arguments), durability="sync")
        print("ready")
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each kill would bring hundreds
    run(_work(*sys.argv[1:]))
