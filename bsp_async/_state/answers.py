"""An interrupt's `response_schema`: a type that pydantic understands, or a JSON Schema."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from .._types.errors import ArgumentTypeError
from .typed_dicts import Rebuilder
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
    return TypeAdapter(Rebuilder().rebuild(schema))
