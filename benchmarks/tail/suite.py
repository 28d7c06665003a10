"""Runs each workload on each contender, checks their results, and judges the targets."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import harness
from benchmarks.harness import LANGGRAPH, OURS, ResultsDiffer, format_seconds, percentile
from benchmarks.tail import graphs
from benchmarks.tail.load import Latency, Measured, build_and_offer
from bsp_async import HedgePolicy, Quorum

PLAIN = f"{OURS}, plain"
SEARCHES, ENOUGH = 10, 8

Contenders = dict[str, Measured]


class Workload(NamedTuple):
    title: str
    build: Callable[..., Any]
    latency: Latency
    options: dict[str, Any]
    rate: float  # runs a second, low enough to leave LangGraph about half a core idle
    runs: int
    calm: int = 0  # unmeasured runs that come first
    with_plain: bool = False


_CALLS, _SEARCHES = partial(graphs.fan_out, width=20), partial(graphs.fan_out, width=SEARCHES)
_STALE = partial(graphs.lanes, reads_log=True)
_EARLY, _HEDGE = {"speculative": True}, {"hedge": HedgePolicy()}

LANES = Workload("5 lanes of 5 nodes", graphs.lanes, graphs.lane_latency, _EARLY, 40, 100, 0, True)
HEDGED = Workload("20 calls, 1 in 100 slow", _CALLS, graphs.call_latency, _HEDGE, 55, 1000)
BROWNOUT = Workload(
    "20 calls, all slow", _CALLS, graphs.brownout_latency, _HEDGE, 55, 100, graphs.CALM_RUNS
)
SEARCH = Workload(
    "10 searches, 1 in 50 slow",
    _SEARCHES,
    graphs.search_latency,
    {"quorum": Quorum(ENOUGH)},
    100,
    1000,
)
STALE = Workload(
    "lanes, all early starts stale", _STALE, graphs.lane_latency, _EARLY, 40, 100, 0, True
)


def measure(workload: Workload, count: int) -> Contenders:
    runs, measured = range(workload.calm, workload.calm + count), {}
    for name in (OURS, PLAIN, LANGGRAPH) if workload.with_plain else (OURS, LANGGRAPH):
        engine = harness.langgraph_engine if name == LANGGRAPH else harness.our_engine
        options = workload.options if name == OURS else {}
        arguments = workload.build, engine, options, workload.latency, runs, workload.rate
        # Or one engine's full collections would walk the other's modules.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            measured[name] = process.submit(build_and_offer, *arguments).result()
    if workload is SEARCH:
        _check_subsets(measured)
    else:
        harness.check_equal({name: each.results for name, each in measured.items()})
    return measured


def _check_subsets(measured: Contenders) -> None:
    for run, result in measured[OURS].results.items():
        ours, whole = result["log"], measured[LANGGRAPH].results[run]["log"]
        if len(ours) != ENOUGH or ours != [name for name in whole if name in ours]:
            raise ResultsDiffer(f"{ours} is not {ENOUGH} of {whole}, in order")


def _rows(workload: Workload, measured: Contenders) -> Iterator[list[str]]:
    for name, each in measured.items():
        is_first = name == OURS
        yield [
            workload.title if is_first else "",
            f"{len(each.runs):,} at {workload.rate:g}/s" if is_first else "",
            f"{name}, {next(iter(workload.options))}" if is_first else name,
            *(harness.format_percentile(each.latencies, share) for share in (0.5, 0.99, 0.999)),
            f"{each.backend.extra_calls(each.runs):.1%}",
            f"{each.backend.discarded_work(each.runs):.1%}",
            f"{each.cpu_share:.0%}",
        ]


def _targets(results: dict[str, Contenders]) -> Iterator[tuple[Workload, str, str, bool]]:
    def at(workload: Workload, share: float, name: str = OURS) -> float:
        return percentile(results[workload.title][name].latencies, share)

    def extra(workload: Workload, part: slice = slice(None)) -> float:
        ours = results[workload.title][OURS]
        return ours.backend.extra_calls(ours.runs[part])

    ours, theirs = (at(LANES, 0.5, name) / graphs.CRITICAL_PATH for name in (OURS, LANGGRAPH))
    shown = f"{ours:.2f}x (LangGraph {theirs:.2f}x)"
    yield LANES, "p50 within 1.1x of the critical path", shown, ours <= 1.1

    gain = at(HEDGED, 0.99, LANGGRAPH) / at(HEDGED, 0.99)
    # Most runs meet no straggler, so a slow median means a backlog, which would flatter the ratio.
    kept_up = at(HEDGED, 0.5, LANGGRAPH) < 2 * at(HEDGED, 0.5)
    shown = f"{gain:.1f}x" + ("" if kept_up else ", but LangGraph fell behind the arrivals")
    yield HEDGED, "p99 at least 8x below LangGraph's", shown, kept_up and gain >= 8
    for workload in HEDGED, BROWNOUT:
        yield workload, "at most 10% more calls", f"{extra(workload):.1%}", extra(workload) <= 0.1

    ideal = percentile(eighth_fastest(results[SEARCH.title][OURS]), 0.99)
    ratio = at(SEARCH, 0.99) / ideal
    shown = f"{ratio:.2f}x of {format_seconds(ideal)}"
    yield SEARCH, "p99 within 1.1x of the eighth fastest search's", shown, ratio <= 1.1

    ratio = at(STALE, 0.5) / at(STALE, 0.5, PLAIN)
    yield STALE, "p50 at most 1.05x of plain BSP's", f"{ratio:.2f}x", ratio <= 1.05
    fifth = len(results[STALE.title][OURS].runs) // 5
    first, last = extra(STALE, slice(fifth)), extra(STALE, slice(-fifth, None))
    shown = f"{first:.0%} to {last:.0%}"
    has_fallen = first > 0 and last <= first / 10
    yield STALE, "extra calls fall tenfold, first fifth of runs to last", shown, has_fallen


def eighth_fastest(searches: Measured) -> list[float]:
    seconds = searches.backend.seconds
    return [sorted(seconds(run, n) for n in range(SEARCHES))[ENOUGH - 1] for run in searches.runs]


def main(quick: bool, times: int = 1, plot: Path | None = None) -> None:
    workloads = LANES, HEDGED, BROWNOUT, SEARCH, STALE
    results = {each.title: measure(each, 10 if quick else each.runs * times) for each in workloads}
    harness.print_table(
        ["Workload", "Runs", "Engine", "p50", "p99", "p99.9", "Extra calls", "Discarded", "CPU"],
        [row for each in workloads for row in _rows(each, results[each.title])],
        "Arrivals are open-loop, and each run is timed from its scheduled start. Discarded is the "
        "share of the backend's time spent on calls whose result was not used, and CPU the share "
        "of one core. Each contender has a new process that loads its engine, with the garbage "
        f"collector as Python sets it. {harness.PERCENTILE_NOTE}",
    )
    harness.print_table(
        ["Workload", "Target", "Measured", "Result"],
        [
            [w.title, target, shown, harness.verdict(met)]
            for w, target, shown, met in _targets(results)
        ],
    )
    if plot is not None:
        from benchmarks.tail.plot import draw

        labels = {LANES.title: "speculative=True", HEDGED.title: "HedgePolicy()"}
        labels[SEARCH.title] = f"Quorum({ENOUGH})"
        draw({f"{title}\n{label}": results[title] for title, label in labels.items()}, plot)
