"""Recorded runs as one HTML page. Python works the facts out, and the scripts only draw them."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from .._paths import critical_path, lookahead_room
from .._records import AttemptRecord, RunRecord, Span, StepRecord, TaskRecord
from .._waits import holdup_of, times_of, times_of_last

Data = dict[str, Any]

_SCRIPTS = ("model.js", "rows.js", "details.js", "view.js")
_MOST_TRIGGERS = 50


def page(runs: Sequence[RunRecord], has_values: bool) -> str:
    data = {"hasValues": has_values, "runs": [_Encoder(run).run(run, True) for run in runs]}
    script = '"use strict";\n' + "\n".join(map(_read, _SCRIPTS))
    return Template(_read("page.html")).substitute(
        style=_read("page.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        # All ASCII, and with no "<" nothing in it can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


class _Encoder:
    """Times become milliseconds since the root run's start. Empty values are left out."""

    def __init__(self, root: RunRecord) -> None:
        self._origin, self._now = root.start, root.latest

    def run(self, run: RunRecord, is_critical: bool) -> Data:
        path = critical_path(run, self._now)
        critical = set(path.tasks) if is_critical else set()
        return self._span(
            run,
            graph=run.graph,
            thread=run.thread_id,
            questions=run.questions,
            pathTime=_ms(path.seconds),
            pathQueued=_ms(path.queued),
            room=_ms(lookahead_room(run, self._now)),
            steps=[self._step(step, critical) for step in run.steps],
            unplanned=[self._unplanned(early) for early in list(run.unplanned.values())],
        )

    def _step(self, step: StepRecord, critical: set[TaskRecord]) -> Data:
        holdup, waits = holdup_of(step, self._now), step.waits(self._now)
        straggler = holdup.last if holdup and holdup.is_straggler else None
        last = times_of_last(step, self._now)
        return self._span(
            step,
            number=step.number,
            barrier=self._at(step.barrier(self._now)),
            merged=step.merged and self._at(step.merged),
            checkpoint=step.checkpoint_id,
            longestWait=_ms(max(waits, default=0.0)),
            totalWait=_ms(sum(waits)),
            lastId=holdup and holdup.last.id,
            runnerUpId=holdup and holdup.runner_up.id,
            lead=holdup and _ms(holdup.lead),
            queued=_ms(last.queued),
            queuedFor=last.cause or None,
            tasks=[self._task(task, task in critical, task is straggler) for task in step.tasks],
        )

    def _task(self, task: TaskRecord, is_critical: bool, is_straggler: bool) -> Data:
        rest = Counter(trigger.node for trigger in task.triggers[_MOST_TRIGGERS:])
        times = times_of(task, self._now)
        return self._span(
            task,
            id=task.id,
            node=task.node,
            critical=is_critical,
            straggler=is_straggler,
            finished=task.has_finished,
            work=_ms(times.work),
            queued=_ms(times.queued),
            queueSpans=[[self._at(since), self._at(until)] for since, until in times.spans],
            queuedFor=times.cause or None,
            triggers=[[t.kind, t.node, t.step, t.task_id] for t in task.triggers[:_MOST_TRIGGERS]],
            moreTriggers=list(rest.items()),
            payload=task.payload,
            writes=task.writes if task.patch is None else (),
            patch=task.patch,
            questions=task.questions,
            attempts=[self._attempt(a, task.is_discarded(a), is_critical) for a in task.attempts],
        )

    def _unplanned(self, attempts: list[AttemptRecord]) -> Data:
        first = attempts[0]
        return self._span(
            Span(first.start, end=attempts[-1].end, status="not planned"),
            id=first.info.task_id,
            node=first.info.node,
            work=_ms(attempts[-1].until(self._now) - first.start),
            attempts=[self._attempt(attempt, True, False) for attempt in attempts],
        )

    def _attempt(self, attempt: AttemptRecord, is_discarded: bool, is_critical: bool) -> Data:
        return self._span(
            attempt,
            number=attempt.info.number,
            kind=attempt.info.kind,
            early=attempt.info.is_early,
            discarded=is_discarded,
            won=attempt.is_winner,
            runs=[self.run(child, is_critical and not is_discarded) for child in attempt.children],
        )

    def _span(self, span: Span, **facts: Any) -> Data:
        times = {"start": self._at(span.start), "end": self._at(span.until(self._now))}
        facts.update(status=span.status, error="\n".join(span.error) or None)
        return times | {key: value for key, value in facts.items() if value or value == ""}

    def _at(self, time: float) -> float:
        return _ms(time - self._origin)


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
