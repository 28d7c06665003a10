"""`interrupt()` and `sleep()`: give back the answer, or else pause the task.

- A resumed node runs again from its start, so a question needs an id that is the same each time:
  a digest of its task's id and its position. These ids are part of the stored format.
- The position is a count, since a function asks in a fixed order. The tasks and threads that an
  async node starts ask in any order, so their questions are known by their content instead.
- An answer that does not fit the question's schema is dropped, and the question is asked again.
- A deadline is set once, and holds however often the node runs again. The journal alone decides
  that it has passed, and saves that as the answer. Sleeps are counted apart from questions.
- When some of a step's questions are answered, the tasks that asked the others stay paused. To run
  them again would repeat their work only to reach the same question.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from .._aio.portal import running_loop
from .._engine.execute.call import Call
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Hook, Perform, digest
from .._state.isolation import copy_nested
from .._state.json_answers import as_given
from .._types.control import MISSING, BadAnswer, Interrupt, Pause, Sleep
from .._types.errors import InterruptTimeoutError, NoCheckpointerError
from .._types.runtime import When
from .._types.waits import is_expiry, plain_time, seconds_until
from .doubts import past_doubts
from .inherited_ids import inherited_id
from .replay_log import ReplayLog, replay_log
from .response_schemas import publish
from .saving import Saving, resumption_of, saving_of

_VALUE, _LENGTH = "the value of an interrupt()", "the length of a sleep()"


class Questions:
    """Numbers and answers one call's `interrupt()`s and sleeps."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._unanswered: Interrupt | None = None  # of those that it asks in order

    def ask(
        self, call: Call, value: Any, schema: Any, timeout: When | None, position: int | str | None
    ) -> Any:
        attempt, log = call.attempt, _log_for(call, "interrupt()")
        assert log.saving is not None
        position = position or self._position(call, "?", value, _VALUE)
        question_id = past_doubts(log, self._id_at(call, "?", position), value, _VALUE)
        if log.effects:
            question_id = inherited_id(log, _innermost_saved(attempt), question_id)
        if log.supply is not None and question_id not in log.answers:
            log.supply(question_id)
        if _has_expired(attempt, log, question_id):
            raise InterruptTimeoutError(
                f"{attempt.task.node.label} got no answer to its interrupt() in time. Give that a "
                "default=, or catch InterruptTimeoutError."
            )
        if (answer := log.answers.get(question_id, MISSING)) is not MISSING:
            log.last_answer[_innermost_saved(attempt).task_id] = question_id
            answer = copy_nested(answer)
            if schema is None:
                return as_given(answer)
            try:
                return _schemas().validate(schema, answer, attempt.task.node.label)
            except _schemas().InvalidAnswer as error:
                log.answers.pop(question_id, None)
                log.saving.erase_answer(question_id, error)
                log.rejected = log.rejected or BadAnswer(error)
        deadline = log.deadlines.get(question_id)
        if deadline is None and timeout is not None:
            deadline, _ = _deadline(log.saving, "interrupt(timeout=)", timeout)
        shown = None if schema is None else publish(schema, question_id)
        raise self._pause(call, Interrupt(value, question_id, shown, deadline), position)

    def sleep(self, call: Call, duration: When, position: int | str | None) -> None:
        log, duration = _log_for(call, "sleep()"), plain_time(duration)
        assert log.saving is not None
        position = position or self._position(call, "z", duration, _LENGTH)
        sleep_id = past_doubts(log, self._id_at(call, "z", position), duration, _LENGTH)
        if _has_expired(call.attempt, log, sleep_id):
            return
        if (deadline := log.deadlines.get(sleep_id)) is None:
            deadline, is_ahead = _deadline(log.saving, "sleep()", duration)
            if not is_ahead:
                return
        raise self._pause(call, Sleep(duration, sleep_id, None, deadline), position)

    def _position(self, call: Call, kind: str, content: Any, what: str) -> int | str:
        if call.is_on_thread or (
            running_loop() and call.attempt.scope.runs(asyncio.current_task())
        ):
            self._counts[kind] += 1
            return self._counts[kind]
        run = call.attempt.step.run
        saving = saving_of(run) or replay_log(run).saving
        assert saving is not None
        name = kind + digest(saving.identify(content, what).hex())
        self._counts[name] += 1
        return f"{name}#{self._counts[name]}"

    def _id_at(self, call: Call, kind: str, position: int | str) -> str:
        if self._unanswered is not None and type(position) is int:
            raise Pause((self._unanswered,))  # it was caught, and this one comes after it
        return digest(f"{call.attempt.task_id}|{call.role}|{kind}{position}")

    def _pause(self, call: Call, wait: Interrupt, position: int | str) -> Pause:
        if type(position) is int:
            self._unanswered = wait
        return call.note_pause(Pause((wait,)))


def _log_for(call: Call, what: str) -> ReplayLog:
    if (log := replay_log(call.attempt.step.run)).saving is None:
        raise NoCheckpointerError(
            f"{call.attempt.task.node.label} called {what}, but the graph has no saver to keep the "
            "paused run. Use compile(checkpointer=InMemorySaver()) or SqliteSaver(path), from "
            'bsp_async.checkpoint, and pass config={"configurable": {"thread_id": ...}}.'
        )
    return log


def _has_expired(attempt: Attempt, log: ReplayLog, wait_id: str) -> bool:
    if has_expired := is_expiry(log.answers.get(wait_id)):
        log.last_answer.pop(_innermost_saved(attempt).task_id, None)  # no failure reopens it now
    return has_expired


def _deadline(saving: Saving, what: str, when: When) -> tuple[datetime, bool]:
    """And whether it is still ahead."""
    now = saving.now(what)
    left = seconds_until(what, when, now)
    moment = when.astimezone(UTC) if isinstance(when, datetime) else None
    return moment or datetime.fromtimestamp(now + left, UTC), left > 0


def _innermost_saved(attempt: Attempt) -> Attempt:
    """The nearest enclosing attempt whose run is saved. After a failure, its task runs again."""
    while saving_of(run := attempt.step.run) is None and run.caller is not None:
        attempt = run.caller
    return attempt


def _schemas() -> Any:
    from .._state import answers  # it imports pydantic

    return answers


class Parking(Hook):
    """In a run that was given answers, or a recovered one: a task with none pauses uncalled."""

    def wrap_task(self, perform: Perform) -> Perform:
        async def unless_parked(attempt: Attempt) -> Outcome:
            resumed = resumption_of(attempt.step)
            if resumed and (questions := resumed.parked.get(attempt.task.key)):
                raise Pause(questions)
            return await perform(attempt)

        return unless_parked
