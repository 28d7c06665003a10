"""A wide fan-out's cost per task, and memory over many steps and many runs.

Each measurement has a new process, in which LangGraph is never imported, so the memory is ours.
"""

import gc
import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import workloads
from benchmarks.harness import check_equal, format_seconds, our_engine, print_table, run, verdict

MB = 1_000_000
_MOST_PEAK_BYTES = 500 * MB
_MOST_COST_RATIO = 2
# A leak of one pointer per step or per run would break these.
_FLAT_BYTES = MB // 2
_FLAT_BLOCKS = 1000


class Footprint(NamedTuple):
    peak_bytes: int
    blocks: int  # live allocations of the interpreter


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    # On Linux, ru_maxrss starts from the parent's peak.
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(found[1]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def footprint() -> Footprint:
    gc.collect()
    return Footprint(peak_bytes(), sys.getallocatedblocks())


async def fan_out_costs(narrow: int, wide: int) -> tuple[float, float, int]:
    """CPU per task at each width, taken in turns, and the peak memory."""
    rounds = 3
    cpu = dict.fromkeys((narrow, wide), 0.0)
    for _ in range(rounds):
        for width in cpu:
            workload = workloads.sends(our_engine(), width)
            for _ in range(wide // width):
                started = time.process_time()
                result = await workload.ainvoke()
                cpu[width] += time.process_time() - started
                check_equal({"the graph": result["log"], "a range": list(range(width))})
    return cpu[narrow] / (rounds * wide), cpu[wide] / (rounds * wide), peak_bytes()


async def over_steps(steps: int) -> list[Footprint]:
    footprints = []

    async def step(state):
        count = state["count"] + 1
        if count in (steps // 10, steps):  # from inside, while the run still holds what it holds
            footprints.append(footprint())
        return {"count": count}

    result = await workloads.loop(our_engine(), steps, step).ainvoke()
    check_equal({"the graph": result, "counting": {"count": steps}})
    return footprints


async def over_runs(runs: int) -> list[Footprint]:
    diamond = workloads.diamond(our_engine())
    footprints = []
    for done in range(1, runs + 1):
        check_equal(
            {"the graph": await diamond.ainvoke(), "counting": {"count": 2, "log": [1, 1, 1]}}
        )
        if done in (runs // 10, runs):
            footprints.append(footprint())
    return footprints


def _run_here(measure: Callable[..., Coroutine], *arguments: Any) -> Any:
    return run(measure(*arguments))


def in_new_process(measure: Callable[..., Coroutine], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_here, measure, *arguments).result()


def report(quick: bool) -> None:
    shrink = 50 if quick else 1
    narrow, wide = 10_000 // shrink, 100_000 // shrink
    narrow_cost, wide_cost, peak = in_new_process(fan_out_costs, narrow, wide)
    ratio = wide_cost / narrow_cost
    rows = [
        [f"CPU per task, {narrow:,} Sends that append", format_seconds(narrow_cost), "", ""],
        [
            f"CPU per task, {wide:,} Sends that append",
            f"{format_seconds(wide_cost)} ({ratio:.2f}x)",
            f"at most {_MOST_COST_RATIO}x",
            verdict(ratio <= _MOST_COST_RATIO),
        ],
        [
            f"peak memory of the process, {wide:,} Sends",
            f"{peak / MB:.0f} MB",
            f"under {_MOST_PEAK_BYTES // MB} MB",
            verdict(peak < _MOST_PEAK_BYTES),
        ],
    ]
    for measure, count, unit in (
        (over_steps, 1_000_000 // shrink, "steps of a loop"),
        (over_runs, 100_000 // shrink, "runs of a diamond"),
    ):
        early, late = in_new_process(measure, count)
        grown, blocks = late.peak_bytes - early.peak_bytes, late.blocks - early.blocks
        rows.append(
            [
                f"memory growth over {count:,} {unit}",
                f"{grown / MB:+.2f} MB from {early.peak_bytes / MB:.0f} MB, {blocks:+,} blocks",
                "flat",
                verdict(grown < _FLAT_BYTES and blocks < _FLAT_BLOCKS),
            ]
        )
    print_table(
        ["Measure", "bsp_async", "Target", "Result"],
        rows,
        "Growth is from a tenth of the way to the end, in peak resident memory and in live "
        f"allocations. Flat is under {_FLAT_BYTES / MB:g} MB and under {_FLAT_BLOCKS:,} blocks.",
    )
