"""The `response_schema` of each question that this process asked lately, as its node gave it.

Only the JSON Schema is saved, and a type takes answers that its JSON Schema refuses. With the type,
a server can refuse a bad answer without running the node again.
"""

from __future__ import annotations

import threading
from typing import Any

from .._types.control import Interrupt

_MOST = 4096
_asked: dict[str, tuple[Any, dict[str, Any]]] = {}  # by question id, oldest first
_lock = threading.Lock()


def publish(schema: Any, question_id: str) -> dict[str, Any]:
    """The JSON Schema that the question shows."""
    from .._state.answers import json_schema  # it imports pydantic

    shown = json_schema(schema)
    with _lock:
        _asked[question_id] = schema, shown
        if len(_asked) > _MOST:
            del _asked[next(iter(_asked))]
    return shown


def schema_behind(question: Interrupt) -> Any | None:
    schema, shown = _asked.get(question.id, (None, None))
    return schema if shown == question.response_schema else None
