"""Race a second attempt against a first that is slow."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from time import monotonic
from typing import NamedTuple, cast

from .._aio.scope import Scope, waiter, wake
from .._engine.program import Node, Perform
from .._engine.run import Attempt, Outcome
from .._types.policies import HedgePolicy
from .gate import Hold, unhindered_since
from .limits import has_room

_WINDOW = 1000  # recent calls that the quantile looks at
_ENOUGH = 20  # calls before it means anything, and between two workings of it
_MOST_SAVED = 10  # hedges that a calm spell can save up for a burst
_SOONEST_AGAIN = 0.005


class _Record:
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


class _Runner(NamedTuple):
    attempt: Attempt
    task: asyncio.Task[Outcome]
    hold: Hold


def with_hedge(node: Node, policy: HedgePolicy, first: Perform, second: Perform) -> Perform:
    record: _Record = node.history.get(_Record) or node.history.setdefault(_Record, _Record(policy))

    async def hedged(attempt: Attempt) -> Outcome:
        attempt.numbers = attempt.numbers or [1]
        race, seconds = _Race(attempt, record, second), None
        record.begin()
        try:
            outcome = await race.run(first)
            seconds = race.elapsed()
            return outcome
        finally:
            record.end(seconds)

    return hedged


class _Race:
    def __init__(self, attempt: Attempt, record: _Record, second: Perform) -> None:
        self.attempt = attempt
        self.record = record
        self.second = second
        self.started = monotonic()
        self.runners: list[_Runner] = []
        self.waiters: list[asyncio.Future[None]] = []

    def elapsed(self) -> float:
        started = unhindered_since(self.attempt.hold, self.started)
        return monotonic() - started

    async def run(self, first: Perform) -> Outcome:
        self._start(first, self.attempt.within(self._scope()))
        self._check_in(_SOONEST_AGAIN if self.record.delay is None else self.record.delay)
        try:
            while self._winner() is None and not all(r.task.done() for r in self.runners):
                await waiter(self.waiters)
        except asyncio.CancelledError:
            if not self.attempt.scope.cancelled:
                raise
        finally:
            chosen = await self._finish()
        outcome = chosen.task.result()
        outcome.attempt = self.attempt.number = chosen.attempt.number  # the routers are its own
        return outcome

    def _scope(self) -> Scope:
        waiters = self.waiters  # and not `self`, which would leave a cycle to the collector
        return Scope(self.attempt.scope, lambda *_: wake(waiters))

    def _start(self, perform: Perform, attempt: Attempt) -> None:
        attempt.hold = hold = Hold(self.attempt.hold)
        self.runners.append(_Runner(attempt, attempt.scope.spawn(perform(attempt)), hold))

    def _check_in(self, seconds: float) -> None:
        # uvloop counts in milliseconds, and would run a shorter wait at once.
        self.timer = self.attempt.scope.loop.call_later(max(seconds, 0.001), self._check)

    def _check(self) -> None:
        attempt, delay, elapsed = self.attempt, self.record.delay, self.elapsed()
        if self.runners[0].task.done() or attempt.scope.cancelled:
            return
        if delay is not None and elapsed < delay:
            self._check_in(delay - elapsed)
        elif (
            delay is not None
            and has_room(attempt.step.run, attempt.task.node)
            and self.record.spend()
        ):
            second = attempt.another(self._scope())
            second.kind = "hedge"
            self._start(self.second, second)
        else:  # a call that stays slow gets its hedge once there is an estimate, room and credit
            self._check_in(max(elapsed / 4, _SOONEST_AGAIN))

    def _winner(self) -> _Runner | None:
        """The first to succeed. A pause or a `Command.PARENT` is a success too."""
        for runner in self.runners:
            task = runner.task
            if task.done() and not task.cancelled() and not isinstance(task.exception(), Exception):
                return runner
        return None

    async def _finish(self) -> _Runner:
        self.timer.cancel()
        first, winner = self.runners[0], self._winner()
        for runner in self.runners:
            if runner is not winner:
                # With no winner the run was cancelled, which waits for the first attempt's thread.
                runner.attempt.scope.cancel(abandon=winner is not None or runner is not first)
        try:
            await Scope.join_all([runner.attempt.scope for runner in self.runners])
        finally:
            for runner in self.runners:
                if not runner.task.cancelled():
                    runner.task.exception()  # or asyncio logs the loser's error
                if runner is not (winner or first):
                    runner.hold.discard()
            (winner or first).hold.release()
        return winner or first
