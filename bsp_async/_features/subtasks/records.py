"""What a subtask leaves in the `ReplayLog`, for when the function that started it runs again.

A result or a pause is kept as bytes of its own, since only the subtask knows the classes in it.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from ..._engine.run import Attempt
from ..._state.isolation import copy_nested
from ..._types.control import MISSING, Command, Interrupt, Overwrite, Pause, Send
from ..._types.errors import SerializationError
from ..._types.policies import TimeoutPolicy
from ..._types.waits import pack_interrupts, unpack_interrupts
from ...checkpoint._converter import Converter
from ..gate import closed_gate, gate_of
from ..replay_log import ReplayLog, replay_log

# What a codec must know to save a `Command`. Their names are part of the stored format.
CONTROL_TYPES: tuple[Any, ...] = (
    *(Command, Send, Overwrite, TimeoutPolicy),
    Converter(type(MISSING), save=lambda _: None, load=lambda _: MISSING),
)


class Record:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._id = attempt, attempt.task_id
        run, action = attempt.step.run, attempt.task.node.action
        self._log = log = replay_log(run)
        log.forget_before(run.root.step_index)
        classes = (*((action and action.returns) or ()), *CONTROL_TYPES)
        self._codec = log.saving and log.saving.codec_for(run.program, classes)

    @property
    def may_have_paused(self) -> bool:
        return self._codec is None or self.has_paused

    @property
    def has_paused(self) -> bool:
        return f"{self._id}?" in self._log.effects

    @property
    def has_result(self) -> bool:
        return f"{self._id}=" in self._log.effects

    @property
    def is_answered(self) -> bool:
        return any(question.id in self._log.answers for question in self.questions())

    def questions(self) -> tuple[Interrupt, ...]:
        """That it last paused on."""
        kept = self._log.effects.get(f"{self._id}?")
        rows = self._codec.decode(kept) if self._codec and kept else ()
        return unpack_interrupts(rows)

    def result(self) -> Any:
        """MISSING unless it has finished. Raises its pause if that has got no answer."""
        log = self._log
        if (kept := log.effects.get(f"{self._id}=", MISSING)) is not MISSING:
            return self._codec.decode(kept) if self._codec else copy_nested(kept)
        if log.is_answering and (asked := self.questions()) and not self.is_answered:
            raise Pause(asked)
        return MISSING

    def keep(self, result: Any) -> None:
        what = f"the result of task {self._attempt.task.node.name!r}"
        kept = self._codec.encode(result, what) if self._codec else copy_nested(result)
        note(self._attempt, f"{self._id}=", kept)

    def keep_pause(self, pause: Pause) -> None:
        asked = pack_interrupts(pause.interrupts)
        if self._codec and (asked or self._log.effects.get(f"{self._id}?")):
            with suppress(SerializationError):  # the calling task's own record will say so
                data = self._codec.encode(asked, "an interrupt() value") if asked else None
                note(self._attempt, f"{self._id}?", data)

    def hand_over(self, owner: Attempt) -> None:
        """It has failed. What the journal keeps of a failure, it looks up by the planned task."""
        log = self._log
        if question := log.last_answer.get(self._id):
            log.last_answer[owner.task_id] = question
        if calls := log.calls.get(self._id):
            log.calls.setdefault(owner.task_id, {}).update(calls)


def note(attempt: Attempt, key: str, value: Any) -> None:
    """Put an entry in the log, once the attempt is known to count."""
    write = partial(_write, replay_log(attempt.step.run), key, value)
    if (gate := closed_gate(gate_of(attempt))) is None:
        write()
    else:
        gate.defer(write)


def _write(log: ReplayLog, key: str, value: Any) -> None:
    if log.saving is not None:
        log.saving.save_effect(key, value, "a task's record")
    log.effects[key] = value
