"""A durable run of three steps that its caller awaits, against DBOS on the same server.

As a program, one side's callers: `direct SIDE DSN CALLERS RUNS`. It prints how long each run took.
"""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

from benchmarks.harness import (
    OURS,
    check_equal,
    format_seconds,
    print_table,
    run,
    verdict,
    version_of,
)
from benchmarks.long_runs.processes import hear, launch
from benchmarks.postgres import PostgresServer

_CROWD = 50
_TARGETS = {1: 2.5, _CROWD: 10}
_DBOS = [f"{kind},{connections}" for kind in ("sync", "async") for connections in (5, 20)]

Timed = list[tuple[int, float]]  # each run's result and latency


async def _awaited(call: Callable[[int], Any], callers: int, runs: int) -> Timed:
    numbers, timed = iter(range(runs)), []

    async def caller() -> None:
        for number in numbers:
            started = time.perf_counter()
            timed.append((await call(number), time.perf_counter() - started))

    await asyncio.gather(*[caller() for _ in range(callers)])
    return timed


async def _on_threads(call: Callable[[int], int], callers: int, runs: int) -> Timed:
    def timed(number: int) -> tuple[int, float]:
        started = time.perf_counter()
        return call(number), time.perf_counter() - started

    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(timed, range(runs)))


def _ours(dsn: str) -> Callable[[int], Any]:
    from benchmarks.long_runs.worker import counts
    from bsp_async.checkpoint import PostgresSaver

    graph = counts(PostgresSaver(dsn))

    async def call(count: int) -> int:
        config = {"configurable": {"thread_id": uuid4().hex}}
        return (await graph.ainvoke({"count": count}, config, durability="sync"))["count"]

    return call


def _dbos(dsn: str, kind: str, connections: str) -> Callable[[int], Any]:
    from benchmarks.long_runs.dbos_queue import launched

    return launched(dsn, 0, is_async=kind == "async", connections=int(connections))


async def _call(side: str, dsn: str, callers: int, runs: int) -> None:
    call = _ours(dsn) if side == OURS else _dbos(dsn, *side.split(","))
    drive = _on_threads if side.startswith("sync") else _awaited
    await drive(call, callers, max(callers, runs // 10))  # connects and warms up
    started = time.perf_counter()
    timed = await drive(call, callers, runs)
    print(json.dumps([time.perf_counter() - started, timed]))


def _seconds_per_run(server: PostgresServer, side: str, callers: int, runs: int) -> float:
    """Alone, the median latency. Together, the time between one result and the next."""
    with launch("direct", side, server.create_database(), callers, runs) as process:
        while not (line := hear(process)).startswith("["):
            pass
        process.kill()
    seconds, timed = json.loads(line)
    results, latencies = zip(*timed, strict=True)
    check_equal({"The sum": list(range(3, runs + 3)), side: sorted(results)})
    return statistics.median(latencies) if callers == 1 else seconds / runs


def measure(quick: bool) -> None:
    rows = []
    with PostgresServer() as server:
        for callers, target in _TARGETS.items():
            runs, rounds = (20, 1) if quick else (200 if callers == 1 else 1000, 3)
            tried = _DBOS[:1] if quick else _DBOS
            best = min(tried, key=lambda side: _seconds_per_run(server, side, callers, runs // 2))
            found = [
                [_seconds_per_run(server, side, callers, runs) for side in (OURS, best)]
                for _ in range(rounds)
            ]
            ours, theirs = map(statistics.median, zip(*found, strict=True))
            show = format_seconds if callers == 1 else lambda seconds: f"{1 / seconds:,.0f}"
            title = "Latency, alone" if callers == 1 else f"Runs a second, {callers} callers"
            judged = [f"{theirs / ours:.1f}x", f"{target}x", verdict(theirs / ours >= target)]
            rows.append([title, show(ours), show(theirs), *judged, best.replace(",", ", ")])
    header = ["A direct run", OURS, f"DBOS {version_of('dbos')}", "Ratio", "Target", "Result"]
    print_table([*header, "DBOS's workflows and connections"], rows)


if __name__ == "__main__":
    run(_call(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
