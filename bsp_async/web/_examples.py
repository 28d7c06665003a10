"""An example of a type, for /docs to offer as a request that works."""

from __future__ import annotations

import math
import re
import warnings
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from ._types import JSON

Schema = dict[str, Any]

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


class _NoExample(Exception):
    """As for a pattern that none of our texts matches. What is optional is then left out."""


def example_of(hint: Any) -> Any:
    """From the type's own examples and defaults where it has them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        schema = TypeAdapter(list[hint], config=JSON).json_schema()
    try:
        return _example(schema["items"], schema.get("$defs", {}))
    except _NoExample:
        return {}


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
        raise _NoExample
    try:
        return [_example(schema.get("items"), named)] * (least or min(schema.get("maxItems", 1), 1))
    except _NoExample:
        if least:
            raise
        return []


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
