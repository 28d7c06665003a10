"""The routes as OpenAPI describes them, from the graph's schemas."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any, Literal, Required

from pydantic import BaseModel

from .._graph.compiled import AnyGraph
from .._state.schema import ROOT
from .._types.control import Status
from ._calls import DEFAULT_PAGE, MAX_ID_LENGTH, MAX_PAGE
from ._exposure import Exposure
from ._keys import HEADER, MAX_KEY_LENGTH
from ._listing import STATUSES
from ._problems import CODES
from ._published import published
from ._types import record


class FieldProblem(BaseModel):
    field: str
    message: str


class GraphProblem(BaseModel):
    code: Literal[tuple(CODES)]  # type: ignore[valid-type]
    message: str
    fields: list[FieldProblem] = []
    thread_id: str | None = None


class GraphInterrupt(BaseModel):
    id: str
    value: Any
    response_schema: dict[str, Any] | None
    expires_at: datetime | None = None


class ThreadStatus(BaseModel):
    thread_id: str
    status: Status


class RunReceipt(BaseModel):
    run_id: str
    thread_id: str
    status: Status


class ListedThread(BaseModel):
    thread_id: str
    status: Status
    created_at: datetime
    updated_at: datetime
    interrupts: list[GraphInterrupt]
    wakes_at: datetime | None = None
    reason: str | None = None
    error: GraphProblem | None = None


class ThreadPage(BaseModel):
    threads: list[ListedThread]
    next_after: str | None


class SignalReceipt(BaseModel):
    signal_id: str
    thread_id: str


class ListedSignal(BaseModel):
    signal_id: str
    status: Literal["queued", "failed"]
    created_at: datetime
    reason: str | None = None


class SignalList(BaseModel):
    signals: list[ListedSignal]


def title_of(graph: AnyGraph) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", graph.name))


_EVENTS = {"content": {"text/event-stream": {"schema": {"type": "string"}}}}
_ACCEPTED = {"status_code": 202}


def describe(title: str, exposure: Exposure) -> dict[str, dict[str, Any]]:
    """The keyword arguments of each route, by its name."""
    types = exposure.types
    values = types[ROOT] if exposure.is_root else record(f"{title}Values", types, exposure.config)
    outcome = {"values": published(values), "interrupts": list[GraphInterrupt]}
    place = {"checkpoint_id": str | None, "step": int | None, "created_at": str | None}
    saved = {**place, **outcome, "next": list[str]}
    result = _whole(f"{title}Result", thread_id=str | None, status=Status, **outcome)
    if_failed = {"reason": str | None}
    details = {"wakes_at": datetime | None, **if_failed}
    thread = _whole(f"{title}Thread", details, thread_id=str, status=Status, **saved)
    run = _whole(
        f"{title}SavedRun",
        if_failed,
        **{"run_id": str, "thread_id": str, "status": Status},
        **{"created_at": datetime, "due_at": datetime},
        **outcome | {"values": outcome["values"] | None},
    )
    checkpoint = _whole(f"{title}Checkpoint", **saved)
    history = _whole(f"{title}History", checkpoints=list[checkpoint], next_before=str | None)  # type: ignore[valid-type]
    ran = {
        200: {"model": result, "description": "The result, or the run's events.", **_EVENTS},
        202: {"model": ThreadStatus, "description": "The run is saved, and goes on."},
        **_problems(409, 413, 415, 501, 503),
    }
    followed = {200: _EVENTS, 204: {"description": "No event follows the one named."}}
    cancelled: dict[int, Any] = {
        200: {"model": ThreadStatus},
        202: {"model": ThreadStatus, "description": "The run is still cleaning up."},
    }
    limit = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": DEFAULT_PAGE}
    key = _parameter(HEADER, "header", {"type": "string", "maxLength": MAX_KEY_LENGTH})
    refused = _problems(413, 415, 429, 501)
    queued = {202: {"model": RunReceipt, "description": "The run is saved."}, **refused}
    signalled = {202: {"model": SignalReceipt, "description": "The signal is saved."}, **refused}
    run_id = _parameter("run_id", "path")
    resuming = _parameter("Last-Event-ID", "header"), _parameter("after", "query")
    run_cancelled = {status: {**cancelled[status], "model": RunReceipt} for status in cancelled}
    return {
        "create_run": _route("Run the graph", ran, key),
        "create_thread_run": _on_thread("Run, resume or continue a thread", ran, key),
        "list_threads": _route(
            "List the caller's threads, in order of id",
            {200: {"model": ThreadPage}},
            _parameter("status", "query", {"type": "string", "enum": list(STATUSES)}),
            _parameter("limit", "query", limit),
            _parameter("after", "query"),
        ),
        "get_thread": _on_thread("Read a thread's state", {200: {"model": thread}}),
        "get_history": _on_thread(
            "List a thread's checkpoints, newest first",
            {200: {"model": history}},
            _parameter("limit", "query", limit),
            _parameter("before", "query"),
        ),
        "delete_thread": {**_on_thread("Delete a thread", _problems(409)), "status_code": 204},
        "get_events": _on_thread("Follow a thread's run", followed, *resuming),
        "cancel_run": _on_thread("Cancel a thread's run", cancelled),
        "withdraw_thread": _on_thread(
            "Drop a paused or sleeping thread's work",
            {200: {"model": ThreadStatus}, **_problems(409)},
        ),
        "queue_run": _route("Queue a run on a new thread", queued, key) | _ACCEPTED,
        "queue_thread_run": (
            _on_thread("Queue a run or an answer", queued | _problems(409), key) | _ACCEPTED
        ),
        "get_run": _on_thread("Read a queued run", {200: {"model": run}}, run_id),
        "get_run_events": _on_thread("Follow a queued run", followed, run_id, *resuming),
        "cancel_queued_run": _on_thread("Cancel a queued run", run_cancelled, run_id),
        "send_signal": _on_thread("Send a patch to a thread", signalled, key) | _ACCEPTED,
        "get_signals": _on_thread(
            "List the signals that wait or were set aside", {200: {"model": SignalList}}
        ),
    }


def _whole(name: str, optional: dict[str, Any] | None = None, /, **fields: Any) -> Any:
    return record(name, {key: Required[hint] for key, hint in fields.items()} | (optional or {}))


def _route(summary: str, responses: dict[int, Any], *parameters: Any) -> dict[str, Any]:
    return {
        "summary": summary,
        "responses": {**responses, **_problems(422, 500)},
        "openapi_extra": {"parameters": list(parameters)},
    }


def _on_thread(summary: str, responses: dict[int, Any], *parameters: Any) -> dict[str, Any]:
    thread_id = _parameter("thread_id", "path", {"type": "string", "maxLength": MAX_ID_LENGTH})
    return _route(summary, responses | _problems(404, 503), thread_id, *parameters)


def _parameter(name: str, place: str, schema: dict[str, Any] | None = None) -> dict[str, Any]:
    schema = schema or {"type": "string"}
    return {"name": name, "in": place, "required": place == "path", "schema": schema}


def _problems(*statuses: int) -> dict[int, Any]:
    return {
        status: {
            "model": GraphProblem,
            "description": ", ".join(code for code in CODES if CODES[code][0] == status),
        }
        for status in statuses
    }
