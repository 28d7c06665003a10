"""`interrupt()`: give back the question's answer, or else pause the task.

- A resumed node runs again from its start, so a question needs an id that is the same each time:
  a digest of its task's id and its position. These ids are part of the stored format.
- The position is a count, since a function asks in a fixed order. The tasks and threads that an
  async node starts ask in any order, so their questions are known by their content instead.
- An answer that does not fit the question's schema is dropped, and the question is asked again.
- When some of a step's questions are answered, the tasks that asked the others stay paused. To run
  them again would repeat their work only to reach the same question.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from typing import Any

from .._aio.portal import running_loop
from .._engine.execute.call import Call
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Hook, Perform, digest
from .._state.isolation import copy_nested
from .._state.json_answers import as_given
from .._types.control import MISSING, BadAnswer, Interrupt, Pause
from .._types.errors import NoCheckpointerError
from .inherited_ids import inherited_id
from .replay_log import replay_log
from .response_schemas import publish
from .saving import Saving, resumption_of, saving_of


class Questions:
    """Numbers and answers one call's `interrupt()`s."""

    def __init__(self) -> None:
        self._count = 0
        self._unanswered: Interrupt | None = None  # of those that it asks in order
        self._by_content: Counter[str] = Counter()

    def ask(self, call: Call, value: Any, schema: Any, position: int | str | None) -> Any:
        attempt = call.attempt
        log, label = replay_log(attempt.step.run), attempt.task.node.label
        if log.saving is None:
            raise NoCheckpointerError(
                f"{label} called interrupt(), but the graph has no saver to keep the paused run. "
                "Use compile(checkpointer=InMemorySaver()) or SqliteSaver(path), from "
                'bsp_async.checkpoint, and pass config={"configurable": {"thread_id": ...}}.'
            )
        position = position or self._position(
            call, saving_of(attempt.step.run) or log.saving, value
        )
        if self._unanswered is not None and type(position) is int:
            raise Pause((self._unanswered,))  # it was caught, and this question comes after it
        question_id = digest(f"{attempt.task_id}|{call.role}|?{position}")
        if log.effects:
            question_id = inherited_id(log, _innermost_saved(attempt), question_id)
        if log.supply is not None and question_id not in log.answers:
            log.supply(question_id)
        if (answer := log.answers.get(question_id, MISSING)) is not MISSING:
            log.last_answer[_innermost_saved(attempt).task_id] = question_id
            answer = copy_nested(answer)
            if schema is None:
                return as_given(answer)
            try:
                return _schemas().validate(schema, answer, label)
            except _schemas().InvalidAnswer as error:
                log.answers.pop(question_id, None)
                log.saving.erase_answer(question_id)
                log.rejected = log.rejected or BadAnswer(error)
        shown = None if schema is None else publish(schema, question_id)
        question = Interrupt(value, question_id, shown)
        if type(position) is int:
            self._unanswered = question
        raise call.note_pause(Pause((question,)))

    def _position(self, call: Call, saving: Saving, value: Any) -> int | str:
        if call.is_on_thread or (
            running_loop() and call.attempt.scope.runs(asyncio.current_task())
        ):
            self._count += 1
            return self._count
        content = "?" + digest(saving.identify(value, "the value of an interrupt()").hex())
        self._by_content[content] += 1
        return f"{content}#{self._by_content[content]}"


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
