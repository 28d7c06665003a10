"""How long a recorded run would take with no barriers: its critical path, and lookahead's room."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ._records import RunRecord, TaskRecord
from ._waits import length, times_of


class CriticalPath(NamedTuple):
    tasks: list[TaskRecord]
    seconds: float
    queued: float  # of those seconds


def critical_path(run: RunRecord, now: float) -> CriticalPath:
    """The longest chain of tasks in which each triggered the next."""
    finish: dict[str | None, float] = {}
    before: dict[str | None, str | None] = {}
    tasks: dict[str | None, TaskRecord] = {}
    for task in _path_candidates(run):
        causes = (t.task_id for t in task.triggers if t.task_id in finish)
        cause = before[task.id] = max(causes, key=finish.__getitem__, default=None)
        finish[task.id] = finish.get(cause, 0.0) + length(task, now)
        tasks[task.id] = task
    last = max(reversed(finish), key=finish.__getitem__, default=None)
    seconds, chain = finish.get(last, 0.0), []
    while last is not None:
        chain.append(tasks[last])
        last = before[last]
    return CriticalPath(chain[::-1], seconds, sum(times_of(task, now).queued for task in chain))


def _path_candidates(run: RunRecord) -> Iterator[TaskRecord]:
    """The tasks that a failure cancelled end just after it, and would take its place."""
    for step in run.steps:
        has_failure = any(task.status == "failed" for task in step.tasks)
        yield from (task for task in step.tasks if not (has_failure and task.status == "cancelled"))


def lookahead_room(run: RunRecord, now: float) -> float:
    """The most that early starts could take off the run, if each task took as long as it did."""
    finish: dict[str | None, tuple[float, TaskRecord]] = {}
    actual = ideal = 0.0
    for step in run.steps:
        actual += step.barrier(now) - step.start
        step_opens = ideal
        for task in step.tasks:
            start = step_opens if task.waits else _earliest_start(task, finish)
            end = start + length(task, now) - _room_inside(task, now)
            finish[task.id] = end, task
            ideal = max(ideal, end)
    return max(actual - ideal, 0.0)


def _earliest_start(task: TaskRecord, finish: dict[str | None, tuple[float, TaskRecord]]) -> float:
    """One trigger is enough to foresee a task, but it needs every write that it reads."""
    foreseen: list[float] = []
    listed: dict[str, float] = {}
    needed, reads = 0.0, frozenset(task.reads)
    for trigger in task.triggers:
        end, source = finish.get(trigger.task_id, (0.0, None))
        if trigger.kind == "list edge":
            listed[trigger.node] = min(end, listed.get(trigger.node, end))
        else:
            foreseen.append(end)
        if source is not None and not reads.isdisjoint(source.writes):
            needed = max(needed, end)
    if listed:
        foreseen.append(max(listed.values()))
    return max(min(foreseen, default=0.0), needed)


def _room_inside(task: TaskRecord, now: float) -> float:
    if not (children := task.children):
        return 0.0
    rooms = [(lookahead_room(child, now), child.until(now) - child.start) for child in children]
    # Its subgraphs may have run side by side, and then their savings do not add up.
    floor = max(took - room for room, took in rooms)
    return max(min(sum(room for room, _ in rooms), length(task, now) - floor), 0.0)
