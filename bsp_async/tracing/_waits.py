"""Where a task's time went, and what held a barrier up. The page, the table and the CLI ask here.

- A task's time is its queue time and its work, and nothing else, so that the figures add up.
- Somebody must be last in a queue. So a task that was queued is a straggler only if it was slow
  as well.
"""

from __future__ import annotations

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from ._records import StepRecord, TaskRecord

NOTICEABLE = 0.01  # seconds. Every task starts a little after its step does.
_CAUSES = {"thread": "a worker thread", "executor": "the executor"}


class Times(NamedTuple):
    work: float
    queued: float
    spans: list[tuple[float, float]]  # in which it was queued, in order
    cause: str  # what it was mostly queued for


_NO_TIME = Times(0.0, 0.0, [], "")


class Holdup(NamedTuple):
    """The end of a step that has several tasks."""

    last: TaskRecord
    runner_up: TaskRecord
    lead: float  # how long after the runner-up the last one ended
    is_straggler: bool  # or else the queue is to blame


def length(task: TaskRecord, now: float) -> float:
    """From its step's start, so queue time counts. So does work that was done early."""
    if task.status == "restored":
        return 0.0
    head_start = sum(
        max(min(attempt.until(now), task.start) - attempt.start, 0.0)
        for attempt in task.attempts
        if attempt.is_counted
    )
    return head_start + _end(task, now) - task.start


def times_of(task: TaskRecord, now: float) -> Times:
    if task.status == "restored":
        return _NO_TIME
    end = _end(task, now)
    waits: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for cause, since, until in task.queued:
        waits[_CAUSES.get(cause, cause)].append((since, until))
    began = next((a.start for a in task.attempts if not task.is_discarded(a)), end)
    if (reached := min([began, *(since for _, since, _ in task.queued)])) > task.start:
        waits["the event loop"].append((task.start, reached))
    for step in (step for child in task.children for step in child.steps):
        inside = times_of_last(step, now)
        waits[inside.cause] += inside.spans
    spans = _merged([span for spans in waits.values() for span in spans], task.start, end)
    if (queued := _total(spans)) < NOTICEABLE:
        return _NO_TIME._replace(work=length(task, now))
    cause = max(waits, key=lambda cause: _total(waits[cause]))
    return Times(max(length(task, now) - queued, 0.0), queued, spans, cause)


def times_of_last(step: StepRecord, now: float) -> Times:
    """Its queue time is the step's, since the step waited for it."""
    last = max(_contenders(step) or step.tasks, key=lambda task: task.until(now), default=None)
    return _NO_TIME if last is None else times_of(last, now)


def holdup_of(step: StepRecord, now: float) -> Holdup | None:
    if len(ran := _contenders(step)) < 2:
        return None
    last, *others = sorted(ran, key=lambda task: task.until(now), reverse=True)
    times, lead = times_of(last, now), last.until(now) - others[0].until(now)
    is_straggler = True
    if times.queued:
        rest = [times_of(task, now) for task in others]
        usual_work, usual_queued = median(t.work for t in rest), median(t.queued for t in rest)
        is_mostly_slow = times.work - usual_work > times.queued - usual_queued
        # Behind a limit of one, the last of equal tasks leads by the usual time. Hence twice that.
        is_straggler = is_mostly_slow or min(lead, times.work) > 2 * usual_work
    return Holdup(last, others[0], lead, is_straggler)


def _contenders(step: StepRecord) -> list[TaskRecord]:
    return [task for task in step.tasks if task.has_finished or task.end is None]


def _end(task: TaskRecord, now: float) -> float:
    """One that a quorum dropped may have failed long before, and only waited to hear."""
    if task.status == "dropped" and task.attempts:
        return max(task.start, *(attempt.until(now) for attempt in task.attempts))
    return task.until(now)


def _total(spans: list[tuple[float, float]]) -> float:
    return sum(until - since for since, until in spans)


def _merged(
    spans: list[tuple[float, float]], start: float, end: float
) -> list[tuple[float, float]]:
    """Their union, between `start` and `end`."""
    merged: list[tuple[float, float]] = []
    for since, until in sorted((max(since, start), min(until, end)) for since, until in spans):
        if merged and since <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], until)
        elif since < until:
            merged.append((since, until))
    return merged
