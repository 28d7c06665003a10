"""Finds what in a core schema may mask a value, or leave it out."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from .._state.core_schemas import Node, reachable, split


def may_mask(node: Node) -> bool:
    """Nothing tells a mask from any other serializer of the user's, so each counts."""
    is_left_out = node.get("serialization_exclude") or node.get("serialization_exclude_if")
    return bool(is_left_out) or is_secret(node) or has_serializer(node)


def has_serializer(node: Node) -> bool:
    function = node.get("serialization", {}).get("function")
    module = getattr(function, "__module__", None) or ""
    # Of pydantic's own serializers, only those of its secrets hide anything.
    is_harmless = module.startswith("pydantic.") and module != "pydantic.types"
    return function is not None and not is_harmless


def is_secret(node: Node) -> bool:
    """By its serializer or its validator, since an annotation may have replaced either."""
    functions = (node.get("serialization", {}).get("function"), validator_in(node))
    return any(
        getattr(function, "__module__", None) == "pydantic.types"
        and "secret" in getattr(function, "__name__", "").lower()
        for function in functions
    )


def validator_in(node: Node) -> Any:
    function = node.get("function")
    return function["function"] if isinstance(function, dict) else None


def holds_mask(node: Node, named: dict[str, Node]) -> bool:
    return any(map(may_mask, reachable(node, named)))


def class_may_mask(cls: type) -> bool:
    """Of a model that pydantic has not built yet, nothing is known."""
    return vars(cls).get("__pydantic_complete__") is False or _built_class_masks(cls)


@lru_cache(maxsize=1024)
def _built_class_masks(cls: type) -> bool:
    schema = vars(cls).get("__pydantic_core_schema__")
    return isinstance(schema, dict) and holds_mask(*split(schema))
