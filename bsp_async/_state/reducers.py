"""How a step's writes to one field become its next value, without harming the last one."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from dis import get_instructions
from functools import lru_cache, reduce
from types import CodeType, FunctionType
from typing import Any, Literal

from .._types.control import MISSING, Overwrite
from .isolation import COPIERS, attributes, copy_nested, copy_record, shallow_copy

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


class Reducer:
    __slots__ = ("add", "adds_to", "fn", "is_pure", "kind", "prepare", "traits")

    def __init__(self, fn: Callable[[Any, Any], Any]) -> None:
        traits = getattr(fn, "_traits", None)
        self.fn = fn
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
            or (isinstance(fn, FunctionType) and _cannot_edit(fn.__code__))
        )

    def fold(self, current: Any, writes: Sequence[Any]) -> Any:
        """`current` is MISSING for a field with no value yet, which takes its first write as is."""
        if current is None and (self.kind != "other" or self.fn in _PURE):
            current = MISSING  # no operator takes None, so it stands for "nothing yet"
        if self.is_bulk(current, writes):
            return add_all(current, writes)
        if not self.is_pure:
            current = _expendable(current)
        for index, write in enumerate(writes):
            if not self.is_pure:
                write = copy_nested(write)  # the reducer may keep it, and edit it on the next call
            try:
                current = self.fn(current, write) if current is not MISSING else shallow_copy(write)
            except Exception as error:
                raise WriteRejected(index) from error
            if current is write:
                current = shallow_copy(write) if self.is_pure else _expendable(write)
        return current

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


def _expendable(value: Any) -> Any:
    """A copy that a reducer may edit in place."""
    if value is MISSING or COPIERS[type(value)] is not None:
        return copy_nested(value)
    if (fields := attributes(value)) is not None:
        return copy_record(value, fields, copy_nested)
    try:
        owned = copy.copy(value)
    except Exception:  # a lock or a socket: there is nothing to protect it with
        return value
    if owned is not value and isinstance(held := getattr(owned, "__dict__", None), dict):
        held.update(copy_nested(held))
    return owned


@lru_cache(maxsize=512)
def _cannot_edit(code: CodeType) -> bool:
    """True for the likes of `lambda a, b: a + b`, which need no defensive copy.

    Such code makes no call, stores into no object and uses no in-place operator.

    This is a guess from bytecode, because a user's lambda has nowhere to declare it. It errs
    towards copying, though it trusts operators not to edit their operands. It stays for its worth:
    adding one dict to a list of 1,000 takes 2.5 µs, and 1,400 µs with the copy (Python 3.11).
    """
    return not any(
        step.opname.startswith(("CALL", "DELETE", "STORE_ATTR", "STORE_S"))
        or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
        for step in get_instructions(code)
    )
