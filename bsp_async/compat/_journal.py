"""Saves a switched graph, whose nodes may edit the state's objects in place, at any depth.

- A step encodes only what it wrote. The other fields are compared once, as the run ends.
- A task that did not finish runs again and repeats its edits. So those are left out where they
  can be told apart: at a field's top level, and when no task of the run has finished.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Perform, RunState, Step
from .._journal import format as fmt
from .._journal.hook import Journal
from .._state.isolation import copy_items
from .._types.control import Pause
from .._types.errors import SerializationError


class TheirJournal(Journal):
    _has_result = False  # of a node that this run called

    async def before(self, step: Step) -> None:
        self._at_start = copy_items(step.values)  # less the fields that a task's record has saved
        await super().before(step)

    def wrap_task(self, perform: Perform) -> Perform:
        async def noted(attempt: Attempt) -> Outcome:
            try:
                outcome = await perform(attempt)
            except Pause:
                if self._modes and self.run.root.find(TheirJournal) is not None:
                    self.session.will_pause = True  # its reader sees the question, and may answer
                raise
            self._has_result = self._has_result or not attempt.step.is_input
            for name in outcome.handed_back:
                self._at_start.pop(name, None)
            return outcome

        return super().wrap_task(noted)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run = step.run
        if not run.plan.tasks and getattr(run, "is_persistent", True):  # or nothing reads it again
            self.writer.changes |= dict.fromkeys(buffer.writes)
            self._mark_edits(run.values)
        await super().after(step, buffer)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        try:
            if error is not None and self._has_result and self._has_begun:
                self._save_edits(run)
        finally:
            await super().close(run, error)

    def _save_edits(self, run: RunState) -> None:
        if self._unsaved_outline is not None:  # with durability="exit", a checkpoint is to come
            return self._mark_edits(run.values)
        values = run.values if run.step is None else self._at_start
        for name in self._edited(values):
            with suppress(SerializationError):
                self.record(self.writer.encode({fmt.VALUE + name: values[name]}))

    def _mark_edits(self, values: dict[str, Any]) -> None:
        self.writer.changes |= dict.fromkeys(self._edited(values))

    def _edited(self, values: dict[str, Any]) -> Iterator[str]:
        """An edit that cannot be saved fails no run, as long as no node writes its field."""
        for name, value in values.items():
            with suppress(SerializationError):
                if name in self.writer.changes or not self.writer.chain.holds(name, value):
                    yield name
