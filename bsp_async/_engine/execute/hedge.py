"""Race a second attempt against a first that is slow."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from time import monotonic
from typing import NamedTuple, cast

from ..._policies import HedgePolicy
from ..hold import Hold
from ..program import Node, Perform
from ..run import Attempt, Outcome
from ..tasks import Scope, waiter, wake

_WINDOW = 1000  # recent calls that the quantile looks at
_ENOUGH = 20  # calls before it means anything, and between two workings of it
_MOST_SAVED = 10  # hedges that a calm spell can save up for a burst


class _Record:
    """One node's recent latencies and what is left of its budget, over all runs."""

    def __init__(self, policy: HedgePolicy) -> None:
        self.policy = policy
        self.delay = cast(float | None, policy.after)
        self._latencies: deque[float] = deque(maxlen=_WINDOW)
        self._count = 0
        self._credit = 0.0
        self._lock = threading.Lock()  # runs on several loops share a compiled graph

    def earn(self) -> None:
        with self._lock:
            self._credit = min(self._credit + self.policy.budget, _MOST_SAVED)

    def spend(self) -> bool:
        """Any credit buys a hedge, and the debt is paid off before the next."""
        with self._lock:
            if can_afford := self._credit > 1e-9:
                self._credit -= 1
            return can_afford

    def observe(self, seconds: float) -> None:
        if self.policy.after is None:
            with self._lock:
                self._latencies.append(seconds)
                self._count += 1
                if not self._count % _ENOUGH:
                    ranked = sorted(self._latencies)
                    self.delay = ranked[int(self.policy.quantile * (len(ranked) - 1))]


class _Runner(NamedTuple):
    attempt: Attempt
    task: asyncio.Task[Outcome]
    hold: Hold


def with_hedge(node: Node, policy: HedgePolicy, first: Perform, second: Perform) -> Perform:
    record: _Record = node.history.setdefault(_Record, _Record(policy))

    async def hedged(attempt: Attempt) -> Outcome:
        attempt.numbers = attempt.numbers or [1]
        record.earn()
        started = monotonic()
        outcome = await _Race(attempt, record, second).run(first)
        record.observe(monotonic() - started)
        return outcome

    return hedged


class _Race:
    def __init__(self, attempt: Attempt, record: _Record, second: Perform) -> None:
        self.attempt = attempt
        self.record = record
        self.second = second
        self.runners: list[_Runner] = []
        self.timer: asyncio.TimerHandle | None = None
        self.waiters: list[asyncio.Future[None]] = []

    async def run(self, first: Perform) -> Outcome:
        self._start(first, self.attempt.within(self._scope()))
        self._arm()
        try:
            while self._winner() is None and not all(r.task.done() for r in self.runners):
                await waiter(self.waiters)
        except asyncio.CancelledError:
            if not self.attempt.scope.cancelled:
                raise
        finally:
            chosen = await self._finish()
        outcome = chosen.task.result()
        outcome.attempt = chosen.attempt.number
        return outcome

    def _scope(self) -> Scope:
        return Scope(self.attempt.scope, lambda *_: wake(self.waiters))

    def _start(self, perform: Perform, attempt: Attempt) -> None:
        attempt.hold = hold = Hold(self.attempt.hold)
        self.runners.append(_Runner(attempt, attempt.scope.spawn(perform(attempt)), hold))

    def _arm(self) -> None:
        if (delay := self.record.delay) is not None:
            self.timer = asyncio.get_running_loop().call_later(max(delay, 0.001), self._hedge)

    def _hedge(self) -> None:
        if self.runners[0].task.done() or self.attempt.scope.cancelled:
            return
        if self.record.spend():
            self._start(self.second, self.attempt.another(self._scope()))
        else:
            self._arm()  # so the budget goes to the calls that stay slow

    def _winner(self) -> _Runner | None:
        """The first to succeed. A pause or a `Command.PARENT` is a success too."""
        for runner in self.runners:
            task = runner.task
            if task.done() and not task.cancelled() and not isinstance(task.exception(), Exception):
                return runner
        return None

    async def _finish(self) -> _Runner:
        if self.timer is not None:
            self.timer.cancel()
        first, winner = self.runners[0], self._winner()
        for runner in self.runners:
            if runner is not winner:
                runner.attempt.scope.cancel(abandon=winner is not None or runner is not first)
        try:
            await Scope.join_all([runner.attempt.scope for runner in self.runners])
        finally:
            (winner or first).hold.release()
            for runner in self.runners:
                runner.hold.discard()
                if not runner.task.cancelled():
                    runner.task.exception()  # or asyncio logs the loser's error
        return winner or first
