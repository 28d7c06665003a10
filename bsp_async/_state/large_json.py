"""Validation of large JSON, which gives up early.

pydantic gathers every fault before it reports any, and a megabyte can have millions. These
validators take just what the real ones take, but stop at a container's first bad item.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from .core_schemas import Node, validator_of, with_parts

SMALL_JSON_BYTES = 4096  # up to this size, all faults are reported

HAS_LARGE_INPUT: ContextVar[bool] = ContextVar("bsp_async.has_large_input", default=False)

_MOST_KEYS = 20


def quick_validator(model: Any) -> SchemaValidator | None:
    """For a model, in a run whose input was large JSON. None in any other."""
    return _of_model(model) if HAS_LARGE_INPUT.get() else None


@lru_cache(maxsize=512)
def _of_model(model: Any) -> SchemaValidator:
    return failing_fast(model.__pydantic_core_schema__)


def failing_fast(schema: Any, config: Any = None) -> SchemaValidator:
    return validator_of(_hurried(schema, None), config)


def _hurried(node: Node, extra: str | None) -> Node:
    """`extra` is what the enclosing class does with unknown keys."""
    if "config" in node:
        extra = node["config"].get("extra_fields_behavior")
    node = with_parts(node, lambda part: _hurried(part, extra))
    if "items_schema" in node or "values_schema" in node:
        return node | {"fail_fast": True}
    if node.get("extra_behavior", extra) != "forbid":
        return node
    if node.get("type") == "model-fields":
        return _checking_keys(node, _check_model)
    # Among a TypedDict's values, an unknown key could not be told from a field that has an alias.
    if node.get("type") != "typed-dict" or any(map(_has_alias, node["fields"].values())):
        return node
    return _checking_keys(node, partial(_check_dict, node["fields"]))


def _has_alias(field: Node) -> bool:
    return "validation_alias" in field


def _checking_keys(node: Node, check: Any) -> Node:
    """pydantic has no way to stop at an unknown key, so let it take them all, and look after."""
    inner: Any = node | {"extra_behavior": "allow"}
    ref = inner.pop("ref", None)
    return dict(core_schema.no_info_after_validator_function(check, inner, ref=ref))


def _check_model(parts: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    fields, extra, given = parts
    _check_dict({}, extra)
    return fields, None, given


def _check_dict(known: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    if values.keys() <= known.keys():
        return values
    unknown = islice((key for key in values if key not in known), _MOST_KEYS)
    faults: Any = [{"type": "extra_forbidden", "loc": (key,), "input": None} for key in unknown]
    raise ValidationError.from_exception_data("", faults)
