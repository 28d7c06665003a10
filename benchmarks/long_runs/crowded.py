"""A store with a million sleeping threads: what an idle worker costs, and how soon work starts."""

import asyncio
import random
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

import psutil

from benchmarks.harness import (
    check_equal,
    format_percentile,
    format_seconds,
    percentile,
    print_table,
    run,
    verdict,
)
from benchmarks.long_runs import worker
from benchmarks.long_runs.processes import working
from benchmarks.postgres import PostgresServer
from bsp_async import Runner
from bsp_async.checkpoint import PostgresSaver

IDLE_TARGET = 1.2
START_TARGET = 0.25
_A_MONTH = 30 * 24 * 3600
_RUNS_PER_SECOND = 10  # few, since a busy worker looks for work more often
_REPORTING_SECONDS = 1.5  # a session reports its counts at most once a second
# What a copy of the thread "model" has of its own, by table and column.
_NAME = "'sleeper-' || lpad(n::text, 7, '0')"
_OWN = {
    "bsp_threads": {"thread_id": _NAME},
    "bsp_checkpoints": {},
    "bsp_records": {},
    "bsp_queue": {"id": "md5(n::text)", "seq": None},
    "bsp_schedule": {"wake_at": "wake_at + n", "due_at": "due_at + n"},
}


def _on(thread: str) -> dict:
    return {"configurable": {"thread_id": thread}}


def clone(server: PostgresServer, dsn: str, count: int) -> None:
    for table, own in _OWN.items():
        names = f"SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass"
        columns = {name: name for name in server.sql(f"{names} AND attnum > 0", dsn).split()}
        columns = {k: v for k, v in (columns | own | {"thread": _NAME}).items() if v}
        server.sql(
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(columns.values())} "
            f"FROM {table}, generate_series(1, {count}) n WHERE thread = 'model'",
            dsn,
        )
    server.sql("VACUUM ANALYZE; CHECKPOINT", dsn)  # or the server would, as it is measured


async def fill(server: PostgresServer, dsn: str, count: int) -> None:
    async with PostgresSaver(dsn) as saver, Runner() as runner:
        graph = worker.alarms(saver)
        if not count:
            await saver.get_thread("none")
            return
        async with Runner() as first:
            first.watch(graph)
            model = await runner.submit(graph, {"wake_at": time.time() + _A_MONTH}, _on("model"))
            while await model.status() != "sleeping":
                await asyncio.sleep(0.01)
        clone(server, dsn, count - 1)
        states = {name: await graph.aget_state(_on(name)) for name in ("model", "sleeper-0000001")}
        check_equal({name: (s.status, s.values, s.next) for name, s in states.items()})


class Cost(NamedTuple):
    worker_cpu: float
    server_cpu: float
    statements: float
    pages: float


def _cpu(pid: int) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(psutil.Process(pid).cpu_times()[:2])
    return 0


def _cost_so_far(server: PostgresServer, dsn: str, worker_pid: int) -> Cost:
    where = f"WHERE datname = '{dsn.rpartition('/')[2]}'"
    sessions = server.sql(f"SELECT pid FROM pg_stat_activity {where} AND client_port > 0").split()
    counts = server.sql(f"SELECT xact_commit, blks_hit + blks_read FROM pg_stat_database {where}")
    server_cpu = sum(_cpu(int(pid)) for pid in sessions)
    return Cost(_cpu(worker_pid), server_cpu, *map(int, counts.split("|")))


def idle(server: PostgresServer, stores: dict[int, str], seconds: float) -> None:
    """Both at once, so that they meet the same noise."""
    with ExitStack() as stack:
        pids = {
            dsn: stack.enter_context(working("worker", "alarms", dsn)).pid
            for dsn in stores.values()
        }
        time.sleep(_REPORTING_SECONDS + seconds / 10)
        before = [_cost_so_far(server, *item) for item in pids.items()]
        time.sleep(seconds)
        after = [_cost_so_far(server, *item) for item in pids.items()]
        memory = [psutil.Process(pid).memory_info().rss for pid in pids.values()]
    none, many = (
        Cost(*((end - start) / seconds for start, end in zip(*pair, strict=True)))
        for pair in zip(before, after, strict=True)
    )

    def row(name: str, pair: list[float], show, is_judged: bool = True) -> list[str]:
        ratio = pair[1] / pair[0] if pair[0] else float("nan")
        judged = [f"at most {IDLE_TARGET}x", verdict(ratio <= IDLE_TARGET)]
        return [name, *map(show, pair), f"{ratio:.2f}x", *(judged if is_judged else ["", ""])]

    count = "{:.1f}".format
    print_table(
        ["An idle worker", *(f"{n:,} sleeping" for n in stores), "Ratio", "Target", "Result"],
        [
            row("its CPU per second", [none.worker_cpu, many.worker_cpu], format_seconds),
            row("its memory", memory, lambda size: f"{size / 1e6:.0f} MB"),
            row("the server's CPU per second", [none.server_cpu, many.server_cpu], format_seconds),
            row("transactions per second", [none.statements, many.statements], count),
            row("pages read per second", [none.pages, many.pages], count, is_judged=False),
        ],
        f"Over {seconds:g} s. The sleeping threads are copies, made in SQL, of one real thread's "
        "rows in every table. Pages are read from the cache, one for each level of an index.",
    )


async def starts(dsn: str, count: int) -> None:
    async with PostgresSaver(dsn) as saver, Runner() as runner:
        graph = worker.alarms(saver)
        await (await runner.submit(graph, {"wake_at": 0}, _on("warm-up"))).wait()

        async def submit(thread: str):
            asked_at = time.time()
            given = {"wake_at": asked_at + random.uniform(1, 2)}
            return asked_at, await runner.submit(graph, given, _on(thread))

        submissions = []
        for number in range(count):
            submissions.append(asyncio.create_task(submit(f"alarm-{number}")))
            await asyncio.sleep(random.expovariate(_RUNS_PER_SECOND))
        delays = {"a submitted run": [], "a due timer": []}
        for asked_at, queued in await asyncio.gather(*submissions):
            alarm = await queued.result()
            delays["a submitted run"].append(alarm["began_at"] - asked_at)
            delays["a due timer"].append(alarm["woke_at"] - alarm["wake_at"])
    if min(delays["a due timer"]) < 0:
        raise SystemExit("A timer fired early.")
    print_table(
        ["Time to start", "Runs", "p50", "p99", "Longest", "Target", "Result"],
        [
            [
                *(name, f"{count:,}", *(format_percentile(taken, p) for p in (0.5, 0.99))),
                *(format_seconds(max(taken)), f"p99 within {format_seconds(START_TARGET)}"),
                verdict(percentile(taken, 0.99) <= START_TARGET),
            ]
            for name, taken in delays.items()
        ],
        "From the call of `submit` in another process, or from the due time, until the node runs. "
        f"One worker on the store with the sleeping threads, and {_RUNS_PER_SECOND} runs a second "
        "at random times.",
    )


def measure(quick: bool) -> None:
    with PostgresServer() as server:
        stores = {count: server.create_database() for count in (0, 1000 if quick else 1_000_000)}
        for count, dsn in stores.items():
            run(fill(server, dsn, count))
        idle(server, stores, 2 if quick else 60)
        with working("worker", "alarms", crowded := stores[max(stores)]):
            run(starts(crowded, 10 if quick else 1000))
