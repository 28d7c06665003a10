"""Where a task's time went, and what held a barrier up. The page, the table and the CLI ask here.

- A task's time is its queue time and its work, and nothing else, so that the figures add up.
- Somebody must be last in a queue. So a task that waited for a permit is a straggler only if it
  was slow as well.
"""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from ._records import StepRecord, TaskRecord

NOTICEABLE = 0.01  # seconds. Every task starts a little after its step does.


class Times(NamedTuple):
    work: float
    queued: float
    spans: list[tuple[float, float]]  # in which it was queued, in order
    is_limited: bool  # it waited for a permit, and not just for the event loop


_NO_TIME = Times(0.0, 0.0, [], False)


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
    end, waits, is_limited = _end(task, now), list(task.queued), bool(task.queued)
    began = next((a.start for a in task.attempts if not task.is_discarded(a)), end)
    if began - task.start >= NOTICEABLE:
        waits.append((task.start, began))
    for step in (step for child in task.children for step in child.steps):
        inside = times_of_last(step, now)
        waits += inside.spans
        is_limited |= inside.is_limited
    spans = _merged(waits, task.start, end)
    queued = sum(until - since for since, until in spans)
    return Times(max(length(task, now) - queued, 0.0), queued, spans, is_limited and bool(spans))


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
    if times.is_limited:
        usual = median(times_of(task, now).work for task in others)
        # Behind a limit of one, the last of equal tasks leads by the usual time. Hence twice that.
        is_straggler = times.work - usual > times.queued or min(lead, times.work) > 2 * usual
    return Holdup(last, others[0], lead, is_straggler)


def _contenders(step: StepRecord) -> list[TaskRecord]:
    return [task for task in step.tasks if task.has_finished or task.end is None]


def _end(task: TaskRecord, now: float) -> float:
    """One that a quorum dropped may have failed long before, and only waited to hear."""
    if task.status == "dropped" and task.attempts:
        return max(task.start, *(attempt.until(now) for attempt in task.attempts))
    return task.until(now)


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
