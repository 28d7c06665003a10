"""How long a busy run keeps the event loop from a neighbour that is always ready."""

import asyncio
import gc
import statistics
import time
from functools import partial
from typing import Any, NamedTuple

from benchmarks import workloads
from benchmarks.harness import (
    OURS,
    Engine,
    check_equal,
    engines,
    format_seconds,
    print_table,
    run,
    verdict,
)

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


async def _measure(contenders: dict[str, workloads.Workload], runs: int) -> dict[str, list[Stall]]:
    stalls: dict[str, list[Stall]] = {name: [] for name in contenders}
    for _ in range(1 + runs):
        results = {}
        for name, workload in contenders.items():
            stall, results[name] = await longest_stall(workload)
            stalls[name].append(stall)
        check_equal(results)
    return {name: measured[1:] for name, measured in stalls.items()}  # less the warm-up


def report(quick: bool) -> None:
    shrink, runs = (20, 1) if quick else (1, 3)
    both = engines()
    counting_loop = partial(workloads.loop, node=workloads.increment)
    rows = []
    # LangGraph would take minutes over the larger ones.
    for title, build, size, chosen in (
        ("{:,} Sends", ready_made_sends, 1000, both),
        ("{:,} Sends", ready_made_sends, 10_000, both[:1]),
        ("{:,} Sends", ready_made_sends, 100_000, both[:1]),
        ("chain of {:,}", workloads.chain, 500, both),
        ("chain of {:,}", workloads.chain, 10_000, both[:1]),
        ("loop of {:,} steps", counting_loop, 20_000, both[:1]),
    ):
        contenders = {engine.name: build(engine, size // shrink) for engine in chosen}
        for name, stalls in run(_measure(contenders, runs)).items():
            whole = max(stall.whole for stall in stalls)
            own = statistics.median(stall.without_collector for stall in stalls)
            judged = [f"{_MOST_STALL_SECONDS * 1000:g} ms", verdict(own <= _MOST_STALL_SECONDS)]
            row = [title.format(size // shrink), name, format_seconds(whole), format_seconds(own)]
            rows.append([*row, *judged] if name == OURS else ["", *row[1:], "", ""])
    print_table(
        ["Workload", "Engine", "Longest stall", "Engine's own", "Target", "Result"],
        rows,
        f"A stall is CPU time between two turns of a neighbouring task. The longest is over {runs} "
        "runs and includes garbage collection. The engine's own leaves that out, is the median of "
        "each run's longest, and is what the target judges.",
    )
