"""Copies that keep one reader's edits from reaching another."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Set
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from .._types.control import Overwrite

_CONTAINERS = (list, dict, set, deque, bytearray)
SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class _Copiers(dict[type, Callable[[Any], Any] | None]):
    """By type, the function that copies a container. None for every other type."""

    def __missing__(self, kind: type) -> Callable[[Any], Any] | None:
        copier = copy.copy if issubclass(kind, _CONTAINERS) else None
        if len(self) < 1000:  # classes made at run time must not pile up here
            self[kind] = copier
        return copier


def _copy_overwrite(write: Overwrite) -> Overwrite:
    return dataclasses.replace(write, value=shallow_copy(write.value))


COPIERS = _Copiers({list: list.copy, dict: dict.copy, set: set.copy, Overwrite: _copy_overwrite})


def shallow_copy(value: Any) -> Any:
    """A shallow copy of a container. Anything else is shared."""
    copier = COPIERS[type(value)]
    return value if copier is None else copier(value)


def copy_items(values: dict[Any, Any]) -> dict[Any, Any]:
    """A copy of the dict and of each container directly in it."""
    owned = values.copy()
    for name in values:
        kind = type(values[name])
        if kind not in SCALARS and (copier := COPIERS[kind]) is not None:
            owned[name] = copier(values[name])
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


def instance_attributes(value: Any) -> dict[str, Any]:
    """From its `__dict__` and its slots. A model's extra and private attributes are among them."""
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}


def record_contents(value: Any) -> dict[str, Any] | None:
    """`attributes`, with all that a dataclass or a model holds beside its fields."""
    return None if attributes(value) is None else instance_attributes(value)


def contents(value: Any) -> dict[str, Any] | None:
    """`record_contents`, or the attributes of another object if they are all that it holds."""
    kind: Any = type(value)
    if kind.__new__ is object.__new__ or kind is SimpleNamespace:
        return instance_attributes(value) or record_contents(value)
    return record_contents(value)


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


def without(value: Any, names: Set[str]) -> Any:
    """A dict without these keys, or a record with None in these fields. It is not edited."""
    fields = value if isinstance(value, dict) else attributes(value)
    if not (found := [name for name in names if name in (fields or ())]):
        return value
    owned = copy.copy(value)
    for name in found:
        if fields is value:
            del owned[name]
        else:
            object.__setattr__(owned, name, None)
    return owned


def copy_nested(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """A copy of containers, dataclasses and models at every depth."""
    kind = type(value)
    if kind in SCALARS:
        return value
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)]
    if (copier := COPIERS[kind]) is not None:
        owned = seen[id(value)] = copier(value)
        replace_items(owned, lambda item: copy_nested(item, seen))
        return owned
    if kind is tuple:
        return tuple(copy_nested(item, seen) for item in value)
    if (fields := attributes(value)) is not None:
        seen[id(value)] = value  # a cycle ends at the original
        seen[id(value)] = copy_record(value, fields, lambda item: copy_nested(item, seen))
        return seen[id(value)]
    return value


def replace_items(container: Any, new: Callable[[Any], Any]) -> None:
    """In place, in a list, a deque or a dict. What a set holds cannot change."""
    items: Any
    values: Any
    if isinstance(container, dict):
        items, values = container.items(), container.values()
    elif isinstance(container, list | deque):
        items, values = enumerate(container), container
    else:
        return
    if not SCALARS.issuperset(map(type, values)):
        for key, item in list(items):
            if type(item) not in SCALARS and (replaced := new(item)) is not item:
                container[key] = replaced


def same(
    left: Any,
    right: Any,
    read: Callable[[Any], dict[str, Any] | None] = attributes,
    seen: set[tuple[int, int]] | None = None,
) -> bool:
    """Equal in type and content at every depth. Unlike `==`, it is safe on any object.

    `read` gives what to compare of an object. One that it cannot read is the same only as itself.
    """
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
    if isinstance(left, set | frozenset | bytearray):
        return bool(left == right and set(map(type, left)) == set(map(type, right)))
    if kind is not list and kind is not tuple:
        left, right = _parts(left, read), _parts(right, read)
        if left is None or right is None:
            return False
    return len(left) == len(right) and all(
        a is b or same(a, b, read, seen) for a, b in zip(left, right, strict=True)
    )


def _parts(value: Any, read: Callable[[Any], dict[str, Any] | None]) -> list[Any] | None:
    if type(value) is dict:
        return [*value, *value.values()]
    if isinstance(value, dict | list | tuple | deque):
        items = [*value, *value.values()] if isinstance(value, dict) else [*value]
        held = {} if read is attributes else instance_attributes(value)
        return [*items, *held, *held.values(), value.maxlen if isinstance(value, deque) else None]
    return None if (fields := read(value)) is None else [*fields, *fields.values()]


def looks_same(left: Any, right: Any) -> bool:
    """Whether a shallow copy still matches its original. Shared items compare by identity."""
    try:
        return left is right or bool(left == right)
    except Exception:  # an item was replaced by one that does not compare, such as an array
        return False
