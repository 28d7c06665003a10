"""Types as /openapi.json publishes them: without the default of any field that may be masked."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pydantic import TypeAdapter

from .._state.core_schemas import Node, split, with_parts
from ._masks import has_serializer, holds_mask
from ._types import JSON


def published(hint: Any, masked: Collection[str] = ()) -> Any:
    """A stand-in for `hint`. Fields named in `masked` lose their defaults too."""
    schema: Any = TypeAdapter(list[hint], config=JSON).core_schema
    outer, named = split(schema)

    def hidden(node: Node, is_masked: bool = False) -> Node:
        if node.get("type") == "default" and is_masked:
            # pydantic publishes no factory's value, and the field stays optional.
            return {"type": "default", "schema": hidden(node["schema"]), "default_factory": dict}
        if node.get("type") in ("model", "dataclass", "typed-dict"):
            is_masked = has_serializer(node)
        elif str(node.get("type")).endswith("-field"):
            is_masked = is_masked or holds_mask(node, named) or id(node) in by_name
        return with_parts(node, lambda part: hidden(part, is_masked))

    by_name = {id(field) for field in _own_fields(outer["items_schema"], named, masked)}
    shown: Node = {"type": "definitions", "schema": hidden(outer["items_schema"])}
    shown["definitions"] = list(map(hidden, named.values()))
    return type("Published", (), {"__get_pydantic_core_schema__": classmethod(lambda *_: shown)})


def _own_fields(node: Node, named: dict[str, Node], names: Collection[str]) -> list[Node]:
    while "schema_ref" in node or "schema" in node:
        node = named[node["schema_ref"]] if "schema_ref" in node else node["schema"]
    fields = node.get("fields")
    return [fields[name] for name in names if name in fields] if isinstance(fields, dict) else []
