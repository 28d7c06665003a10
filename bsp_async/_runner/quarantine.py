"""Tells a run that kills its process from those that merely shared it, in few deaths.

Suspects are ranked by how many processes have died with them. Only runs of one rank go at a time,
the highest first, and from the second rank on only an eighth of them. So each further death
promotes an eighth of a rank, until a run goes alone. The others lose time, but never go one by one
in their hundreds.
"""

from __future__ import annotations

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

_GROUPS = 8


class Quarantine:
    def __init__(self) -> None:
        self._present: Counter[int] = Counter()  # by rank: resting, waiting or running
        self._waiting: dict[int, deque[asyncio.Future[bool]]] = {}
        self._running = self._rank = 0
        self._width: float = 0

    @asynccontextmanager
    async def turn(self, rank: int, delay: float) -> AsyncIterator[bool]:
        """Wait out the delay, and then for a turn. Gives whether it is the only suspect to run."""
        admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._present[rank] += 1
        try:
            await asyncio.sleep(delay)
            self._waiting.setdefault(rank, deque()).append(admitted)
            self._admit()
            yield await admitted
        finally:
            self._present[rank] -= 1
            if admitted.done() and not admitted.cancelled():
                self._running -= 1
            self._admit()

    def _admit(self) -> None:
        while self._waiting:
            line = self._waiting[rank := max(self._waiting)]
            if not line[0].cancelled():
                if not self._running:
                    self._rank = rank
                    self._width = max(self._present[rank] // _GROUPS, 1) if rank > 1 else math.inf
                elif rank != self._rank or self._running >= self._width:
                    return
                self._running += 1
                line[0].set_result(self._width == 1)
            line.popleft()
            if not line:
                del self._waiting[rank]


_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, Quarantine] = WeakKeyDictionary()


def quarantine() -> Quarantine:
    """One for all the runners of this event loop, since their runs die together."""
    return _by_loop.setdefault(asyncio.get_running_loop(), Quarantine())
