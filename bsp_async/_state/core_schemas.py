"""Reads and rewrites pydantic's core schemas, which say all that it does with a type."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import SchemaValidator

Node = dict[str, Any]

_PARTS = ("schema", "choices", "steps", "fields", "definitions", "serialization")


def with_parts(node: Node, change: Callable[[Node], Any]) -> Node:
    """A copy of `node`, with `change` applied to each schema or field directly in it."""

    def changed(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(changed, part))
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("type"), str) or isinstance(part.get("name"), str):
            return change(part)
        return {key: changed(item) for key, item in part.items()}

    parts = (key for key in node if key in _PARTS or key.endswith("_schema"))
    return node | {key: changed(node[key]) for key in parts}


def split(schema: Any) -> tuple[Node, dict[str, Node]]:
    """The schema proper, and by name those that it refers to."""
    if schema["type"] != "definitions":
        return schema, {}
    return schema["schema"], {node["ref"]: node for node in schema["definitions"]}


def reachable(node: Node, named: dict[str, Node], stop_at: tuple[str, ...] = ()) -> Iterator[Node]:
    """`node` and all that it holds or refers to, except what is inside the kinds in `stop_at`."""
    waiting, unseen = [node], dict(named)
    while waiting:
        yield (node := waiting.pop())
        if node.get("schema_ref") in unseen:
            waiting.append(unseen.pop(node["schema_ref"]))
        if node.get("type") not in stop_at:
            with_parts(node, waiting.append)


def validator_of(schema: Any, config: Any = None) -> SchemaValidator:
    """For a rewritten schema. By default pydantic would use each nested model's own validator."""
    return SchemaValidator(schema, config, _use_prebuilt=False)
