"""A deadline for one attempt."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from math import inf
from time import monotonic
from typing import cast

from .._aio.scope import Scope
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Perform
from .._types.control import ControlFlow
from .._types.errors import GraphWarning, NodeTimeoutError
from .._types.policies import TimeoutPolicy
from .attempts import outwards
from .gate import gate_of, timed_from


def with_timeout(perform: Perform) -> Perform:
    async def bounded(attempt: Attempt) -> Outcome:
        scope = Scope(attempt.scope)
        inner = attempt.within(scope)
        policy = attempt.task.timeout or attempt.task.node.policies.timeout
        assert policy is not None
        clock = inner.attach(Clock(policy, attempt, scope))

        async def timed() -> Outcome:
            clock.start()
            try:
                return await perform(inner)
            finally:
                clock.stop()

        try:
            outcome = await scope.result(scope.spawn(timed()))
        except (Exception, asyncio.CancelledError, ControlFlow) as error:
            if clock.expired is None or attempt.scope.cancelled or isinstance(error, GraphWarning):
                raise
            clock.expired.__cause__ = error  # whose traceback shows where the node was waiting
        else:
            if clock.expired is None:
                return outcome
        # Raised out here: with a cancellation as its context, it would pass for a sibling's doing.
        try:
            raise asyncio.CancelledError if attempt.scope.cancelled else clock.expired
        finally:
            clock.expired = None  # or it would be in a cycle with its traceback

    return bounded


def clocks_around(attempt: Attempt) -> Iterator[Clock]:
    """A sign of life from a subgraph's node is one from the nodes that wait for it, too."""
    return filter(None, (outer.find(Clock) for outer in outwards(attempt)))


class Clock:
    def __init__(self, policy: TimeoutPolicy, attempt: Attempt, scope: Scope) -> None:
        self.attempt = attempt
        self.scope = scope
        self.run_timeout = cast(float | None, policy.run_timeout)
        self.idle_timeout = cast(float | None, policy.idle_timeout)
        self.expired: NodeTimeoutError | None = None
        self._counts_writes = policy.refresh_on == "auto"

    def beat(self, is_write: bool) -> None:
        if self._counts_writes or not is_write:
            self.last_beat = monotonic()

    def start(self) -> None:
        self.started = self.last_beat = monotonic()
        self._wait(min(self.run_timeout or inf, self.idle_timeout or inf))

    def stop(self) -> None:
        self.timer.cancel()
        self._time_left()  # a node that blocked the loop got past its deadline unseen

    def _tick(self) -> None:
        left = self._time_left()
        if self.expired is None:
            self._wait(left)
        else:
            self.scope.cancel(abandon=True)

    def _wait(self, seconds: float) -> None:
        # uvloop counts in milliseconds, and would run a shorter wait at once.
        self.timer = asyncio.get_running_loop().call_later(max(seconds, 0.001), self._tick)

    def _time_left(self) -> float:
        started, now = timed_from(gate_of(self.attempt), self.started), monotonic()
        run_left = started + (self.run_timeout or inf) - now
        idle_left = max(started, self.last_beat) + (self.idle_timeout or inf) - now
        if min(run_left, idle_left) <= 0 and self.expired is None:
            self.expired = NodeTimeoutError(
                self.attempt.task.node.name,
                "run" if run_left <= idle_left else "idle",
                now - started,
                self.run_timeout,
                self.idle_timeout,
                self.attempt.step.number,
            )
        return min(run_left, idle_left)
