"""Decoded objects that may be handed out again, in place of decoding the same bytes anew.

That changes no result on two conditions, which are checked each time. Nobody else refers to any
mutable part of them, so no edit can reach across. And no part has been edited, down to the
identity of each item. Both checks are a few passes in C, and allocate nothing that the collector
tracks, so they cost a tenth of a decoding and bring on no collection.
"""

from __future__ import annotations

import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from gc import get_referents
from itertools import chain, compress, filterfalse
from operator import is_
from typing import Any
from uuid import UUID
from weakref import getweakrefcount

from .classes import Classes

# With no GIL, a count of references is only an estimate.
IS_POSSIBLE = sys.implementation.name == "cpython" and "t" not in getattr(sys, "abiflags", "")

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID}
)
_CONTAINERS = frozenset({dict, list, set, tuple, frozenset})
_PART_BYTES, _ITEM_BYTES = 220, 55  # of memory, besides their text
_HOLDS_NOTHING = id(())  # shared by all, so its references say nothing


class Reusable:
    """Some items of a list. Make it before anyone else has seen them."""

    def __init__(self, items: list[Any], containers: list[Any], instances: list[Any]) -> None:
        self._items, self._parts = items, instances + containers
        self._sized = list(filter(None, containers))
        self._empty = list(filterfalse(None, containers))
        self._dicts = [part for part in self._sized if type(part) is dict]
        self._rest, self._instances = self._sized + instances, instances
        self._held = get_referents(*self._rest)
        self._lengths = list(map(len, self._sized))
        self._keys = list(chain.from_iterable(self._dicts))  # text keys are no referents
        self._first_count = 0  # which alone tells most of those that are in use
        self._counts: list[int] = []
        self.weight = _PART_BYTES * len(self._parts) + _ITEM_BYTES * len(self._held)

    def seal(self) -> list[Any]:
        """Its items, for the first time. The caller must hold no other reference to them."""
        taken = self._items.copy()
        self._first_count, *self._counts = list(map(sys.getrefcount, self._parts)) or [0]
        return taken

    def take(self) -> list[Any] | None:
        """Its items, unless they are in use or were edited."""
        taken = self._items.copy()  # first, so that a taker on another thread sees them in use
        counts = map(sys.getrefcount, self._parts)
        if self._parts and (next(counts) != self._first_count or list(counts) != self._counts):
            return None
        if any(map(getweakrefcount, self._instances)):  # such as the keys of a caller's memo
            return None
        is_as_decoded = (
            not any(self._empty)
            and list(map(len, self._sized)) == self._lengths
            and len(held := get_referents(*self._rest)) == len(self._held)
            and all(map(is_, held, self._held))
            and list(chain.from_iterable(self._dicts)) == self._keys
        )
        return taken if is_as_decoded else None


def reusable(items: list[Any], classes: Classes) -> Reusable | None:
    """None if they hold an object whose edits would not show, such as an array."""
    containers: list[Any] = []
    instances: list[Any] = []
    level = items
    while level:
        kinds = list(map(type, level))
        others = set(kinds) - _IMMUTABLE - _CONTAINERS
        records = {kind for kind in others if not issubclass(kind, type | Enum)}
        if not all(map(classes.is_record, records)):
            return None
        found = list(compress(level, map(_CONTAINERS.__contains__, kinds)))
        if tuple in kinds:
            found = [part for part in found if id(part) != _HOLDS_NOTHING]
        made = list(compress(level, map(records.__contains__, kinds))) if records else []
        containers += found
        instances += made
        level = get_referents(*found) + _attributes(made)
    return Reusable(items, containers, instances)


def _attributes(instances: list[Any]) -> list[Any]:
    """Python may keep these in the instance itself, with no names, even once it has a dict."""
    dicts = [vars(one) for one in instances if hasattr(one, "__dict__")]
    return list({id(part): part for part in (*dicts, *get_referents(*instances))}.values())
