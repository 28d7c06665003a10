"""Saves a switched graph, whose nodes may edit the state's objects in place, at any depth.

- At each barrier, a field whose objects may have changed in the step is encoded again and compared.
- Encoding a long conversation costs ten times its fingerprint, so one is taken around each step.
  The one after a step also serves before the next, for a value that was kept or only grew.
- Nothing is saved from the middle of a step. A task that did not finish runs again, and would find
  its edits made already.
"""

from __future__ import annotations

import marshal
from collections.abc import Mapping
from contextlib import suppress
from operator import is_
from typing import Any

from langchain_core.messages import BaseMessage

from .._aio.scope import call_on
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Perform, Step
from .._features.streaming.modes import subscriptions
from .._journal.hook import Journal
from .._types.control import MISSING, Pause
from .._types.errors import SerializationError


class TheirJournal(Journal):
    _carried: Mapping[str, tuple[Any, bytes]] = {}  # by field: its value, and the fingerprint

    async def before(self, step: Step) -> None:
        self._prints: dict[str, bytes | None] = {}
        for name, value in step.values.items():
            known, carried = self._carried.get(name, (MISSING, None))
            self._prints[name] = carried if known is value else _fingerprint(value)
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
        self._carried = carried = {}
        for name, before in self._prints.items():
            if name not in values:
                continue
            now = None if before is None else _fingerprint(step.values[name])
            if now and (grown := _grown(now, step.values[name], values[name])):
                carried[name] = values[name], grown
            if before is None or before != now:
                # An edit that cannot be saved fails no run, as long as no node writes its field.
                with suppress(SerializationError):
                    if name in buffer.writes or not writer.chain.holds(name, values[name]):
                        writer.changes[name] = None
        await super().after(step, buffer)


def _grown(fingerprint: bytes, old: Any, new: Any) -> bytes | None:
    """The fingerprint of `new` from that of `old`, if it only has more items at its end."""
    if new is old:
        return fingerprint
    if type(old) is type(new) is list and len(old) <= len(new) and all(map(is_, old, new)):
        added = _fingerprint(new[len(old) :])
        return added and fingerprint + added[1:]
    return None


def _fingerprint(value: Any) -> bytes | None:
    """Of plain data, or of a list of messages that hold only that. None for anything else."""
    if type(value) is list:
        value = [
            (vars(item), item.__pydantic_extra__) if BaseMessage in type(item).__mro__ else item
            for item in value
        ]
    try:
        data = marshal.dumps(value, 2)  # later versions depend on reference counts
    except ValueError:
        return None
    return b"[" + data[5:] if type(value) is list else data  # with no length, so that it can grow
