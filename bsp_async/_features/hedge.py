"""Race a second attempt against a first that is slow.

- Each runs behind an `EffectGate`, and only the winner's is released.
- Second attempts are paid for from a budget, or a service that is slow for all would get twice
  the load. For the same reason none starts while the node or the run is at its limit.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from contextvars import copy_context
from time import monotonic
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

from .._aio.scope import Scope, waiter, wake
from .._engine.outcome import Outcome, Source
from .._engine.program import Node
from .._engine.run import Attempt, Perform
from .._types.policies import HedgePolicy
from .attempts import next_attempt, share_numbering
from .gate import EffectGate, gate_of, timed_from
from .limits import has_room

_WINDOW = 1000  # recent calls that the quantile looks at
_ENOUGH = 20  # calls before it means anything, and between two workings of it
_MOST_SAVED = 10  # hedges that a calm spell can save up for a burst
_SOONEST_AGAIN = 0.005


class _History:
    """One node's recent latencies and what is left of its budget, over all runs."""

    def __init__(self, policy: HedgePolicy) -> None:
        self.policy = policy
        self.delay = cast(float | None, policy.after)
        self._latencies: deque[float] = deque(maxlen=_WINDOW)
        self._unranked = 0
        self._running = 0
        self._credit = 0.0
        self._lock = threading.Lock()  # runs on several loops share a compiled graph

    def begin(self) -> None:
        with self._lock:
            self._running += 1
            # The calls of a wide fan-out all begin before any is slow, and each earns its share.
            if self._credit < max(_MOST_SAVED, self.policy.budget * self._running):
                self._credit += self.policy.budget

    def spend(self) -> bool:
        """Any credit buys a hedge, and the debt is paid off before the next."""
        with self._lock:
            if can_afford := self._credit > 1e-9:
                self._credit -= 1
            return can_afford

    def end(self, seconds: float | None) -> None:
        """`seconds` is None for a call that did not succeed."""
        with self._lock:
            self._running -= 1
            if not self._running:
                self._credit = min(self._credit, _MOST_SAVED)
            if seconds is not None and self.policy.after is None:
                self._latencies.append(seconds)
                self._unranked += 1
                if self._unranked >= _ENOUGH and self._is_fair_sample():
                    ranked, self._unranked = sorted(self._latencies), 0
                    self.delay = ranked[int(self.policy.quantile * (len(ranked) - 1))]

    def _is_fair_sample(self) -> bool:
        """The first calls to end are the fastest, so the first estimate waits for most of them."""
        ended = len(self._latencies)
        enough = min(self.policy.quantile * (ended + self._running), _WINDOW)
        return self.delay is not None or ended >= enough


_histories: WeakKeyDictionary[Node, _History] = WeakKeyDictionary()


class _Racer(NamedTuple):
    attempt: Attempt
    task: asyncio.Task[Outcome]
    gate: EffectGate


def with_hedge(node: Node, policy: HedgePolicy, first: Perform, second: Perform) -> Perform:
    history = _histories.get(node) or _histories.setdefault(node, _History(policy))

    async def hedged(attempt: Attempt) -> Outcome:
        share_numbering(attempt)
        race, seconds = _Race(attempt, history, second), None
        history.begin()
        try:
            outcome = await race.run(first)
            seconds = race.elapsed()
            return outcome
        finally:
            history.end(seconds)

    return hedged


class _Race:
    def __init__(self, attempt: Attempt, history: _History, second: Perform) -> None:
        self.attempt = attempt
        self.history = history
        self.second = second
        self.started = monotonic()
        self.racers: list[_Racer] = []
        self.waiters: list[asyncio.Future[None]] = []

    def elapsed(self) -> float:
        started = timed_from(gate_of(self.attempt), self.started)
        return monotonic() - started

    async def run(self, first: Perform) -> Outcome:
        self._start(first, self.attempt.within(self._scope()))
        self._check_in(_SOONEST_AGAIN if self.history.delay is None else self.history.delay)
        try:
            while self._winner() is None and not all(r.task.done() for r in self.racers):
                await waiter(self.waiters)
        except asyncio.CancelledError:
            if not self.attempt.scope.cancelled:
                raise
        finally:
            chosen = await self._finish()
        try:
            outcome = chosen.task.result()
            self.attempt.number = chosen.attempt.number  # the routers run as part of the winner
            outcome.source = Source(attempt=chosen.attempt.number)
            return outcome
        finally:
            del chosen, self.racers  # a task holds its error, whose traceback holds this frame

    def _scope(self) -> Scope:
        waiters = self.waiters  # and not `self`, which would leave a cycle to the collector
        return Scope(self.attempt.scope, lambda *_: wake(waiters))

    def _start(self, perform: Perform, attempt: Attempt) -> None:
        gate = attempt.attach(EffectGate(gate_of(self.attempt)))
        task = attempt.scope.spawn(perform(attempt), context=gate.around(copy_context()))
        self.racers.append(_Racer(attempt, task, gate))

    def _check_in(self, seconds: float) -> None:
        # uvloop counts in milliseconds, and would run a shorter wait at once.
        self.timer = self.attempt.scope.loop.call_later(max(seconds, 0.001), self._check)

    def _check(self) -> None:
        attempt, delay, elapsed = self.attempt, self.history.delay, self.elapsed()
        if self.racers[0].task.done() or attempt.scope.cancelled:
            return
        if delay is not None and elapsed < delay:
            self._check_in(delay - elapsed)
        elif (
            delay is not None
            and has_room(attempt.step.run, attempt.task.node)
            and self.history.spend()
        ):
            self._start(self.second, next_attempt(attempt, self._scope(), "hedge"))
        else:  # a call that stays slow gets its hedge once there is an estimate, room and credit
            self._check_in(max(elapsed / 4, _SOONEST_AGAIN))

    def _winner(self) -> _Racer | None:
        """The first to succeed. A pause or a `Command.PARENT` is a success too."""
        for racer in self.racers:
            task = racer.task
            if task.done() and not task.cancelled() and not isinstance(task.exception(), Exception):
                return racer
        return None

    async def _finish(self) -> _Racer:
        self.timer.cancel()
        first, winner = self.racers[0], self._winner()
        for racer in self.racers:
            if racer is not winner:
                # With no winner the run was cancelled, which waits for the first attempt's thread.
                racer.attempt.scope.cancel(abandon=winner is not None or racer is not first)
        try:
            await Scope.join_all([racer.attempt.scope for racer in self.racers])
        finally:
            for racer in self.racers:
                if not racer.task.cancelled():
                    racer.task.exception()  # or asyncio logs the loser's error
                if racer is not (winner or first):
                    racer.gate.discard()
            (winner or first).gate.release()
        return winner or first
