"""Continuing the threads that a shutdown or a crash left "stopped"."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from .._graph.config import Config, merge_configs, read_config
from .._graph.definition import Definition
from .._graph.options import Options, read_options
from .._types.errors import (
    ArgumentTypeError,
    EmptyInputError,
    InvalidArgumentError,
    NoCheckpointerError,
    ThreadBusyError,
)
from ..checkpoint import BaseCheckpointSaver, ThreadInfo
from .errors import RunStoppedError
from .handle import Run
from .pool import RunPool

_log = logging.getLogger("bsp_async")
_PAGE = 100


class _Taken(Exception):
    """The thread has moved on since it was listed."""


class Recovery:
    def __init__(
        self,
        pool: RunPool,
        graph: Definition,
        start: Callable[[ThreadInfo, Options], Run],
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
        self._failing: set[str] = set()  # so that each sweep does not log the same failure again

    async def sweep(self) -> list[Run]:
        taken: list[Run] = []
        after = None
        while room := min(self._pool.room, _PAGE):
            threads = await self._saver.alist_threads(
                status="stopped", graph=self._graph.name, after=after, limit=room
            )
            taken += filter(None, await asyncio.gather(*map(self._try, threads)))
            if len(threads) < room:
                break
            after = threads[-1].thread_id
        return taken

    async def _try(self, thread: ThreadInfo) -> Run | None:
        try:
            run = await self._take(thread)
        except (_Taken, ThreadBusyError, RunStoppedError):
            return None
        except Exception:
            # It stays "stopped": a replica with other code may be able to continue it.
            if thread.thread_id not in self._failing:
                self._failing.add(thread.thread_id)
                _log.exception("Thread %r could not be recovered.", thread.thread_id)
            return None
        self._failing.discard(thread.thread_id)
        return run

    async def _take(self, thread: ThreadInfo) -> Run | None:
        if thread.cancel_requested:  # its holder went before it could act on that
            await settle(self._saver, thread, "cancelled")
            return None

        def admit(now: ThreadInfo | None) -> None:
            if not _is_still_stopped(thread, now):
                raise _Taken

        where = {"configurable": {"thread_id": thread.thread_id}}
        options = read_options(self._graph, merge_configs(self._config, where), self._options)
        options.admit = admit
        if self._context is not None:
            made = self._context(thread)
            options.context = await made if isawaitable(made) else made
        if not self._pool.room:
            return None
        run = self._start(thread, options)
        try:
            await run.started()
        except EmptyInputError:  # its holder died before the input was saved
            await settle(self._saver, thread, "failed")
            return None
        return run


def _is_still_stopped(listed: ThreadInfo, now: ThreadInfo | None) -> bool:
    return now is not None and now.status == "stopped" and now.created_at == listed.created_at


async def settle(saver: BaseCheckpointSaver, thread: ThreadInfo, status: str) -> None:
    """Give a stopped thread another status, so that nobody recovers it."""
    with suppress(ThreadBusyError):
        lease = await saver.acquire(thread.thread_id)
        await saver.release(lease, status if _is_still_stopped(thread, lease.previous) else None)
