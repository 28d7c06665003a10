"""CPU per run with a saver in memory, and steps per second with many threads on a real store."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

from benchmarks import workloads
from benchmarks.checkpoints.stores import MEMORY, POOL_SIZE, POSTGRES, SQLITE, Store, saved
from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    Comparison,
    compare,
    engines,
    print_comparisons,
    print_table,
    verdict,
)
from benchmarks.postgres import PostgresServer

IN_MEMORY = [
    ("think/act loop, 50 steps, in memory", workloads.think_and_act, 12),
    ("chain of 100, in memory", workloads.chain, 12),
    ("100-step routed loop that appends, in memory", workloads.appending_loop, 12),
    ("1,000 Sends, in memory", workloads.sends, 10),
]
THROUGHPUT_TARGET = 5


async def _compare(kind, server, build, seconds, wrap=lambda call: call):
    stores = {engine: Store(kind, server) for engine in engines()}
    async with AsyncExitStack() as stack:
        calls = {}
        for engine, store in stores.items():
            saver = await stack.enter_async_context(store.saver(engine))
            calls[engine.name] = wrap(saved(build, engine, saver))
        return await compare(calls, seconds)


async def in_memory(quick: bool) -> None:
    comparisons = []
    for title, build, target in IN_MEMORY:
        if quick and build is workloads.sends:
            title, build = "50 Sends, in memory", partial(build, count=50)
        timings = await _compare(MEMORY, None, build, 0.1 if quick else 4)
        comparisons.append(Comparison(title, timings, target))
    print_comparisons(comparisons)


async def concurrent_threads(server: PostgresServer, quick: bool) -> None:
    threads, steps = (10, 2) if quick else (100, 10)

    def at_once(call):
        return lambda: asyncio.gather(*[call() for _ in range(threads)])

    rows = []
    for kind in (SQLITE, POSTGRES):
        build = partial(workloads.appending_loop, laps=steps)
        timings = await _compare(kind, server, build, 0.1 if quick else 8, at_once)
        rates = {
            name: threads * steps * len(timing.latencies) / sum(timing.latencies)
            for name, timing in timings.items()
        }
        ratio = rates[OURS] / rates[LANGGRAPH]
        judged = [f"{ratio:.1f}x", f"{THROUGHPUT_TARGET}x", verdict(ratio >= THROUGHPUT_TARGET)]
        rows.append([kind, f"{rates[OURS]:,.0f}", f"{rates[LANGGRAPH]:,.0f}", *judged])
    print_table(
        ["Store", f"{OURS}, steps/s", f"{LANGGRAPH}, steps/s", "Ratio", "Target", "Result"],
        rows,
        f"{threads} concurrent threads of {steps} steps each, by wall time. Every commit reaches "
        f"the disk. Both Postgres savers have {POOL_SIZE} connections to a local server.",
    )
