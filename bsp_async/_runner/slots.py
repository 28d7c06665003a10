"""The `max_runs` places in which runs execute, given out in order of asking."""

from __future__ import annotations

import asyncio


class Slots:
    """Unlike a semaphore it is tied to no event loop, and it knows who holds what."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._holders: set[object] = set()
        self._line: dict[object, asyncio.Future[None]] = {}

    def __len__(self) -> int:
        return len(self._holders)

    def __contains__(self, who: object) -> bool:
        return who in self._holders

    async def take(self, who: object) -> None:
        """Call `leave` afterwards, even if this was cancelled."""
        if len(self._holders) < self._count:
            self._holders.add(who)
        else:
            turn = self._line[who] = asyncio.get_running_loop().create_future()
            await turn

    def leave(self, who: object) -> None:
        self._line.pop(who, None)
        self._holders.discard(who)
        while self._line and len(self._holders) < self._count:
            first = next(iter(self._line))
            if not (turn := self._line.pop(first)).cancelled():
                self._holders.add(first)
                turn.set_result(None)
