"""A line on stderr for each superstep, and on a terminal a live one for the step in progress."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import time

from .._types import observer as o
from ..tracing._records import Recorder, StepRecord
from ..tracing._table import step_notes
from ..tracing._text import duration, node_name, tally
from ..tracing._waits import NOTICEABLE, holdup_of
from .problems import say


class Progress:
    """An observer. It follows the outermost graph, and a subgraph is one task to it."""

    def __init__(self) -> None:
        self._run: o.RunInfo | None = None
        self._steps: list[StepRecord] = []  # of that run. Each is dropped once it is printed.
        self._step: o.StepStarted | None = None
        self._running: dict[o.TaskInfo, None] = {}
        self._recorder = Recorder(keeps_values=False)  # so that its figures are the timeline's

    def on_event(self, event: o.Event, /) -> None:
        self._recorder.add(event)
        match event:
            case o.RunStarted() if self._run is None:
                self._run, self._steps = event.run, self._recorder.runs.pop().steps
            case o.RunEnded() if event.run is self._run:
                self._run = None
            case o.StepStarted() if event.step.run is self._run:
                self._running = dict.fromkeys(event.tasks)
                self._step = event
            case o.TaskEnded() if event.task in self._running:
                del self._running[event.task]
            case o.StepEnded() if self._step and event.step is self._step.step:
                self._step = None
                say(_summary(self._steps.pop(), event.time))

    @contextmanager
    def live(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")

        def current() -> Spinner:
            spinner.update(text=Text(self._waiting_for(), no_wrap=True, overflow="ellipsis"))
            return spinner

        console = Console(stderr=True, soft_wrap=True, highlight=False)
        with Live(get_renderable=current, console=console, transient=True, refresh_per_second=8):
            yield

    def _waiting_for(self) -> str:
        """Called on the display's thread."""
        started, running = self._step, self._running.copy()
        if started is None:
            return "working"
        total = len(started.tasks)
        return (
            f"step {started.step.number}  {duration(time() - started.time)}  "
            f"{total - len(running)}/{total} done, waiting for {tally(t.node for t in running)}"
        )


def _summary(step: StepRecord, now: float) -> str:
    notes, holdup = list(step_notes(step, now)), holdup_of(step, now)
    if holdup is not None and holdup.is_straggler and holdup.lead >= NOTICEABLE:
        notes.insert(0, f"waited {duration(holdup.lead)} for {node_name(holdup.last.node)}")
    line = (
        f"step {step.number:<3}{duration(now - step.start):>8}  "
        f"{tally(task.node for task in step.tasks)}"
    )
    return f"{line}  ({'; '.join(notes)})" if notes else line
