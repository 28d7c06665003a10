"""Copies for a reducer that may edit its arguments in place.

A write can go through its reducer more than once: for a router, for lookahead, at the barrier, and
again in a parent graph. An edit must reach neither the last snapshot nor the write. So the reducer
gets a draft: a copy of every container, and of each object that its code may edit (`powers`).
An object that it left alone is put back afterwards, and so keeps its identity.
"""

from __future__ import annotations

import copy
import sys
from collections import UserDict, UserList
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from .isolation import (
    COPIERS,
    SCALARS,
    attributes,
    contents,
    instance_attributes,
    is_model,
    replace_items,
    same,
)
from .powers import Powers

_OF_A_MODEL = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


class Draft:
    """The copies for one field's merge."""

    def __init__(self, powers: Powers) -> None:
        self.powers = powers
        self._seen: dict[int, Any] = {}  # the copies for one argument, by the id of the original
        self._copies: dict[int, Any] = {}  # likewise, of the objects in all the arguments
        self._originals: dict[int, tuple[Any, Any]] = {}  # (copy, original), by the copy's id

    def of_current(self, value: Any) -> Any:
        """The field's own value is copied whatever it is, an array for one."""
        if (owned := self.of_write(value)) is value and type(value) not in SCALARS:
            return self._object(value, None)
        return owned

    def of_write(self, value: Any) -> Any:
        """The reducer may keep it, and edit it on the next call."""
        self._seen = {}
        return self._copy(value)

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if id(value) in self._seen:
            return self._seen[id(value)]
        if (copier := COPIERS[kind]) is not None:
            owned = self._seen[id(value)] = copier(value)
            replace_items(owned, self._copy)
            return owned
        if isinstance(value, tuple):
            return _with_items(value, self._copy)
        try:
            return self._copy_if_edited(value, kind)
        except RecursionError:  # a long chain of objects, whose far end is shared
            return value

    def _copy_if_edited(self, value: Any, kind: Any) -> Any:
        if _is_data(kind):
            self.powers = self.powers.over(kind)
            names = self.powers.exposed(value, _all_attributes(value))
            return value if names is None else self._object(value, [*names, *_OF_A_MODEL])
        if isinstance(value, UserList | UserDict):
            return self._object(value, None)
        is_array = self.powers.edits_arrays and hasattr(kind, "__iadd__")
        return self._object(value, ()) if is_array else value

    def _object(self, value: Any, names: Iterable[str] | None) -> Any:
        """A copy, with copies under those `names`. None stands for all."""
        if (known := self._copies.get(id(value))) is not None and _is_as(known, value):
            return known  # so `new in current` holds, as it does for the originals
        if id(value) in self.powers.named or (owned := _twin(value)) is value:
            return value  # the reducer may ask whether it is that very object
        self._seen[id(value)] = self._copies[id(value)] = owned
        self._originals[id(owned)] = owned, value  # which keeps the id from being used again
        _replace_attributes(owned, self._copy, names)
        return owned

    def settle(self, result: Any) -> Any:
        """The result, with the original of each object that the reducer did not change."""
        seen: set[int] = set()

        def restored(value: Any) -> Any:
            if (pair := self._originals.get(id(value))) is not None and _is_as(*pair):
                return pair[1]
            if isinstance(value, tuple):
                return _with_items(value, restored)
            if id(value) not in seen:
                seen.add(id(value))
                if COPIERS[type(value)]:
                    replace_items(value, restored)
                elif pair is not None or attributes(value) is not None:
                    with suppress(RecursionError):
                        _replace_attributes(value, restored)
            return value

        return restored(result) if self._originals else result


def _is_as(value: Any, original: Any) -> bool:
    try:
        return same(value, original, contents)
    except RecursionError:
        return False


@lru_cache(maxsize=1024)
def _is_data(kind: Any) -> bool:
    """Whether its attributes are all that an instance holds, and it is no lock or the like."""
    if kind is SimpleNamespace or is_model(kind):
        return True
    # One that has a way of its own to be copied, such as a data frame, keeps more than it shows.
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__copy__")
    return is_plain and (is_dataclass(kind) or not is_standard)


def _all_attributes(value: Any) -> dict[str, Any]:
    if not hasattr(value, "__pydantic_extra__"):
        return instance_attributes(value)
    extra, private = value.__pydantic_extra__, value.__pydantic_private__
    return {**vars(value), **(extra or {}), **(private or {})} if extra or private else vars(value)


def _twin(value: Any) -> Any:
    kind: Any = type(value)
    if hasattr(kind, "__del__"):  # the copy would close what the two share
        return value
    if not _is_data(kind):
        with suppress(Exception):  # a lock or a socket: there is nothing to protect it with
            return copy.copy(value)
        return value
    twin = kind.__new__(kind)  # not `copy.copy`, since a `__getstate__` may leave things out
    for name, item in instance_attributes(value).items():
        _assign(twin, name, item)
    return twin


def _replace_attributes(
    value: Any, new: Callable[[Any], Any], names: Iterable[str] | None = None
) -> None:
    held = instance_attributes(value)
    for name in list(held) if names is None else held.keys() & names:
        if type(item := held[name]) not in SCALARS and (replaced := new(item)) is not item:
            _assign(value, name, replaced)


def _assign(value: Any, name: str, item: Any) -> None:
    """Past a frozen class's guard, and past any property."""
    kind: Any = type(value)
    if name in _slots(kind):
        object.__setattr__(value, name, item)
    else:
        vars(value)[name] = item


@lru_cache(maxsize=1024)
def _slots(kind: Any) -> set[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return {name for name, member in members if isinstance(member, MemberDescriptorType)}


def _with_items(value: tuple[Any, ...], new: Callable[[Any], Any]) -> tuple[Any, ...]:
    items = list(map(new, value))
    if all(a is b for a, b in zip(items, value, strict=True)):
        return value
    return tuple(items) if type(value) is tuple else getattr(value, "_make", lambda _: value)(items)
