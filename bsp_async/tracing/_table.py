"""A recorded run as plain text: a row for each superstep."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ._paths import critical_path, lookahead_room
from ._records import RunRecord, StepRecord, TaskRecord
from ._text import counted, cut, duration, node_name, printable, tally
from ._waits import holdup_of, times_of_last

Row = tuple[str, ...]

_HEADER = ("step", "time", "tasks", "straggler", "idle", "notes")
_ALIGNED_RIGHT = (1, 4)
_STEPS_AT_EACH_END = 20
_SUBGRAPHS_A_STEP = 3


def table(run: RunRecord) -> str:
    now = run.latest
    thread = "" if run.thread_id is None else f" on thread {run.thread_id!r}"
    took, tasks = run.until(now) - run.start, sum(len(step.tasks) for step in run.steps)
    lines = [
        f"{printable(run.graph)}{thread}: {run.status} after {duration(took)}, "
        f"{counted(len(run.steps), 'step')}, {counted(tasks, 'task')}"
    ]
    if run.steps:
        path, room = critical_path(run, now), lookahead_room(run, now)
        names = [node_name(task.node) for task in path.tasks]
        if len(names) > 9:
            names[4:-4] = [f"({len(names) - 8} more)"]
        lines += aligned([_HEADER, *_rows(run, now, "")], _ALIGNED_RIGHT)
        total = duration(path.seconds)
        if path.queued:
            total += (
                f": {duration(path.queued)} queued, {duration(path.seconds - path.queued)} work"
            )
        lines.append(f"Critical path: {' -> '.join(names)} ({total})")
        lines.append(f"Lookahead could save at most {duration(room)} ({room / (took or 1):.0%}).")
    lines += [printable(cut(line, 300)) for line in run.error]
    return "\n".join(lines)


def _rows(run: RunRecord, now: float, indent: str) -> Iterator[Row]:
    seen: set[str] = set()
    shown, skipped = _worth_showing(run.steps, now), 0
    for step in run.steps:
        if step in shown:
            if skipped:
                yield f"{indent}...", "", f"{indent}({counted(skipped, 'step')})", "", "", ""
            skipped = 0
            yield _row(step, now, indent, seen)
            yield from _subgraph_rows(step, now, indent + "  ")
        else:
            skipped += 1
        seen.update(task.node for task in step.tasks)


def _worth_showing(steps: list[StepRecord], now: float) -> set[StepRecord]:
    slowest = sorted(steps, key=lambda step: step.start - step.until(now))
    most = _STEPS_AT_EACH_END
    return {*steps[:most], *slowest[:most], *steps[-most:]}


def _subgraph_rows(step: StepRecord, now: float, indent: str) -> Iterator[Row]:
    calls = [(task, child) for task in step.tasks for child in task.children]
    calls.sort(key=lambda call: call[1].start - call[1].until(now))
    for task, child in calls[:_SUBGRAPHS_A_STEP]:
        took = duration(child.until(now) - child.start)
        yield "", took, f"{indent}inside {node_name(task.node)}:", "", "", ""
        yield from _rows(child, now, indent)
    if rest := calls[_SUBGRAPHS_A_STEP:]:
        yield "", "", f"{indent}({counted(len(rest), 'quicker subgraph run')})", "", "", ""


def _row(step: StepRecord, now: float, indent: str, seen: set[str]) -> Row:
    holdup, idle = holdup_of(step, now), max(step.waits(now), default=0.0)
    blamed, notes = "", [*_why_again(step, seen), *step_notes(step, now)]
    if holdup is not None:
        blamed = node_name(holdup.last.node) if holdup.is_straggler else "(the queue)"
        if holdup.is_straggler and holdup.lead < idle:  # of two tasks, the idle time is the lead
            notes.insert(0, f"lead {duration(holdup.lead)}")
    return (
        f"{indent}{step.number}",
        duration(step.until(now) - step.start),
        indent + tally(task.node for task in step.tasks),
        blamed,
        duration(idle) if holdup else "",
        "; ".join(notes),
    )


def _why_again(step: StepRecord, seen: set[str]) -> Iterator[str]:
    again = [task for task in step.tasks if task.node in seen and task.triggers]
    if again:
        causes = dict.fromkeys(trigger.node for task in again for trigger in task.triggers)
        yield f"{tally(dict.fromkeys(task.node for task in again))} again, after {tally(causes)}"


def step_notes(step: StepRecord, now: float) -> Iterator[str]:
    """What was out of the ordinary. `bsp-async run` prints these too."""
    if (last := times_of_last(step, now)).queued:
        yield f"queued {duration(last.queued)} for {last.cause}"
    yield from _extra_attempts(step.tasks)
    callers = [
        task for task in step.tasks if task.children and any(_extra_attempts(_inside([task])))
    ]
    if callers:
        extras = ", ".join(_extra_attempts(_inside(callers)))
        yield f"{extras} inside {tally(task.node for task in callers)}"
    for status in ("failed", "interrupted", "dropped", "cancelled", "restored", "running"):
        if nodes := [task.node for task in step.tasks if task.status == status]:
            yield f"{'paused' if status == 'interrupted' else status}: {tally(nodes)}"


def _inside(tasks: Iterable[TaskRecord]) -> Iterator[TaskRecord]:
    """The tasks of their subgraphs, at any depth."""
    for child in (child for task in tasks for child in task.children):
        yield from child.tasks()
        yield from _inside(child.tasks())


def _extra_attempts(tasks: Iterable[TaskRecord]) -> Iterator[str]:
    extras = Counter(
        "discarded" if task.is_discarded(a) else "early" if a.info.is_early else a.info.kind
        for task in tasks
        for a in task.attempts
    )
    for kind, *words in (
        ("retry", "retry", "retries"),
        ("hedge", "hedge"),
        ("handler", "handled error"),
        ("early", "early start"),
        ("discarded", "discarded early start"),
    ):
        if extras[kind]:
            yield counted(extras[kind], *words)


def aligned(rows: Sequence[Row], right: Sequence[int] = ()) -> Iterator[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - _width(cell))
            cells.append(gap + cell if place in right else cell + gap)
        yield "  ".join(cells).rstrip()


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )
