"""The workloads. One function builds each graph for both engines; only `options` differ."""

import operator
import random
from typing import Annotated, Any, TypedDict

from benchmarks.harness import Engine
from benchmarks.tail.load import Backend

LANES = DEPTH = 5
QUICK_NODE, SLOW_NODE = 0.01, 0.2
CRITICAL_PATH = (DEPTH - 1) * QUICK_NODE + SLOW_NODE
STRAGGLER = 0.5
CALM_RUNS = 40  # before the backend turns slow


class Calls(TypedDict):
    run: int
    log: Annotated[list, operator.add]


def lane_latency(run: int, name: tuple[int, int], dice: random.Random) -> float:
    lane, depth = name
    return SLOW_NODE if lane == depth else QUICK_NODE


def call_latency(run: int, name: int, dice: random.Random) -> float:
    return STRAGGLER if dice.random() < 0.01 else dice.uniform(0.01, 0.02)


def brownout_latency(run: int, name: int, dice: random.Random) -> float:
    return call_latency(run, name, dice) + (STRAGGLER if run >= CALM_RUNS else 0)


def search_latency(run: int, name: int, dice: random.Random) -> float:
    return STRAGGLER if dice.random() < 0.02 else dice.uniform(0.02, 0.08)


def fan_out(engine: Engine, backend: Backend, options: dict, *, width: int) -> Any:
    async def call(job):
        await backend.call(*job)
        return {"log": [job[1]]}

    async def spread(state):
        return [engine.Send("call", (state["run"], name)) for name in range(width)]

    builder = engine.StateGraph(Calls).add_node("call", call, **options)
    return builder.add_conditional_edges(engine.START, spread).compile()


def lanes(engine: Engine, backend: Backend, options: dict, *, reads_log: bool = False) -> Any:
    """With `reads_log` every node sees what the straggler writes, so no early start can stand."""
    shared = Calls.__annotations__
    fields = {f"lane{lane}": int for lane in range(LANES)}
    builder = engine.StateGraph(TypedDict("Lanes", shared | fields))

    def node(lane: int, depth: int) -> Any:
        async def work(state):
            await backend.call(state["run"], (lane, depth))
            total = state.get(f"lane{lane}", 0) + 1 + len(state.get("log", ()))
            return {f"lane{lane}": total, "log": [f"{lane}.{depth}"]}

        return work

    for lane in range(LANES):
        view = TypedDict("Lane", (shared if reads_log else {"run": int}) | {f"lane{lane}": int})
        last = engine.START
        for depth in range(DEPTH):
            name = f"node{lane}.{depth}"
            builder.add_node(name, node(lane, depth), input_schema=view, **options)
            builder.add_edge(last, name)
            last = name
    return builder.compile()
