"""The embedded saver: one file, one thread that commits in groups, and one that reads.

- A change is answered only after its commit. All that queued up meanwhile shares the next one,
  since the fsync is most of the cost.
- Reads have their own connection, so they never wait for a commit.
- Renewals go to the front of the queue, so that a backlog of writes does not cost a lease.
- The threads hold no reference to the saver, so one that is dropped unclosed still ends them.
"""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..._types.errors import ArgumentTypeError, CheckpointError, InvalidArgumentError
from .._arguments import check_seconds
from .._base import CACHE_BYTES
from .._jobs import Job, answer, failures, off_loop
from .._requests import Change, Load, Query, Renew, Write
from .._sql import SqlSaver
from . import schema, statements

_LONGEST_TURN = 0.05  # seconds of work after which a group is committed and answered
_WRITES_AT_ONCE = 128
_EXIT_WAIT = 2.0

_DAMAGED = "It is damaged, or is not a SQLite file. Restore a backup, or use another path."
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another program holds its lock. Close it, or raise the saver's timeout.",
    sqlite3.SQLITE_FULL: "The disk is full. Free some space and continue the thread.",
    sqlite3.SQLITE_IOERR: "The disk may be full or failing. Check it and continue the thread.",
    sqlite3.SQLITE_CANTOPEN: "Check that it is a file in a folder that exists and can be written.",
    sqlite3.SQLITE_READONLY: "Check that the file and its folder can be written.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class _Worker:
    """A connection and the thread that owns it. Both start with the first job."""

    def __init__(self, path: str, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._db: sqlite3.Connection | None = None
        self.refusal: str | None = None

    @property
    def is_open(self) -> bool:
        return self._thread is not None or self.refusal is not None

    def submit(self, request: Any, *, urgent: bool = False) -> asyncio.Future[Any]:
        if self.refusal is not None:
            raise CheckpointError(self.refusal)
        job = Job(request)
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="bsp-sqlite", daemon=True)
                thread.start()
                self._thread, self._stopping = thread, False
            (self._jobs.appendleft if urgent else self._jobs.append)(job)
            self._changed.notify()
        return job.future

    def stop(self) -> threading.Thread | None:
        """Ask the thread to end when its queue is empty."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
            return self._thread

    def _run(self) -> None:
        while True:
            with self._changed:
                while not self._jobs and not self._stopping:
                    self._changed.wait()
                if not self._jobs:
                    self._disconnect()
                    self._thread = None
                    return
            self._turn()

    def _turn(self) -> None:
        taken: list[Job] = []
        try:
            if self._db is None:
                self._db = schema.connect(self._path, self._timeout)
            results = self._work(self._db, taken)
        except Exception as error:
            self._disconnect()  # rolls back, and the next job starts from a fresh look at the file
            if not taken:  # the file itself is out of reach, which all who wait should hear
                taken = [self._jobs.popleft() for _ in range(len(self._jobs))]
                results = self._explain(taken, error)
            else:
                results = self._recover(taken, error)
        answer(taken, results)

    def _work(self, db: sqlite3.Connection, taken: list[Job]) -> list[Any]:
        """Move some jobs to `taken`, and return their results."""
        results, end = [], time.monotonic() + _LONGEST_TURN
        while self._jobs and (not taken or time.monotonic() < end):
            taken.append(self._jobs.popleft())
            try:
                results.append(statements.read(db, taken[-1].request))
            except sqlite3.Error as error:
                results += self._explain(taken[-1:], error)
        return results

    def _recover(self, jobs: list[Job], error: Exception) -> list[Any]:
        return self._explain(jobs, error)

    def _explain(self, jobs: list[Job], error: Exception) -> list[Any]:
        if isinstance(error, CheckpointError):
            return failures(jobs, str(error), None)
        advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
        return failures(jobs, f"SQLite cannot use {self._path!r}: {error}. {advice}".strip(), error)

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with suppress(sqlite3.Error):
                db.close()


class _Writer(_Worker):
    """All that queued up during the last fsync goes into one transaction."""

    def _work(self, db: sqlite3.Connection, taken: list[Job]) -> list[Any]:
        db.execute("BEGIN IMMEDIATE")
        results: list[Any] = []
        end = time.monotonic() + _LONGEST_TURN
        while self._jobs and (not taken or time.monotonic() < end):
            group = self._next_group()
            taken += group
            results += _apply(db, group)
        db.execute("COMMIT")
        return results

    def _next_group(self) -> list[Job]:
        """One job, or a run of writes to different threads."""
        with self._changed:
            group = [self._jobs.popleft()]
            if type(group[0].request) is Write:
                threads = {group[0].request.thread}
                while self._jobs and len(group) < _WRITES_AT_ONCE:
                    request = self._jobs[0].request
                    if type(request) is not Write or request.thread in threads:
                        break
                    threads.add(request.thread)
                    group.append(self._jobs.popleft())
            return group

    def _recover(self, jobs: list[Job], error: Exception) -> list[Any]:
        """Try each job alone, so that one too large for the disk fails no other thread's."""
        if len(jobs) == 1:
            return self._explain(jobs, error)
        results: list[Any] = []
        for job in jobs:
            begun = False
            try:
                db = self._db = self._db or schema.connect(self._path, self._timeout)
                db.execute("BEGIN IMMEDIATE")
                begun = True
                result = _apply(db, [job])
                db.execute("COMMIT")
            except Exception as own_error:
                self._disconnect()
                if not begun:
                    return results + self._explain(jobs[len(results) :], own_error)
                result = self._explain([job], own_error)
            results += result
        return results


