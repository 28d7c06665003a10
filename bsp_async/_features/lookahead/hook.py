"""Start speculative nodes early, while a step waits for a straggler.

- Lookahead only warms work up, and never decides a result. It guesses later steps by putting the
  outcomes so far through the real barrier and plan, which are pure.
- When the real plan reaches a task, its early attempt is adopted only if it saw what the real one
  would see (`provenance`). Until then its effects wait behind an `EffectGate`.
- Routers run again at adoption, since they see more of the state than their node does.
- No guess goes past a breakpoint, or starts a join that may still be waiting (`unknowns`).
- Wrong guesses cost the user calls, so a node whose early attempts keep being discarded sits out.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from ..._aio.scope import Scope
from ..._engine.barrier import barrier
from ..._engine.execute.routing import route
from ..._engine.outcome import Outcome, WriteBuffer
from ..._engine.plan import plan
from ..._engine.preview import settle
from ..._engine.program import Node, Program, Task
from ..._engine.run import Attempt, Hook, Perform, RunState, Step
from ..._state.isolation import contents, record_contents, same
from ..._state.views import fields_of
from ..._types.control import Pause
from ..attempts import share_numbering
from ..breakpoints import Breakpoints
from ..gate import EffectGate, gate_of
from ..limits import can_borrow, under_run_limit
from ..node_call import NodeCall
from ..saving import checkpoint_id_of
from .provenance import Provenance, Seen
from .unknowns import Unknowns

_Start = tuple[Step, Task, Seen]

_DEEPEST = 32
_MOST_AT_ONCE = 128  # early starts in one turn of the loop
_PATIENCE = 3  # discards in a row before a node starts to sit out
_MOST_SKIPS = 256
_TIME_SHARE = 0.1  # guessing is redone whole, so on a wide step it must be rationed
_TIME_SAVED = 0.05  # how long a lull counts towards that ration


class _Backoff:
    """How a node's early starts have fared, over all runs."""

    discards = 0
    skips = 0  # real starts to sit out before the next early one

    def note_discard(self) -> None:
        self.discards += 1
        if self.discards >= _PATIENCE:
            self.skips = min(4 ** min(self.discards - _PATIENCE + 1, 8), _MOST_SKIPS)


_backoffs: WeakKeyDictionary[Node, _Backoff] = WeakKeyDictionary()


def _backoff(node: Node) -> _Backoff:
    return _backoffs.get(node) or _backoffs.setdefault(node, _Backoff())


class _Early:
    """An attempt that started before its step."""

    call: asyncio.Task[Outcome]
    gate: EffectGate
    guess: Outcome | None = None  # its outcome, routed on the guessed state
    routing: Attempt | None = None

    def __init__(self, attempt: Attempt, seen: Seen) -> None:
        self.attempt = attempt
        self.seen = seen

    def fits(self, task: Task, seen: Seen) -> bool:
        # A router that ran again made a new payload, so there only an exact likeness will do.
        mine = self.attempt.task
        if mine.origin and (untracked := task.node.view.untracked):  # a live object has no like
            old, new = fields_of(mine.arg), fields_of(task.arg)
            if not all(same(old.get(name), new.get(name), lambda _: None) for name in untracked):
                return False
        is_alike = mine.timeout == task.timeout and same(mine.arg, task.arg, record_contents)
        return self.seen == seen and is_alike

    def saw(self, values: dict[str, Any]) -> bool:
        """The same writes can give other values, if a reducer or a model reads a clock."""
        task, guessed = self.attempt.task, self.attempt.step.values
        view = task.node.view
        return bool(task.origin) or same(view.select(guessed), view.select(values), contents)

    def stop_routing(self) -> None:
        if self.routing is not None and (gate := gate_of(self.routing)) is not None:
            self.routing.scope.cancel(abandon=True)
            gate.discard()  # never released, since routers run again


async def _routed(attempt: Attempt, outcome: Outcome) -> Outcome:
    return await under_run_limit(attempt, partial(route, NodeCall, outcome=outcome))


def _settle(step: Step, outcome: Outcome) -> None:
    settle(step.run.program.channels, step.values, outcome)


