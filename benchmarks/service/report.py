"""Finds each contender's highest rate, then loads them all at one rate, and prints the tables."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.util import find_spec
from typing import TypeVar

from benchmarks.harness import (
    DELTA,
    LANGGRAPH,
    OURS,
    PERCENTILE_NOTE,
    TIMING_HEADERS,
    format_percentile,
    format_seconds,
    print_table,
    timing_cells,
    verdict,
)
from benchmarks.postgres import PostgresServer
from benchmarks.service.script import DEFAULT, FROZEN, MODEL_SECONDS, TOKENS
from benchmarks.service.search import LONGEST_IDLE, P99_LIMIT, STEP, Plan, Search, Steady
from benchmarks.service.users import LONGEST, SHORTEST, Users

TARGET = 4
FULL, QUICK = Plan(100, 2.0, 8, 1000, 10_000), Plan(8, 0.2, 30, 10, 10)

Kind = TypeVar("Kind", bound=Steady)


@asynccontextmanager
async def _warmed_up(
    kind: type[Kind], names: Sequence[str], heap: str, postgres: PostgresServer, plan: Plan
) -> AsyncIterator[dict[str, Kind]]:
    users = {name: Users(name, plan.users) for name in names}
    async with AsyncExitStack() as stack:
        async with asyncio.TaskGroup() as starting:
            for some in users.values():
                served = some.served(postgres.create_database(), heap)
                starting.create_task(stack.enter_async_context(served))
        loads = {name: kind(users[name], plan) for name in names}
        for load in loads.values():
            await load.warm_up()
        yield loads


async def _take_turns(loads: Iterable[Steady]) -> None:
    while going := [load for load in loads if not load.is_over]:
        for load in going:
            await load.go_on()


async def report(postgres: PostgresServer, quick: bool) -> None:
    plan, found = QUICK if quick else FULL, {}
    for heap in (DEFAULT, FROZEN):
        async with _warmed_up(Search, (OURS, LANGGRAPH, DELTA), heap, postgres, plan) as searches:
            await _take_turns(searches.values())
        found[heap] = searches
    _print_rates(found)
    _print_ratios(found)
    async with _warmed_up(Steady, (OURS, LANGGRAPH), DEFAULT, postgres, plan) as loads:
        loads[OURS].rate = loads[LANGGRAPH].rate = loads[LANGGRAPH].rate / 2
        await _take_turns(loads.values())
    print_table(
        ["Engine", "Requests/s", *TIMING_HEADERS],
        [[name, f"{load.rate:.1f}", *timing_cells(load.timing)] for name, load in loads.items()],
        f"With the default heap, at half of what one core can do on LangGraph. {PERCENTILE_NOTE}",
    )


def _print_rates(found: dict[str, dict[str, Search]]) -> None:
    rows = []
    for heap, searches in found.items():
        for name, search in searches.items():
            cells = [f"under {search.rate:g}", "", ""]
            if search.is_in_time:
                times = (format_percentile(search.timing.latencies, share) for share in (0.5, 0.99))
                cells = [f"{search.rate:.1f}", *times]
            rows.append([heap if name == OURS else "", name, *cells])
    print_table(
        ["Heap", "Engine", "Highest requests/s", "p50", "p99"],
        rows,
        f"A chat turn on Postgres, in a thread of {SHORTEST} to {LONGEST} messages, behind FastAPI "
        f"on one uvicorn process with {'httptools' if find_spec('httptools') else 'h11'}. The "
        f"model takes {format_seconds(MODEL_SECONDS)} and streams {TOKENS} tokens. The highest "
        f"rate has a p99 within {format_seconds(P99_LIMIT)}, to the response's end. Rates fall in "
        f'steps of {1 - 1 / STEP:.0%}, and "under" marks a search that found none. A frozen '
        "server calls `gc.freeze()` once, as it starts. In both tables the load comes in spells "
        "that each start with no queue, and a rate holds while a request is in flight: time "
        f"with none is cut to {format_seconds(LONGEST_IDLE)}.",
    )


def _print_ratios(found: dict[str, dict[str, Search]]) -> None:
    rows = []
    for heap, searches in found.items():
        for name in (LANGGRAPH, DELTA):
            ours, peer = searches[OURS], searches[name]
            ratio = ours.rate / peer.rate
            if ours.is_in_time:
                shown = f"{'' if peer.is_in_time else 'over '}{ratio:.1f}x"
            else:
                shown = f"under {ratio:.1f}x" if peer.is_in_time else "n/a"
            is_met = ours.is_in_time and ratio >= TARGET
            is_open = ours.is_in_time and not (peer.is_in_time or is_met)
            judged = [f"{TARGET}x", "undecided" if is_open else verdict(is_met)]
            rows.append([heap, name, shown, *(judged if heap == DEFAULT else ["", ""])])
    print_table(["Heap", f"{OURS}'s rate over that of", "Ratio", "Target", "Result"], rows)
