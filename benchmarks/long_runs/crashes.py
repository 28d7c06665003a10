"""Three workers share a queue while they are killed in turn and their database crashes."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.harness import print_table, run, verdict
from benchmarks.long_runs import worker
from benchmarks.long_runs.processes import kill, launch
from benchmarks.postgres import PostgresServer
from bsp_async import QueuedRun, Runner
from bsp_async.checkpoint import PostgresSaver

_WORKERS = 3
_LONGEST_WAIT = 0.3
_STUCK_SECONDS = 90  # with no node called. A run that has lost its process often waits up to 16.
_SUBMITTING_AT_ONCE = 20


@dataclass
class Report:
    runs: int = 0
    kills: int = 0
    restarts: int = 0
    reruns: int = 0  # of nodes that were in flight
    wrong_threads: list[str] = field(default_factory=list)
    out_of_order: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)

    @property
    def faults(self) -> tuple[list[str], ...]:
        return self.wrong_threads, self.out_of_order, self.unfinished


class Trial:
    def __init__(self, server: PostgresServer, dsn: str, threads: int, runs_each: int) -> None:
        self.server, self.dsn, self.runs_each = server, dsn, runs_each
        self.threads = [f"order-{n}" for n in range(threads)]
        self.report = Report(runs=threads * runs_each)
        self.calls: Counter[tuple[str, int, str]] = Counter()
        self.furthest: dict[str, tuple[int, int]] = {}
        self.submitted: list[QueuedRun] = []

    async def run(self, kills: int, restarts: int) -> Report:
        with tempfile.NamedTemporaryFile("r") as self.trace:
            self.workers = [self._launch() for _ in range(_WORKERS)]
            try:
                async with PostgresSaver(self.dsn) as saver, Runner() as self.runner:
                    self.graph = worker.orders(saver)
                    await asyncio.gather(self._submit_all(), self._harass(kills, restarts))
                    await self._check()
            finally:
                for process in self.workers:
                    kill(process)
        return self.report

    def _launch(self):
        return launch("worker", "orders", self.dsn, self.trace.name)

    async def _submit_all(self) -> None:
        places = asyncio.Semaphore(_SUBMITTING_AT_ONCE)

        async def submit(thread: str) -> None:
            config = {"configurable": {"thread_id": thread}}
            async with places:
                for number in range(self.runs_each):
                    if number == self.runs_each - 1:
                        await self.graph.asignal(config, {"signals": 1})
                    given = {"number": number, "seconds": random.uniform(0.01, _LONGEST_WAIT)}
                    for _ in range(2):  # as a client that is not sure of its first try
                        key = f"{thread}/{number}"
                        queued = await self.runner.submit(self.graph, given, config, key=key)
                    self.submitted.append(queued)

        await asyncio.gather(*map(submit, self.threads))

    async def _harass(self, kills: int, restarts: int) -> None:
        """By progress and not by the clock, or a slow machine's workers would die starting up."""
        blows = [(random.uniform(0.02, 0.95), self._kill_a_worker) for _ in range(kills)]
        blows += [((n + 0.5) / restarts, self._crash_the_server) for n in range(restarts)]
        for share, blow in sorted(blows, key=lambda item: item[0]):
            if not await self._progress_to(share):
                return
            await asyncio.to_thread(blow)
        await self._progress_to(1)

    async def _progress_to(self, share: float) -> bool:
        wanted = share * self.report.runs * len(worker.STAGES)
        last_news = time.monotonic()
        while len(self.calls) < wanted and time.monotonic() - last_news < _STUCK_SECONDS:
            await asyncio.sleep(0.01)
            if self._read_trace():
                last_news = time.monotonic()
        return len(self.calls) >= wanted

    def _kill_a_worker(self) -> None:
        place = self.report.kills % _WORKERS
        kill(self.workers[place])
        self.workers[place] = self._launch()
        self.report.kills += 1

    def _crash_the_server(self) -> None:
        self.server.restart(crash=True)
        self.report.restarts += 1

    def _read_trace(self) -> bool:
        """Judge by what the nodes did, and not only by what the store says of itself."""
        lines = self.trace.readlines()
        while lines and not lines[-1].endswith("\n"):
            lines[-1] += self.trace.readline()
        for thread, number, stage in map(str.split, lines):
            place = int(number), worker.STAGES.index(stage.replace("early", "waited"))
            if place < self.furthest.get(thread, place):
                self.report.out_of_order.append(f"{thread} {number} {stage}")
            self.furthest[thread] = max(place, self.furthest.get(thread, place))
            self.calls[thread, place[0], stage] += 1
        return bool(lines)

    async def _check(self) -> None:
        report, waiting = self.report, self.submitted
        deadline = time.monotonic() + _STUCK_SECONDS
        while waiting and time.monotonic() < deadline:
            statuses = await asyncio.gather(*[queued.status() for queued in waiting])
            waiting = [run for run, now in zip(waiting, statuses, strict=True) if now != "done"]
            await asyncio.sleep(0.05)
        report.unfinished = [f"{queued} is {await queued.status()}" for queued in waiting]
        expected = [(n, stage) for n in range(self.runs_each) for stage in worker.STAGES]
        for thread in self.threads:
            values = (await self.graph.aget_state({"configurable": {"thread_id": thread}})).values
            if (values.get("log"), values.get("signals")) != (expected, 1):
                report.wrong_threads.append(f"{thread}: {values}")
        self._read_trace()
        report.reruns = self.calls.total() - len(self.calls)


def measure(quick: bool) -> None:
    with PostgresServer() as server:
        trial = Trial(server, server.create_database(), 20 if quick else 1000, 10)
        report = run(trial.run(kills=3 if quick else 30, restarts=1 if quick else 3))
    counts = report.runs, report.kills, report.restarts, report.reruns, *map(len, report.faults)
    print_table(
        [
            *("Runs, each with a timer", "Kills", "Database crashes", "Reruns"),
            *("Wrong threads", "Out of order", "Unfinished", "Target", "Result"),
        ],
        [[*(f"{count:,}" for count in counts), "no faults", verdict(not any(report.faults))]],
        "A thread is wrong unless it has each run, each timer and its signal once, the runs in "
        "order and no timer early. A rerun is a second call of a node that was in flight.",
    )
    if any(report.faults):
        raise SystemExit("\n".join(fault for kind in report.faults for fault in kind))
