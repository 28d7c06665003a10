"""CPU-bound tasks on two workers: through a graph, and through the bare pool or cluster."""

import asyncio
import gc
import logging
import multiprocessing
import operator
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict

from benchmarks.harness import (
    Engine,
    check_equal,
    format_seconds,
    langgraph_engine,
    our_engine,
    print_table,
    run,
    verdict,
)
from bsp_async.executors import DaskExecutor, ProcessExecutor

_WORKERS = 2
_TASK_SECONDS = 0.05
_MOST_STALL_SECONDS = 0.02
_TICK = 0.002

Contender = Callable[[], Awaitable[list[int]]]


class Results(TypedDict):
    results: Annotated[list[int], operator.add]


class Measured(NamedTuple):
    seconds: float
    stall: float
    cpu: float  # of this process, which also holds the local cluster's scheduler


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """A client of a cluster on 127.0.0.1 alone. Dask's defaults would bind every interface."""
    import dask
    from distributed import Client, LocalCluster

    no_routes = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}
    with (
        dask.config.set(no_routes),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            scheduler_port=0,
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def burn(seconds: float, item: int) -> int:
    """Hold the GIL for that much CPU time, however busy the machine is."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))
    return item * item


def node(seconds: float, item: int) -> dict[str, list[int]]:
    return {"results": [burn(seconds, item)]}


def graph(engine: Engine, count: int, seconds: float, **options: Any) -> Contender:
    builder = engine.StateGraph(Results)
    builder.add_node("work", partial(node, seconds), **options)
    sends = [engine.Send("work", item) for item in range(count)]
    compiled = builder.add_conditional_edges(engine.START, lambda _: sends, ["work"]).compile()

    async def call() -> list[int]:
        return (await compiled.ainvoke({"results": []}))["results"]

    return call


def contenders(count: int, seconds: float, pools: tuple[Any, Any, Any]) -> dict[str, Contender]:
    bare, ours, client = pools
    work, items = partial(burn, seconds), range(count)
    return {
        "bare ProcessPoolExecutor": partial(asyncio.to_thread, lambda: list(bare.map(work, items))),
        "ProcessExecutor": graph(our_engine(), count, seconds, executor=ours),
        "bare client.map": partial(
            asyncio.to_thread, lambda: client.gather(client.map(work, items, pure=False))
        ),
        "DaskExecutor": graph(our_engine(), count, seconds, executor=DaskExecutor(client)),
    }


async def measure(call: Contender) -> tuple[Measured, list[int]]:
    """A stall is how late a timer fires, so it includes every wait for the GIL or for a core."""
    gc.collect()  # of what the other contenders left. The collector stays on.
    started, cpu, stall = time.perf_counter(), time.process_time(), 0.0
    running = asyncio.ensure_future(call())
    while not running.done():
        before = time.perf_counter()
        await asyncio.wait([running], timeout=_TICK)
        stall = max(stall, time.perf_counter() - before - _TICK)
    seconds = time.perf_counter() - started
    return Measured(seconds, stall, time.process_time() - cpu), running.result()


async def measure_all(calls: dict[str, Contender], rounds: int) -> dict[str, Measured]:
    found: dict[str, list[Measured]] = {name: [] for name in calls}
    for _ in range(rounds):
        results = {}
        for name, call in calls.items():
            measured, results[name] = await measure(call)
            found[name].append(measured)
        check_equal(results)
    return {
        name: Measured(
            statistics.median(m.seconds for m in runs),
            max(m.stall for m in runs),
            statistics.median(m.cpu for m in runs),
        )
        for name, runs in found.items()
    }


def report_speed_up(count: int, rounds: int, pools: tuple[Any, Any, Any]) -> None:
    measured = run(measure_all(contenders(count, _TASK_SECONDS, pools), rounds))
    peer = {"LangGraph (threads)": graph(langgraph_engine(), count, _TASK_SECONDS)}
    peer["no executor (threads)"] = graph(our_engine(), count, _TASK_SECONDS)
    measured |= run(measure_all(peer, 1))
    targets = {
        "ProcessExecutor": ("bare ProcessPoolExecutor", 0.9),
        "DaskExecutor": ("bare client.map", 0.85),
    }
    rows = []
    for name, (seconds, stall, _) in measured.items():
        judged, stalled = ["", "", ""], ["", ""]
        if name in targets:
            bare, target = targets[name]
            share = measured[bare].seconds / seconds
            judged = [f"{share:.0%}", f"{target:.0%}", verdict(share >= target)]
            stalled = [f"{_MOST_STALL_SECONDS * 1000:g} ms", verdict(stall <= _MOST_STALL_SECONDS)]
        speed_up = f"{count * _TASK_SECONDS / seconds:.2f}x"
        rows.append([name, format_seconds(seconds), speed_up, *judged, format_seconds(stall)])
        rows[-1] += stalled
    judging = ["Target", "Result"]
    print_table(
        ["Run on", "Time", "Speed-up", "Of bare", *judging, "Longest stall", *judging],
        rows,
        f"{count} tasks of {_TASK_SECONDS * 1000:g} ms of CPU each, on {_WORKERS} warm workers. "
        "Speed-up is their total CPU time over the wall time. A stall is how late a timer fires "
        "on the caller's loop, in wall time.",
    )


def report_cost(count: int, pools: tuple[Any, Any, Any]) -> None:
    measured = run(measure_all(contenders(count, 0, pools), 3))
    print_table(
        ["Run on", "Wall time per task", "Caller's CPU per task"],
        [
            [name, format_seconds(seconds / count), format_seconds(cpu / count)]
            for name, (seconds, _, cpu) in measured.items()
        ],
        f"{count} tasks that do nothing. With Dask, the caller's process also runs the scheduler.",
    )


def main(quick: bool) -> None:
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(_WORKERS, mp_context=spawn) as bare,
        ProcessExecutor(_WORKERS) as ours,
        local_cluster(_WORKERS) as client,
    ):
        pools = bare, ours, client
        run(measure_all(contenders(2 * _WORKERS, _TASK_SECONDS, pools), 1))  # warm every worker
        report_speed_up(*((10, 1) if quick else (200, 2)), pools)
        report_cost(20 if quick else 300, pools)
