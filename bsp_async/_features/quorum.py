"""Let a step go on once enough of one node's tasks have succeeded.

- Once the quorum is met and its grace is over, the rest are cancelled and count as dropped.
- A task that fails or pauses waits to hear whether it is needed: if the others meet the quorum it
  is dropped too.
- Tasks that an earlier run finished count, so a resumed step needs only the remainder.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from math import ceil
from typing import Any, cast

from .._aio.scope import Scope, waiter, wake
from .._engine.outcome import Outcome, Source
from .._engine.program import Node, Task
from .._engine.run import Attempt, Hook, Perform, Step
from .._types.control import Pause, Stop
from .._types.errors import InvalidArgumentError
from .._types.policies import Quorum
from .retry import FINAL, leave_if_cancelled
from .saving import resumption_of


class Quorums(Hook):
    async def before(self, step: Step) -> None:
        self._tallies: dict[Node, _Tally] = {}

    def wrap_task(self, perform: Perform) -> Perform:
        def counted(attempt: Attempt) -> Coroutine[Any, Any, Outcome]:
            quorum = attempt.task.node.policies.quorum
            return perform(attempt) if quorum is None else self._count(quorum, perform, attempt)

        return counted

    async def _count(self, quorum: Quorum, perform: Perform, attempt: Attempt) -> Outcome:
        if (node := attempt.task.node) not in self._tallies:
            self._tallies[node] = _Tally(attempt.step, node.name, quorum)
        tally = self._tallies[node]
        if tally.is_closed:
            return _dropped(attempt.task)
        scope = Scope(attempt.scope)
        tally.running[scope] = None
        try:
            return await scope.result(scope.spawn(_contend(perform, attempt.within(scope), tally)))
        except (Exception, asyncio.CancelledError, Pause, Stop) as error:
            is_stray = isinstance(error, asyncio.CancelledError) and not tally.is_closed
            if is_stray or isinstance(error, FINAL):
                raise
            leave_if_cancelled(attempt)
            if await tally.miss(failed=isinstance(error, Exception)):
                return _dropped(attempt.task, error if isinstance(error, Exception) else None)
            if isinstance(error, Exception) and tally.is_reachable:
                raise Pause() from None  # paused tasks may yet make up the count
            raise
        finally:
            tally.leave(scope)


async def _contend(perform: Perform, attempt: Attempt, tally: _Tally) -> Outcome:
    outcome = await perform(attempt)
    if tally.is_closed:
        raise asyncio.CancelledError
    # Counted in this very turn, before the next in line can use the permit that it has freed.
    tally.succeed(attempt.scope)
    return outcome


def _dropped(task: Task, failure: Exception | None = None) -> Outcome:
    outcome = Outcome(task, ())
    outcome.source = Source("dropped", failure=failure)
    outcome.follows_edges = outcome.has_patch = False
    return outcome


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
        restored = resumed.results if (resumed := resumption_of(step)) else {}
        saved = [restored[key] for key in keys if key in restored]
        self.grace = cast(float, quorum.grace)
        self.lost = sum(outcome.source.kind == "dropped" for outcome in saved)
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
