"""How a step's writes to one field become its next value, without harming the last one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from types import FunctionType
from typing import Any, Literal

from .._types.control import MISSING, Overwrite
from .drafts import Draft
from .isolation import shallow_copy
from .powers import Powers, cannot_edit

_APPENDS = (operator.add, operator.concat, operator.iadd, operator.iconcat)
_MERGES = (operator.or_, operator.ior)
_ADDS_TO: dict[str, tuple[type, ...]] = {"append": (list,), "merge": (dict, set), "other": ()}
_PURE = (operator.add, operator.concat, operator.or_, operator.and_, operator.mul, max, min)


class WriteRejected(Exception):
    """The reducer raised on the write at `index`. The cause is its error."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True, slots=True)
class Traits:
    """What one of our own reducers declares about itself, as its `_traits` attribute.

    It never edits its arguments. `prepare` runs once on each write, as the node returns it,
    an `Overwrite` included.
    """

    prepare: Callable[[Any], Any]
    # From a final value and the writes that led to it, one write that only adds.
    survivors: Callable[[Any, list[Any]], Any]
    # From a list and its edited copy, a write that makes the same edits. None if there is none.
    edits: Callable[[list[Any], list[Any]], Any]
    # The reducer for one graph to use in its place.
    for_graph: Callable[[], Callable[[Any, Any], Any]] | None = None


class Reducer:
    __slots__ = ("_powers", "add", "adds_to", "fn", "is_pure", "kind", "prepare", "traits")

    def __init__(self, fn: Callable[[Any, Any], Any]) -> None:
        traits = getattr(fn, "_traits", None)
        self.fn = fn
        self._powers: Powers | None = None  # read on first use, once all that it names is defined
        self.traits = traits if isinstance(traits, Traits) else None
        self.prepare = self.traits.prepare if self.traits else None
        self.kind: Literal["append", "merge", "other"] = (
            "append" if fn in _APPENDS else "merge" if fn in _MERGES else "other"
        )
        # The types on which it is plain `+` or `|`, whether or not it is the in-place form.
        self.adds_to = _ADDS_TO[self.kind]
        self.add = operator.or_ if self.kind == "merge" else operator.add
        self.is_pure = (
            fn in _PURE
            or self.prepare is not None
            or (isinstance(fn, FunctionType) and cannot_edit(fn.__code__))
        )

    def fold(self, current: Any, writes: Sequence[Any]) -> Any:
        """`current` is MISSING for a field with no value yet, which takes its first write as is."""
        if current is None and (self.kind != "other" or self.fn in _PURE):
            current = MISSING  # no operator takes None, so it stands for "nothing yet"
        if self.is_bulk(current, writes):
            return add_all(current, writes)
        draft = None
        if not self.is_pure:
            draft = Draft(self._powers or Powers(self.fn))
            current = current if current is MISSING else draft.of_current(current)
        for index, given in enumerate(writes):
            write = draft.of_write(given) if draft else given
            try:
                current = write if current is MISSING else self.fn(current, write)
            except Exception as error:
                raise WriteRejected(index) from error
            if current is given:
                current = draft.of_current(given) if draft else shallow_copy(given)
        if draft is None:
            return current
        self._powers = draft.powers
        return draft.settle(current)

    def is_bulk(self, current: Any, writes: Sequence[Any]) -> bool:
        """Whether these writes only add items to a list, dict or set."""
        kind = type(current)
        if kind not in self.adds_to:
            return False
        return type(writes[0]) is kind if len(writes) == 1 else set(map(type, writes)) == {kind}


def add_all(current: Any, writes: Sequence[Any]) -> Any:
    """In one pass: calling `operator.add` once per write would be quadratic."""
    return reduce(operator.iadd if type(current) is list else operator.ior, writes, current.copy())


def as_overwrite(value: dict[Any, Any]) -> Any:
    """Turn the two JSON spellings of `Overwrite` into one. Any other dict is returned as it is."""
    if len(value) == 1 and "__overwrite__" in value:
        return Overwrite(value["__overwrite__"])
    tag = value.get("type")
    if type(tag) is str and tag == "__overwrite__" and len(value) == 2 and "value" in value:
        return Overwrite(value["value"])
    return value
