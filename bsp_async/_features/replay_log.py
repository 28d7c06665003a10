"""What a task must find again when it reruns: its answers, and the results of `once`.

A paused, failed or crashed task starts again from its first line. Its id is the same each time, so
entries are keyed by it. One log serves a root run and all its subgraphs, and is saved with the
root's step, because a subgraph need not be saved itself. It is emptied at the root's next barrier.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from .._engine.run import RunState
from .._types.control import BadAnswer
from .saving import Saving


class ReplayLog:
    saving: Saving | None = None  # the root run's
    is_answering = False  # this step was resumed with an answer
    rejected: BadAnswer | None = None  # for the caller, once the run has paused again
    supply: Callable[[str], None] | None = None  # may add the answer to a question that has none

    def __init__(self) -> None:
        self.answers: dict[str, Any] = {}  # by question id
        self.deadlines: dict[str, datetime] = {}  # by the id of a question or a sleep
        self.doubted: dict[str, str] = {}  # by the same. See `doubts`.
        self.last_answer: dict[str, str] = {}  # by task id: the question that it last got past
        self.effects: dict[str, Any] = {}  # by task id and key
        self.calls: dict[str, dict[str, Any]] = {}  # by task id: its last calls to graphs
        self.in_flight: dict[str, Future[None]] = {}  # effects that an attempt is performing
        self._step_index = 0
        self._lock = threading.Lock()

    def clear(self) -> None:
        has_waits = self.answers or self.rejected or self.deadlines or self.doubted
        if has_waits or self.effects or self.calls:
            self.answers, self.effects, self.calls, self.last_answer = {}, {}, {}, {}
            self.deadlines, self.doubted, self.is_answering, self.rejected = {}, {}, False, None

    def forget_before(self, step_index: int) -> None:
        """With no journal to clear it at each barrier, a long run's log would only grow."""
        with self._lock:
            if self.saving is None and step_index != self._step_index:
                self._step_index = step_index
                self.clear()


def replay_log(run: RunState) -> ReplayLog:
    return run.root.family.shared(ReplayLog)
