"""The bounded buffer between a run and the reader of its stream."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..._aio.portal import running_loop
from ..._aio.scope import waiter, wake
from ..._aio.threads import not_counted
from ..._engine.run import Attempt, Run
from ..._types.control import MISSING
from ..._types.errors import StreamOverflowError
from ..gate import Hold, adopted, holding

# What a subgraph's nodes say on purpose reaches the reader even without `subgraphs=True`.
_NESTED_MODES = frozenset({"custom", "messages"})


class Buffer:
    """Chunks can be put and taken from any thread. All waiting on futures is on one loop."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.loop = asyncio.get_running_loop()
        self.chunks: deque[Any] = deque()
        self.is_closed = False
        self._room = threading.Condition()
        self._blocked = 0
        self._readers: list[asyncio.Future[None]] = []
        self._senders: list[asyncio.Future[None]] = []
        self._steps: list[asyncio.Future[None]] = []

    @property
    def is_full(self) -> bool:
        return len(self.chunks) >= self.limit and not self.is_closed

    def put(self, chunk: Any) -> None:
        if not self.is_closed:
            self.chunks.append(chunk)
            if self._readers:
                self._wake(self._readers)

    def put_blocking(self, chunk: Any, attempt: Attempt) -> None:
        with self._room:
            self._blocked += 1
            while self.is_full and not attempt.scope.cancelled:
                with not_counted():
                    self._room.wait(0.1)  # a cancellation does not notify
            self._blocked -= 1
            self.put(chunk)

    async def room(self) -> None:
        while self.is_full and running_loop() is self.loop:
            await waiter(self._senders)

    async def drained(self) -> None:
        """Wait until the reader has asked for more than there is."""
        while (self.chunks or not self._readers) and not self.is_closed:
            await waiter(self._steps)

    def take(self) -> Any:
        """The next chunk, or MISSING."""
        if not self.chunks:
            return MISSING
        chunk = self.chunks.popleft()
        if self._senders and len(self.chunks) <= self.limit // 2:
            self._wake(self._senders)  # in batches, since all of them wake
        if self._blocked:
            with self._room:
                self._room.notify()
        return chunk

    async def more(self) -> None:
        """Wait for a chunk, or for the end."""
        arrival = waiter(self._readers)
        if self.chunks or self.is_closed:  # a thread got in first
            wake(self._readers)
        wake(self._steps)
        wake(self._senders)
        await arrival

    def close(self) -> None:
        self.is_closed = True
        for waiters in (self._readers, self._senders, self._steps):
            wake(waiters)
        with self._room:
            self._room.notify_all()

    def _wake(self, waiters: list[asyncio.Future[None]]) -> None:
        if running_loop() is self.loop:
            wake(waiters)
        else:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(wake, waiters)


class Printer(Buffer):
    """For `print_mode`: a reader that is never behind."""

    def __init__(self) -> None:
        super().__init__(1)

    def put(self, chunk: Any) -> None:
        print(f"[{chunk[0]}] {chunk[1]}")

    async def drained(self) -> None:
        pass


@dataclass(slots=True)
class Outlet:
    """One reader's wishes: which modes, and in what shape."""

    buffer: Buffer
    modes: frozenset[str]
    names_mode: bool
    subgraphs: bool
    is_v2: bool
    keys: str | tuple[str, ...] | None  # `output_keys`
    hold: Hold | None  # that the reader is under itself, and so sees through
    has_sent: bool = False  # since its run last waited for the reader

    def for_child(self) -> Outlet | None:
        modes = self.modes if self.subgraphs else self.modes & _NESTED_MODES
        return replace(self, modes=modes, has_sent=False) if modes else None

    def shape(self, run: Run, mode: str, data: Any, extra: dict[str, Any] | None = None) -> Any:
        self.has_sent = True
        if not (self.is_v2 or self.subgraphs):
            return (mode, data) if self.names_mode else data
        if self.is_v2:
            chunk = {"type": mode, "ns": run.ns, "data": data, **(extra or {})}
            if outer := _outer_attempts(run):
                chunk["outer_attempts"] = outer
            return chunk
        return (run.ns, mode, data) if self.names_mode else (run.ns, data)

    def origin(self, attempt: Attempt, number: int) -> dict[str, Any] | None:
        """Tells apart the chunks of a task that may be attempted more than once."""
        policies = attempt.task.node.policies
        if self.is_v2 and (policies.retry or policies.hedge):
            return {"task_id": attempt.task_id, "attempt": number}
        return None

    def write(self, attempt: Attempt, mode: str, data: Any) -> None:
        run, buffer = attempt.step.run, self.buffer
        chunk = self.shape(run, mode, data, self.origin(attempt, attempt.number))
        if (early := self.holding(run, attempt)) is not None:
            if early.revoke is not None and len(early.effects) >= buffer.limit:
                run.tree.loop.call_soon_threadsafe(early.revoke)  # rather than hold without bound
            self._forward(early, chunk)
        elif running_loop() is None and run.tree.loop is buffer.loop:  # else we may be blocking it
            buffer.put_blocking(chunk, attempt)
        elif buffer.is_full:
            raise StreamOverflowError(
                f"{attempt.task.node.label} wrote to a stream whose reader is {buffer.limit} "
                "chunks behind. Use `await writer.send(chunk)`, which waits for the reader, or "
                'raise config["stream_buffer"].'
            )
        else:
            buffer.put(chunk)

    async def send(
        self,
        run: Run,
        mode: str,
        data: Any,
        attempt: Attempt | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        if attempt is not None:
            extra = self.origin(attempt, attempt.number)
        early = self.holding(run, attempt)
        if early is not None and len(early.effects) >= self.buffer.limit:
            await adopted(early)
            early = None
        if early is None and self.buffer.is_full and not run.scope.cancelled:
            await self.buffer.room()
        self._forward(early, self.shape(run, mode, data, extra))

    def _forward(self, hold: Hold | None, chunk: Any) -> None:
        if (early := holding(hold, early=True, within=self.hold)) is None:
            self.buffer.put(chunk)
        else:
            early.defer(lambda: self._forward(early.parent, chunk))

    def holding(self, run: Run, attempt: Attempt | None = None) -> Hold | None:
        """The early attempt whose output this reader must not see yet."""
        return holding(run.hold if attempt is None else attempt.hold, early=True, within=self.hold)


def _outer_attempts(run: Run) -> dict[str, int]:
    """By task id, the attempts that a subgraph runs under, where there may be others."""
    found = {}
    while run.parent is not None:
        attempt = run.parent.attempt
        if attempt.task.node.policies.retry or attempt.task.node.policies.hedge:
            found[attempt.task_id] = attempt.number
        run = attempt.step.run
    return found
