"""Continuing the threads that a shutdown, a crash or an outage left "stopped".

What such a run may not pass is in `_journal/approval.py`, and what becomes of one that kills its
process is in `probation.py`.
"""

from __future__ import annotations

import asyncio

from .._journal.halt import Halted, halt, is_still_stopped
from .._types.errors import EmptyInputError, RunCancelledError, ThreadBusyError
from ..checkpoint import ThreadInfo
from ..checkpoint._internals import queue_of
from ..checkpoint._queue.contract import Payload
from .background import BackgroundRun
from .dispatch import carry_out
from .errors import RunStoppedError
from .handle import Run
from .probation import Probation
from .unattended import MovedOn, Unattended, log_failure

_PAGE = 100


class Recovery:
    def __init__(self, runs: Unattended) -> None:
        self._runs, self._pool, self._saver = runs, runs.pool, runs.saver
        self._backoff = runs.backoff

    async def sweep(self) -> list[Run]:
        taken: list[Run] = []
        after = None
        self._backoff.forget_old()
        while room := min(self._pool.room, _PAGE):
            threads = await self._saver.alist_threads(
                status="stopped", graph=self._runs.graph.name, after=after, limit=room
            )
            due = [thread for thread in threads if self._backoff.is_due(thread.thread_id)]
            taken += filter(None, await asyncio.gather(*map(self._try, due)))
            if len(threads) < room:
                break
            after = threads[-1].thread_id
        return taken

    async def _try(self, thread: ThreadInfo) -> Run | None:
        try:
            return await self._take(thread)
        except (MovedOn, ThreadBusyError, RunStoppedError, RunCancelledError):
            return None
        except Exception as error:
            # It stays "stopped": a replica with other code may be able to continue it.
            if self._backoff.note_failure(thread.thread_id):
                log_failure("Thread %r could not be recovered.", thread.thread_id, error)
            return None

    async def _take(self, thread: ThreadInfo) -> Run | None:
        if thread.cancel_requested:  # its holder went before it could act on that
            await halt(self._saver, thread, "cancelled")
            return None

        def admit(now: ThreadInfo | None) -> None:
            if now is None or now.cancel_requested or not is_still_stopped(thread, now):
                raise MovedOn

        options = await self._runs.options_for(thread, queued := await self._queued_run(thread))
        if queued is not None:  # it goes on saving as it did
            carry_out(None, options)
        options.admit, options.is_recovery = admit, True
        options.hooks = [Probation()]
        if not self._pool.room:
            return None
        run = self._runs.start(thread, None, options)
        handle = self._pool.live[run]
        try:
            await run.started()
        except EmptyInputError:  # its holder died before the input was saved
            await halt(self._saver, thread, "failed")
            return None
        except Halted as halted:
            await halt(self._saver, thread, halted.status)
            return None
        run.driver.task.add_done_callback(lambda _: self._note_ending(thread, run))
        return handle

    async def _queued_run(self, thread: ThreadInfo) -> Payload | None:
        queue = queue_of(self._saver)
        started = queue and await queue.entries(thread.thread_id, ["run", "answer"], ["started"])
        return started[0][1] if started else None

    def _note_ending(self, thread: ThreadInfo, run: BackgroundRun) -> None:
        if run.is_in_trouble:
            self._backoff.note_failure(thread.thread_id)
        else:
            self._backoff.forget(thread.thread_id)
