"""Keeps back the effects of an attempt that may yet be thrown away.

A hedged attempt may lose its race, and an early one (see `lookahead`) may never be adopted. Each
runs behind a gate, and so do the subgraphs that it calls. Whoever would cause an effect asks for
the innermost closed gate, and defers the effect to it. Releasing the gate performs the deferred
effects in order, and discarding it drops them.

- Saves and warnings wait behind any gate, since only the attempt that counts may give them.
- Stream chunks wait only behind an early attempt's. A reader does see a hedge's, with its number.
- What cannot be deferred, such as `once`, waits for the adoption.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextvars import Context
from functools import partial
from time import monotonic

from .._aio.scope import call_on
from .._engine.run import GIVE_WARNING, Attempt


class EffectGate:
    is_released = False
    is_discarded = False
    is_awaited = False  # something under it has had to wait for its release
    released_at = 0.0
    parents: Mapping[str, str | None] = {}  # once adopted: the real step's checkpoint, by namespace

    def __init__(self, parent: EffectGate | None, revoke: Callable[[], None] | None = None) -> None:
        self.parent = parent
        self.revoke = revoke  # discards an early attempt. A hedged one has none.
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

    def around(self, outer: Context) -> Context:
        """A copy of the context, for the attempt to run in."""
        context = outer.copy()
        warn = context.run(GIVE_WARNING.get)
        context.run(GIVE_WARNING.set, lambda warning: self.defer(partial(warn, warning)))
        return context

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
                self._decide()
        return True

    def discard(self) -> None:
        self._drop_effects()
        self._decide()

    def _decide(self) -> None:
        if not self._decided.done():
            self._decided.set_result(None)
        if self.revoke is not None:
            self.revoke = lambda: None  # its work is done, and it held our attempt in a cycle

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
                call_on(loop, self.revoke)
        if self.is_discarded:
            raise asyncio.CancelledError


def gate_of(attempt: Attempt | None) -> EffectGate | None:
    """The innermost gate, open or closed, around the attempt or those that called its graph."""
    while attempt is not None:
        if (gate := attempt.find(EffectGate)) is not None:
            return gate
        attempt = attempt.step.run.caller
    return None


def closed_gate(
    gate: EffectGate | None, *, early: bool = False, within: EffectGate | None = None
) -> EffectGate | None:
    """The innermost gate that is not released; with `early`, only an early attempt's."""
    while gate is not None and gate is not within:
        if not gate.is_released and (gate.revoke is not None or not early):
            return gate
        gate = gate.parent
    return None


async def until_adopted(gate: EffectGate | None) -> None:
    """Wait until no enclosing attempt is an early one. Without lookahead, none ever is."""
    while (early := closed_gate(gate, early=True)) is not None:
        await early.decision()


def timed_from(gate: EffectGate | None, started: float) -> float:
    """When to count an attempt's time from. Waiting to be adopted is not the node being slow."""
    while gate is not None:
        if gate.is_awaited:
            started = max(started, gate.released_at or monotonic())
        gate = gate.parent
    return started
