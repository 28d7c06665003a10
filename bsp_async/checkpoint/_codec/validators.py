"""Has pydantic validate saved values, with only the part of a class's code that is due.

Core schemas are rewritten for that. A subclass would do too, but its base would notice it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

from ..._state.core_schemas import Node, split, validator_of, with_parts
from ..._state.typed_dicts import Rebuilder, typed_dict, unqualified
from .shapes import Shape, Steps, step_of

_AROUND = ("function-before", "function-after", "function-wrap")
_CLASSES = ("model", "dataclass")


class ById:
    """A hint as a cache's key. Not every hint can be hashed."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint

    def __hash__(self) -> int:
        return id(self.hint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ById) and other.hint is self.hint


@lru_cache(maxsize=256)
def for_hint(shape: Shape, key: ById, skipped: Steps) -> SchemaValidator | None:
    """For a dict that holds the value, since a class with its own config would refuse ours."""
    config: Any = {**shape.config, "arbitrary_types_allowed": True, "extra": "allow"}
    config["defer_build"] = False
    try:
        hint = Rebuilder().rebuild(unqualified(key.hint))
        adapter = TypeAdapter(typed_dict("Saved", {"value": hint}, config))
    except Exception:  # pydantic has many ways to say that it cannot check a type
        return None
    if not adapter.pydantic_complete:
        return None
    return validator_of(_for_values(dict(adapter.core_schema), skipped))


@lru_cache(maxsize=256)
def for_class(
    cls: Any, trusted: frozenset[str], skipped: Steps, whole: Steps | None
) -> SchemaValidator:
    """It takes the trusted fields as they are, and ignores lost ones.

    `skipped` are validators of fields. `whole` are the model validators to skip, or None for all
    that the class does beyond its fields.
    """
    top, named = split(dict(cls.__pydantic_core_schema__))
    own = [item.func for item in cls.__pydantic_decorators__.model_validators.values()]
    is_root = getattr(cls, "__pydantic_root_model__", False)

    def value_of(name: str, node: Node) -> Node:
        if name not in trusted:
            return _for_values(node, skipped)
        return node | {"schema": {"type": "any"}} if node["type"] == "default" else {"type": "any"}

    def field_of(name: str, field: Node) -> Node:
        field = field | {"schema": value_of(name, field["schema"])}
        if (alias := field.get("validation_alias")) is not None:  # it may be another field's name
            path = [alias] if isinstance(alias, str) else alias
            field["validation_alias"] = [[name], *(path if isinstance(path[0], list) else [path])]
        return field

    def rewrite(node: Node, is_inside: bool = False) -> Node:
        kind = node["type"]
        if is_inside and is_root and not (kind in _AROUND and _function(node) in own):
            return value_of("root", node)
        if kind == "definition-ref":  # a copy, so that an instance inside itself is no exception
            return rewrite(named[node["schema_ref"]], is_inside)
        node = _without(node, "ref", "serialization")
        if kind in _AROUND and (whole is None or _step(node) in whole):
            return rewrite(node["schema"], is_inside)
        if node.get("extra_behavior") == "forbid":
            node["extra_behavior"] = "ignore"
        if kind == "model-fields":
            return node | {"fields": {n: field_of(n, f) for n, f in node["fields"].items()}}
        if kind == "dataclass-args":
            return node | {"fields": [field_of(f["name"], f) for f in node["fields"]]}
        if kind not in _CLASSES:
            return with_parts(node, partial(rewrite, is_inside=is_inside))
        node["config"] = config = dict(node.get("config", {}))
        if config.get("extra_fields_behavior") == "forbid":
            config["extra_fields_behavior"] = "ignore"
        if whole is None:
            node.pop("post_init", None)
        plain = {"custom_init": False} if kind == "model" else {"strict": False}
        return node | plain | {"schema": rewrite(node["schema"], True)}

    definitions: Any = [_for_values(node, skipped) for node in named.values()]
    return validator_of(core_schema.definitions_schema(rewrite(top), definitions))


def _without(node: Node, *keys: str) -> Node:
    return {key: part for key, part in node.items() if key not in keys}


def _function(node: Node) -> Any:
    return node["function"]["function"]


def _step(node: Node) -> str | None:
    """None for one of pydantic's own, which is a part of a type or of a constraint."""
    function = _function(node)
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    if module.partition(".")[0] == "pydantic":
        return None
    return step_of(node["type"].removeprefix("function-"), function)


def _for_values(node: Node, skipped: Steps) -> Node:
    """Without the skipped validators, and without running an instance's own code again."""
    node = inner = _without(node, "serialization")
    kind = node.get("type")
    name = {"ref": node["ref"]} if "ref" in node else {}
    if kind in (*_AROUND, "function-plain") and _step(node) in skipped:
        return _for_values(node.get("schema", {"type": "any"}), skipped) | name
    while inner.get("type") in _AROUND and "ref" not in inner["schema"]:
        inner = inner["schema"]
    if name and inner["type"] in _CLASSES:
        return _sparing_instances(node, inner) | name
    return with_parts(node, partial(_for_values, skipped=skipped))


def _sparing_instances(node: Node, of_class: Node) -> Node:
    """An instance was fitted by its own stamp, which knows all but a generic's arguments."""
    cls = of_class["cls"]
    as_data: Any = _without(node, "ref")
    if of_class["type"] == "dataclass" and getattr(cls, "__parameters__", ()):
        fields: Any = _without(of_class, "ref")
        fields["config"] = {**fields.get("config", {}), "validate_by_name": True}
        as_instance: Any = core_schema.no_info_wrap_validator_function(
            _with_fitted_fields, fields | {"post_init": False, "strict": False}
        )
    elif node is of_class:
        return node
    else:
        as_instance = core_schema.any_schema()
    choices = {"instance": as_instance, "data": as_data}
    return dict(
        core_schema.tagged_union_schema(
            choices, lambda value: "instance" if isinstance(value, cls) else "data"
        )
    )


def _with_fitted_fields(value: Any, validate: Callable[[Any], Any]) -> Any:
    names = [field.name for field in dataclasses.fields(value) if field.init]
    made, fitted = validate({name: getattr(value, name) for name in names}), copy(value)
    for name in names:
        object.__setattr__(fitted, name, getattr(made, name))
    return fitted
