"""Copies that keep one reader's edits from reaching another."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_CONTAINERS = (list, dict, set, deque, bytearray)
SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class _Copiers(dict[type, Callable[[Any], Any] | None]):
    """By type, the function that copies a container. None for every other type."""

    def __missing__(self, kind: type) -> Callable[[Any], Any] | None:
        copier = copy.copy if issubclass(kind, _CONTAINERS) else None
        if len(self) < 1000:  # classes made at run time must not pile up here
            self[kind] = copier
        return copier


COPIERS = _Copiers({list: list.copy, dict: dict.copy, set: set.copy})


def shallow_copy(value: Any) -> Any:
    """A shallow copy of a container. Anything else is shared."""
    copier = COPIERS[type(value)]
    return value if copier is None else copier(value)


def copy_items(values: dict[Any, Any]) -> dict[Any, Any]:
    """A copy of the dict and of each container directly in it."""
    owned = values.copy()
    for name in values:
        value = values[name]
        if type(value) is list:
            owned[name] = value.copy()
        elif type(value) not in SCALARS and (copier := COPIERS[type(value)]) is not None:
            owned[name] = copier(value)
    return owned


def is_model(kind: object) -> bool:
    # No model can exist before pydantic is imported, so this never has to import it.
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def attributes(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or pydantic instance. None for anything else."""
    kind: Any = type(value)
    if hasattr(kind, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in _names(kind) if hasattr(value, name)}
    if hasattr(kind, "__pydantic_fields__"):
        held = vars(value)
        return {name: held[name] for name in kind.__pydantic_fields__ if name in held}
    return None


@lru_cache(maxsize=512)
def _names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def copy_record(
    value: Any, fields: dict[str, Any], copier: Callable[[Any], Any] = shallow_copy
) -> Any:
    """A copy of a dataclass or pydantic instance, with `copier` applied to its fields."""
    owned = copy.copy(value)
    for name, item in fields.items():
        if (copied := copier(item)) is not item:
            object.__setattr__(owned, name, copied)  # frozen ones too
    return owned


def copy_nested(value: Any, records: bool = False, seen: dict[int, Any] | None = None) -> Any:
    """A copy of containers at every depth; with `records`, of dataclasses and models too."""
    kind = type(value)
    if kind in SCALARS:
        return value
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)]
    if (copier := COPIERS[kind]) is not None:
        owned = seen[id(value)] = copier(value)
        if isinstance(value, dict | list | deque):
            is_dict = isinstance(value, dict)
            kinds = set(map(type, value.values() if isinstance(value, dict) else value)) - SCALARS
            if kinds and (records or any(COPIERS[item] for item in kinds)):
                for key, item in value.items() if is_dict else enumerate(value):  # type: ignore[union-attr]
                    owned[key] = copy_nested(item, records, seen)
        return owned
    if records and kind is tuple:
        return tuple(copy_nested(item, records, seen) for item in value)
    if records and (fields := attributes(value)) is not None:
        seen[id(value)] = value  # a cycle ends at the original
        seen[id(value)] = copy_record(value, fields, lambda item: copy_nested(item, records, seen))
        return seen[id(value)]
    return value


def same(left: Any, right: Any, seen: set[tuple[int, int]] | None = None) -> bool:
    """Equal in type and content at every depth. Unlike `==`, it is safe on any object."""
    if left is right:
        return True
    kind = type(left)
    if kind is not type(right):
        return False
    if kind in SCALARS:
        return repr(left) == repr(right) if kind is float else bool(left == right)
    seen = set() if seen is None else seen
    if (id(left), id(right)) in seen:
        return True
    seen.add((id(left), id(right)))
    if isinstance(left, dict):
        left, right = [*left, *left.values()], [*right, *right.values()]
    elif isinstance(left, set | frozenset | bytearray):
        return bool(left == right and set(map(type, left)) == set(map(type, right)))
    elif not isinstance(left, list | tuple | deque):
        if (fields := attributes(left)) is None:
            return False
        left, right = fields.values(), (attributes(right) or {}).values()
    return len(left) == len(right) and all(
        same(a, b, seen) for a, b in zip(left, right, strict=True)
    )


def looks_same(left: Any, right: Any) -> bool:
    """Whether a shallow copy still matches its original. Shared items compare by identity."""
    try:
        return left is right or bool(left == right)
    except Exception:  # an item was replaced by one that does not compare, such as an array
        return False
