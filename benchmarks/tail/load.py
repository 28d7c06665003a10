"""Open-loop load on a simulated backend.

Runs arrive on a fixed schedule, whether or not earlier ones have ended, and each is timed from
when it was due. So an engine that falls behind is charged for the wait.
"""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks import harness

# Seconds for a call, given its run's number, its name, and dice that are the same for every engine.
Latency = Callable[[int, Any, random.Random], float]


class Backend:
    """Sleeps for each call, and keeps count of what was asked of it."""

    def __init__(self, latency: Latency) -> None:
        self._latency = latency
        self.calls: defaultdict[int, Counter] = defaultdict(Counter)  # by run and name
        self.busy: Counter = Counter()  # seconds, by run
        self.useful: defaultdict[int, dict] = defaultdict(dict)  # of each name's last whole call

    def seconds(self, run: int, name: Any, repeat: int = 1) -> float:
        return self._latency(run, name, random.Random(f"{run} {name} {repeat}"))

    async def call(self, run: int, name: Any) -> None:
        self.calls[run][name] += 1
        started = time.perf_counter()
        try:
            await asyncio.sleep(self.seconds(run, name, self.calls[run][name]))
            self.useful[run][name] = time.perf_counter() - started
        finally:
            self.busy[run] += time.perf_counter() - started

    def extra_calls(self, runs: range) -> float:
        """Calls beyond one for each task, as a share of the tasks."""
        tasks = sum(len(self.calls[run]) for run in runs)
        return sum(self.calls[run].total() for run in runs) / tasks - 1

    def discarded_work(self, runs: range) -> float:
        """The share of the backend's time that went on calls whose result was not used."""
        useful = sum(sum(self.useful[run].values()) for run in runs)
        return max(0.0, 1 - useful / sum(self.busy[run] for run in runs))


@dataclass
class Measured:
    backend: Backend
    runs: range
    latencies: list[float] = field(default_factory=list)
    results: dict[int, Any] = field(default_factory=dict)
    cpu_share: float = 0.0


async def _offer(graph: Any, backend: Backend, runs: range, rate: float) -> Measured:
    """Poisson arrivals, numbered from 0. Those before `runs` are served but not measured."""
    measured, now = Measured(backend, runs), time.perf_counter

    async def serve(run: int, due: float) -> None:
        result = await graph.ainvoke({"run": run})
        if run in runs:
            measured.latencies.append(now() - due)
            measured.results[run] = result

    gaps, cpu = random.Random(0), time.process_time()
    started = due = now()
    async with asyncio.TaskGroup() as group:
        for run in range(runs.stop):
            due += gaps.expovariate(rate)
            while (wait := due - now()) > 0:
                await asyncio.sleep(max(wait, 0.001))
            group.create_task(serve(run, due))
        measured.cpu_share = (time.process_time() - cpu) / (now() - started)
    return measured


def build_and_offer(
    build: Callable[..., Any],
    engine: Callable[[], harness.Engine],
    options: dict[str, Any],
    latency: Latency,
    runs: range,
    rate: float,
) -> Measured:
    # Another graph warms the interpreter, so that the policies start with nothing learnt.
    harness.run(build(engine(), Backend(lambda *_: 0), options).ainvoke({"run": 0}))
    backend = Backend(latency)
    return harness.run(_offer(build(engine(), backend, options), backend, runs, rate))
