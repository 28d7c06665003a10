"""The bounded buffer between a run and the reader of its stream.

The run never yields to the reader from inside its own tasks, or a `break` would cancel the reader.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from ..._aio.portal import running_loop
from ..._aio.scope import call_on, waiter, wake
from ..._aio.threads import not_counted
from ..._engine.run import Attempt


@dataclass(slots=True)
class Chunk:
    """One item of a stream, before it is given the shape that its reader asked for."""

    mode: str
    data: Any
    ns: tuple[str, ...]
    details: dict[str, Any] | None  # the further keys of a v2 chunk


class Buffer:
    """Chunks can be put and taken from any thread. All waiting on futures is on one loop."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.loop = asyncio.get_running_loop()
        self.chunks: deque[Chunk] = deque()
        self.is_closed = False
        self._thread = threading.get_ident()
        self._is_paced = True
        self._room = threading.Condition()
        self._blocked = 0
        self._readers: list[asyncio.Future[None]] = []
        self._senders: list[asyncio.Future[None]] = []
        self._steps: list[asyncio.Future[None]] = []

    @property
    def is_full(self) -> bool:
        return len(self.chunks) >= self.limit and not self.is_closed

    @property
    def holds_up_its_run(self) -> bool:
        return bool(self._steps or self._senders or self._blocked)

    def put(self, chunk: Chunk) -> None:
        if not self.is_closed:
            self.chunks.append(chunk)
            if self._readers:
                self._wake(self._readers)

    def put_blocking(self, chunk: Chunk, attempt: Attempt) -> None:
        with self._room:
            self._blocked += 1
            while self.is_full and not attempt.scope.cancelled:
                with not_counted():
                    self._room.wait(0.1)  # a cancellation does not notify
            self._blocked -= 1
            if not attempt.scope.cancelled:  # it may have lost a hedge since its caller looked
                self.put(chunk)

    async def room(self) -> None:
        while self.is_full and running_loop() is self.loop:
            await waiter(self._senders)

    async def drained(self) -> None:
        """Wait until the reader has asked for more than there is."""
        while (self.chunks or not self._readers) and self._is_paced and not self.is_closed:
            await waiter(self._steps)

    def stop_pacing(self) -> None:
        """Its reader may be waiting for the run to end."""
        self._is_paced = False
        wake(self._steps)

    def take(self) -> Chunk | None:
        if not self.chunks:
            return None
        chunk = self.chunks.popleft()
        if self._senders and len(self.chunks) <= self.limit // 2:
            self._wake(self._senders)  # in batches, since all of them wake
        if self._blocked:
            with self._room:
                self._room.notify()
        return chunk

    def more(self) -> asyncio.Future[None]:
        """Done when there is a chunk, or at the end."""
        self._readers.append(arrival := self.loop.create_future())
        if self.chunks or self.is_closed:  # a thread got in first
            wake(self._readers)
        if self._steps or self._senders:
            wake(self._steps)
            wake(self._senders)
        return arrival

    def close(self) -> None:
        self.is_closed = True
        for waiters in (self._readers, self._senders, self._steps):
            wake(waiters)
        with self._room:
            self._room.notify_all()

    def _wake(self, waiters: list[asyncio.Future[None]]) -> None:
        if threading.get_ident() == self._thread:  # `running_loop` would cost a system call
            wake(waiters)
        else:
            call_on(self.loop, wake, waiters)


class Printer(Buffer):
    """For `print_mode`: a reader that is never behind."""

    def __init__(self) -> None:
        super().__init__(1)

    def put(self, chunk: Chunk) -> None:
        print(f"[{chunk.mode}] {chunk.data}")

    async def drained(self) -> None:
        pass
