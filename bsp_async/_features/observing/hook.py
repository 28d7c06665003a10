"""Tells observers what a run does, in the public terms of `_observer.py`."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Sequence
from time import perf_counter, time
from typing import Any, NamedTuple

from ..._engine.program import Node, Perform, Task
from ..._engine.run import Attempt, Hook, Outcome, Run, Step, WriteBuffer
from ..._types import observer as o
from ..._types.control import BadAnswer, Interrupt, ParentCommand, Pause, Signal, Stop
from ..._types.errors import ArgumentTypeError, RunCancelledError
from ..gate import Hold
from .triggers import Triggers

_log = logging.getLogger("bsp_async")


def check_observer(observer: object) -> None:
    if isinstance(observer, type):
        raise ArgumentTypeError(
            f"observers takes instances, not classes: observers=[{observer.__name__}()]."
        )
    method, kind = getattr(observer, "on_event", None), type(observer).__name__
    if not callable(method):
        raise ArgumentTypeError(
            f"An observer needs a method on_event(self, event), and this {kind} has none. "
            "See bsp_async.tracing.Observer."
        )
    if inspect.iscoroutinefunction(method):
        raise ArgumentTypeError(
            f"{kind}.on_event is async, but a run does not wait for its observers. Make it a "
            "plain def, and hand slow work to a queue."
        )


class _Begun(NamedTuple):
    info: o.AttemptInfo
    step: Step  # an early attempt's is a guess, and not the step that later adopts it
    early: Hold | None

    @property
    def counts(self) -> bool:
        return self.early is None or self.early.is_released


class Observing(Hook):
    """Goes after the hooks that save and stream, and its `outermost` goes before them all.

    So a step starts once its reader wants it, and a run's end includes its last save.
    """

    _run: o.RunInfo
    _is_open = False

    def __init__(self, observers: Sequence[o.Observer], above: Observing | None = None) -> None:
        inherited = above._observers if above else ()
        self._observers: list[o.Observer] = list(
            {id(observer): observer for observer in (*inherited, *observers)}.values()
        )
        self._above = above
        self._epoch: float = above._epoch if above else time() - perf_counter()
        self._faulty: set[int] = above._faulty if above else set()
        self._triggers = Triggers()
        self._step: o.StepInfo | None = None
        self._tasks: dict[str, o.TaskInfo] = {}  # by key, like the next two
        self._unfinished: dict[str, o.TaskInfo] = {}
        self._begun: dict[int, dict[str, list[_Begun]]] = {}  # and first by lap
        self._checkpoint_id: str | None = None

    @property
    def outermost(self) -> Hook:
        return _Outermost(self)

    def _tell(self, kind: type[o.Event], **facts: Any) -> None:
        event = kind(time=self._epoch + perf_counter(), **facts)
        for observer in self._observers:
            try:
                observer.on_event(event)
            except (Exception, asyncio.CancelledError, Signal):
                if id(observer) not in self._faulty:
                    self._faulty.add(id(observer))
                    _log.exception(
                        "Observer %s failed on %s. The run goes on, and logs no more of these.",
                        type(observer).__name__,
                        kind.__name__,
                    )

    def start_run(self, run: Run) -> None:
        parent = None
        if self._above is not None and run.parent is not None:
            parent = self._above._info_of(run.parent.attempt)
        self._run = o.RunInfo(graph=run.program.name, thread_id=run.thread_id, parent=parent)
        self._tell(o.RunStarted, run=self._run)

    async def open(self, run: Run) -> None:
        self._checkpoint_id = run.checkpoint_id  # loaded, not saved
        self._is_open = True

    async def before(self, step: Step) -> None:
        self._tasks = tasks = {}
        if step.is_input:
            return
        info, pacer = o.StepInfo(run=self._run, number=step.number), step.run.tree.pacer
        for task in step.plan.tasks:
            node = task.node
            tasks[task.key] = o.TaskInfo(
                step=info,
                id=step.id_of(task),
                node=node.name,
                triggers=self._triggers.take(task),
                reads=() if task.origin else node.view.names,
                waits=node.waits,
                payload=task.arg if task.origin else None,
            )
            if perf_counter() > pacer.deadline:
                await pacer.breathe()
        self._step, self._unfinished = info, tasks.copy()
        self._tell(o.StepStarted, step=info, tasks=tuple(tasks.values()))

    def wrap_call(self, node: Node, perform: Perform) -> Perform:
        async def observed(attempt: Attempt) -> Outcome:
            if attempt.step.is_input:
                return await perform(attempt)
            info = self._begin(attempt)
            self._tell(o.AttemptStarted, attempt=info)
            try:
                outcome = await perform(attempt)
            except BaseException as raised:
                self._tell(o.AttemptEnded, attempt=info, **_ending(raised))
                raise
            self._tell(o.AttemptEnded, attempt=info, status="done")
            return outcome

        return observed

    def _begin(self, attempt: Attempt) -> o.AttemptInfo:
        step, key, early = attempt.step, attempt.task.key, attempt.hold
        while early is not None and early is not step.run.hold and early.revoke is None:
            early = early.parent
        if early is step.run.hold:
            early = None
        info = o.AttemptInfo(
            run=self._run,
            step=step.number,
            task_id=self._tasks[key].id if step is step.run.step else attempt.task_id,
            node=attempt.task.node.name,
            number=attempt.number,
            kind=attempt.kind,
            is_early=early is not None,
        )
        self._begun.setdefault(step.lap, {}).setdefault(key, []).append(_Begun(info, step, early))
        return info

    def _siblings(self, attempt: Attempt) -> list[_Begun]:
        return self._begun.get(attempt.step.lap, {}).get(attempt.task.key, [])

    def _info_of(self, attempt: Attempt) -> o.AttemptInfo | None:
        """By step and number, since a timeout hands the node a copy of the attempt."""
        siblings = self._siblings(attempt)
        for begun in siblings:
            if begun.step is attempt.step and begun.info.number == attempt.number:
                return begun.info
        return siblings[-1].info if siblings else None

    def wrap_task(self, perform: Perform) -> Perform:
        async def observed(attempt: Attempt) -> Outcome:
            if attempt.step.is_input:
                return await perform(attempt)
            try:
                outcome = await perform(attempt)
            except BaseException as raised:
                self._end_task(attempt, interrupts=_questions(raised), **_ending(raised))
                raise
            status = "restored" if outcome.is_restored else "done"
            self._end_task(
                attempt,
                outcome.attempt if not outcome.is_dropped else None,
                status="dropped" if outcome.is_dropped else status,
                writes=tuple(dict(outcome.writes)),
                patch=outcome.patch(attempt.step.run.program),
            )
            return outcome

        return observed

    def _end_task(self, attempt: Attempt, won: int | None = None, **facts: Any) -> None:
        attempts = tuple([begun.info for begun in self._siblings(attempt) if begun.counts])
        winner = next((info for info in attempts if info.number == won), None)
        task = self._unfinished.pop(attempt.task.key)
        self._tell(o.TaskEnded, task=task, attempts=attempts, winner=winner, **facts)

    def pass_barrier(self, step: Step, buffer: WriteBuffer) -> None:
        if self._step is not None:
            self._tell(o.BarrierPassed, step=self._step, writes=tuple(buffer.writes))

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._report_checkpoint(step.run)
        self._end_step(status="done")
        self._begun.pop(step.lap, None)
        self._triggers.note(step, buffer, step.run.plan, self._id_of)

    def _id_of(self, task: Task) -> str | None:
        return self._tasks[task.key].id if self._tasks else None

    def _report_checkpoint(self, run: Run) -> None:
        if self._is_open and run.checkpoint_id not in (None, self._checkpoint_id):
            self._checkpoint_id = saved = run.checkpoint_id
            self._tell(o.CheckpointSaved, run=self._run, step=run.number, checkpoint_id=saved)

    def _end_step(self, **ending: Any) -> None:
        step, self._step = self._step, None
        if step is not None:
            for task in self._unfinished.values():  # cancelled before they could start
                self._tell(o.TaskEnded, task=task, status="cancelled")
            self._tell(o.StepEnded, step=step, **ending)

    def end_run(self, run: Run, error: BaseException | None) -> None:
        if isinstance(error, asyncio.CancelledError):
            error = run.stopped_by or error
        ending = _ending(error)
        self._end_step(**ending)
        if ending["status"] != "failed":  # else it may be the save that failed
            self._report_checkpoint(run)
        self._tell(o.RunEnded, run=self._run, interrupts=_questions(error), **ending)


class _Outermost(Hook):
    def __init__(self, observing: Observing) -> None:
        self._observing = observing

    async def open(self, run: Run) -> None:
        self._observing.start_run(run)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._observing.pass_barrier(step, buffer)

    async def close(self, run: Run, error: BaseException | None) -> None:
        self._observing.end_run(run, error)


def _ending(raised: BaseException | None) -> dict[str, Any]:
    if raised is None or isinstance(raised, ParentCommand):
        return {"status": "done"}
    if isinstance(raised, Pause | BadAnswer):
        return {"status": "interrupted"}
    if isinstance(raised, Stop):
        return {"status": "stopped"}
    if isinstance(raised, asyncio.CancelledError | GeneratorExit | RunCancelledError):
        return {"status": "cancelled"}
    return {"status": "failed", "error": raised}


def _questions(raised: BaseException | None) -> tuple[Interrupt, ...]:
    return raised.interrupts if isinstance(raised, Pause) else ()
