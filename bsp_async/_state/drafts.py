"""Copies for a reducer that may edit its arguments in place.

A write can go through its reducer more than once: for a router, for lookahead, at the barrier, and
again in a parent graph. An edit must reach neither the last snapshot nor the write. So the reducer
gets a draft: a copy of every container, and of each object that its code may reach into (`powers`).
An object that it left alone is put back afterwards, and so keeps its identity.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from .isolation import (
    COPIERS,
    SCALARS,
    attributes,
    contents,
    instance_attributes,
    replace_items,
    same,
)
from .powers import Powers


class Draft:
    """The copies for one field's merge."""

    def __init__(self, powers: Powers) -> None:
        self._powers = powers
        self._seen: dict[int, Any] = {}  # the copies for one argument, by the id of the original
        self._copies: dict[int, Any] = {}  # likewise, of the objects in all the arguments
        self._originals: dict[int, tuple[Any, Any]] = {}  # (copy, original), by the copy's id

    def of_current(self, value: Any) -> Any:
        """The field's own value is copied whatever it is, an array for one."""
        if (owned := self.of_write(value)) is value and type(value) not in SCALARS:
            return self._object(value)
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
        powers = self._powers
        if (powers.may_reach_into(value) and _is_data(value)) or powers.may_operate_on(value):
            with suppress(RecursionError):  # a long chain of objects, whose far end is shared
                return self._object(value)
        return value

    def _object(self, value: Any) -> Any:
        if (known := self._copies.get(id(value))) is not None and _is_as(known, value):
            return known  # so `new in current` holds, as it does for the originals
        try:
            owned = copy.copy(value)
        except Exception:  # a lock or a socket: there is nothing to protect it with
            return value
        if owned is not value:
            self._seen[id(value)] = self._copies[id(value)] = owned
            self._originals[id(owned)] = owned, value  # which keeps the id from being used again
            _replace_attributes(owned, self._copy)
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


def _is_data(value: Any) -> bool:
    """Not a connection, a lock or the like, of which a copy would be no use or do harm."""
    kind = type(value)
    if hasattr(kind, "__del__") or not contents(value):  # an empty one is a marker
        return False
    if kind is SimpleNamespace or attributes(value) is not None:
        return True
    # One that has a way of its own to be copied, such as a data frame, may be large.
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or hasattr(kind, "__copy__"))


def _replace_attributes(value: Any, new: Callable[[Any], Any]) -> None:
    for name, item in list(instance_attributes(value).items()):
        if type(item) not in SCALARS and (replaced := new(item)) is not item:
            object.__setattr__(value, name, replaced)  # frozen ones too


def _with_items(value: tuple[Any, ...], new: Callable[[Any], Any]) -> tuple[Any, ...]:
    items = list(map(new, value))
    if all(a is b for a, b in zip(items, value, strict=True)):
        return value
    return tuple(items) if type(value) is tuple else getattr(value, "_make", lambda _: value)(items)
