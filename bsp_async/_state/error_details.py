"""The first faults in a pydantic error, which can have too many to list."""

from __future__ import annotations

from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

_MOST = 1000


def first_errors(error: ValidationError) -> list[Any]:
    """`error.errors()`, or of a longer list the start, with no inputs."""
    if error.error_count() <= _MOST:
        return error.errors(include_url=False)
    # pydantic gives all or none, and writes them as JSON in a tenth of the time that dicts take.
    text = error.json(include_url=False, include_input=False, include_context=False)
    end = 0
    for _ in range(_MOST):
        end = text.index('},{"type":', end) + 1  # within a string, the quotes would be escaped
    items = from_json(text[:end] + "]")
    return [item | {"loc": tuple(item["loc"]), "input": None} for item in items]
