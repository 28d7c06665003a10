"""The worker threads of sync nodes.

They are our own, and not anyio's or the host's, for two reasons. Sync nodes must neither wait for
the host's pool nor fill it. And a worker that waits on a child graph, or has tasks pending, must
give up its place under the limit, or nested work could deadlock.

A thread that is blocked in `invoke` takes the place of a worker for the nodes that run alone, so
that what is bound to it works there: a `sqlite3` connection, a thread-local.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

from .._types.policies import positive_int
from .queueing import QUEUE_WATCHER
from .scope import Scope, call_on

_LIMIT_VARIABLE = "BSP_ASYNC_MAX_THREADS"
_IDLE_SECONDS = 30
_DEEPEST = 8  # nodes on one thread's stack, each of which has called a graph


class _ThisThread(threading.local):
    jobs = 0  # that it is in the middle of


_this_thread = _ThisThread()


class Job:
    """One call on a thread, which runs and reports it. The rest belongs to the event loop."""

    _on_start: Callable[[], None] | None = None
    _is_unwanted = _is_given_up = False

    def __init__(self, fn: Callable[[], Any], scope: Scope | None = None) -> None:
        self._fn = fn
        self._context = copy_context()
        self._loop = asyncio.get_running_loop()
        self._claim = threading.Lock()
        self._ended: asyncio.Future[None] | None = None
        self._is_done = False
        self._on_end: Callable[[], None] | None = None
        self._value: Any = None
        self._error: BaseException | None = None
        if (caller := WAITING.get()) is not None and caller.serves(scope):
            caller.take(self)
        else:
            self._submit()

    def _submit(self) -> None:
        _pool.submit(self)

    def waits_for(self, cause: str) -> None:
        if (watcher := QUEUE_WATCHER.get()) is not None:
            since = perf_counter()
            self._on_start = lambda: watcher(cause, since, perf_counter())

    def run(self, place: _Place | None = None) -> None:
        if self._claim.acquire(blocking=False):
            if self._on_start is not None:
                self._on_start()
            if place is not None:
                self._context.run(_PLACE.set, place)
            _this_thread.jobs += 1
            try:
                self._value = self._context.run(self._fn)
            except BaseException as error:
                self._error = error
            finally:
                _this_thread.jobs -= 1

    def raise_interruption(self) -> None:
        """What a signal raised in the call is meant for the code that this thread came from."""
        if isinstance(self._error, KeyboardInterrupt | SystemExit):
            raise self._error

    def give_up(self) -> None:
        """In place of `report`, when its run is being cancelled."""
        call_on(self._loop, self._given_up)

    def _given_up(self) -> None:
        self._is_given_up = True
        if self._is_unwanted and not self._is_done:  # the cancellation came first, and waits
            self._error = asyncio.CancelledError()
            self._end()

    def report(self) -> None:
        call_on(self._loop, self._end)

    def when_done(self, callback: Callable[[], None]) -> None:
        if self._is_done:
            callback()
        else:
            self._on_end = callback

    def _end(self) -> None:
        self._is_done = True
        if self._on_end is not None:
            self._on_end()
        if self._ended is not None and not self._ended.done():
            self._ended.set_result(None)

    def withdraw(self) -> bool:
        """Keep the call from starting. False if it has started."""
        self._is_unwanted = True
        return self._is_given_up or self._claim.acquire(blocking=False)

    def abandon(self) -> None:
        if self._ended is not None:
            self._ended.cancel()

    async def result(self) -> Any:
        """May be awaited again after a cancellation."""
        if not self._is_done:
            self._ended = self._loop.create_future()
            await self._ended
        if self._error is not None:
            raise self._error
        return self._value

    def let_go(self) -> None:
        """Once its result has been taken. All three can lead back to the job, in a cycle."""
        if self._is_done:
            self._error = None
            del self._fn, self._context


class WaitingThread:
    """A sync caller, which makes calls for its run while it waits for it."""

    scope: Scope | None = (
        None  # the run's. A task with a sibling, a timeout or a hedge has its own.
    )
    is_waiting = False  # set and read on the loop

    def __init__(self) -> None:
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()

    def waits_for(self, scope: Scope) -> None:
        self.scope = self.scope or scope  # the first run to start, and not those that it starts

    def serves(self, scope: Scope | None) -> bool:
        return self.is_waiting and scope is not None and scope is self.scope

    def take(self, job: Job) -> None:
        self._inbox.put(job)

    def release(self) -> None:
        self.is_waiting = False
        self._inbox.put(None)

    def next_job(self) -> Job | None:
        """None once it is released."""
        with not_counted():
            while True:
                # In rounds: a Ctrl-C that lands on another thread, or on Windows, ends no wait.
                with suppress(Empty):
                    return self._inbox.get(timeout=0.1)


WAITING: ContextVar[WaitingThread | None] = ContextVar("bsp_async.waiting", default=None)


def has_stack_for_a_job() -> bool:
    return _this_thread.jobs < _DEEPEST


class _Place:
    """One job's place under the limit. It is taken while the job has no reason to do without."""

    __slots__ = ("pool", "reasons")

    def __init__(self, pool: _Pool) -> None:
        self.pool, self.reasons = pool, 0


