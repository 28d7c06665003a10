"""Keeps back the effects of an attempt that may yet be thrown away."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


class Hold:
    """A hedged attempt holds its saves. An early attempt holds its stream output too."""

    def __init__(self, parent: Hold | None, revoke: Callable[[], None] | None = None) -> None:
        self.parent = parent
        self.revoke = revoke  # only an early attempt has one
        self.is_released = False
        self.effects: list[Callable[[], None]] = []
        self.decided: Future[None] = Future()
        self._lock = threading.Lock()  # a sync node defers from its thread

    def defer(self, effect: Callable[[], None]) -> None:
        with self._lock:
            if not self.is_released:
                self.effects.append(effect)
                return
        effect()

    def release(self) -> None:
        with self._lock:
            for effect in self.effects:
                effect()
            self.effects.clear()
            self.is_released = True
        self.decided.set_result(None)

    def discard(self) -> None:
        if not self.decided.done():
            self.decided.set_result(None)


def holding(hold: Hold | None, *, early: bool = False, within: Hold | None = None) -> Hold | None:
    """The innermost hold that is still in force; with `early`, only an early attempt's."""
    while hold is not None and hold is not within:
        if not hold.is_released and (hold.revoke is not None or not early):
            return hold
        hold = hold.parent
    return None


async def adopted(hold: Hold | None) -> None:
    """Wait until no enclosing attempt is an early one."""
    while (early := holding(hold, early=True)) is not None:
        await asyncio.shield(asyncio.wrap_future(early.decided))
        if not early.is_released:
            raise asyncio.CancelledError
