"""Which open question a `Command(resume=...)` answers."""

from __future__ import annotations

import re
from dataclasses import asdict, is_dataclass
from typing import Any

from ..._control import Interrupt
from ..._errors import InvalidResumeError, listed
from ..._state.isolation import is_model
from . import records as r
from .saved import Saved

_is_id = re.compile("[0-9a-f]{32}").fullmatch


def match_answers(saved: Saved, resume: Any, thread_id: str, *, is_paused: bool) -> dict[str, Any]:
    """Answers by interrupt id. Empty at a breakpoint, where any value just lets the run go on."""
    asked = {item.id: item for items in saved.pauses.values() for item in items}
    waiting = [item.id for item in saved.open_questions]
    # A node that failed right after taking an answer may be given a better one.
    reopened = list(saved.under(r.REOPENED))
    is_map = isinstance(resume, dict) and bool(resume)
    if is_map and all(isinstance(key, str) and _is_id(key) for key in resume):
        if unknown := [key for key in resume if key not in waiting and key not in reopened]:
            still = f"The open ones are {listed(waiting)}." if waiting else "None is open."
            raise InvalidResumeError(
                f"Thread {thread_id!r} has no open interrupt {listed(unknown)}: it is unknown or "
                f"already answered. {still}"
            )
        return {key: _storable(answer, asked.get(key)) for key, answer in resume.items()}
    candidates = waiting or reopened
    if len(candidates) > 1:
        raise InvalidResumeError(
            f"Thread {thread_id!r} has {len(candidates)} open interrupts, so say which one this "
            f"answers: Command(resume={{id: answer}}), with ids from {listed(candidates)}."
        )
    if candidates:
        return {candidates[0]: _storable(resume, asked.get(candidates[0]))}
    if is_paused:
        return {}
    raise InvalidResumeError(
        f"Thread {thread_id!r} has no open interrupt at this checkpoint. To carry on from it, or "
        "to have its questions asked again, pass None as the input."
    )


def _storable(answer: Any, question: Interrupt | None) -> Any:
    """The saver may not know a response schema's class. Validation makes the instance again."""
    if question is not None and question.response_schema is not None:
        if is_model(type(answer)):
            return answer.model_dump(by_alias=True, round_trip=True)
        if is_dataclass(answer) and not isinstance(answer, type):
            return asdict(answer)
    return answer
