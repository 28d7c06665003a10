"""Takes a graph's due threads from the store's schedule, and starts a run on each.

- What is taken is only held for a moment. The run's own lease and its first write decide, so a
  worker that dies or stalls at any point loses nothing and repeats nothing.
- An input that the graph refuses fails its entry. If this code or the store is at fault, the entry
  waits, for a later try or for another replica.
- A timer's run is like a recovery: nobody asked for it, so it passes no breakpoint.
"""

from __future__ import annotations

import asyncio
import logging
import random
from datetime import UTC, datetime
from functools import partial
from typing import Any

import anyio

from .._aio.scope import Scope
from .._engine.outcome import WriteBuffer
from .._engine.run import Hook, RunState, Step
from .._graph.options import Options
from .._journal.answers import is_by_id
from .._journal.failures import reason_for
from .._journal.hook import Journal
from .._types.control import MISSING, Command
from .._types.errors import (
    CheckpointError,
    InvalidResumeError,
    LeaseLostError,
    RunCancelledError,
    ThreadBusyError,
)
from ..checkpoint import ThreadInfo
from ..checkpoint._internals import require_queue
from ..checkpoint._leases.status import status_of
from ..checkpoint._queue.contract import PAUSED, Direct, Due, Entry, EntryGone
from ..checkpoint._rows import describe
from .background import BackgroundRun
from .errors import RunnerClosedError, RunnerFullError, RunStoppedError
from .unattended import MovedOn, Unattended, log_failure

_log = logging.getLogger("bsp_async")

_POLL_SECONDS = 0.05, 0.1  # at random, so that replicas fall out of step
_OUTAGE_SECONDS = 1
_STARTING_AT_ONCE = 200  # more would wait here while another replica has nothing to do
_MOST_SKIPPED = 1000  # threads that this replica cannot start, and leaves to others
_NOT_OURS = (
    *(MovedOn, EntryGone, ThreadBusyError, LeaseLostError),
    *(RunStoppedError, RunnerClosedError, RunnerFullError),
)


class Dispatcher:
    def __init__(self, runs: Unattended) -> None:
        self._runs, self._pool = runs, runs.pool
        self._queue = require_queue(runs.saver, "Runner.watch")
        self._starting = 0
        self._news = asyncio.Event()

    def nudge(self) -> None:
        """Work may have come due, or room for it."""
        self._news.set()

    async def keep_taking(self, scope: Scope) -> None:
        is_out = False
        while True:
            self._news.clear()
            try:
                await self._take(scope)
            except Exception as error:
                if not is_out:
                    _log.warning("The queue could not be read, and will be later: %s", error)
                is_out = True
                await asyncio.sleep(_OUTAGE_SECONDS * random.random())
                continue
            is_out = False
            with anyio.move_on_after(random.uniform(*_POLL_SECONDS)):
                await self._news.wait()

    async def _take(self, scope: Scope) -> None:
        runs = self._runs
        if (room := min(self._pool.free_places, _STARTING_AT_ONCE) - self._starting) > 0:
            skip = runs.backoff.waiting()[:_MOST_SKIPPED]
            for due in await self._queue.take(runs.graph.name, room, skip):
                if status_of(due.thread) != "running":  # or its release will make it due again
                    self._starting += 1
                    scope.spawn(self._try(due))

    async def _try(self, due: Due) -> None:
        thread_id, backoff = due.thread.thread_id, self._runs.backoff
        try:
            await self._start(due)
        except _NOT_OURS:
            pass
        except Exception as error:
            if backoff.note_failure(thread_id):
                log_failure(
                    "Thread %r is due, but could not start. It stays due.", thread_id, error
                )
        else:
            backoff.forget(thread_id)
        finally:
            self._starting -= 1
            self.nudge()

    async def _start(self, due: Due) -> None:
        runs, entry = self._runs, due.entry
        thread = describe(due.thread, status_of(due.thread))
        options = await runs.options_for(thread, due.payload)
        given = None if entry is None else runs.payloads.input_in(due.payload)
        options.admit, options.is_recovery = partial(_admit, thread, entry, given), entry is None
        carry_out(entry, options)
        run = None
        try:
            run = runs.start(thread, given, options)
            run.driver.task.add_done_callback(lambda _: self._pool.tell_news(thread.thread_id))
            await run.started()
        except _NOT_OURS:
            raise
        except Exception as error:
            if entry is None or not _is_the_inputs_fault(error, run):
                raise
            await self._refuse(thread, entry, error)

    async def _refuse(self, thread: ThreadInfo, entry: Entry, error: Exception) -> None:
        if isinstance(error, RunCancelledError):
            await self._queue.end(thread.thread_id, entry.id, "cancelled", None)
        else:
            await self._queue.end(thread.thread_id, entry.id, "failed", reason_for(error))
            _log.error("A queued run on thread %r failed.", thread.thread_id, exc_info=error)
        self._pool.tell_news(thread.thread_id)


def carry_out(entry: Entry | Direct | None, options: Options) -> None:
    """Have a run go on record as that entry. None is for a timer."""
    if options.durability == "exit":  # the entry must be on record as started
        options.durability = "async"
    if entry is not None:
        options.queued, options.hooks = entry, [*options.hooks, _Starting()]


def _is_the_inputs_fault(error: Exception, run: BackgroundRun | None) -> bool:
    if run is not None and run.has_thread:
        return not run.is_in_trouble
    return not isinstance(error, CheckpointError)  # the thread could not be claimed or loaded


def _admit(listed: ThreadInfo, entry: Entry | None, given: Any, now: ThreadInfo | None) -> None:
    if now is None or now.created_at != listed.created_at or now.status == "stopped":
        raise MovedOn
    is_paused = now.status in PAUSED
    if entry is None:
        if not is_paused or now.updated_at != listed.updated_at:  # its timer is another by now
            raise MovedOn
    elif is_paused and entry.kind == "run":
        raise MovedOn
    elif _names_no_question(given):
        _refuse_if_written_since(entry, now)


def _names_no_question(given: Any) -> bool:
    """`submit` addresses an answer by id whenever a question is open."""
    return isinstance(given, Command) and given.resume is not MISSING and not is_by_id(given.resume)


def _refuse_if_written_since(answer: Entry, thread: ThreadInfo) -> None:
    if thread.updated_at > datetime.fromtimestamp(answer.created_at, UTC):
        raise InvalidResumeError(
            f"Thread {thread.thread_id!r} had no open question when this answer was submitted, and "
            "has moved on since. Submit it once the thread has paused, or name its question: "
            "Command(resume={id: answer})."
        )


class _Starting(Hook):
    """No node runs until the entry is on record as started, since it may have been cancelled."""

    async def open(self, run: RunState) -> None:
        await _journal(run).flush()

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if step.is_input:
            await _journal(step.run).flush()


def _journal(run: RunState) -> Journal:
    journal = run.find(Journal)
    assert journal is not None
    return journal
