"""Values as JSON."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from .._state.isolation import attributes


def array_as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} has no JSON form. Convert it, or keep it private.")


_HOW: dict[str, Any] = {"bytes_mode": "base64", "inf_nan_mode": "null", "fallback": array_as_list}


def encode(data: Any) -> bytes:
    """One line of JSON."""
    try:
        return to_json(data, **_HOW)
    except PydanticSerializationError:  # a lone surrogate has no UTF-8, but JSON can escape it
        return json.dumps(plain(data), separators=(",", ":"), allow_nan=False).encode()


def plain(data: Any, **options: Any) -> Any:
    return to_jsonable_python(data, **_HOW, **options)


def least_revealing(first: Any, second: Any, source: Any) -> Any:
    """What two JSON forms of `source` both show. Where they differ, the one that is a mask."""
    if first == second:
        return first
    stored = set(_leaves(source))

    def is_mask(shown: Any) -> bool:
        return not isinstance(shown, dict | list) and shown not in stored

    def merged(one: Any, other: Any) -> Any:
        if one == other:
            return one
        if type(one) is type(other) is dict:
            return {key: merged(item, other[key]) for key, item in one.items() if key in other}
        if type(one) is type(other) is list:
            if len(one) == len(other):
                return list(map(merged, one, other))
            kept = set(map(encode, other))
            return [item for item in one if encode(item) in kept]
        return next(filter(is_mask, (one, other)), None)

    return merged(first, second)


def _leaves(value: Any) -> Iterator[Any]:
    """Each single value in it, as it would be written with no mask."""
    if (fields := value if isinstance(value, Mapping) else attributes(value)) is not None:
        value = fields.values()
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        for item in value:
            yield from _leaves(item)
        return
    if isinstance(value, bytes):
        yield value.decode(errors="replace")
    with suppress(TypeError, ValueError):
        if not isinstance(shown := plain(value), dict | list):
            yield shown
