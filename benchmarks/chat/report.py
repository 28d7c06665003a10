"""Has the contenders take turns at each case, and prints the tables."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

from benchmarks.chat.conversation import CONTENDERS, DELTA
from benchmarks.chat.turns import Case, measure
from benchmarks.checkpoints.stores import POSTGRES, SQLITE, Store
from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    Timing,
    check_equal,
    format_seconds,
    print_table,
    verdict,
)
from benchmarks.postgres import PostgresServer

SHORT, LONG = Case(10), Case(2000)
CASES = [
    ("10 messages", SHORT, 4),
    ("200 messages", Case(200), 8),
    ("2,000 messages", LONG, 20),
    ("2,000, two replicas in turn", Case(2000, replicas=2), 6),
    ("2,000, never seen before", Case(2000, replicas=0), 6),
    ("50 at once, 20 messages each", Case(20, at_once=50), 7),
]
MOST_GROWTH = 3


def _cpu_per_turn(server: PostgresServer, kind: str, case: Case, quick: bool) -> dict[str, float]:
    rounds, seconds = (1, 0.001) if quick else (5, 0.5)
    if quick:
        case = case._replace(messages=min(case.messages, 20), at_once=min(case.at_once, 2))
    timings, results = {name: Timing() for name in CONTENDERS}, {}
    with ExitStack() as stack:
        pools = [ProcessPoolExecutor(1, get_context("spawn")) for _ in CONTENDERS]
        sides = dict(zip(CONTENDERS, map(stack.enter_context, pools), strict=True))
        stores = {name: Store(kind, server) for name in CONTENDERS}
        for _ in range(rounds):
            for name, side in sides.items():
                work = side.submit(measure, name, kind, stores[name].address, case, seconds)
                results[name], timing = work.result()
                timings[name].latencies += timing.latencies
                timings[name].cpu += timing.cpu
            check_equal(results)
    return {name: timing.cpu_per_run / case.at_once for name, timing in timings.items()}


def main(quick: bool) -> None:
    rows, growth = [], []
    with PostgresServer() as server:
        for kind in (SQLITE, POSTGRES):
            ours = {}
            for title, case, target in CASES:
                cpu = _cpu_per_turn(server, kind, case, quick)
                ours[case], ratio = cpu[OURS], cpu[LANGGRAPH] / cpu[OURS]
                rows.append(
                    [
                        *(kind, title, format_seconds(cpu[OURS]), format_seconds(cpu[LANGGRAPH])),
                        *(f"{ratio:.1f}x", f"{target}x", verdict(ratio >= target)),
                        *(format_seconds(cpu[DELTA]), f"{cpu[DELTA] / cpu[OURS]:.1f}x"),
                    ]
                )
            ratio = ours[LONG] / ours[SHORT]
            judged = [f"at most {MOST_GROWTH}x", verdict(ratio <= MOST_GROWTH)]
            growth.append([kind, f"{ratio:.1f}x", *judged])
    print_table(
        ["Store", "Thread", OURS, LANGGRAPH, "Ratio", "Target", "Result", "DeltaChannel", "Ratio"],
        rows,
        "CPU per turn in the caller's process, with its saver's threads and its collections. "
        "One thread is in use at a time, unless the row says otherwise. Ours are grown by real "
        "turns, and LangGraph's by one large write and three turns, which it reads faster.",
    )
    print_table(["Store", "A turn at 2,000 messages over one at 10", "Target", "Result"], growth)
