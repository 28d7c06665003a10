"""Keeps back the effects of an attempt that may yet be thrown away."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic


class Hold:
    """A hedged attempt holds its saves. An early attempt holds its stream output too."""

    is_released = False
    is_discarded = False
    is_awaited = False  # something under it has had to wait for its release
    released_at = 0.0
    parents: Mapping[str, str | None] = {}  # once adopted: the real step's checkpoint, by namespace

    def __init__(self, parent: Hold | None, revoke: Callable[[], None] | None = None) -> None:
        self.parent = parent
        self.revoke = revoke  # only an early attempt has one
        self.effects: list[Callable[[], None]] = []
        self._decided: asyncio.Future[None] = asyncio.Future()
        self._lock = threading.Lock()  # a sync node defers from its thread

    def defer(self, effect: Callable[[], None]) -> None:
        with self._lock:
            if not self.is_released:
                if not self.is_discarded:
                    self.effects.append(effect)
                return
        effect()

    def release(self) -> bool:
        """Let the effects happen, in order. False if they have been discarded."""
        with self._lock:
            if self.is_discarded:
                return False
            try:
                for effect in self.effects:
                    effect()
            finally:
                self.effects, self.is_released, self.released_at = [], True, monotonic()
                self._decided.set_result(None)
        return True

    def discard(self) -> None:
        self._drop_effects()
        if not self._decided.done():
            self._decided.set_result(None)

    def _drop_effects(self) -> None:
        with self._lock:
            self.effects, self.is_discarded = [], not self.is_released

    async def decision(self, *sooner: asyncio.Future[None]) -> None:
        """Wait for the release, or for one of `sooner`. A discard cancels the wait."""
        loop = self._decided.get_loop()
        if asyncio.get_running_loop() is loop:
            self.is_awaited = True
            await asyncio.wait([self._decided, *sooner], return_when=asyncio.FIRST_COMPLETED)
        else:
            # The node may be blocking the very loop that would adopt it, so it must start afresh.
            self._drop_effects()
            if self.is_discarded and self.revoke is not None:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(self.revoke)
        if self.is_discarded:
            raise asyncio.CancelledError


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
        await early.decision()


def unhindered_since(hold: Hold | None, started: float) -> float:
    """When to count an attempt's time from. Waiting to be adopted is not the node being slow."""
    while hold is not None:
        if hold.is_awaited:
            started = max(started, hold.released_at or monotonic())
        hold = hold.parent
    return started
