"""Saves a switched graph, whose nodes may edit the state's objects in place, at any depth.

- So every field is encoded and compared at each barrier, as LangGraph encodes what it saves.
- Nothing is saved from the middle of a step. A task that did not finish runs again, and would find
  its edits made already.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._aio.scope import call_on
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Perform, RunState, Step
from .._features.streaming.modes import subscriptions
from .._journal.hook import Journal
from .._types.control import Pause
from .._types.errors import SerializationError


class TheirJournal(Journal):
    _has_result = False  # of a node that this run called

    def wrap_task(self, perform: Perform) -> Perform:
        async def noted(attempt: Attempt) -> Outcome:
            try:
                outcome = await perform(attempt)
            except Pause:
                if self._modes and self.run.root.find(TheirJournal) is not None:
                    self.session.will_pause = True  # its reader sees the question, and may answer
                    for reader in subscriptions(self.run):
                        call_on(reader.buffer.loop, reader.buffer.stop_pacing)
                raise
            self._has_result = self._has_result or not attempt.step.is_input
            return outcome

        return super().wrap_task(noted)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run = step.run
        is_read_again = run.plan.tasks or getattr(run, "is_persistent", True)
        if is_read_again and not (self._on_exit and run.plan.tasks):
            self.writer.changes |= dict.fromkeys(buffer.writes)
            self._mark_edits(run.values)
        await super().after(step, buffer)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        try:
            # With durability="exit", the run's one checkpoint is still to come.
            if error is not None and self._has_result and self._unsaved_outline is not None:
                self._mark_edits(run.values)
        finally:
            await super().close(run, error)

    def _mark_edits(self, values: dict[str, Any]) -> None:
        self.writer.changes |= dict.fromkeys(self._edited(values))

    def _edited(self, values: dict[str, Any]) -> Iterator[str]:
        """An edit that cannot be saved fails no run, as long as no node writes its field."""
        for name, value in values.items():
            with suppress(SerializationError):
                if name in self.writer.changes or not self.writer.chain.holds(name, value):
                    yield name
