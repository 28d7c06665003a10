"""Start speculative nodes early, while a step waits for a straggler.

Lookahead only warms work up; it never decides a result. It guesses later steps from the tasks
that have finished. When the real plan reaches a task, the early attempt is adopted only if it was
given what the real one would be given.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial
from itertools import islice
from time import perf_counter

from ..._aio.scope import Scope
from ..._engine.barrier import barrier
from ..._engine.execute.routing import route
from ..._engine.plan import plan_after
from ..._engine.program import Node, Perform, Task
from ..._engine.run import Attempt, Hook, Outcome, Run, Step, WriteBuffer
from ..._state.isolation import same
from ..._types.control import Pause
from ..breakpoints import Breakpoints
from ..gate import Hold
from ..limits import can_borrow, under_run_limit
from .provenance import Provenance, Seen, Unknowns, serials

_Start = tuple[Step, Task, Seen]

_DEEPEST = 32
_MOST_AT_ONCE = 128  # early starts in one turn of the loop
_PATIENCE = 3  # discards in a row before a node starts to sit out
_LONGEST_REST = 256
_TIME_SHARE = 0.1  # guessing is redone whole, so on a wide step it must be rationed
_TIME_SAVED = 0.05  # how long a lull counts towards that ration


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
    hold: Hold
    guess: Outcome | None = None  # its outcome, routed on the guessed state
    routing: Attempt | None = None

    def __init__(self, attempt: Attempt, seen: Seen) -> None:
        self.attempt = attempt
        self.seen = seen

    def fits(self, task: Task, seen: Seen) -> bool:
        # A router that ran again made a new payload, so there only an exact likeness will do.
        mine = self.attempt.task
        return self.seen == seen and mine.timeout == task.timeout and same(mine.arg, task.arg)

    def stop_routing(self) -> None:
        if self.routing is not None and self.routing.hold is not None:
            self.routing.scope.cancel(abandon=True)
            self.routing.hold.discard()  # never released, since routers run again

    async def take_over(self, attempt: Attempt) -> Outcome:
        """Finish as the real task's first attempt."""
        self.stop_routing()
        mine = self.attempt
        mine.scope.parent = attempt.scope
        try:
            outcome = copy.copy(await mine.scope.result(self.call))
        finally:
            if attempt.numbers and mine.numbers:
                attempt.numbers[0] = mine.numbers[0]
        outcome.task, attempt.number = attempt.task, mine.number
        return await _routed(attempt, outcome) if attempt.task.node.routers else outcome


async def _routed(attempt: Attempt, outcome: Outcome) -> Outcome:
    return await under_run_limit(attempt, partial(route, outcome=outcome))


