"""Follows and cancels one entry of the queue, through the store. `QueuedRun` is its public face."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import anyio

from .._aio.scope import to_completion
from .._engine.ending import with_interrupts
from .._graph.definition import Definition
from .._graph.editing import withdraw
from .._graph.history import Thread
from .._graph.queueing import Inbox
from .._journal.halt import halt
from .._journal.snapshots import address
from .._types.control import Status
from .._types.errors import (
    CheckpointError,
    InvalidArgumentError,
    RunCancelledError,
    ThreadBusyError,
)
from .._types.runtime import When
from ..checkpoint import BaseCheckpointSaver, ThreadInfo, ThreadRow
from ..checkpoint._internals import require_queue
from ..checkpoint._leases.status import status_of
from ..checkpoint._queue.contract import ENDED, PAUSED, Entry, Queue
from ..checkpoint._rows import describe
from .errors import RunFailedError
from .pool import RunPool
from .unattended import MovedOn

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 1.0
_POLL_SHARE = 0.2  # of the time waited so far


class Standing(NamedTuple):
    status: Status
    entry: Entry
    thread: ThreadRow


def queue_for(graph: Definition, what: str) -> tuple[BaseCheckpointSaver, Queue]:
    saver = Thread(graph, address("", "")).saver  # which says if there is none
    return saver, require_queue(saver, what)


class Ticket:
    def __init__(self, pool: RunPool, graph: Definition, id: str, thread_id: str) -> None:
        self.id, self.thread_id = id, thread_id
        self._pool, self._graph = pool, graph

    @classmethod
    async def find(
        cls, pool: RunPool, graph: Definition, *, id: str | None = None, key: str | None = None
    ) -> Ticket | None:
        found = await queue_for(graph, "Runner.find")[1].find(graph.name, id=id, key=key)
        if found is None or found[0].kind == "signal":
            return None
        return cls(pool, graph, found[0].id, found[1].thread_id)

    @classmethod
    async def submit(
        cls,
        pool: RunPool,
        graph: Definition,
        inbox: Inbox,
        given: Any,
        delay: When | None,
        key: str | None,
    ) -> Ticket:
        while (
            id := await inbox.add_run(given, delay=delay, key=key, most=pool.max_backlog)
        ) is None:
            if first := await cls.find(pool, graph, key=key):  # or it has just been deleted
                return first
        pool.tell_news(inbox.thread_id)
        return cls(pool, graph, id, inbox.thread_id)

    async def look(self) -> Standing:
        queue = queue_for(self._graph, "A queued run")[1]
        if (found := await queue.find(self._graph.name, id=self.id)) is None:
            raise InvalidArgumentError(
                f"Run {self.id} is no longer in the store: its thread {self.thread_id!r} has been "
                "deleted. If retention did that, give watch() a longer delete_after."
            )
        entry, thread = found
        return Standing(status_of(thread) if entry.state == "started" else entry.state, *found)

    async def wait(self) -> Standing:
        began, news, listeners = monotonic(), asyncio.Event(), self._pool.listeners
        listeners.setdefault(self.thread_id, set()).add(news)
        try:
            while (now := await self.look()).status not in (*ENDED, "interrupted"):
                with anyio.move_on_after(_poll_after(began)):
                    await news.wait()
                news.clear()
            return now
        finally:
            listeners[self.thread_id].discard(news)
            if not listeners[self.thread_id]:
                del listeners[self.thread_id]

    async def result(self) -> Any:
        while True:
            now, label = await self.wait(), f"The queued run on thread {self.thread_id!r}"
            if now.status == "failed":
                raise RunFailedError(f"{label} failed. {now.entry.reason or ''}".strip())
            if now.status == "cancelled":
                raise RunCancelledError(f"{label} was cancelled.")
            thread = Thread(self._graph, address(self.thread_id, "", now.entry.checkpoint_id))
            if (found := await thread.output()) is None:
                raise CheckpointError(
                    f"{label} is done, but its last checkpoint has been pruned. Read the thread "
                    "with get_state(), or keep more checkpoints."
                )
            # Until the entry names its checkpoint we read the newest, which a later run may own.
            if now.entry.checkpoint_id or await self.look() == now:
                shown, asked = found
                return with_interrupts(shown, asked) if asked else shown

    async def cancel(self) -> bool:
        began, now = monotonic(), await self.look()
        if now.status in ENDED:
            return False
        while now.status not in ENDED:
            with suppress(MovedOn, ThreadBusyError):
                await to_completion(self._ask_to_end(now))
            if (now := await self.look()).status not in ENDED:
                await asyncio.sleep(_poll_after(began))
                now = await self.look()
        self._pool.tell_news(self.thread_id)
        return now.status == "cancelled"

    async def _ask_to_end(self, now: Standing) -> None:
        """Each change holds only if the thread is still as it was read, with this run on it."""
        (saver, queue), thread = queue_for(self._graph, "A queued run"), now.thread
        seen = describe(thread, now.status)

        def admit(found: ThreadInfo | None) -> None:
            if found is None or found.updated_at != seen.updated_at:
                raise MovedOn

        if now.entry.state == "queued":
            await queue.end(self.thread_id, self.id, "cancelled", None)
        elif now.status in PAUSED:
            await withdraw(Thread(self._graph, address(self.thread_id, "")), admit)
        elif now.status == "stopped":
            await halt(saver, seen, "cancelled")
        elif thread.token is not None and not thread.cancel_requested:
            await saver.flag_cancel(self.thread_id, thread.token)


def _poll_after(began: float) -> float:
    return min(max((monotonic() - began) * _POLL_SHARE, _SHORTEST_POLL), _LONGEST_POLL)
