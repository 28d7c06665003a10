"""Spreads requests over a pool's connections, in batches when they come faster than answers.

- A lane is one batch in flight: one statement on one connection, of changes or of loads.
- A thread is in at most one batch of changes at a time, so a later change cannot overtake it.
- Renewals and queries wait for no batch, so that a backlog of writes does not cost a lease.
- A batch that is refused is tried again job by job, so that one bad request fails no other.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Coroutine
from typing import Any

from ..._types.errors import CheckpointError
from .._jobs import Job, answer, failures
from .._requests import Load, Query, weight
from .faults import Unreachable
from .sender import Sender

_BATCH_JOBS = 128
_BATCH_BYTES = 8 * 2**20
# A new batch waits this long for one in flight to return before it takes another connection:
# under load, a few large statements cost far less than many small ones.
_PATIENCE = 0.02
_EAGER_LANES = 2


class Lanes:
    """`submit` may be called from any thread. All else runs on `loop`."""

    def __init__(self, sender: Sender, loop: asyncio.AbstractEventLoop) -> None:
        self._sender, self._connections, self.loop = sender, sender.database.connections, loop
        self._inbox: deque[Job] = deque()
        self._woken = False
        self._changes: list[Job] = []
        self._loads: list[Job] = []
        self._changing: set[str] = set()  # threads with a change in flight; later ones wait for it
        self._batches = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    def submit(self, request: Any) -> asyncio.Future[Any]:
        job = Job(request)
        self._inbox.append(job)
        if not self._woken:
            self._woken = True
            self.loop.call_soon_threadsafe(self._dispatch)
        return job.future

    async def drain(self) -> None:
        """Finish all that was submitted, and close the connections that are ours."""
        self._dispatch()
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._connections.close()

    def _dispatch(self, overdue: bool = False) -> None:
        self._woken = False
        while self._inbox:
            job = self._inbox.popleft()
            if type(job.request) in (Query, list):  # a list is the renewal of leases
                self._start(self._serve([job]))
            else:
                (self._loads if type(job.request) is Load else self._changes).append(job)
        while (self._changes or self._loads) and self._batches < self._connections.size:
            full = max(len(self._changes), len(self._loads)) >= _BATCH_JOBS
            if self._batches >= _EAGER_LANES and not (overdue or full):
                self._timer = self._timer or self.loop.call_later(_PATIENCE, self._lose_patience)
                return
            if not (batch := self._next_batch()):
                return
            self._batches += 1
            self._start(self._serve_batch(batch))

    def _lose_patience(self) -> None:
        self._timer = None
        self._dispatch(overdue=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _next_batch(self) -> list[Job]:
        loads_first = (
            self._loads and self._changes and self._loads[0].asked < self._changes[0].asked
        )
        if not loads_first and (batch := self._next_changes()):
            return batch
        batch, self._loads = self._loads[:_BATCH_JOBS], self._loads[_BATCH_JOBS:]
        return batch

    def _next_changes(self) -> list[Job]:
        batch: list[Job] = []
        left: list[Job] = []
        size = 0
        for position, job in enumerate(self._changes):
            if len(batch) == _BATCH_JOBS or size > _BATCH_BYTES:
                left += self._changes[position:]
                break
            if job.request.thread in self._changing:
                left.append(job)
            else:
                batch.append(job)
                size += weight(job.request)
        self._changes = left
        self._changing.update(job.request.thread for job in batch)
        return batch

    async def _serve_batch(self, jobs: list[Job]) -> None:
        try:
            await self._serve(jobs)
        finally:
            self._batches -= 1
            if type(jobs[0].request) is not Load:
                self._changing.difference_update(job.request.thread for job in jobs)
        self._dispatch()

    async def _serve(self, jobs: list[Job]) -> None:
        requests = [job.request for job in jobs]
        try:
            results = await self._sender.send(requests, jobs[-1].asked)
        except CheckpointError as error:
            if len(jobs) > 1 and not isinstance(error, Unreachable):
                for job in jobs:  # alone, so that one thread's bad request fails no other's
                    job.asked = time.monotonic()
                    await self._serve([job])
                return
            results = failures(jobs, str(error), error.__cause__)
        except asyncio.CancelledError:
            answer(jobs, failures(jobs, "The event loop of the saver's pool is closing.", None))
            raise
        answer(jobs, results)