def _apply(db: sqlite3.Connection, group: list[Job]) -> list[Any]:
    request = group[0].request
    if type(request) is Write:
        return statements.write(db, [job.request for job in group])
    return [statements.CHANGES[type(request)](db, request)]


def _stop(workers: Sequence[_Worker], wait: float | None) -> None:
    # One after the other: only the last connection to close folds the WAL into the file.
    for worker in workers:
        thread = worker.stop()
        if thread is not None and thread is not threading.current_thread():
            thread.join(wait)


class SqliteSaver(SqlSaver):
    """Keeps threads in one file, which the processes of one machine may share.

    `timeout` is how many seconds to wait for another program's lock on the file.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        types: Iterable[Any] = (),
        lease_seconds: float = 15,
        cache_bytes: int = CACHE_BYTES,
        timeout: float = 30,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ArgumentTypeError(
                f"SqliteSaver takes the path of a file, not a {type(path).__name__}. It opens its "
                'own connections: SqliteSaver("threads.db").'
            )
        if os.fspath(path) in ("", ":memory:"):
            raise InvalidArgumentError(
                "SqliteSaver needs the path of a file. For threads that need not outlast the "
                "process, use InMemorySaver()."
            )
        check_seconds("timeout", timeout)
        super().__init__(types=types, lease_seconds=lease_seconds, cache_bytes=cache_bytes)
        self._path, self._timeout = os.path.abspath(os.path.expanduser(path)), timeout
        self._make_workers()

    def _make_workers(self) -> None:
        self._reader = _Worker(self._path, self._timeout)
        self._writer = _Writer(self._path, self._timeout)
        # Runs when the saver is collected, or else at exit.
        self._finalizer = weakref.finalize(self, _stop, (self._reader, self._writer), _EXIT_WAIT)

    def _after_fork(self) -> None:
        super()._after_fork()
        self._finalizer.detach()
        self._inherited = self._reader, self._writer  # a child must not close these connections
        self._make_workers()
        if any(worker.is_open for worker in self._inherited):
            # SQLite would count on the parent's file locks, which a child does not inherit.
            self._reader.refusal = self._writer.refusal = (
                f"This process was forked while {self._path!r} was open, and writing from it could "
                'damage the file. Call saver.close() before forking, or start it with "spawn".'
            )

    async def _change(self, request: Change) -> Any:
        return await self._writer.submit(request)

    async def _renew(self, requests: list[Renew]) -> list[Any]:
        flags: list[Any] = await self._writer.submit(requests, urgent=True)
        return flags

    async def _read(self, request: Load | Query) -> Sequence[Sequence[Any]]:
        rows: list[Any] = await self._reader.submit(request)
        return rows

    async def aclose(self) -> None:
        await super().aclose()
        await off_loop(_stop, (self._reader, self._writer), None)
