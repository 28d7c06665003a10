"""A run's newest chunks, numbered from 1, for any number of readers that come and go."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from .._aio.scope import waiter, wake
from .._features.streaming.buffer import Buffer, Chunk
from .errors import ReplayGapError

_HELD_BY_LOOKAHEAD = 65_536
_BATCH = 64


class Replay(Buffer):
    """To the run, a reader that is never behind. When it is full, the oldest chunk goes."""

    def __init__(self, most: int, shape: Callable[[Chunk], Any]) -> None:
        super().__init__(_HELD_BY_LOOKAHEAD)
        self.last_id = 0
        self._most = most
        self._shape = shape
        self._kept: deque[Any] = deque()
        self._lock = threading.Lock()  # sync nodes write from their threads
        self._followers: list[asyncio.Future[None]] = []

    def put(self, chunk: Chunk) -> None:
        if self.is_closed:
            return
        shaped = self._shape(chunk)
        with self._lock:
            self.last_id += 1
            self._keep(shaped)
        if self._followers:
            self._wake(self._followers)

    def _keep(self, chunk: Any) -> None:
        self._kept.append(chunk)
        if len(self._kept) > self._most:
            self._kept.popleft()

    async def drained(self) -> None:
        pass

    def close(self) -> None:
        self.is_closed = True
        wake(self._followers)

    async def batches(self, after: int) -> AsyncIterator[list[tuple[int, Any]]]:
        """`(id, chunk)` for each chunk past the id `after`, until the run has ended."""
        while True:
            if batch := self._since(after):
                after = batch[-1][0]
                yield batch
            elif self.is_closed:
                return
            else:
                await self._arrival(after)

    def _since(self, after: int) -> list[tuple[int, Any]]:
        with self._lock:
            lost = self.last_id - len(self._kept)
            if after < lost:
                raise ReplayGapError(lost)
            ids = range(after + 1, min(after + _BATCH, self.last_id) + 1)
            return [(number, self._kept[number - lost - 1]) for number in ids]

    async def _arrival(self, after: int) -> None:
        arrival = waiter(self._followers)
        try:
            if self.last_id <= after:  # or else a thread got in first
                await arrival
        finally:
            with suppress(ValueError):  # readers that leave a quiet run must not pile up
                self._followers.remove(arrival)
