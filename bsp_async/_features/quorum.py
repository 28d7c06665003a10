"""Let a step go on once enough of one node's tasks have succeeded."""

from __future__ import annotations

import asyncio
from math import ceil
from typing import cast

from .._aio.scope import Scope, waiter, wake
from .._engine.program import Perform, Task
from .._engine.run import Attempt, Outcome, Step
from .._types.control import Pause, Stop
from .._types.errors import InvalidArgumentError
from .._types.policies import Quorum
from .retry import FINAL, leave_if_cancelled


def with_quorum(quorum: Quorum, perform: Perform) -> Perform:
    async def contend(attempt: Attempt, tally: _Tally) -> Outcome:
        if (questions := attempt.step.parked.get(attempt.task.key)) is not None:
            raise Pause(questions)
        outcome = await perform(attempt)
        if tally.is_closed:
            raise asyncio.CancelledError
        # Counted in this very turn, before the next in line can use the permit that it has freed.
        tally.succeed(attempt.scope)
        return outcome

    async def counted(attempt: Attempt) -> Outcome:
        tally = _tally(attempt.step, attempt.task.node.name, quorum)
        if tally.is_closed:
            return _dropped(attempt.task)
        scope = Scope(attempt.scope)
        tally.running[scope] = None
        try:
            return await scope.result(scope.spawn(contend(attempt.within(scope), tally)))
        except (Exception, asyncio.CancelledError, Pause, Stop) as error:
            is_stray = isinstance(error, asyncio.CancelledError) and not tally.is_closed
            if is_stray or isinstance(error, FINAL):
                raise
            leave_if_cancelled(attempt)
            # Whether this one is missed depends on how the others fare.
            if await tally.miss(failed=isinstance(error, Exception)):
                return _dropped(attempt.task, error if isinstance(error, Exception) else None)
            if isinstance(error, Exception) and tally.is_reachable:
                raise Pause() from None  # paused tasks may yet make up the count
            raise
        finally:
            tally.leave(scope)

    return counted


def _dropped(task: Task, failure: Exception | None = None) -> Outcome:
    outcome = Outcome(task, ())
    outcome.failure = failure
    outcome.is_dropped, outcome.follows_edges, outcome.has_patch = True, False, False
    return outcome


def _tally(step: Step, name: str, quorum: Quorum) -> _Tally:
    step.quorums = step.quorums or {}
    if name not in step.quorums:
        step.quorums[name] = _Tally(step, name, quorum)
    tally: _Tally = step.quorums[name]
    return tally


class _Tally:
    """How one node's tasks in one step are doing, with those that a past run saved."""

    def __init__(self, step: Step, name: str, quorum: Quorum) -> None:
        keys = [task.key for task in step.plan.tasks if task.node.name == name]
        self.total = len(keys)
        self.needed = quorum.count or max(1, ceil(round(self.total * (quorum.share or 1), 9)))
        if self.needed > self.total:
            raise InvalidArgumentError(
                f"Node {name!r} has a quorum of {self.needed}, but only {self.total} of its tasks "
                f"run in step {step.number}. Lower the count, or use Quorum(share=...)."
            )
        restored = step.restored or {}
        saved = [restored[key] for key in keys if key in restored]
        self.grace = cast(float, quorum.grace)
        self.lost = sum(outcome.is_dropped for outcome in saved)
        self.succeeded = len(saved) - self.lost
        self.settled = len(saved)
        self.is_closed = self.is_met
        self.running: dict[Scope, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def is_met(self) -> bool:
        return self.succeeded >= self.needed

    @property
    def is_reachable(self) -> bool:
        return self.total - self.lost >= self.needed

    def succeed(self, scope: Scope) -> None:
        del self.running[scope]
        self.succeeded += 1
        if self.succeeded == self.needed:
            if self.grace:
                self._timer = scope.loop.call_later(self.grace, self._close)
            else:
                self._close()
        self._settle()

    async def miss(self, *, failed: bool) -> bool:
        """Wait until the quorum is decided, and say whether it was met."""
        self.lost += failed
        self._settle()
        while not self._is_decided():
            await waiter(self._waiters)
        return self.is_met

    def leave(self, scope: Scope) -> None:
        self.running.pop(scope, None)
        is_over = self.settled == self.total or (scope.cancelled and not self.running)
        if is_over and self._timer is not None:
            self._timer.cancel()

    def _is_decided(self) -> bool:
        return self.is_met or self.settled == self.total or not self.is_reachable

    def _settle(self) -> None:
        self.settled += 1
        if self._is_decided():
            wake(self._waiters)

    def _close(self) -> None:
        self.is_closed = True
        for scope in self.running:
            scope.cancel(abandon=True)
