"""An interrupt's `response_schema`: a type that pydantic understands, or a JSON Schema."""

from __future__ import annotations

import sys
import types
import typing
from functools import lru_cache
from typing import Any

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from .._types.errors import ArgumentTypeError
from .validation import InvalidAnswer, explain, problems

__all__ = ["InvalidAnswer", "json_schema", "validate"]


def json_schema(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict):
        try:
            return _adapter(schema).json_schema()
        except (PydanticUserError, TypeError) as error:
            raise ArgumentTypeError(
                "response_schema must be a type that pydantic can check, or a JSON Schema as a "
                f"dict. {schema!r} is neither."
            ) from error
    from jsonschema import SchemaError, validators

    try:
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ArgumentTypeError(f"response_schema is no JSON Schema: {error.message}.") from None
    return schema


def validate(schema: Any, answer: Any, asker: str) -> Any:
    try:
        if isinstance(schema, dict):
            return _check_json(schema, answer)
        return _adapter(schema).validate_python(answer)
    except ValidationError as error:
        message = (
            f"{asker} got an answer that does not fit its response_schema ({problems(error)}). "
            "The question is still open: resume with a corrected answer."
        )
        raise explain(InvalidAnswer, error, message) from None


def _check_json(schema: dict[str, Any], answer: Any) -> Any:
    from jsonschema import validators
    from referencing import Registry

    # With an empty registry, a `$ref` to a URL fails instead of being fetched.
    checker = validators.validator_for(schema)(schema, registry=Registry())
    details: list[Any] = [
        {
            "type": PydanticCustomError(
                "json_schema", "fails {rule}", {"rule": f"{e.validator}: {e.validator_value!r}"}
            ),
            "loc": tuple(e.absolute_path),
            "input": e.instance,
        }
        for e in checker.iter_errors(answer)
    ]
    if details:
        raise ValidationError.from_exception_data("answer", details)
    return answer


@lru_cache(maxsize=256)
def _adapter(schema: Any) -> TypeAdapter[Any]:
    return TypeAdapter(schema if sys.version_info >= (3, 12) else _portable(schema))


def _portable(schema: Any) -> Any:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, so rebuild it as the one it takes."""
    if typing.is_typeddict(schema):
        hints = typing.get_type_hints(schema, include_extras=True)
        for name, hint in hints.items():
            is_marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
            is_as_written = is_marked or name in schema.__required_keys__
            hints[name] = _portable(hint if is_as_written else typing.NotRequired[hint])
        return typing_extensions.TypedDict(schema.__name__, hints)  # type: ignore[operator]
    arguments = typing.get_args(schema)
    rebuilt = tuple(map(_portable, arguments))
    if all(new is old for new, old in zip(rebuilt, arguments, strict=True)):
        return schema
    origin: Any = typing.get_origin(schema)
    origin = typing.Union if origin is types.UnionType else origin
    return origin[rebuilt if len(rebuilt) > 1 else rebuilt[0]]