# For the threads that a job starts itself, and waits for.
_PLACE: ContextVar[_Place | None] = ContextVar("bsp_async.place", default=None)


class _Worker(threading.Thread):
    place: _Place

    def __init__(self, pool: _Pool, job: Job) -> None:
        super().__init__(name="bsp_async worker", daemon=True)
        self.pool = pool
        self.job: Job | None = job
        self.wake = threading.Lock()
        self.wake.acquire()

    def run(self) -> None:
        self.pool.started()
        while self.job is not None:
            job, self.job = self.job, None
            self.place = _Place(self.pool)
            job.run(self.place)
            self.pool.finished(self)  # before the report, so that the next node finds us idle
            job.report()
            del job
            if not self.wake.acquire(timeout=_IDLE_SECONDS) and not self.pool.retire(self):
                self.wake.acquire()


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._backlog: deque[Job] = deque()
        self._idle: list[_Worker] = []
        self._busy = 0
        self._limit = 0
        self._is_starting = False

    def submit(self, job: Job) -> None:
        if not self._limit:
            text = os.environ.get(_LIMIT_VARIABLE, "256")
            self._limit = positive_int(_LIMIT_VARIABLE, int(text) if text.isdecimal() else text)
        with self._lock:
            self._backlog.append(job)
            self._dispatch()
            if self._backlog:
                job.waits_for("thread")

    def started(self) -> None:
        with self._lock:
            self._is_starting = False
            self._dispatch()

    def finished(self, worker: _Worker) -> None:
        with self._lock:
            self._busy -= not worker.place.reasons
            worker.place.reasons += 1  # for good: its tasks may end later
            self._idle.append(worker)
            self._dispatch()

    def retire(self, worker: _Worker) -> bool:
        with self._lock:
            if is_idle := worker in self._idle:
                self._idle.remove(worker)
            return is_idle

    def add_reasons(self, place: _Place, change: int) -> None:
        with self._lock:
            self._busy += (not place.reasons + change) - (not place.reasons)
            place.reasons += change
            self._dispatch()

    def _dispatch(self) -> None:
        while self._backlog and self._busy < self._limit:
            if self._idle:
                worker = self._idle.pop()
                worker.job = self._backlog.popleft()
                worker.wake.release()
            elif self._is_starting:
                return  # each new thread starts the next, so the event loop pays for only one
            else:
                try:
                    _Worker(self, self._backlog[0]).start()
                except RuntimeError:  # the system has no thread to give
                    if not self._busy:
                        self._backlog.pop()
                        raise
                    return
                self._backlog.popleft()
                self._is_starting = True
            self._busy += 1


def is_in_a_job() -> bool:
    return _this_thread.jobs > 0


def free_place() -> Callable[[], None]:
    """Free this job's place for work that it may wait on. The result takes it back."""
    worker = threading.current_thread()
    place = worker.place if isinstance(worker, _Worker) else _PLACE.get()
    if place is None or place.pool is not _pool:  # or it is from before a fork
        return lambda: None
    place.pool.add_reasons(place, +1)
    return partial(place.pool.add_reasons, place, -1)


@contextmanager
def not_counted() -> Iterator[None]:
    take_back = free_place()
    try:
        yield
    finally:
        take_back()


def _reset() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
