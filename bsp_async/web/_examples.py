"""An example of a type, for /docs to offer as a request that works."""

from __future__ import annotations

import math
import operator
import re
import warnings
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, to_json

from .._state.core_schemas import Node, validator_of, with_parts
from ._masks import validator_in
from ._types import JSON

Schema = dict[str, Any]
Path = tuple[int | str, ...]

_UUID = "3fa85f64-5717-{}562-b3fc-2c963f66afa6"
_FORMATS = {
    "base64": "c3RyaW5n",
    "base64url": "c3RyaW5n",
    "date": "2030-01-01",
    "date-time": "2030-01-01T12:00:00Z",
    "duration": "PT1H",
    "email": "ada@example.com",
    "fraction": "1/2",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "ipvanyaddress": "192.0.2.1",
    "name-email": "Ada <ada@example.com>",
    "time": "12:00:00",
    "uri": "https://example.com/",
    "uuid": _UUID.format(4),
    **{f"uuid{version}": _UUID.format(version) for version in range(1, 9)},
}
# Tried in turn where a type asks for more than its JSON Schema says.
_SPARES = (
    *("2000-01-01", "2100-01-01", "2000-01-01T12:00:00Z", "2100-01-01T12:00:00Z"),
    *("2000-01-01T12:00:00", "2100-01-01T12:00:00", "[]", "{}", "1", "4242424242424242"),
    *("192.0.2.0/24", "2001:db8::/32", "postgresql://example.com/db", "redis://example.com/0"),
)
_MOST_REPAIRS = 200
_LIBRARIES = ("pydantic.", "ipaddress")


class _NoExample(Exception):
    """As for a pattern that none of our texts matches. What is optional is then left out."""


def example_of(hint: Any) -> Any:
    """From the type's own examples and defaults where it has them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        adapter = TypeAdapter(list[hint], config=JSON)
        schema = adapter.json_schema()
    try:
        example = [deepcopy(_example(schema["items"], schema.get("$defs", {})))]
    except _NoExample:
        return {}
    types: Any = adapter.core_schema
    with suppress(Exception):  # not every type works without its code, and it is only an example
        _repair(example, validator_of(_types_alone(types), {"val_json_bytes": "base64"}))
    return example[0]


def _types_alone(node: Node) -> Node:
    """Without the user's code, which is not to be run on made-up values."""
    node, function = with_parts(node, _types_alone), validator_in(node)
    if node.get("type") == "default":
        return {
            "type": "default",
            "schema": node["schema"],
            "default": None,
            "validate_default": False,
        }
    function = getattr(function, "func", function)  # of a partial
    is_users = function and not str(getattr(function, "__module__", "")).startswith(_LIBRARIES)
    if not is_users and node.get("type") not in ("model", "dataclass"):
        return node
    is_typed = node["type"] in ("model", "dataclass", "function-after")
    inner: Node = node["schema"] if is_typed else {"type": "any"}
    return inner | ({"ref": node["ref"]} if "ref" in node else {})


def _repair(example: list[Any], validator: SchemaValidator) -> None:
    """Replaces each part that is refused, or else leaves it out if it is optional."""
    hopeless: set[Path] = set()
    for _ in range(_MOST_REPAIRS):
        faults = _faults(example, validator)
        if not (paths := sorted(faults - hopeless, key=len, reverse=True)):
            return
        if not _mend(example, paths[0], faults, validator):
            hopeless.add(paths[0])


def _mend(example: list[Any], path: Path, faults: set[Path], validator: SchemaValidator) -> bool:
    if isinstance(old := _at(example, path), str):
        for spare in _SPARES:
            _at(example, path[:-1])[path[-1]] = spare
            if path not in _faults(example, validator):
                return True
        _at(example, path[:-1])[path[-1]] = old
    for end in range(len(path) - 1, 0, -1):
        if isinstance(holder := _at(example, path[:end]), dict):
            old = holder.pop(path[end])
            if _faults(example, validator) < faults:
                return True
            holder[path[end]] = old
    return False


