"""Checks a JSON Schema, and a value against one. No `$ref` is ever fetched."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import islice
from typing import Any

import jsonschema
from pydantic_core import PydanticCustomError, ValidationError
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from .._types.errors import ArgumentTypeError

_MOST_FAULTS = 20


def check_schema(schema: dict[str, Any]) -> None:
    """Refuse a schema that could check no answer, before anyone is asked for one."""
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ArgumentTypeError(f"response_schema is no JSON Schema: {error.message}.") from None
    root = Resource.from_contents(schema, DRAFT202012)
    _check_references(root, Registry().resolver_with_root(root))
    try:
        kind(schema, registry=Registry()).is_valid(None)
    except RecursionError:
        raise ArgumentTypeError(
            "response_schema has a $ref that leads only back to itself. A schema can hold itself "
            "under `properties` or `items`."
        ) from None


def _check_references(part: Resource[Any], resolver: Any) -> None:
    target = part.contents.get("$ref") if isinstance(part.contents, dict) else None
    # jsonschema brings the drafts' own schemas with it.
    if isinstance(target, str) and "://json-schema.org/" not in target:
        try:
            resolver.lookup(target)
        except Unresolvable:
            raise _dangling(target) from None
    for inner in part.subresources():
        _check_references(inner, resolver.in_subresource(inner))


def _dangling(target: str) -> Exception:
    return ArgumentTypeError(
        f"response_schema has a $ref to {target!r}, which is not in it. Correct the name, or add "
        "that schema under $defs."
    )


def check_value(schema: dict[str, Any], value: Any) -> Any:
    """`value`, or else pydantic's error with its first faults."""
    # With an empty registry, a `$ref` to a URL fails instead of being fetched.
    checker = _checker(jsonschema.validators.validator_for(schema))(schema, registry=Registry())
    try:
        faults = list(islice(checker.iter_errors(value), _MOST_FAULTS))
    except Unresolvable as error:
        raise _dangling(error.ref) from None
    details: list[Any] = [
        {
            "type": PydanticCustomError(
                "json_schema", "fails {rule}", {"rule": f"{e.validator}: {e.validator_value!r}"}
            ),
            "loc": tuple(e.absolute_path),
            "input": e.instance,
        }
        for e in faults
    ]
    if details:
        raise ValidationError.from_exception_data("answer", details)
    return value


@cache
def _checker(kind: Any) -> Any:
    rules = {"anyOf": _any_of, "oneOf": _one_of, "multipleOf": _multiple_of}
    extend: Any = jsonschema.validators.extend
    return extend(kind, {name: rule for name, rule in rules.items() if name in kind.VALIDATORS})


def _fits(checker: Any, choices: list[Any], value: Any) -> Iterator[bool]:
    """jsonschema's own rules would first gather every fault of every choice."""
    return (next(checker.descend(value, choice), None) is None for choice in choices)


def _any_of(checker: Any, choices: list[Any], value: Any, _: Any) -> Iterator[Exception]:
    if not any(_fits(checker, choices, value)):
        yield jsonschema.ValidationError("fits no choice")


def _one_of(checker: Any, choices: list[Any], value: Any, _: Any) -> Iterator[Exception]:
    if sum(_fits(checker, choices, value)) != 1:
        yield jsonschema.ValidationError("does not fit exactly one choice")


def _multiple_of(checker: Any, step: float, value: Any, _: Any) -> Iterator[Exception]:
    """By the digits as written. In binary, 19.99 is no multiple of 0.01."""
    if not checker.is_type(value, "number"):
        return
    if abs(value) == math.inf or value != value or Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError("is no multiple")
