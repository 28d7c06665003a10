"""Saves a switched graph, whose nodes may edit the state's objects in place, at any depth.

- At each barrier, a field whose objects may have changed in the step is encoded again and compared.
- Encoding a long conversation costs ten times its fingerprint, so one is taken around each step.
- Nothing is saved from the middle of a step. A task that did not finish runs again, and would find
  its edits made already.
"""

from __future__ import annotations

import marshal
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage

from .._aio.scope import call_on
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Perform, Step
from .._features.streaming.modes import subscriptions
from .._journal.hook import Journal
from .._types.control import Pause
from .._types.errors import SerializationError


class TheirJournal(Journal):
    async def before(self, step: Step) -> None:
        self._prints = {name: _fingerprint(value) for name, value in step.values.items()}
        await super().before(step)

    def wrap_task(self, perform: Perform) -> Perform:
        async def noted(attempt: Attempt) -> Outcome:
            try:
                return await perform(attempt)
            except Pause:
                if self._modes and self.run.root.find(TheirJournal) is not None:
                    self.session.will_pause = True  # its reader sees the question, and may answer
                    for reader in subscriptions(self.run):
                        call_on(reader.buffer.loop, reader.buffer.stop_pacing)
                raise

        return super().wrap_task(noted)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        values, writer = step.run.values, self.writer
        for name, before in self._prints.items():
            if name in values and (before is None or before != _fingerprint(step.values[name])):
                # An edit that cannot be saved fails no run, as long as no node writes its field.
                with suppress(SerializationError):
                    if name in buffer.writes or not writer.chain.holds(name, values[name]):
                        writer.changes[name] = None
        await super().after(step, buffer)


def _fingerprint(value: Any) -> bytes | None:
    """Of plain data, or of a list of messages that hold only that. None for anything else."""
    if type(value) is list:
        value = [
            (vars(item), item.__pydantic_extra__) if BaseMessage in type(item).__mro__ else item
            for item in value
        ]
    try:
        return marshal.dumps(value, 2)  # later versions depend on reference counts
    except ValueError:
        return None
