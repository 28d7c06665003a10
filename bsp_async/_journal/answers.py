"""Which open question a `Command(resume=...)` answers."""

from __future__ import annotations

import re
from typing import Any

from .._state.json_answers import as_given, marked
from .._types.control import MISSING
from .._types.errors import InvalidResumeError, SerializationError, listed
from . import format as fmt
from .deadlines import LateAnswer, deadlines_in, expiries, wakes_at
from .read import Saved
from .write import Writer

_is_id = re.compile("[0-9a-f]{32}").fullmatch


def is_by_id(resume: Any) -> bool:
    """Whether this maps interrupt ids to answers, rather than being an answer itself."""
    keys = resume if isinstance(resume, dict) else ()
    return bool(keys) and all(type(key) is str and _is_id(key) for key in keys)


def from_json(resume: Any) -> Any:
    """A resume value that came as JSON, with each answer marked to be read as such."""
    if is_by_id(resume):
        return {key: marked(answer) for key, answer in resume.items()}
    return marked(resume)


def match_answers(writer: Writer, saved: Saved, resume: Any) -> dict[str, Any]:
    """Answers by interrupt id. Empty at a breakpoint, where any value just lets the run go on."""
    answers = _match(writer, saved, resume)
    _refuse_late(writer, saved, answers)
    for asked in saved.pauses.values():
        for question in asked:
            if (answer := answers.get(question.id, MISSING)) is not MISSING:
                is_checked = question.response_schema is not None
                answers[question.id] = _storable(writer, answer) if is_checked else as_given(answer)
    return answers


def _match(writer: Writer, saved: Saved, resume: Any) -> dict[str, Any]:
    thread = f"Thread {writer.session.thread_id!r}"
    waiting = [item.id for item in saved.open_questions]
    # A node that failed right after taking an answer may be given a better one.
    reopened = list(saved.under(fmt.REOPENED))
    if is_by_id(resume):
        if unknown := sorted(resume.keys() - {*waiting, *reopened}):
            still = f"The open ones are {listed(waiting)}." if waiting else "None is open."
            raise InvalidResumeError(
                f"{thread} has no open interrupt {listed(unknown)}: it is unknown or already "
                f"answered, or its time ran out. {still}"
            )
        return dict(resume)
    candidates = waiting or reopened
    if len(candidates) > 1:
        raise InvalidResumeError(
            f"{thread} has {len(candidates)} open interrupts, so say which one this answers: "
            f"Command(resume={{id: answer}}), with ids from {listed(candidates)}."
        )
    if candidates:
        return {candidates[0]: resume}
    if (due := wakes_at(saved)) and writer.session.status == "sleeping":
        raise InvalidResumeError(f"{thread} has no open interrupt. It sleeps until {due}.")
    if writer.is_head and writer.session.approvals.was_interrupted:
        return {}
    raise InvalidResumeError(
        f"{thread} has no open interrupt at this checkpoint. To carry on from it, or to have its "
        "questions asked again, pass None as the input."
    )


def _refuse_late(writer: Writer, saved: Saved, answers: dict[str, Any]) -> None:
    session = writer.session
    for late in sorted(answers.keys() & expiries(saved, session.asked_at).keys()):
        raise LateAnswer(
            f"The interrupt {late!r} of thread {session.thread_id!r} expired at "
            f"{deadlines_in(saved)[late]}, so it takes no answer. Runner.watch goes on without "
            "one, and so does a call with None as the input."
        )


def _storable(writer: Writer, answer: Any) -> Any:
    """The saver may not know a response schema's class. Validation makes the instance again."""
    try:
        writer.codec.pack(answer, "the resume value")
    except SerializationError as error:
        from pydantic_core import to_jsonable_python

        try:
            return marked(to_jsonable_python(answer, by_alias=True, round_trip=True))
        except ValueError:
            raise error from None
    return answer
