"""Continuing the threads that a shutdown, a crash or an outage left "stopped".

What such a run may not pass is in `_journal/approval.py`, and what becomes of one that kills its
process is in `probation.py`.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from inspect import isawaitable
from typing import Any

from .._graph.config import Config, merge_configs, read_config
from .._graph.definition import Definition
from .._graph.options import Options, read_options
from .._journal.halt import Halted, halt, is_still_stopped
from .._types.errors import (
    ArgumentTypeError,
    EmptyInputError,
    InvalidArgumentError,
    NoCheckpointerError,
    RunCancelledError,
    ThreadBusyError,
)
from ..checkpoint import ThreadInfo
from .background import BackgroundRun
from .errors import RunStoppedError
from .handle import Run
from .pool import RunPool
from .probation import Probation

_log = logging.getLogger("bsp_async")
_PAGE = 100


class _Taken(Exception):
    """The thread has moved on since it was listed."""


class Recovery:
    def __init__(
        self,
        pool: RunPool,
        graph: Definition,
        start: Callable[[ThreadInfo, Options], BackgroundRun],
        context: Callable[[ThreadInfo], Any] | None,
        config: Config | None,
        options: Any,
    ) -> None:
        if graph.saver is None:
            raise NoCheckpointerError(
                f"Graph {graph.name!r} has no checkpointer, so it has no threads to recover."
            )
        if context is not None and not callable(context):
            raise ArgumentTypeError(
                "To recover threads, pass a function that makes each one's context, as in "
                "`lambda thread: Context(user=thread.owner)`."
            )
        if read_options(graph, config, options).on_busy != "reject":
            raise InvalidArgumentError("recover leaves a busy thread to its holder. Drop on_busy.")
        self._pool, self._graph, self._saver = pool, graph, graph.saver
        self._start, self._context = start, context
        self._config, self._options = read_config(config), options
        self._backoff = pool.backoff_for(graph)

    async def sweep(self) -> list[Run]:
        taken: list[Run] = []
        after = None
        self._backoff.forget_old()
        while room := min(self._pool.room, _PAGE):
            threads = await self._saver.alist_threads(
                status="stopped", graph=self._graph.name, after=after, limit=room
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
        except (_Taken, ThreadBusyError, RunStoppedError, RunCancelledError):
            return None
        except Exception:
            # It stays "stopped": a replica with other code may be able to continue it.
            if self._backoff.note_failure(thread.thread_id):
                _log.exception("Thread %r could not be recovered.", thread.thread_id)
            return None

    async def _take(self, thread: ThreadInfo) -> Run | None:
        if thread.cancel_requested:  # its holder went before it could act on that
            await halt(self._saver, thread, "cancelled")
            return None

        def admit(now: ThreadInfo | None) -> None:
            if now is None or now.cancel_requested or not is_still_stopped(thread, now):
                raise _Taken

        where = {"configurable": {"thread_id": thread.thread_id}}
        options = read_options(self._graph, merge_configs(self._config, where), self._options)
        options.admit, options.is_recovery = admit, True
        options.hooks = [Probation()]
        if self._context is not None:
            made = self._context(thread)
            options.context = await made if isawaitable(made) else made
        if not self._pool.room:
            return None
        run = self._start(thread, options)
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

    def _note_ending(self, thread: ThreadInfo, run: BackgroundRun) -> None:
        if run.is_in_trouble:
            self._backoff.note_failure(thread.thread_id)
        else:
            self._backoff.forget(thread.thread_id)
