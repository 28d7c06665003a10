"""Lowers each contender's rate until its p99 is in time, and prints the tables."""

import asyncio
import math
from contextlib import AsyncExitStack
from importlib.util import find_spec
from time import perf_counter
from typing import NamedTuple

from benchmarks.harness import (
    DELTA,
    LANGGRAPH,
    OURS,
    PERCENTILE_NOTE,
    TIMING_HEADERS,
    Timing,
    format_seconds,
    print_table,
    timing_cells,
    verdict,
)
from benchmarks.postgres import PostgresServer
from benchmarks.service.script import MODEL_SECONDS, TOKENS
from benchmarks.service.users import LONGEST, SHORTEST, Users

P99_LIMIT = MODEL_SECONDS + 0.100
TARGET = 4
_STEP_DOWN = 0.85
_LONGEST_IDLE = 0.005
_WARM_UP_WIDTH = 4


class Plan(NamedTuple):
    users: int
    samples: int  # at the rate that is reported
    spell: float  # seconds of load, before it is the next contender's turn
    patience: float  # seconds of spells, after which a contender keeps its rate, in time or not


FULL, QUICK = Plan(100, 1000, 2.0, 60), Plan(8, 10, 0.2, 0)


class Search:
    """Starts at all that one core can do. Drops a rate once too many requests have been late."""

    def __init__(self, users: Users, plan: Plan) -> None:
        self._users, self._plan, self._seconds_left = users, plan, plan.patience
        self.rate, self.timing = 0.0, Timing()

    async def warm_up(self) -> None:
        count, load = self._plan.users, self._users.load
        for _ in range(2):
            _, cpu = await self._users.checked(load.burst(count, _WARM_UP_WIDTH))
        self.rate = count / cpu

    async def go_on(self) -> None:
        if not self.is_in_time and self._seconds_left > 0:
            self.rate, self.timing = self.rate * _STEP_DOWN, Timing()
        started = perf_counter()
        offer = self._users.load.offer(self.rate, self._plan.spell, _LONGEST_IDLE)
        trial, cpu = await self._users.checked(offer)
        self.timing.latencies += trial.accepted + [math.inf] * (trial.shed + trial.unsent)
        self.timing.cpu += cpu
        self._seconds_left -= perf_counter() - started

    @property
    def is_in_time(self) -> bool:
        """So far. With all its samples, this says that its p99 is within the limit."""
        latencies = self.timing.latencies
        late = sum(latency > P99_LIMIT for latency in latencies)
        return 100 * late <= max(len(latencies), self._plan.samples)

    @property
    def is_over(self) -> bool:
        has_samples = len(self.timing.latencies) >= self._plan.samples
        return has_samples and (self.is_in_time or self._seconds_left <= 0)


async def report(postgres: PostgresServer, quick: bool) -> None:
    plan = QUICK if quick else FULL
    users = {name: Users(name, plan.users) for name in (OURS, LANGGRAPH, DELTA)}
    searches = {name: Search(users[name], plan) for name in users}
    async with AsyncExitStack() as stack:
        async with asyncio.TaskGroup() as starting:
            for some in users.values():
                served = some.served(postgres.create_database())
                starting.create_task(stack.enter_async_context(served))
        for search in searches.values():
            await search.warm_up()
        while going := [search for search in searches.values() if not search.is_over]:
            for search in going:  # in turns, so that a noisy spell hits them all
                await search.go_on()
    _print_rates(searches)
    _print_ratios(searches)


def _print_rates(searches: dict[str, Search]) -> None:
    rows = []
    for name, search in searches.items():
        rate = f"{'' if search.is_in_time else 'under '}{search.rate:.1f}"
        rows.append([name, rate, *timing_cells(search.timing)])
    print_table(
        ["Engine", "Highest requests/s", *TIMING_HEADERS],
        rows,
        f"A chat turn on Postgres, in a thread of {SHORTEST} to {LONGEST} messages, behind FastAPI "
        f"on one uvicorn process with {'httptools' if find_spec('httptools') else 'h11'}. The "
        f"model takes {format_seconds(MODEL_SECONDS)} and streams {TOKENS} tokens. The highest "
        f"rate has a p99 within {format_seconds(P99_LIMIT)}, to the response's end. Rates are "
        f'tried in steps of {1 - _STEP_DOWN:.0%}, and "under" marks a search that ran out of time. '
        f"{PERCENTILE_NOTE}",
    )


def _print_ratios(searches: dict[str, Search]) -> None:
    ours, rows = searches[OURS], []
    for name in (LANGGRAPH, DELTA):
        peer = searches[name]
        ratio = ours.rate / peer.rate
        if ours.is_in_time:
            shown = f"{'' if peer.is_in_time else 'over '}{ratio:.1f}x"
        else:
            shown = f"under {ratio:.1f}x" if peer.is_in_time else "n/a"
        rows.append([name, shown, f"{TARGET}x", verdict(ours.is_in_time and ratio >= TARGET)])
    print_table([f"{OURS}'s rate over that of", "Ratio", "Target", "Result"], rows)
