"""How long a busy run keeps the event loop from a neighbour that is always ready."""

import asyncio
import gc
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks import workloads
from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    Engine,
    check_equal,
    format_seconds,
    langgraph_engine,
    our_engine,
    print_table,
    verdict,
)
from benchmarks.scale.memory import in_new_process

# The engine aims to yield every millisecond. One turn of the loop can hold two such slices: the
# driver's, and that of the tasks which it has just started.
_MOST_STALL_SECONDS = 0.003


class Stall(NamedTuple):
    whole: float
    without_collector: float


class _CollectorClock:
    """CPU time spent in garbage collection, which no library can cut into slices."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __call__(self, phase: str, details: dict[str, int]) -> None:
        self.seconds += time.thread_time() * (1 if phase == "stop" else -1)


async def longest_stall(workload: workloads.Workload) -> tuple[Stall, Any]:
    """In CPU time of the loop's thread, so that other processes on the machine do not count."""
    collector = _CollectorClock()
    whole = without_collector = 0.0
    gc.callbacks.append(collector)
    try:
        running = asyncio.ensure_future(workload.ainvoke())
        while not running.done():
            before, collected_before = time.thread_time(), collector.seconds
            await asyncio.sleep(0)
            gap = time.thread_time() - before
            whole = max(whole, gap)
            without_collector = max(without_collector, gap - collector.seconds + collected_before)
    finally:
        gc.callbacks.remove(collector)
    return Stall(whole, without_collector), running.result()


def ready_made_sends(engine: Engine, count: int) -> workloads.Workload:
    """Making the list is the router's own work, and would hide the engine's."""
    sends = [engine.Send("worker", {"item": item}) for item in range(count)]

    async def fan_out(state):
        return sends

    builder = engine.StateGraph(workloads.Log).add_node("worker", workloads.log_item)
    builder.add_conditional_edges(engine.START, fan_out, ["worker"])
    return workloads.Workload(builder.compile(), {"count": count}, 1)


async def _measure(
    engine: Callable[[], Engine], build: Callable[..., workloads.Workload], size: int, runs: int
) -> tuple[list[Stall], Any]:
    workload, stalls = build(engine(), size), []
    expected = await workload.ainvoke()  # a warm-up
    for _ in range(runs):
        stall, result = await longest_stall(workload)
        check_equal({"the first run": expected, "a later one": result})
        stalls.append(stall)
    return stalls, expected


def report(quick: bool) -> None:
    shrink, runs = (20, 1) if quick else (1, 20)
    ours = {OURS: our_engine}
    both = ours | {LANGGRAPH: langgraph_engine}
    counting_loop = partial(workloads.loop, node=workloads.increment)
    rows = []
    # LangGraph would take minutes over the larger ones.
    for title, build, size, chosen in (
        ("{:,} Sends", ready_made_sends, 1000, both),
        ("{:,} Sends", ready_made_sends, 10_000, ours),
        ("{:,} Sends", ready_made_sends, 100_000, ours),
        ("chain of {:,}", workloads.chain, 500, both),
        ("chain of {:,}", workloads.chain, 10_000, ours),
        ("loop of {:,} steps", counting_loop, 20_000, ours),
    ):
        results = {}
        for name, engine in chosen.items():
            stalls, results[name] = in_new_process(_measure, engine, build, size // shrink, runs)
            longest = max(stall.whole for stall in stalls)
            usual = statistics.median(stall.whole for stall in stalls)
            own = statistics.median(stall.without_collector for stall in stalls)
            cells = [name, *map(format_seconds, (longest, usual, own))]
            judged = [f"{_MOST_STALL_SECONDS * 1000:g} ms", verdict(longest <= _MOST_STALL_SECONDS)]
            is_ours = name == OURS
            rows.append(
                [title.format(size // shrink), *cells, *judged] if is_ours else ["", *cells, "", ""]
            )
        check_equal(results)
    print_table(
        ["Workload", "Engine", "Longest stall", "Median", "Less collections", "Target", "Result"],
        rows,
        "A stall is CPU time between two turns of a neighbouring task, garbage collections "
        f"included. The target judges the longest in {runs} runs. The median is of each run's "
        "longest, and the next column is the same with collections left out. A full collection "
        "walks the whole process, so each row has a new one that loads only its own engine.",
    )
