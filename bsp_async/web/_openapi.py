"""The routes as OpenAPI describes them, from the graph's schemas."""

from __future__ import annotations

import re
from typing import Any, Literal, Required

from pydantic import BaseModel

from .._graph.compiled import AnyGraph
from .._state.schema import ROOT
from .._types.control import Status
from ._endpoints import DEFAULT_PAGE, MAX_ID_LENGTH, MAX_PAGE
from ._exposure import Exposure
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


class ThreadStatus(BaseModel):
    thread_id: str
    status: Status


def title_of(graph: AnyGraph) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", graph.name))


_EVENTS = {"content": {"text/event-stream": {"schema": {"type": "string"}}}}


def describe(title: str, exposure: Exposure) -> dict[str, dict[str, Any]]:
    """The keyword arguments of each route, by its name."""
    types = exposure.types
    values = types[ROOT] if exposure.is_root else record(f"{title}Values", types, exposure.config)
    outcome = {"values": published(values), "interrupts": list[GraphInterrupt]}
    place = {"checkpoint_id": str | None, "step": int | None, "created_at": str | None}
    saved = {**place, **outcome, "next": list[str]}
    result = _whole(f"{title}Result", thread_id=str | None, status=Status, **outcome)
    thread = _whole(f"{title}Thread", thread_id=str, status=Status, **saved)
    checkpoint = _whole(f"{title}Checkpoint", **saved)
    history = _whole(f"{title}History", checkpoints=list[checkpoint], next_before=str | None)  # type: ignore[valid-type]
    ran = {
        200: {"model": result, "description": "The result, or the run's events.", **_EVENTS},
        202: {"model": ThreadStatus, "description": "The run is saved, and goes on."},
        **_problems(409, 413, 415, 503),
    }
    followed = {200: _EVENTS, 204: {"description": "No event follows the one named."}}
    cancelled = {
        200: {"model": ThreadStatus},
        202: {"model": ThreadStatus, "description": "The run is still cleaning up."},
    }
    limit = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": DEFAULT_PAGE}
    return {
        "create_run": {"summary": "Run the graph", "responses": {**ran, **_problems(422, 500)}},
        "create_thread_run": _on_thread("Run, resume or continue a thread", ran),
        "get_thread": _on_thread("Read a thread's state", {200: {"model": thread}}),
        "get_history": _on_thread(
            "List a thread's checkpoints, newest first",
            {200: {"model": history}},
            _parameter("limit", "query", limit),
            _parameter("before", "query"),
        ),
        "delete_thread": {**_on_thread("Delete a thread", _problems(409)), "status_code": 204},
        "get_events": _on_thread(
            "Follow a thread's run",
            followed,
            _parameter("Last-Event-ID", "header"),
            _parameter("after", "query"),
        ),
        "cancel_run": _on_thread("Cancel a thread's run", cancelled),
    }


def _whole(name: str, **fields: Any) -> Any:
    return record(name, {key: Required[hint] for key, hint in fields.items()})


def _on_thread(summary: str, responses: dict[int, Any], *parameters: Any) -> dict[str, Any]:
    thread_id = _parameter("thread_id", "path", {"type": "string", "maxLength": MAX_ID_LENGTH})
    return {
        "summary": summary,
        "responses": {**responses, **_problems(404, 422, 500)},
        "openapi_extra": {"parameters": [thread_id, *parameters]},
    }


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
