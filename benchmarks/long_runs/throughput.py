"""Queued runs of three steps, against DBOS's queue on the same server.

Each side has a client process that submits every run, and then a worker process that does them.
Both commit each submission and each step to the disk before they go on.
"""

import asyncio
import importlib.util
import itertools
import json
import statistics
import time
from typing import NamedTuple

import asyncpg

from benchmarks.harness import OURS, check_equal, print_table, run, verdict, version_of
from benchmarks.long_runs.processes import hear, launch, working
from benchmarks.postgres import PostgresServer

TARGET = 5
_ROUNDS = 3
# DBOS's settings are tried one at a time, each beside the best of those before it. The first of
# each won on a quiet machine. Noise can mislead the search, so those are always measured too.
_CHOICES = {
    "is_async": (False, True),
    "at_once": (128, 32, None),
    "poll": (0.1, 0.01),
    "connections": (5, 20),
    "callers": (16, 4, 64),
}
_USUAL = {name: values[0] for name, values in _CHOICES.items()}


class Side(NamedTuple):
    client: tuple[str, ...]
    worker: tuple[str, ...]
    unfinished: str  # a query
    settings: tuple[str, ...] = ()


class Rates(NamedTuple):
    """In runs per second."""

    submitting: float
    running: float
    both: float


_OURS = Side(
    ("our_queue",), ("worker", "counts"), "SELECT FROM bsp_queue WHERE state <> 'done' LIMIT 1"
)


def _dbos(settings: dict) -> Side:
    unfinished = "SELECT FROM dbos.workflow_status WHERE status <> 'SUCCESS' LIMIT 1"
    return Side(
        ("dbos_queue", "submit"), ("dbos_queue", "work"), unfinished, (json.dumps(settings),)
    )


async def rates_of(side: Side, server: PostgresServer, runs: int) -> Rates:
    dsn = server.create_database()
    arguments, db = (dsn, runs, *side.settings), await asyncpg.connect(dsn)
    with launch(*side.client, *arguments) as client:
        try:
            submitting = float(hear(client))
            with working(*side.worker, *arguments) as worker:
                first_step, _ = float(hear(worker)), hear(worker)
                while await db.fetch(side.unfinished):
                    await asyncio.sleep(0.005)
                running = time.time() - first_step
            client.stdin.close()
            results = json.loads(hear(client))
        finally:
            client.kill()
            await db.close()
    check_equal({"The sum": [number + 3 for number in range(runs)], side.client[0]: results})
    server.sql(f"DROP DATABASE {dsn.rpartition('/')[2]} WITH (FORCE)")  # or it would be vacuumed
    return Rates(runs / submitting, runs / running, runs / (submitting + running))


async def best_for_dbos(server: PostgresServer, runs: int, quick: bool) -> dict:
    best, best_rates = _USUAL, await rates_of(_dbos(_USUAL), server, runs)
    for name, values in () if quick else _CHOICES.items():
        rate = "submitting" if name == "callers" else "running"
        for value in values[1:]:
            rates = await rates_of(_dbos(tried := best | {name: value}), server, runs)
            if getattr(rates, rate) > getattr(best_rates, rate):
                best, best_rates = tried, rates
    return best


def _describe(settings: dict) -> str:
    return (
        f"{'async' if settings['is_async'] else 'sync'} workflows, "
        f"`worker_concurrency={settings['at_once']}`, `polling_interval_sec={settings['poll']}`, "
        f"{settings['connections']} connections and {settings['callers']} submitting threads"
    )


async def _compare(server: PostgresServer, quick: bool) -> None:
    runs, rounds = (50, 1) if quick else (3000, _ROUNDS)
    tried = {
        _describe(each): each for each in (_USUAL, await best_for_dbos(server, runs // 5, quick))
    }
    sides = {OURS: _OURS, **{name: _dbos(settings) for name, settings in tried.items()}}
    found = {name: [] for name in sides}
    for _, name in itertools.product(range(rounds), sides):
        found[name].append(await rates_of(sides[name], server, runs))
    medians = {
        name: Rates(*map(statistics.median, zip(*rates, strict=True)))
        for name, rates in found.items()
    }
    fastest = max(tried, key=lambda name: medians[name].both)
    ours, theirs = medians[OURS], medians[fastest]
    rows = []
    for name, our, their in zip(Rates._fields, ours, theirs, strict=True):
        judged = (
            ["", ""] if name == "submitting" else [f"{TARGET}x", verdict(our / their >= TARGET)]
        )
        rows.append([name, f"{our:,.0f}", f"{their:,.0f}", f"{our / their:.1f}x", *judged])
    print_table(
        ["Runs per second", OURS, f"DBOS {version_of('dbos')}", "Ratio", "Target", "Result"],
        rows,
        f"The median of {rounds} rounds of {runs:,} runs. Ours has its default settings. DBOS has "
        f"the fastest of those tried: {fastest}.",
    )


def measure(quick: bool) -> None:
    if importlib.util.find_spec("dbos") is None:
        raise ModuleNotFoundError("No module named 'dbos'")
    with PostgresServer() as server:
        run(_compare(server, quick))
