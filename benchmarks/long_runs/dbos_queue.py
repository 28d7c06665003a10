"""DBOS's side of the throughput benchmark, as a program: `dbos_queue ROLE DSN RUNS SETTINGS`.

Its client and its worker print what ours do. With no Conductor key and no export of telemetry, it
talks only to the database.
"""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dbos import DBOS, DBOSClient

from benchmarks.harness import run
from benchmarks.long_runs.worker import Progress

_APP = {"name": "counts", "application_version": "1", "enable_otlp": False, "log_level": "ERROR"}


def launched(dsn: str, runs: int, *, is_async: bool, connections: int) -> Callable[[int], Any]:
    """The workflow."""
    DBOS(config={**_APP, "system_database_url": dsn, "sys_db_pool_size": connections})
    progress = Progress(3 * runs)
    if is_async:

        @DBOS.step()
        async def step(count: int) -> int:
            return progress.step(count)

        @DBOS.workflow(name="counts")
        async def counts(count: int) -> int:
            return await step(await step(await step(count)))
    else:

        @DBOS.step()
        def step(count: int) -> int:
            return progress.step(count)

        @DBOS.workflow(name="counts")
        def counts(count: int) -> int:
            return step(step(step(count)))

    DBOS.launch()
    return counts


def submit(dsn: str, runs: int, settings: dict) -> None:
    DBOS(config={**_APP, "system_database_url": dsn})
    DBOS.launch()  # makes the tables
    DBOS.destroy()
    callers = settings["callers"]
    client = DBOSClient(
        system_database_url=dsn, system_database_pool_size=callers, application_name="counts"
    )
    options = {"queue_name": "counts", "workflow_name": "counts", "app_version": "1"}
    with ThreadPoolExecutor(callers) as pool:
        started = time.perf_counter()
        queued = list(pool.map(lambda number: client.enqueue(options, number), range(runs)))
        print(time.perf_counter() - started)
    sys.stdin.read()
    print(json.dumps([handle.get_result() for handle in queued]))


async def work(dsn: str, runs: int, settings: dict) -> None:
    """On the same kind of event loop as ours."""
    launched(dsn, runs, is_async=settings["is_async"], connections=settings["connections"])
    print("ready")
    await DBOS.register_queue_async(
        "counts", worker_concurrency=settings["at_once"], polling_interval_sec=settings["poll"]
    )
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    role, *arguments = sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])
    submit(*arguments) if role == "submit" else run(work(*arguments))
