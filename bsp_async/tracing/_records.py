"""Gathers events into a tree: runs, their steps, tasks and attempts, and the runs inside those.

Values become text as they arrive, so a later edit cannot change the record, and it keeps no state
alive. An `end` is None while its subject is still going.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .._types import observer as o
from .._types.control import Interrupt
from ._errors import describe
from ._text import brief, brief_payload


@dataclass(eq=False, slots=True)
class Span:
    start: float
    end: float | None = field(default=None, kw_only=True)
    status: str = field(default="running", kw_only=True)
    error: tuple[str, ...] = field(default=(), kw_only=True)  # its lines

    def until(self, now: float) -> float:
        return now if self.end is None else self.end


@dataclass(eq=False, slots=True)
class AttemptRecord(Span):
    info: o.AttemptInfo
    is_winner: bool = False
    is_counted: bool = False  # its task has ended, and owns to it
    children: list[RunRecord] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class TaskRecord(Span):
    id: str
    node: str
    triggers: tuple[o.Trigger, ...]
    reads: tuple[str, ...]
    waits: bool
    attempts: list[AttemptRecord]  # discarded early ones too
    payload: str | None = None
    writes: tuple[str, ...] = ()
    patch: list[tuple[str, str]] | None = None
    questions: tuple[str, ...] = ()
    queued: tuple[tuple[str, float, float], ...] = ()

    @property
    def has_finished(self) -> bool:
        """Whether it ran to its own end, rather than being cut short or loaded."""
        return self.status in ("done", "failed", "interrupted")

    def is_discarded(self, attempt: AttemptRecord) -> bool:
        return attempt.info.is_early and self.end is not None and not attempt.is_counted

    @property
    def children(self) -> list[RunRecord]:
        return [run for a in self.attempts if not self.is_discarded(a) for run in a.children]


@dataclass(eq=False, slots=True)
class StepRecord(Span):
    number: int
    tasks: list[TaskRecord]
    merged: float | None = None
    checkpoint_id: str | None = None

    def barrier(self, now: float) -> float:
        """When its last task ended."""
        return max((task.until(now) for task in self.tasks), default=self.start)

    def waits(self, now: float) -> list[float]:
        """How long each finished task sat at the barrier."""
        barrier = self.barrier(now)
        return [barrier - task.until(now) for task in self.tasks if task.has_finished]


@dataclass(eq=False, slots=True)
class RunRecord(Span):
    graph: str
    thread_id: str | None
    steps: list[StepRecord] = field(default_factory=list)
    unplanned: dict[str, list[AttemptRecord]] = field(default_factory=dict)  # early, by task id
    questions: tuple[str, ...] = ()
    latest: float = 0.0  # of a root run: the time of the last event in or under it

    def tasks(self) -> Iterator[TaskRecord]:
        return (task for step in self.steps for task in step.tasks)


@dataclass(slots=True)
class _Live:
    """The look-ups for a run that has not ended."""

    record: RunRecord
    root: RunRecord
    tasks: dict[str, TaskRecord] = field(default_factory=dict)  # of its newest step
    attempts: dict[o.AttemptInfo, AttemptRecord] = field(default_factory=dict)


class Recorder:
    """Runs on several threads may share one: each touches only its own `_Live`."""

    def __init__(self, keeps_values: bool) -> None:
        self.keeps_values = keeps_values
        self.runs: list[RunRecord] = []
        self._live: dict[o.RunInfo, _Live] = {}

    def add(self, event: o.Event) -> None:
        match event:
            case o.AttemptStarted():
                self._start_attempt(event)
            case o.AttemptEnded():
                self._end(self._touch(event.attempt.run, event).attempts[event.attempt], event)
            case o.TaskEnded():
                self._end_task(event)
            case o.StepStarted():
                self._start_step(event)
            case o.BarrierPassed():
                self._touch(event.step.run, event).record.steps[-1].merged = event.time
            case o.CheckpointSaved():
                steps = self._touch(event.run, event).record.steps
                if steps and steps[-1].number == event.step:
                    steps[-1].checkpoint_id = event.checkpoint_id
            case o.StepEnded():
                self._end(self._touch(event.step.run, event).record.steps[-1], event)
            case o.RunStarted():
                self._start_run(event)
            case o.RunEnded():
                record = self._touch(event.run, event).record
                record.questions = self._questions(event.interrupts)
                self._end(record, event)
                del self._live[event.run]

    def _touch(self, run: o.RunInfo, event: o.Event) -> _Live:
        live = self._live[run]
        live.root.latest = event.time
        return live

    def _start_run(self, event: o.RunStarted) -> None:
        info = event.run
        record = RunRecord(event.time, info.graph, info.thread_id, latest=event.time)
        above = self._live.get(info.parent.run) if info.parent else None
        if above is not None and info.parent in above.attempts:
            above.attempts[info.parent].children.append(record)
            self._live[info] = _Live(record, above.root)
        else:
            self.runs.append(record)
            self._live[info] = _Live(record, record)

    def _start_step(self, event: o.StepStarted) -> None:
        live = self._touch(event.step.run, event)
        live.tasks, early = {}, live.record.unplanned
        live.attempts = {  # no event can name the others again
            info: attempt
            for info, attempt in live.attempts.items()
            if attempt.end is None or info.step >= event.step.number
        }
        for info in event.tasks:
            task = live.tasks[info.id] = TaskRecord(
                event.time, info.id, info.node, info.triggers, info.reads, info.waits,
                early.pop(info.id, []),
            )  # fmt: skip
            if self.keeps_values and info.payload is not None:
                task.payload = brief_payload(info.payload)
        live.record.steps.append(StepRecord(event.time, event.step.number, [*live.tasks.values()]))

    def _start_attempt(self, event: o.AttemptStarted) -> None:
        info = event.attempt
        live = self._touch(info.run, event)
        attempt = live.attempts[info] = AttemptRecord(event.time, info)
        if (task := live.tasks.get(info.task_id)) is not None:
            task.attempts.append(attempt)
        else:
            live.record.unplanned.setdefault(info.task_id, []).append(attempt)

    def _end_task(self, event: o.TaskEnded) -> None:
        live = self._touch(event.task.step.run, event)
        task = live.tasks[event.task.id]
        for info in event.attempts:
            attempt = live.attempts[info]
            attempt.is_counted, attempt.is_winner = True, info is event.winner
        task.writes, task.questions = event.writes, self._questions(event.interrupts)
        task.queued = event.queued
        if self.keeps_values and event.writes:
            patch = event.patch if isinstance(event.patch, dict) else {"state": event.patch}
            task.patch = [(str(name), brief(value)) for name, value in patch.items()]
        self._end(task, event)

    def _end(
        self, span: Span, event: o.AttemptEnded | o.TaskEnded | o.StepEnded | o.RunEnded
    ) -> None:
        span.end, span.status = event.time, event.status
        if event.error is not None:
            span.error = describe(event.error, self.keeps_values)

    def _questions(self, interrupts: tuple[Interrupt, ...]) -> tuple[str, ...]:
        return tuple(brief(i.value) if self.keeps_values else "(left out)" for i in interrupts)
