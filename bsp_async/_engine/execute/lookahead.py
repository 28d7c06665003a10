"""Start speculative nodes early, while a step waits for a straggler.

Lookahead only warms work up; it never decides a result. It guesses later steps from the tasks
that have finished. When the real plan reaches a task, the early attempt is adopted only if it was
given what the real one would be given.

That is judged by provenance, not by value. Each field has a version, which names the ordered
writes that made it. Equal versions mean that the same writes went through the same reducers.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from itertools import count
from time import perf_counter
from typing import Any

from ..._state.isolation import same
from ..barrier import preview
from ..breakpoints import Breakpoints
from ..hold import Hold
from ..permits import node_pools
from ..plan import plan_after
from ..program import Node, Perform, Task
from ..run import Attempt, Hook, Outcome, Run, Step, WriteBuffer
from ..tasks import Scope
from .routing import route

Wrap = Callable[[Node, Perform], Perform]
Versions = dict[str, int]

_DEEPEST = 32
_PATIENCE = 3  # discards in a row before a node starts to sit out
_LONGEST_REST = 256
_serials = count(1)


class _Record:
    """How a node's early starts have fared, over all runs."""

    discards = 0
    rest = 0  # real starts to sit out before the next early one

    def note_discard(self) -> None:
        self.discards += 1
        if self.discards >= _PATIENCE:
            self.rest = min(4 ** min(self.discards - _PATIENCE + 1, 8), _LONGEST_REST)


def _record(node: Node) -> _Record:
    record: _Record = node.history.get(_Record) or node.history.setdefault(_Record, _Record())
    return record


class _Early:
    """An attempt that started before its step."""

    call: asyncio.Task[Outcome]
    guess: Outcome | None = None  # its outcome, routed on the guessed state
    is_adopted = False

    def __init__(self, attempt: Attempt, hold: Hold, seen: tuple[int, ...]) -> None:
        self.attempt = attempt
        self.hold = hold
        self.seen = seen
        self.routing = Scope(attempt.scope)
        self.routing_hold = Hold(None, lambda: None)  # never released: routers run again

    def fits(self, task: Task, seen: tuple[int, ...]) -> bool:
        # A router that ran again made a new payload, so there only an exact likeness will do.
        mine = self.attempt.task
        return self.seen == seen and mine.timeout == task.timeout and same(mine.arg, task.arg)

    def stop_routing(self) -> None:
        self.routing.cancel(abandon=True)
        self.routing_hold.discard()


