"""A thread that appends 1 kB in each step: the bytes that it takes, and the cost of a late step."""

import random
import statistics
import time
from base64 import b64encode
from functools import partial
from typing import Annotated, TypedDict
from unittest.mock import patch

from langgraph.channels import DeltaChannel

from benchmarks import workloads
from benchmarks.checkpoints.stores import MEMORY, POSTGRES, SQLITE, Store, saved
from benchmarks.harness import (
    DELTA,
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
from benchmarks.postgres import PostgresServer
from bsp_async._journal.hook import Journal

SIZE_TARGET = 3e6
SLOWDOWN_TARGET = 2
_WINDOW = 50  # steps on either side of the one that is timed


def _extended(log: list[str], writes: list[list[str]]) -> list[str]:
    return [*log, *(text for write in writes for text in write)]


class DeltaLog(TypedDict):
    count: int
    log: Annotated[list[str], DeltaChannel(_extended)]


def appending_text(engine: Engine, steps: int, state: type = workloads.Log) -> workloads.Workload:
    noise = random.Random(0)  # random, so that no store can compress it away
    texts = [b64encode(noise.randbytes(750)).decode() for _ in range(steps)]

    async def append(state):
        return {"count": state["count"] + 1, "log": [texts[state["count"]]]}

    return workloads.loop(engine, steps, append, state)


async def sizes(server: PostgresServer, quick: bool) -> None:
    steps, rows = 20 if quick else 1000, []
    contenders = {
        OURS: (our_engine(), workloads.Log),
        LANGGRAPH: (langgraph_engine(), workloads.Log),
        DELTA: (langgraph_engine(), DeltaLog),
    }
    for kind in (SQLITE, POSTGRES):
        results, size = {}, {}
        for name, (engine, state) in contenders.items():
            store = Store(kind, server)
            async with store.saver(engine) as saver:
                call = saved(partial(appending_text, steps=steps, state=state), engine, saver)
                results[name] = await call()
            size[name] = store.size()
        check_equal(results)
        judged = [f"under {SIZE_TARGET / 1e6:g} MB", verdict(size[OURS] < SIZE_TARGET)]
        for name in contenders:
            shown = [f"{size[name] / 1e6:,.2f} MB", f"{size[name] / size[OURS]:.1f}x"]
            rows.append([kind, name, *shown, *(judged if name == OURS else ["", ""])])
    print_table(
        ["Store", "Engine", "Size", "Over ours", "Target", "Result"],
        rows,
        f"On disk after {steps:,} steps that each append 1 kB, with every checkpoint kept.",
    )


async def _saving_times(store: Store, steps: int) -> list[float]:
    """For each step, the wall time from its barrier until its checkpoint is committed."""
    times, save = [], Journal.after

    async def timed(*arguments):
        started = time.perf_counter()
        await save(*arguments)
        times.append(time.perf_counter() - started)

    async with store.saver(our_engine()) as saver:
        with patch.object(Journal, "after", timed):
            result = await saved(partial(appending_text, steps=steps), our_engine(), saver)()
    check_equal({"steps run": len(result["log"]), "steps saved": len(times) - 1})
    return times


async def late_steps(server: PostgresServer, quick: bool) -> None:
    early, late, rows = 100, 200 if quick else 10_000, []
    for kind in (MEMORY, SQLITE, POSTGRES):
        times = await _saving_times(Store(kind, server), late + _WINDOW)
        first, last = (statistics.median(times[n - _WINDOW : n + _WINDOW]) for n in (early, late))
        judged = [f"at most {SLOWDOWN_TARGET}x", verdict(last / first <= SLOWDOWN_TARGET)]
        costs = map(format_seconds, (first, last, statistics.mean(times)))
        rows.append([kind, *costs, f"{last / first:.2f}x", *judged])
    print_table(
        ["Store", f"Step {early}", f"Step {late:,}", "Mean of all", "Ratio", "Target", "Result"],
        rows,
        "The saver's share of a step that appends 1 kB: wall time from the barrier to the commit, "
        f"as the median of the {2 * _WINDOW} steps around it.",
    )