def _faults(example: list[Any], validator: SchemaValidator) -> set[Path]:
    try:
        validator.validate_json(to_json(example))
    except ValidationError as error:
        return {_within(example, fault["loc"]) for fault in error.errors()}
    return set()


def _within(value: Any, place: Path) -> Path:
    """The steps of an error's place that are in `value`. Others name a union's choice, say."""
    path = []
    for step in place:
        steps = range(len(value)) if type(value) is list else value if type(value) is dict else ()
        if step in steps:
            path.append(step)
            value = value[step]
    return tuple(path)


def _at(value: Any, path: Path) -> Any:
    return reduce(operator.getitem, path, value)


def _example(schema: Any, named: dict[str, Schema]) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    given = [*schema.get("examples", ()), schema.get("default"), schema.get("const")]
    # Never null, which FastAPI drops from a spec.
    if known := [value for value in (*given, *schema.get("enum", ())) if value is not None]:
        return known[0]
    if "$ref" in schema:
        others = dict(named)  # so that a type does not hold itself for ever
        if (target := others.pop(schema["$ref"].rpartition("/")[2], None)) is None:
            raise _NoExample
        return _example(target, others)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            with suppress(_NoExample):
                return _example(choice, named)
        raise _NoExample
    match schema.get("type", "string"):
        case "object":
            return _object(schema, named)
        case "array":
            return _array(schema, named)
        case "string":
            return _text(schema)
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
    raise _NoExample


def _object(schema: Schema, named: dict[str, Schema]) -> dict[str, Any]:
    made = {}
    for name, part in schema.get("properties", {}).items():
        try:
            made[name] = _example(part, named)
        except _NoExample:
            if name in schema.get("required", ()):
                raise
    for number in range(len(made), schema.get("minProperties", 0)):
        made[str(number)] = _example(schema.get("additionalProperties"), named)
    return made


def _array(schema: Schema, named: dict[str, Schema]) -> list[Any]:
    if "prefixItems" in schema:
        return [_example(item, named) for item in schema["prefixItems"]]
    least = schema.get("minItems", 0)
    if least > 1 and schema.get("uniqueItems"):
        return _distinct(schema.get("items", {}), least, named)
    try:
        return [_example(schema.get("items"), named)] * (least or min(schema.get("maxItems", 1), 1))
    except _NoExample:
        if least:
            raise
        return []


def _distinct(item: Schema, count: int, named: dict[str, Schema]) -> list[Any]:
    item = named.get(item.get("$ref", "").rpartition("/")[2], item)
    first = _example(item, named)
    if len(item.get("enum", ())) >= count:
        return list(item["enum"][:count])
    if type(first) is str:
        return [f"{first[:-1]}{number}" for number in range(count)]
    if type(first) in (int, float):
        return [first + number * item.get("multipleOf", 1) for number in range(count)]
    raise _NoExample


def _text(schema: Schema) -> str:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    least, most = schema.get("minLength", 0), schema.get("maxLength")
    texts = ["string".ljust(least, "s")[:most], _FORMATS["email"]]
    texts += [char * length for length in range(1, 41) for char in "aA1"]
    for text in texts:
        with suppress(re.error):
            if least <= len(text) <= (most or math.inf) and re.search(
                schema.get("pattern", ""), text
            ):
                return text
    raise _NoExample


def _number(schema: Schema) -> float:
    low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    counts = [math.floor(low / step) + 1] if low > -math.inf else []
    counts += [math.ceil(high / step) - 1] if high < math.inf else []
    numbers = [step * count for count in (1, *counts)]
    if schema["type"] == "number" and "multipleOf" not in schema:
        numbers.append((low + high) / 2)
    bounds = [schema[key] for key in ("minimum", "maximum") if key in schema]
    fitting: list[float] = [number for number in numbers if low < number < high] + bounds
    if not fitting:
        raise _NoExample
    return fitting[0]
