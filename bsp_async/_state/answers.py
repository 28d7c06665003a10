"""An interrupt's `response_schema`: a type that pydantic understands, or a JSON Schema."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from .._types.errors import ArgumentTypeError
from .json_answers import as_given, is_marked
from .large_json import SMALL_JSON_BYTES, failing_fast
from .typed_dicts import Rebuilder
from .validation import InvalidAnswer, explain, problems

__all__ = ["InvalidAnswer", "json_schema", "validate"]


def json_schema(schema: Any) -> dict[str, Any]:
    if isinstance(schema, dict):
        from .json_schemas import check_schema

        check_schema(schema)
        return schema
    try:
        return _adapter(schema).json_schema()
    except NameError as error:
        raise ArgumentTypeError(
            f"The annotations of the response_schema {schema!r} cannot be read: {error}. Define "
            "that name at the top level of the module."
        ) from None
    except (PydanticUserError, TypeError) as error:
        raise ArgumentTypeError(
            "response_schema must be a type that pydantic can check, or a JSON Schema as a "
            f"dict. {schema!r} is neither."
        ) from error


def validate(schema: Any, answer: Any, asker: str) -> Any:
    try:
        if isinstance(schema, dict):
            from .json_schemas import check_value

            return check_value(schema, as_given(answer))
        if not is_marked(answer):
            return _adapter(schema).validate_python(answer)
        text = json.dumps(as_given(answer), separators=(",", ":"))
        if len(text) <= SMALL_JSON_BYTES:
            return _adapter(schema).validate_json(text)
        return _quick(schema).validate_json(text)
    except ValidationError as error:
        message = (
            f"{asker} got an answer that does not fit its response_schema ({problems(error)}). "
            "The question is still open: resume with a corrected answer."
        )
        raise explain(InvalidAnswer, error, message) from None


@lru_cache(maxsize=256)
def _adapter(schema: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Rebuilder().rebuild(schema))


@lru_cache(maxsize=256)
def _quick(schema: Any) -> SchemaValidator:
    return failing_fast(_adapter(schema).core_schema)
