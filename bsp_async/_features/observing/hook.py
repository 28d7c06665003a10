"""Tells observers what a run does, in the public terms of `_types/observer.py`."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Sequence
from time import perf_counter, time
from typing import Any, NamedTuple

from ..._aio.queueing import QUEUE_WATCHER, QueueWatcher
from ..._engine.ending import Ending, ending_of, stop_ending
from ..._engine.outcome import WriteBuffer
from ..._engine.program import Task
from ..._engine.run import Attempt, Hook, Perform, RunState, Step
from ..._types import observer as o
from ..._types.control import ControlFlow
from ..._types.errors import ArgumentTypeError
from ..attempts import planned
from ..gate import EffectGate, gate_of
from ..reporting import Ended, Watching, reported
from ..saving import checkpoint_id_of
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
    early: EffectGate | None

    @property
    def counts(self) -> bool:
        return self.early is None or self.early.is_released


class Observing(Watching):
    """Goes after the hooks that save and stream, and its `outermost` goes before them all.

    So a step starts once its reader wants it, and a run's end includes its last save.
    """

    _run: o.RunInfo
    _is_open = False

    def __init__(self, observers: Sequence[o.Observer], above: Observing | None = None) -> None:
        inherited = above.observers if above else ()
        self.observers: list[o.Observer] = list(
            {id(observer): observer for observer in (*inherited, *observers)}.values()
        )
        self._above = above
        self.epoch: float = above.epoch if above else time() - perf_counter()
        self.faulty: set[int] = above.faulty if above else set()
        self._triggers = Triggers()
        self._step: o.StepInfo | None = None
        self._tasks: dict[str, o.TaskInfo] = {}  # by key, like the next two
        self._unfinished: dict[str, o.TaskInfo] = {}
        self._begun: dict[int, dict[str, list[_Begun]]] = {}  # and first by step index
        self._queued: dict[int, dict[str, list[tuple[str, float, float]]]] = {}  # likewise
        self._checkpoint_id: str | None = None

    @property
    def outermost(self) -> Hook:
        return _Outermost(self)

    def _tell(self, kind: type[o.Event], **facts: Any) -> None:
        event = kind(time=self.epoch + perf_counter(), **facts)
        for observer in self.observers:
            try:
                observer.on_event(event)
            except (Exception, asyncio.CancelledError, ControlFlow):
                if id(observer) not in self.faulty:
                    self.faulty.add(id(observer))
                    _log.exception(
                        "Observer %s failed on %s. The run goes on, and logs no more of these.",
                        type(observer).__name__,
                        kind.__name__,
                    )

    def start_run(self, run: RunState) -> None:
        parent = None
        if self._above is not None and run.caller is not None:
            parent = self._above.info_of(planned(run.caller))
        self._run = o.RunInfo(graph=run.program.name, thread_id=run.thread_id, parent=parent)
        self._tell(o.RunStarted, run=self._run)

    async def open(self, run: RunState) -> None:
        self._checkpoint_id = checkpoint_id_of(run)  # loaded, not saved
        self._is_open = True

    async def before(self, step: Step) -> None:
        self._tasks = tasks = {}
        if step.is_input:
            return
        info, pacer = o.StepInfo(run=self._run, number=step.number), step.run.family.pacer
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
                await pacer.yield_if_due()
        self._step, self._unfinished = info, tasks.copy()
        self._tell(o.StepStarted, step=info, tasks=tuple(tasks.values()))

    async def time_queue(self, step: Step, task: Task, wait: Awaitable[None]) -> None:
        watcher, since = self._queue_watcher(step, task), perf_counter()
        try:
            await wait
        finally:
            watcher("max_concurrency", since, perf_counter())

    def _queue_watcher(self, step: Step, task: Task) -> QueueWatcher:
        waits, epoch = self._queued.setdefault(step.index, {}).setdefault(task.key, []), self.epoch
        return lambda cause, since, until: waits.append((cause, epoch + since, epoch + until))

    def wrap_call(self, perform: Perform) -> Perform:
        return reported(perform, self._attempt_ended, self._attempt_started)

    async def _attempt_started(self, attempt: Attempt) -> Attempt:
        step, key = attempt.step, attempt.task.key
        early, outer = gate_of(attempt), gate_of(step.run.caller)
        while early is not None and early is not outer and early.revoke is None:
            early = early.parent
        if early is outer:  # the whole run is early, which its own attempts do not show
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
        self._begun.setdefault(step.index, {}).setdefault(key, []).append(_Begun(info, step, early))
        # While a hedge waits, its task is still at work.
        QUEUE_WATCHER.set(None if info.kind == "hedge" else self._queue_watcher(step, attempt.task))
        self._tell(o.AttemptStarted, attempt=attempt.attach(info))
        return attempt

    async def _attempt_ended(self, event: Ended) -> None:
        info = event.attempt.find(o.AttemptInfo)
        self._tell(o.AttemptEnded, attempt=info, **_facts(event.ending))

    def _siblings(self, attempt: Attempt) -> list[_Begun]:
        return self._begun.get(attempt.step.index, {}).get(attempt.task.key, [])

    def info_of(self, attempt: Attempt) -> o.AttemptInfo | None:
        """By step and number, since a router runs outside the attempt that it follows."""
        siblings = self._siblings(attempt)
        for begun in siblings:
            if begun.step is attempt.step and begun.info.number == attempt.number:
                return begun.info
        return siblings[-1].info if siblings else None

    def wrap_task(self, perform: Perform) -> Perform:
        return reported(perform, self._task_ended)

    async def _task_ended(self, event: Ended) -> None:
        attempt, ending, outcome = event
        attempts = tuple([begun.info for begun in self._siblings(attempt) if begun.counts])
        facts = {**_facts(ending), "interrupts": ending.interrupts}
        if outcome is not None:
            source = outcome.source
            facts["writes"] = tuple(dict(outcome.writes))
            facts["patch"] = outcome.patch(attempt.step.run.program)
            if source.kind == "dropped":
                facts["status"] = "dropped"
            else:
                facts["status"] = "restored" if source.is_restored else "done"
                facts["winner"] = next((a for a in attempts if a.number == source.attempt), None)
        task = self._unfinished.pop(attempt.task.key)
        queued = tuple(self._queued.get(attempt.step.index, {}).get(attempt.task.key, ()))
        self._tell(o.TaskEnded, task=task, attempts=attempts, queued=queued, **facts)

    def pass_barrier(self, step: Step, buffer: WriteBuffer) -> None:
        if self._step is not None:
            self._tell(o.BarrierPassed, step=self._step, writes=tuple(buffer.writes))

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._report_checkpoint(step.run)
        self._end_step(status="done")
        self._begun.pop(step.index, None)
        self._queued.pop(step.index, None)
        self._triggers.note(step, buffer, step.run.plan, self._id_of)

    def _id_of(self, task: Task) -> str | None:
        return self._tasks[task.key].id if self._tasks else None

    def _report_checkpoint(self, run: RunState) -> None:
        if self._is_open and (saved := checkpoint_id_of(run)) not in (None, self._checkpoint_id):
            self._checkpoint_id = saved
            self._tell(o.CheckpointSaved, run=self._run, step=run.number, checkpoint_id=saved)

    def _end_step(self, **ending: Any) -> None:
        step, self._step = self._step, None
        if step is not None:
            for task in self._unfinished.values():  # cancelled before they could start
                self._tell(o.TaskEnded, task=task, status="cancelled")
            self._tell(o.StepEnded, step=step, **ending)

    def end_run(self, run: RunState, error: BaseException | None) -> None:
        is_cancelled = isinstance(error, asyncio.CancelledError)
        reason = run.stopped_by if is_cancelled or error is run.stopped_by else None
        ending = ending_of(error) if reason is None else stop_ending(reason)
        self._end_step(**_facts(ending))
        if not ending.is_fault:  # else it may be the save that failed
            self._report_checkpoint(run)
        self._tell(o.RunEnded, run=self._run, interrupts=ending.interrupts, **_facts(ending))


class _Outermost(Hook):
    def __init__(self, observing: Observing) -> None:
        self._observing = observing

    async def open(self, run: RunState) -> None:
        self._observing.start_run(run)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._observing.pass_barrier(step, buffer)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        self._observing.end_run(run, error)


def _facts(ending: Ending) -> dict[str, Any]:
    return {"status": ending.status, "error": ending.error if ending.is_fault else None}