class Lookahead(Hook):
    call_of: Callable[[Node], tuple[Perform, Wrap]]

    def __init__(self, run: Run, breakpoints: Breakpoints | None) -> None:
        self._breakpoints = breakpoints
        self._step: Step | None = None
        self._finished: dict[str, Outcome] = {}
        self._early: dict[int, dict[str, _Early]] = {}  # by lap and task key
        self._scopes: list[Scope] = []
        self._versions: Versions = {}
        self._names: dict[int, dict[Any, int]] = {}  # by lap: the version for each history
        self._pending: asyncio.Handle | None = None
        self._not_before = 0.0
        validator = run.program.channels.validator
        self._sees_all = validator is not None and validator.links_fields

    async def open(self, run: Run) -> None:
        self._context = copy_context()  # the driver's, so that no node's variables leak

    async def before(self, step: Step) -> None:
        self._step, self._finished = step, {}
        if not (started := self._early.get(step.lap)):
            return
        tasks = {task.key: task for task in step.plan.tasks}
        for key, early in list(started.items()):
            task = tasks.get(key)
            if task is None or not early.fits(task, self._seen(task, self._versions)):
                self._discard(early)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._step = None
        self._versions = self._advance(self._versions, step.lap, buffer.outcomes)
        self._names.pop(step.lap, None)
        for early in list(self._early.get(step.lap, {}).values()):
            self._discard(early, is_stale=False)
        self._early.pop(step.lap, None)
        self._scopes = [scope for scope in self._scopes if scope.is_busy]

    async def close(self, run: Run, error: BaseException | None) -> None:
        self._step = None
        if self._pending is not None:
            self._pending.cancel()
        for started in self._early.values():
            for early in list(started.values()):
                self._discard(early, is_stale=error is None)
        await Scope.join_all(self._scopes)

    def wrap_task(self, perform: Perform) -> Perform:
        async def watched(attempt: Attempt) -> Outcome:
            outcome = await perform(attempt)
            outcome.serial = outcome.serial or next(_serials)
            self._finished[attempt.task.key] = outcome
            self._look_soon()
            return outcome

        return watched

    def adopting(self, node: Node, afresh: Perform, permit: Wrap) -> Perform:
        async def adopt(attempt: Attempt) -> Outcome:
            record = _record(node)
            early = self._early.get(attempt.step.lap, {}).get(attempt.task.key)
            if early is None or early.is_adopted:
                record.rest = max(record.rest - 1, 0)
                return await afresh(attempt)
            early.is_adopted = True
            record.discards = record.rest = 0
            scope = early.attempt.scope
            scope.parent = attempt.scope
            early.stop_routing()
            early.hold.release()
            try:
                outcome = copy.copy(await scope.result(early.call))
            finally:
                if attempt.numbers and early.attempt.numbers:
                    attempt.numbers[0] = early.attempt.numbers[0]
            outcome.task = attempt.task
            if not node.routers:
                return outcome
            return await permit(node, lambda real: route(real, outcome))(attempt)

        return adopt

    def _look_soon(self) -> None:
        step = self._step
        if self._pending is None and step and len(self._finished) < len(step.plan.tasks):
            loop, wait = step.run.tree.loop, self._not_before - perf_counter()
            if wait > 0.001:
                self._pending = loop.call_later(wait, self._look, context=self._context)
            else:
                self._pending = loop.call_soon(self._look, context=self._context)

    def _look(self) -> None:
        self._pending = None
        step = self._step
        if step is None or len(self._finished) == len(step.plan.tasks) or step.run.scope.cancelled:
            return
        started = perf_counter()
        with suppress(Exception):  # writes that clash are for the real barrier to report
            self._guess_from(step)
        # Guessing is redone whole, so on a wide step it gets a tenth of the time at most.
        self._not_before = started + 10 * (perf_counter() - started)

    def _guess_from(self, step: Step) -> None:
        run, versions, finished = step.run, self._versions, self._finished
        for _ in range(min(_DEEPEST, step.remaining - 1)):
            known = (finished.get(t.key) or self._guess(step, t) for t in step.plan.tasks)
            outcomes = [outcome for outcome in known if outcome is not None]
            plan = plan_after(run.program, step.plan, outcomes)
            if not outcomes or (self._breakpoints and self._breakpoints.stop(outcomes, plan)):
                return
            values = preview(step, outcomes)
            versions = self._advance(versions, step.lap, outcomes)
            step = Step(run, step.number + 1, step.lap + 1, values, plan, step.remaining - 1)
            finished = {}
            for task in plan.tasks:
                if task.node.policies.speculative:
                    self._warm(step, task, self._seen(task, versions))

    def _guess(self, step: Step, task: Task) -> Outcome | None:
        early = self._early.get(step.lap, {}).get(task.key)
        return None if early is None else early.guess

    def _warm(self, step: Step, task: Task, seen: tuple[int, ...]) -> None:
        started = self._early.setdefault(step.lap, {})
        if (known := started.get(task.key)) is not None:
            if known.fits(task, seen):
                return
            self._discard(known)
        if not _may_start(step.run, task.node):
            return
        scope = Scope(step.run.scope, lambda _, call: self._called(early, call))
        attempt = Attempt(step, task, scope)
        attempt.hold = hold = Hold(step.run.hold, lambda: self._discard(early, is_stale=False))
        early = started[task.key] = _Early(attempt, hold, seen)
        self._scopes.append(scope)
        call, permit = self.call_of(task.node)
        early.call = scope.spawn(permit(task.node, call)(attempt), context=self._context.copy())

    def _called(self, early: _Early, call: asyncio.Task[Outcome]) -> None:
        if call.cancelled() or call.exception() is not None or early.attempt.scope.cancelled:
            return
        outcome = call.result()
        outcome.serial = next(_serials)
        if not outcome.task.node.routers:
            early.guess = outcome
            self._look_soon()
        elif not early.is_adopted:
            self._scopes.append(early.routing)
            early.routing.spawn(self._route(early, outcome), context=self._context.copy())

    async def _route(self, early: _Early, outcome: Outcome) -> None:
        attempt = early.attempt.within(early.routing)
        attempt.hold, attempt.grant = early.routing_hold, None
        _, permit = self.call_of(attempt.task.node)
        early.guess = await permit(attempt.task.node, lambda a: route(a, copy.copy(outcome)))(
            attempt
        )
        self._look_soon()

    def _discard(self, early: _Early, *, is_stale: bool = True) -> None:
        attempt = early.attempt
        started = self._early.get(attempt.step.lap, {})
        if started.get(attempt.task.key) is not early:
            return
        del started[attempt.task.key]
        if not early.is_adopted:
            early.stop_routing()
            attempt.scope.cancel(abandon=True)
            early.hold.discard()
            if is_stale:
                _record(attempt.task.node).note_discard()

    def _advance(self, versions: Versions, lap: int, outcomes: Sequence[Outcome]) -> Versions:
        writers: dict[str, list[int]] = {}
        for outcome in outcomes:
            for name, _ in outcome.writes:
                writers.setdefault(name, []).append(outcome.serial)
        names, advanced = self._names.setdefault(lap, {}), dict(versions)
        for name, serials in writers.items():
            history = name, versions.get(name, 0), *serials
            advanced[name] = names.get(history) or names.setdefault(history, next(_serials))
        return advanced

    def _seen(self, task: Task, versions: Versions) -> tuple[int, ...]:
        if task.origin:
            return ()
        names = sorted(versions) if self._sees_all else task.node.view.names
        return tuple(versions.get(name, 0) for name in names)


def _may_start(run: Run, node: Node) -> bool:
    # A join is waiting for the very straggler that this guess leaves out.
    if node.waits or _record(node).rest:
        return False
    pools = (*node_pools(run, node), *run.permits)
    # Only an async function gives its permit back at once when a real task wants it.
    can_yield = node.action is not None and node.action.is_async
    return not pools or (can_yield and all(pool.free for pool in pools))
