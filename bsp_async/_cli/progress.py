"""A line on stderr for each superstep, and on a terminal a live one for the step in progress."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import time

from .._types import observer as o
from ..tracing._text import counted, duration, node_name, tally
from .problems import say

_WORTH_NAMING = 0.01  # seconds at the barrier


class Progress:
    """An observer. It follows the outermost graph, and a subgraph is one task to it."""

    def __init__(self) -> None:
        self._run: o.RunInfo | None = None
        self._step: o.StepStarted | None = None
        self._running: dict[o.TaskInfo, None] = {}
        self._ended: list[o.TaskEnded] = []

    def on_event(self, event: o.Event, /) -> None:
        match event:
            case o.RunStarted() if self._run is None:
                self._run = event.run
            case o.RunEnded() if event.run is self._run:
                self._run = None
            case o.StepStarted() if event.step.run is self._run:
                self._running, self._ended = dict.fromkeys(event.tasks), []
                self._step = event
            case o.TaskEnded() if event.task in self._running:
                del self._running[event.task]
                self._ended.append(event)
            case o.StepEnded() if self._step and event.step is self._step.step:
                started, self._step = self._step, None
                say(self._summary(started, event))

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

    def _summary(self, started: o.StepStarted, ended: o.StepEnded) -> str:
        notes = []
        done = [event for event in self._ended if event.status == "done"]
        if len(done) > 1 and (wait := done[-1].time - done[0].time) > _WORTH_NAMING:
            notes.append(f"waited {duration(wait)} for {node_name(done[-1].task.node)}")
        if extra := sum(len(event.attempts[1:]) for event in self._ended):
            notes.append(counted(extra, "extra attempt"))
        for status in ("failed", "interrupted", "cancelled", "dropped", "restored"):
            if nodes := [event.task.node for event in self._ended if event.status == status]:
                notes.append(f"{'paused' if status == 'interrupted' else status}: {tally(nodes)}")
        line = (
            f"step {started.step.number:<3}{duration(ended.time - started.time):>8}  "
            f"{tally(task.node for task in started.tasks)}"
        )
        return f"{line}  ({'; '.join(notes)})" if notes else line
