"""Puts on record which tasks of a step failed, so that only those run again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from .._engine.outcome import Outcome, WriteBuffer
from .._engine.program import Task
from .._engine.run import Step
from .._features.replay_log import replay_log
from .._types.errors import SerializationError
from . import format as fmt
from .children import note_failure
from .trail import Trail
from .write import Records, Writer

_LONGEST_REASON = 2000


def describe(error: BaseException) -> str:
    try:
        return repr(error)
    except Exception:
        return type(error).__name__


def class_name(error: BaseException) -> str:
    """Of one of our own errors, the name that users know."""
    return next(
        cls.__name__
        for cls in type(error).__mro__
        if cls.__name__.endswith("Error") or not cls.__module__.startswith("bsp_async.")
    )


def reason_for(error: BaseException) -> str:
    """As the queue keeps it."""
    try:
        return f"{class_name(error)}: {error}"[:_LONGEST_REASON]
    except Exception:
        return class_name(error)


class Failures:
    """`last` is the step's last outcome, which has no record yet."""

    def __init__(self, writer: Writer, trail: Trail, record: Callable[[Records], None]) -> None:
        self._writer, self._trail, self._record = writer, trail, record

    def note(self, step: Step, tasks: list[Task], error: BaseException) -> None:
        """These tasks are to run again, and may be given a new answer for their last one."""
        text, log = describe(error), replay_log(step.run)
        records = self._writer.encode({fmt.ERROR + task.key: text for task in tasks})
        for task in tasks:
            records |= self._trail.note_error(step, task.key, text)
        with suppress(SerializationError):  # the input cannot be saved, and that is the lesser news
            self._record(records | {fmt.RESULT + task.key: None for task in tasks})
            for task in tasks if log.calls else ():
                note_failure(log, step.id_of(task))
        for task in tasks if log.last_answer else ():
            if log.saving is not None and (question := log.last_answer.get(step.id_of(task))):
                log.saving.reopen(question)

    def blame(
        self, step: Step, last: Outcome | None, rejected: Sequence[Outcome], error: BaseException
    ) -> None:
        """The step cannot commit. Keep the results of the tasks that are not to blame."""
        tasks = [outcome.task for outcome in rejected]
        if last is not None and last not in rejected:
            try:
                self._record(self._writer.result(last, step.values))
            except SerializationError:
                tasks.append(last.task)
        self.note(step, tasks, error)

    def unsavable(
        self, step: Step, last: Outcome | None, buffer: WriteBuffer, error: SerializationError
    ) -> tuple[Sequence[Outcome], SerializationError]:
        """Who is to blame for a new state that cannot be saved, and the error that says most."""
        if last is not None:
            try:
                self._writer.result(last, step.values)
            except SerializationError as own:  # it names the node too
                return [last], own
        return buffer.outcomes, error
