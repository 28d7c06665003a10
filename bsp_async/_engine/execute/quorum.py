"""Let a step go on once enough of one node's tasks have succeeded."""

from __future__ import annotations

import asyncio
from math import ceil
from typing import cast

from ..._control import Pause, Stop
from ..._errors import GraphWarning, InvalidArgumentError
from ..._policies import Quorum
from ..program import Perform, Task
from ..run import Attempt, Outcome, Step
from ..tasks import Scope, waiter, wake


def with_quorum(quorum: Quorum, perform: Perform) -> Perform:
    async def counted(attempt: Attempt) -> Outcome:
        step, task = attempt.step, attempt.task
        tally = _tally(step, task, quorum)
        if tally.is_closed:
            return _dropped(task)
        scope = Scope(attempt.scope)
        tally.running[scope] = None
        try:
            outcome = await scope.result(scope.spawn(perform(attempt.within(scope))))
        except (Exception, asyncio.CancelledError, Pause, Stop) as error:
            del tally.running[scope]
            if attempt.scope.cancelled or isinstance(error, GraphWarning):
                raise
            if isinstance(error, asyncio.CancelledError) and not tally.is_closed:
                raise
            # Whether this one is missed depends on how the others fare.
            if await tally.miss(failed=isinstance(error, Exception)):
                return _dropped(task)
            if isinstance(error, Exception) and tally.is_reachable:
                raise Pause() from None  # paused tasks may yet make up the count
            raise
        del tally.running[scope]
        if scope.abandoned:
            return _dropped(task)
        tally.succeed()
        return outcome

    return counted


def _dropped(task: Task) -> Outcome:
    outcome = Outcome(task, ())
    outcome.is_dropped, outcome.follows_edges, outcome.has_patch = True, False, False
    return outcome


def _tally(step: Step, task: Task, quorum: Quorum) -> _Tally:
    step.quorums = step.quorums or {}
    if task.node.name not in step.quorums:
        step.quorums[task.node.name] = _Tally(step, task.node.name, quorum)
    tally: _Tally = step.quorums[task.node.name]
    return tally


class _Tally:
    """How one node's tasks in one step are doing."""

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
        self.succeeded = sum(not outcome.is_dropped for outcome in saved)
        self.failed = 0
        self.settled = len(saved) + sum(key in step.parked for key in keys)
        self.is_closed = self.is_met or any(outcome.is_dropped for outcome in saved)
        self.running: dict[Scope, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def is_met(self) -> bool:
        return self.succeeded >= self.needed

    @property
    def is_reachable(self) -> bool:
        return self.total - self.failed >= self.needed

    def succeed(self) -> None:
        self.succeeded += 1
        if self.succeeded == self.needed:
            if self.grace:
                self._timer = asyncio.get_running_loop().call_later(self.grace, self._close)
            else:
                self._close()
        self._settle()

    async def miss(self, *, failed: bool) -> bool:
        """Wait until the quorum is decided, and say whether it was met."""
        self.failed += failed
        self._settle()
        while not self._is_decided():
            await waiter(self._waiters)
        return self.is_met or self.is_closed

    def _is_decided(self) -> bool:
        return self.is_met or self.settled == self.total or not self.is_reachable

    def _settle(self) -> None:
        self.settled += 1
        if self.settled == self.total and self._timer is not None:
            self._timer.cancel()
        if self._is_decided():
            wake(self._waiters)

    def _close(self) -> None:
        self.is_closed = True
        for scope in self.running:
            scope.cancel(abandon=True)
