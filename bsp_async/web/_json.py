"""Values as JSON."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from .._state.isolation import attributes
from .._types.control import MISSING

SECRETS = (Secret, SecretStr, SecretBytes)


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


def least_revealing(one: Any, other: Any, source: Any) -> Any:
    """What two JSON forms of `source` both show.

    Where only one changes a value, that one counts. Where both do, either may be a mere format of
    what the other masks. Then only a form with no letter or digit is safe, or else null.
    """
    if one == other:
        return one
    if type(one) is type(other) is dict:
        parts = {str(key): part for key, part in (_fields(source) or {}).items()}
        return {
            key: least_revealing(item, other[key], parts.get(key, MISSING))
            for key, item in one.items()
            if key in other
        }
    if type(one) is type(other) is list:
        if len(one) == len(other):
            is_parallel = isinstance(source, Collection) and len(source) == len(one)
            return list(
                map(least_revealing, one, other, source if is_parallel else repeat(MISSING))
            )
        kept = set(map(encode, other))
        return [item for item in one if encode(item) in kept]
    changed = [form for form in (one, other) if not _shows_all(form, source)]
    if len(changed) == 1:
        return changed[0]
    return next((form for form in changed if not any(map(str.isalnum, str(form)))), None)


def _shows_all(form: Any, source: Any) -> bool:
    if source is MISSING:
        return False
    shown, stored = set(_leaves(form)), set(_leaves(source))
    return shown <= stored if isinstance(source, bytes) else shown == stored


def _fields(value: Any) -> Mapping[Any, Any] | None:
    return value if isinstance(value, Mapping) else attributes(value)


def _leaves(value: Any) -> Iterator[Any]:
    """Each single value in it, as it would be written with no mask."""
    if isinstance(value, SECRETS):
        value = value.get_secret_value()
    if (fields := _fields(value)) is not None:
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
