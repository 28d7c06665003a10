"""Errors as a client sees them: a stable code, and nothing of the server's state."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core.core_schema import ErrorType
from starlette.responses import Response

from .._engine.barrier import blame_for
from .._journal.deadlines import Asleep, LateAnswer
from .._journal.versions import NewerVersion
from .._runner import RunnerClosedError, RunnerFullError, RunStoppedError
from .._state.error_details import first_errors
from .._types.errors import (
    EmptyInputError,
    InvalidArgumentError,
    InvalidResumeError,
    InvalidRouteError,
    InvalidUpdateError,
    QueueFullError,
    StateValidationError,
    ThreadBusyError,
)
from ..checkpoint._queue.contract import EntryGone
from ._json import encode

log = logging.getLogger("bsp_async.web")

CODES = {
    "unauthenticated": (401, "The request does not say who its caller is."),
    "thread_not_found": (404, "There is no such thread."),
    "run_not_found": (404, "The thread has no such run."),
    "no_threads": (404, "This graph has no checkpointer, so it keeps no threads. Use POST /runs."),
    "thread_busy": (409, 'A run holds the thread. Try again later, or send "on_busy": "wait".'),
    "thread_sleeping": (409, "The thread sleeps. Queue the input behind that, or withdraw it."),
    "nothing_to_resume": (409, "The thread has no such open question, or no unfinished work."),
    "answer_too_late": (409, "The question's deadline comes before this answer."),
    "nothing_to_withdraw": (409, "The thread is neither paused nor sleeping."),
    "cancelled": (409, "The run was cancelled before it had started."),
    "body_too_large": (413, "The body is too large."),
    "unsupported_media_type": (415, "Send the body with Content-Type: application/json."),
    "invalid_request": (422, "The request is not valid."),
    "key_reused": (422, "This Idempotency-Key was used for another request. Send a new one."),
    "queue_full": (429, "As much work waits as the server takes. Try again later."),
    "run_failed": (500, "The run failed. The server's log says why."),
    "internal_error": (500, "The request failed. The server's log says why."),
    "not_enabled": (501, "This server does not offer that."),
    "newer_version": (503, "A newer version of the graph saved the thread. Try again shortly."),
    "overloaded": (503, "The server has as many runs as it takes. Try again shortly."),
    "shutting_down": (503, "The server is shutting down. Try again shortly."),
}
_MOST_FIELDS = 20
_LONGEST_NAME = 200
_CANNOT_TAKE = "The graph cannot take this value"
_PYDANTICS_OWN = set(get_args(ErrorType)) - {"value_error", "assertion_error"}

IsPrivate = Callable[[tuple[Any, ...]], bool]


class Problem(Exception):
    def __init__(
        self, code: str, message: str | None = None, fields: Sequence[dict[str, str]] = ()
    ) -> None:
        self.status, standard = CODES[code]
        self.body: dict[str, Any] = {"code": code, "message": message or standard}
        if fields:
            self.body["fields"] = fields

    def response(self) -> Response:
        headers = {"Retry-After": "1"} if self.status in (429, 503) else None
        return Response(encode(self.body), self.status, headers, "application/json")


def invalid(field: str, message: str) -> Problem:
    return invalid_fields([(field, message)])


def invalid_fields(faults: Iterable[tuple[str, str]]) -> Problem:
    first = islice(faults, _MOST_FIELDS)
    fields = [{"field": name[:_LONGEST_NAME], "message": text} for name, text in first]
    summary = "; ".join(f"{item['field']}: {item['message']}" for item in fields[:3])
    return Problem("invalid_request", summary, fields)


def from_validation(error: ValidationError, *under: str) -> Problem:
    return invalid_fields(faults_of(error, *under))


def faults_of(
    error: ValidationError, *under: str, is_private: IsPrivate | None = None
) -> Iterator[tuple[str, str]]:
    """`is_private` says at which places the app's own messages could quote the state."""
    for item in first_errors(error):
        message = item["msg"]
        if is_private and item["type"] not in _PYDANTICS_OWN and is_private(item["loc"]):
            log.info("An input was refused: %s", message)
            message = _CANNOT_TAKE
        yield ".".join(map(str, (*under, *item["loc"]))) or "body", message


def problem_for(error: Exception, what: str) -> Problem:
    """The answer to an error that no run raised. One that the client cannot be told is logged."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, NewerVersion):
        return Problem("newer_version")
    log.error("%s failed.", what, exc_info=error)
    return Problem("internal_error")


def refusal(error: BaseException, is_private: IsPrivate | None = None) -> Problem | None:
    """The answer to an error that came before any node ran, unless the fault is the server's."""
    match error:
        case Problem():
            return error
        case RunnerFullError():
            return Problem("overloaded")
        case RunnerClosedError() | RunStoppedError():
            return Problem("shutting_down")
        case QueueFullError():
            return Problem("queue_full")
        case NewerVersion():
            return Problem("newer_version")
        case EntryGone():
            return Problem("key_reused")
        case Asleep():
            return Problem("thread_sleeping")
        case LateAnswer():
            return Problem("answer_too_late")
        case ThreadBusyError():
            return Problem("thread_busy")
        case InvalidResumeError() | EmptyInputError():
            return Problem("nothing_to_resume")
        case StateValidationError() if isinstance(error, ValidationError):
            return invalid_fields(faults_of(error, "input", is_private=is_private))
        case InvalidUpdateError() if not isinstance(error, InvalidRouteError):
            return cannot_take(error)
        case InvalidArgumentError() if blame_for(error).field:  # from `add_messages`
            return cannot_take(error)
    return None


def cannot_take(error: BaseException) -> Problem:
    """The error's text can quote a reducer's own error, and so the state."""
    log.info("An input was refused: %s", error)
    field = blame_for(error).field
    return invalid(f"input.{field}" if field else "input", _CANNOT_TAKE)