class Lookahead(Hook):
    # Set by `layers`: all that lies inside a node's routers, with or without a `Send`'s timeout.
    early_call: Callable[[Node, bool], Perform]

    def __init__(self, program: Program, breakpoints: Breakpoints | None) -> None:
        self._breakpoints = breakpoints
        self._provenance = Provenance(program)
        self._step: Step | None = None
        self._finished: dict[str, Outcome] = {}
        self._early: dict[int, dict[str, _Early]] = {}  # by step index and task key
        self._scopes: list[Scope] = []
        self._pending: asyncio.Handle | None = None
        self._has_news = False  # an outcome has come since the last look began
        self._not_before = 0.0

    async def open(self, run: RunState) -> None:
        self._context = copy_context()  # the driver's, so that no node's variables leak

    async def before(self, step: Step) -> None:
        self._step, self._finished = step, {}
        if not (started := self._early.get(step.index)):
            return
        tasks, provenance = {task.key: task for task in step.plan.tasks}, self._provenance
        for key, early in list(started.items()):
            task = tasks.get(key)
            seen = () if task is None else provenance.seen_by(task, provenance.committed)
            if task is None or not (early.fits(task, seen) and early.saw(step.values)):
                self._discard(early)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._stop_looking()
        self._provenance.commit(step.index, buffer.outcomes)
        self._early.pop(step.index, None)  # each was discarded in `before`, or else adopted
        self._scopes = [scope for scope in self._scopes if scope.is_busy]

    async def close(self, run: RunState, error: BaseException | None) -> None:
        self._stop_looking()
        for started in self._early.values():
            for early in list(started.values()):
                self._discard(early, was_wrong=error is None or isinstance(error, Pause))
        try:
            await Scope.join_all(self._scopes)
        finally:
            self._early, self._scopes = {}, []  # these, and the layers, lead back to us
            del self.early_call

    def wrap_task(self, perform: Perform) -> Perform:
        async def watched(attempt: Attempt) -> Outcome:
            outcome = await perform(attempt)
            if len(attempt.step.plan.tasks) > 1:
                _settle(attempt.step, outcome)
            self._finished[attempt.task.key] = outcome
            self._look_soon()
            return outcome

        return watched

    def adopting(self, afresh: Perform) -> Perform:
        async def adopt(attempt: Attempt) -> Outcome:
            step, backoff = attempt.step, _backoff(attempt.task.node)
            early = self._early.get(step.index, {}).get(attempt.task.key)
            if early is not None and not early.gate.is_released:
                if checkpoint_id := checkpoint_id_of(step.run):
                    early.gate.parents = {"|".join(step.run.ns): checkpoint_id}
                if early.gate.release():
                    backoff.discards = backoff.skips = 0
                    return await self._take_over(early, attempt)
                self._discard(early)
            backoff.skips = max(backoff.skips - 1, 0)
            return await afresh(attempt)

        return adopt

    async def _take_over(self, early: _Early, attempt: Attempt) -> Outcome:
        """Let it finish as the real task's first attempt."""
        early.stop_routing()
        scope = early.attempt.scope
        scope.parent = attempt.scope
        try:
            outcome = self._provenance.copy(attempt.step.index, await scope.result(early.call))
        finally:
            share_numbering(attempt).highest = share_numbering(early.attempt).highest
            del early.call  # it holds its error, whose traceback holds this frame
        outcome.task, attempt.number = attempt.task, early.attempt.number
        return await _routed(attempt, outcome) if attempt.task.node.routers else outcome

    def _look_soon(self) -> None:
        step, self._has_news = self._step, True
        if self._pending is None and step and len(self._finished) < len(step.plan.tasks):
            loop, wait = step.run.family.loop, self._not_before - perf_counter()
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
            loop = step.run.family.loop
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
            guessed = plan(run.program, step.plan, outcomes)
            unfinished = (task for task, outcome in known.items() if outcome is None)
            if not (outcomes and guessed.tasks and unknowns.advance(unfinished, outcomes, guessed)):
                return
            try:
                values = barrier(
                    run.program.channels, step.values, WriteBuffer(outcomes), step.number
                )
            except Exception:  # if these writes really clash, the real barrier will say so
                return
            versions, finished = provenance.advance(versions, step.index, outcomes), {}
            step = Step(run, step.number + 1, step.index + 1, values, guessed, step.remaining - 1)
            started = self._early.setdefault(step.index, {})
            for task in guessed.tasks:
                if not (node := task.node).policies.speculative:
                    continue
                seen, is_due = provenance.seen_by(task, versions), not unknowns.may_delay(node)
                if (early := started.get(task.key)) is not None:
                    if is_due and early.fits(task, seen):
                        continue
                    self._discard(early)
                if is_due and not _backoff(node).skips and can_borrow(run, node):
                    yield step, task, seen

    def _guess(self, step: Step, task: Task) -> Outcome | None:
        early = self._early.get(step.index, {}).get(task.key)
        return None if early is None else early.guess

    def _start(self, step: Step, task: Task, seen: Seen) -> None:
        scope = Scope(step.run.scope, self._called)
        early = self._early[step.index][task.key] = _Early(Attempt(step, task, scope), seen)
        early.gate = EffectGate(gate_of(step.run.caller), partial(self._discard, early))
        early.attempt.attach(early.gate)
        self._scopes.append(scope)
        call = self.early_call(task.node, task.timeout is not None)(early.attempt)
        early.call = scope.spawn(call, early, early.gate.around(self._context))

    def _called(self, early: _Early, call: asyncio.Task[Outcome]) -> None:
        if call.cancelled() or call.exception() is not None or early.attempt.scope.cancelled:
            return
        outcome = call.result()
        _settle(early.attempt.step, outcome)
        if not outcome.task.node.routers:
            early.guess = outcome
            self._look_soon()
        elif not early.gate.is_released:
            routing = early.routing = early.attempt.within(Scope(early.attempt.scope))
            gate = routing.attach(EffectGate(None, early.stop_routing))
            self._scopes.append(routing.scope)
            routing.scope.spawn(self._route(early, routing), context=gate.around(self._context))

    async def _route(self, early: _Early, routing: Attempt) -> None:
        outcome = self._provenance.copy(routing.step.index, early.call.result())
        early.guess = await _routed(routing, outcome)
        self._look_soon()

    def _discard(self, early: _Early, *, was_wrong: bool = True) -> None:
        if early.gate.is_released or early.attempt.scope.cancelled:
            return
        del self._early[early.attempt.step.index][early.attempt.task.key]
        early.stop_routing()
        early.attempt.scope.cancel(abandon=True)
        early.gate.discard()
        if was_wrong:
            _backoff(early.attempt.task.node).note_discard()
