"""What the suites share: the two engines, interleaved timing, and Markdown tables.

graphs = {engine.name: build(engine) for engine in engines()}
calls = {name: partial(graph.ainvoke, {"n": 0}) for name, graph in graphs.items()}
timings = run(compare(calls, seconds=5))
print_comparisons([Comparison("my workload", timings, target=10)])
"""

import asyncio
import gc
import importlib.metadata
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

try:
    from uvloop import new_event_loop

    LOOP_NAME = "uvloop"
except ImportError:
    from asyncio import new_event_loop

    LOOP_NAME = "asyncio's own loop"

T = TypeVar("T")

ROOT = Path(__file__).parent.parent
OURS = "bsp_async"
LANGGRAPH = "LangGraph"
DELTA = "LangGraph, DeltaChannel"

# Short enough that a noisy neighbour hits every contender alike, long enough to warm the caches.
_TURN_SECONDS = 0.05
_FEWEST_TURNS = 3


class Engine(NamedTuple):
    """The names that a graph-building function needs, so that one function serves both engines."""

    name: str
    StateGraph: Any
    Send: Any
    Command: Any
    START: str
    END: str


def our_engine() -> Engine:
    from bsp_async import END, START, Command, Send, StateGraph

    return Engine(OURS, StateGraph, Send, Command, START, END)


def langgraph_engine() -> Engine:
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Command, Send

    return Engine(LANGGRAPH, StateGraph, Send, Command, START, END)


def engines() -> list[Engine]:
    return [our_engine(), langgraph_engine()]


def version_of(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, on uvloop where the platform has it."""
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(coroutine)


@dataclass
class Timing:
    """One contender's runs, in seconds."""

    latencies: list[float] = field(default_factory=list)
    cpu: float = 0.0  # over all runs and all threads

    @property
    def cpu_per_run(self) -> float:
        return self.cpu / len(self.latencies)


class ResultsDiffer(Exception):
    """The contenders did not do the same work, so their times say nothing."""


def check_equal(results: Mapping[str, Any]) -> None:
    (first, expected), *others = results.items()
    for name, result in others:
        if result != expected:
            raise ResultsDiffer(f"{first} gave {expected!r:.300}, but {name} gave {result!r:.300}")


async def compare(
    calls: Mapping[str, Callable[[], Awaitable[Any]]], seconds: float
) -> dict[str, Timing]:
    """Time the calls in turns for about `seconds`, after a warm-up. Their results must be equal.

    The garbage collector stays on, as it is in production.
    """
    check_equal({name: await call() for name, call in calls.items()})
    gc.collect()
    timings = {name: Timing() for name in calls}
    order = list(calls)
    turn_seconds = min(_TURN_SECONDS, seconds / (_FEWEST_TURNS * len(calls)))
    deadline = time.perf_counter() + seconds
    turns = 0
    while turns < _FEWEST_TURNS or time.perf_counter() < deadline:
        started = time.perf_counter()
        check_equal({name: await _turn(calls[name], timings[name], turn_seconds) for name in order})
        # Where one run outlasts a turn, lengthen the others' turns towards it.
        turn_seconds = max(turn_seconds, (time.perf_counter() - started) / (2 * len(calls)))
        order.append(order.pop(0))
        turns += 1
    return timings


async def _turn(call: Callable[[], Awaitable[Any]], timing: Timing, seconds: float) -> Any:
    now, record = time.perf_counter, timing.latencies.append
    cpu_before = time.process_time()
    end = now() + seconds
    while True:
        started = now()
        result = await call()
        finished = now()
        record(finished - started)
        if finished >= end:
            timing.cpu += time.process_time() - cpu_before
            return result


def compare_sync(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, Timing]:
    """`compare` for plain functions. No event loop is running while they do, as in a script."""

    def awaitable(call: Callable[[], Any]) -> Callable[[], Awaitable[Any]]:
        async def without_suspending() -> Any:
            return call()

        return without_suspending

    comparison = compare({name: awaitable(call) for name, call in calls.items()}, seconds)
    try:
        comparison.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("compare() suspended, though none of its calls can")


def percentile(samples: Sequence[float], share: float) -> float:
    """The nearest-rank percentile: `share=0.99` gives p99."""
    return sorted(samples)[max(0, math.ceil(round(share * len(samples), 6)) - 1)]


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def format_percentile(samples: Sequence[float], share: float) -> str:
    """Marked as rough, or left out, as `PERCENTILE_NOTE` says."""
    slower = round((1 - share) * len(samples), 6)
    if slower < 1:
        return "n/a"
    return ("~" if slower < 10 else "") + format_seconds(percentile(samples, share))


PERCENTILE_NOTE = (
    "Percentiles are of wall time. ~ marks one with fewer than ten runs beyond it, "
    "and n/a one with too few runs to tell."
)
TIMING_HEADERS = ("Runs", "CPU per run", "p50", "p99", "p99.9")


def timing_cells(timing: Timing) -> list[str]:
    """The cells under `TIMING_HEADERS`."""
    percentiles = (format_percentile(timing.latencies, share) for share in (0.5, 0.99, 0.999))
    return [f"{len(timing.latencies):,}", format_seconds(timing.cpu_per_run), *percentiles]


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> None:
    cells = [[str(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print(f"| {' | '.join(map(str.ljust, row, widths))} |")
    print(f"\n{note}\n" if note else "", flush=True)


class Comparison(NamedTuple):
    workload: str
    timings: Mapping[str, Timing]  # of OURS and LANGGRAPH
    target: float | None = None  # the least ratio of LangGraph's CPU per run to ours


def print_comparisons(comparisons: Iterable[Comparison]) -> None:
    rows = []
    for workload, timings, target in comparisons:
        ratio = timings[LANGGRAPH].cpu_per_run / timings[OURS].cpu_per_run
        judged = ["", ""] if target is None else [f"{target:g}x", verdict(ratio >= target)]
        rows.append([workload, OURS, *timing_cells(timings[OURS]), f"{ratio:.1f}x", *judged])
        rows.append(["", LANGGRAPH, *timing_cells(timings[LANGGRAPH]), "", "", ""])
    print_table(
        ["Workload", "Engine", *TIMING_HEADERS, "Ratio", "Target", "Result"],
        rows,
        f"The ratio is LangGraph's CPU per run over ours. {PERCENTILE_NOTE}",
    )
