"""Our side of the throughput benchmark. As a program, a client: `our_queue DSN RUNS`.

It prints how long it took to submit the runs, and once its input closes, their results.
"""

import asyncio
import json
import sys
import time

from benchmarks.harness import run
from benchmarks.long_runs import worker
from bsp_async import Runner
from bsp_async.checkpoint import PostgresSaver

CALLERS = 64


async def _submit(dsn: str, runs: int) -> None:
    async with PostgresSaver(dsn) as saver, Runner() as runner:
        graph, numbers, queued = worker.counts(saver), iter(range(runs)), {}

        async def call() -> None:
            for number in numbers:
                config = {"configurable": {"thread_id": str(number)}}
                queued[number] = await runner.submit(graph, {"count": number}, config)

        await saver.get_thread("none")  # makes the tables
        started = time.perf_counter()
        await asyncio.gather(*[call() for _ in range(CALLERS)])
        print(time.perf_counter() - started)
        await asyncio.to_thread(sys.stdin.read)
        results = await asyncio.gather(*[queued[number].result() for number in range(runs)])
        print(json.dumps([result["count"] for result in results]))


if __name__ == "__main__":
    run(_submit(sys.argv[1], int(sys.argv[2])))
