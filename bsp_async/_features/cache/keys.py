"""A digest of a value, which is equal only for values of the same types and contents.

- It is the same in every process, whatever the hash seed and the order of a dict or a set.
- An object is read as `pickle` would read it. Pickle's own bytes would not do: they depend on
  order, and on which equal strings happen to be one object.
- A class or a function is known by its name if that leads back to it. Two closures or local classes
  can have one name, so each of those gets a random mark, which no other process has.
"""

from __future__ import annotations

import copyreg
import os
import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from enum import Enum
from hashlib import blake2b
from types import FunctionType
from typing import Any
from weakref import finalize

from ..._state.isolation import record_contents

# What counts in place of a string, by its text, or of another object, by its `id`.
Aliases = Mapping[Any, int | str]

_identities: dict[int, str] = {}


class Unkeyable(Exception):
    """Its text ends the sentence "it ...", and shows no value."""


def key_of(value: Any, aliases: Aliases) -> str:
    try:
        return blake2b(_encode(value, aliases), digest_size=20).hexdigest()
    except RecursionError:
        raise Unkeyable("contains itself, or is nested too deep") from None


def identity_of(value: Any) -> str:
    """A random mark that lasts as long as the object. It must take a weak reference."""
    if id(value) not in _identities:
        finalize(value, _identities.pop, id(value), None).atexit = False
        _identities.setdefault(id(value), os.urandom(16).hex())
    return _identities[id(value)]


def _encode(value: Any, aliases: Aliases) -> bytes:
    kind = type(value)
    if kind is str:
        if value in aliases:
            return b"@%a;" % aliases[value]
        return _framed(b"s", value.encode(errors="surrogatepass"))
    if kind is int:
        return b"i%x;" % value
    if kind is float or kind is bool or value is None:
        return b"=%a;" % value
    if kind is bytes:
        return _framed(b"b", value)
    if kind is list or kind is tuple:
        return _joined(b"l" if kind is list else b"t", [_encode(item, aliases) for item in value])
    if kind is dict:
        pairs = [_encode(key, aliases) + _encode(item, aliases) for key, item in value.items()]
        return _joined(b"d", sorted(pairs))
    if id(value) in aliases:
        return b"@%a;" % aliases[id(value)]
    if isinstance(value, set | frozenset):
        items = sorted([_encode(item, aliases) for item in value])
        return _joined(b"e", [_encode((kind, getattr(value, "__dict__", None)), aliases), *items])
    if isinstance(value, type | FunctionType):
        return _framed(b"n", _name_of(value).encode())
    return b"o" + _encode(parts_of(value), aliases)


def _framed(tag: bytes, data: bytes) -> bytes:
    return b"%b%d:%b" % (tag, len(data), data)


def _joined(tag: bytes, parts: Iterable[bytes]) -> bytes:
    return _framed(tag, b"".join(parts))


def _name_of(value: Any) -> str:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is value:
        return f"{value.__module__}:{value.__qualname__}"
    return identity_of(value)


def parts_of(value: Any) -> tuple[Any, ...]:
    """Simpler values that tell an object from all others."""
    kind: Any = type(value)
    if isinstance(value, Enum):
        return kind, value.name or value.value  # a mix of flags may have no name
    if kind.__new__ is object.__new__ and (fields := record_contents(value)) is not None:
        # Equal models can differ in which of their fields were given.
        return kind, {name: v for name, v in fields.items() if name != "__pydantic_fields_set__"}
    problem = Unkeyable(f"holds a value of type {kind.__name__}, whose contents cannot be compared")
    if kind is object:
        raise problem
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except RecursionError:
        raise
    except Exception as error:
        raise problem from error
    if isinstance(reduced, str):  # the name of a global
        return kind.__name__, getattr(value, "__module__", None), reduced
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    is_unordered = isinstance(value, dict) and not isinstance(value, OrderedDict)
    return make, arguments, state, list(items or ()), (dict if is_unordered else list)(pairs or ())