class Lookahead(Hook):
    call_of: Callable[[Node], Perform]  # the layers inside a node's routers, and its permits

    def __init__(self, run: Run, breakpoints: Breakpoints | None) -> None:
        self._breakpoints = breakpoints
        self._provenance = Provenance(run.program)
        self._step: Step | None = None
        self._finished: dict[str, Outcome] = {}
        self._early: dict[int, dict[str, _Early]] = {}  # by lap and task key
        self._scopes: list[Scope] = []
        self._pending: asyncio.Handle | None = None
        self._has_news = False  # an outcome has come since the last look began
        self._not_before = 0.0

    async def open(self, run: Run) -> None:
        self._context = copy_context()  # the driver's, so that no node's variables leak

    async def before(self, step: Step) -> None:
        self._step, self._finished = step, {}
        if not (started := self._early.get(step.lap)):
            return
        tasks, provenance = {task.key: task for task in step.plan.tasks}, self._provenance
        for key, early in list(started.items()):
            task = tasks.get(key)
            if task is None or not early.fits(task, provenance.seen_by(task, provenance.committed)):
                self._discard(early)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._stop_looking()
        self._provenance.commit(step.lap, buffer.outcomes)
        self._early.pop(step.lap, None)  # each was discarded in `before`, or else adopted
        self._scopes = [scope for scope in self._scopes if scope.is_busy]

    async def close(self, run: Run, error: BaseException | None) -> None:
        self._stop_looking()
        for started in self._early.values():
            for early in list(started.values()):
                self._discard(early, is_its_fault=error is None or isinstance(error, Pause))
        await Scope.join_all(self._scopes)

    def wrap_task(self, perform: Perform) -> Perform:
        async def watched(attempt: Attempt) -> Outcome:
            outcome = await perform(attempt)
            outcome.serial = outcome.serial or next(serials)
            self._finished[attempt.task.key] = outcome
            self._look_soon()
            return outcome

        return watched

    def adopting(self, afresh: Perform) -> Perform:
        async def adopt(attempt: Attempt) -> Outcome:
            step, record = attempt.step, _record(attempt.task.node)
            early = self._early.get(step.lap, {}).get(attempt.task.key)
            if early is not None and not early.hold.is_released:
                if (journal := step.run.journal) is not None:
                    early.hold.parents = {journal.writer.ns: step.run.checkpoint_id}
                if early.hold.release():
                    record.discards = record.rest = 0
                    return await early.take_over(attempt)
                self._discard(early)
            record.rest = max(record.rest - 1, 0)
            return await afresh(attempt)

        return adopt

    def _look_soon(self) -> None:
        step, self._has_news = self._step, True
        if self._pending is None and step and len(self._finished) < len(step.plan.tasks):
            loop, wait = step.run.tree.loop, self._not_before - perf_counter()
            if wait > 0.001:
                self._pending = loop.call_later(wait, self._look, step, context=self._context)
            else:
                self._pending = loop.call_soon(self._look, step, context=self._context)

    def _look(self, step: Step, wanted: Iterator[_Start] | None = None) -> None:
        """Start a batch of what is wanted, and leave the rest for the loop's next turn."""
        self._pending = None
        if len(self._finished) == len(step.plan.tasks) or step.run.scope.cancelled:
            return
        if wanted is None:
            wanted, self._has_news = self._wanted_after(step), False
        started = perf_counter()
        batch = list(islice(wanted, _MOST_AT_ONCE))
        cost = (perf_counter() - started) / _TIME_SHARE
        self._not_before = max(self._not_before, started - _TIME_SAVED) + cost
        for start in batch:
            self._start(*start)
        if len(batch) == _MOST_AT_ONCE:
            loop = step.run.tree.loop
            self._pending = loop.call_soon(self._look, step, wanted, context=self._context)
        elif self._has_news:
            self._look_soon()

    def _stop_looking(self) -> None:
        if self._pending is not None:
            self._pending.cancel()
        self._step = self._pending = None

    def _wanted_after(self, step: Step) -> Iterator[_Start]:
        """The tasks that the known outcomes lead to, and that have no fitting attempt yet."""
        run, provenance, finished = step.run, self._provenance, self._finished
        versions, unknowns = provenance.committed, Unknowns(run.program, self._breakpoints)
        for _ in range(min(_DEEPEST, step.remaining - 1)):
            known = {t: finished.get(t.key) or self._guess(step, t) for t in step.plan.tasks}
            outcomes = [outcome for outcome in known.values() if outcome is not None]
            plan = plan_after(run.program, step.plan, outcomes)
            unfinished = (task for task, outcome in known.items() if outcome is None)
            if not (outcomes and plan.tasks and unknowns.step(unfinished, outcomes, plan)):
                return
            try:
                values = barrier(step, WriteBuffer(outcomes))
            except Exception:  # if these writes really clash, the real barrier will say so
                return
            versions, finished = provenance.advance(versions, step.lap, outcomes), {}
            step = Step(run, step.number + 1, step.lap + 1, values, plan, step.remaining - 1)
            started = self._early.setdefault(step.lap, {})
            for task in plan.tasks:
                if not (node := task.node).policies.speculative:
                    continue
                seen, is_due = provenance.seen_by(task, versions), not unknowns.may_delay(node)
                if (early := started.get(task.key)) is not None:
                    if is_due and early.fits(task, seen):
                        continue
                    self._discard(early)
                if is_due and not _record(node).rest and can_borrow(run, node):
                    yield step, task, seen

    def _guess(self, step: Step, task: Task) -> Outcome | None:
        early = self._early.get(step.lap, {}).get(task.key)
        return None if early is None else early.guess

    def _start(self, step: Step, task: Task, seen: Seen) -> None:
        scope = Scope(step.run.scope, self._called)
        early = self._early[step.lap][task.key] = _Early(Attempt(step, task, scope), seen)
        early.attempt.hold = early.hold = Hold(step.run.hold, partial(self._discard, early))
        self._scopes.append(scope)
        call = self.call_of(task.node)(early.attempt)
        early.call = scope.spawn(call, early, self._context.copy())

    def _called(self, early: _Early, call: asyncio.Task[Outcome]) -> None:
        if call.cancelled() or call.exception() is not None or early.attempt.scope.cancelled:
            return
        outcome = call.result()
        outcome.serial = next(serials)
        if not outcome.task.node.routers:
            early.guess = outcome
            self._look_soon()
        elif not early.hold.is_released:
            routing = early.routing = early.attempt.within(Scope(early.attempt.scope))
            routing.hold = Hold(None, early.stop_routing)
            self._scopes.append(routing.scope)
            routing.scope.spawn(self._route(early, routing), context=self._context.copy())

    async def _route(self, early: _Early, routing: Attempt) -> None:
        early.guess = await _routed(routing, copy.copy(early.call.result()))
        self._look_soon()

    def _discard(self, early: _Early, *, is_its_fault: bool = True) -> None:
        if early.hold.is_released or early.attempt.scope.cancelled:
            return
        del self._early[early.attempt.step.lap][early.attempt.task.key]
        early.stop_routing()
        early.attempt.scope.cancel(abandon=True)
        early.hold.discard()
        if is_its_fault:
            _record(early.attempt.task.node).note_discard()
