"""Brings home what a node did to its state object.

The engine reads a result by identity: a node that returns its state, or a reducer field's own
list, writes only what is new. Pickling would lose that. So the result refers to the state and its
fields, and the caller repeats the worker's edits on its own, as if the node had run there.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from ..._state.isolation import COPIERS, copy_items, looks_same, same
from ..._state.views import copy_value, edited, fields_of
from ..._types.control import MISSING, as_edit
from .._pickling import dumps
from .messages import Edits

_STATE = -1  # a reference to a field is its name
_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


class _Change(NamedTuple):
    """A container's new content: its first `kept` items, some edited inside, and then `rest`."""

    kept: int
    inside: dict[int, Any]
    rest: Any


class Borrowed:
    """The worker's half: a private state for the node, and the account of it afterwards."""

    def __init__(self, received: Any, reduced: frozenset[str] | None, is_strict: bool) -> None:
        self.state, self.original = copy_value(received, is_strict)
        self.reduced = reduced
        self.is_strict = is_strict
        self.handed = {} if reduced is None else dict(fields_of(self.state))
        self.before = copy_items(self.handed) if is_strict else self.original

    def account(self, result: Any, reload: Callable[[], Any]) -> tuple[bytes, Edits]:
        """The pickled result, and the edits. `reload` gives an untouched copy of the state."""
        changed = edited(self.state, self.original, self.is_strict)
        changed = [name for name in changed if isinstance(name, str)]
        if self.reduced is None:
            lost = [] if result is self.state else changed
            return dumps(result, homeward=True), Edits(lost, {}, {}, [])
        references: dict[int, Any] = {id(value): name for name, value in self.handed.items()}
        references[id(self.state)] = _STATE
        data, used = _dump(result, references)
        now, is_whole = fields_of(self.state), _STATE in used
        returned = [name for name, value in self.handed.items() if name in used or is_whole]
        changes, replaced = self._changes(returned, reload)
        if replaced:
            for name in replaced:
                references.pop(id(self.handed[name]), None)
            data, _ = _dump(result, references)
        if not is_whole:
            moved = {n for n in changed if now.get(n, MISSING) is not self.handed.get(n, MISSING)}
            lost = [name for name in changed if name in moved or name not in changes]
            return data, Edits(lost, changes, {}, [])
        assigned = {
            n: value for n, value in now.items() if value is not self.handed.get(n, MISSING)
        }
        for name in replaced:
            if name not in assigned and name in now:
                assigned[name] = as_edit(now[name]) if name in self.reduced else now[name]
        return data, Edits([], changes, assigned, [n for n in self.handed if n not in now])

    def _changes(
        self, names: list[str], reload: Callable[[], Any]
    ) -> tuple[dict[str, Any], list[str]]:
        """The changes to those fields, and the fields that can only be replaced."""
        changes: dict[str, Any] = {}
        replaced = []
        names = [name for name in names if type(self.handed[name]) not in _IMMUTABLE]
        untouched = fields_of(reload()) if names else {}
        for name in names:
            value = self.handed[name]
            if COPIERS[type(value)]:
                if (change := _change(value, self.before[name], untouched[name])) is not None:
                    changes[name] = change
            elif _differs(value, untouched[name]):
                if _can_become(value):
                    changes[name] = value
                else:
                    replaced.append(name)
        return changes, replaced


def _dump(result: Any, references: dict[int, Any]) -> tuple[bytes, set[Any]]:
    used = set()

    def refer(value: Any) -> Any:
        if (key := references.get(id(value))) is not None:
            used.add(key)
        return key

    return dumps(result, homeward=True, refer=refer), used


def _change(value: Any, before: Any, untouched: Any) -> _Change | None:
    if isinstance(value, set | bytearray):
        return None if looks_same(value, before) else _Change(0, {}, value)
    items, olds = _items(value), _items(before)
    pairs = enumerate(zip(items, olds, strict=False))
    kept = next((at for at, (a, b) in pairs if a is not b), min(len(items), len(olds)))
    if isinstance(value, dict):
        kept -= kept % 2
    inside = {}
    if not _IMMUTABLE.issuperset(map(type, olds)) and _differs(before, untouched):
        originals = _items(untouched)
        inside = {at: items[at] for at in range(kept) if _differs(items[at], originals[at])}
    is_same = kept == len(items) == len(olds) and not inside
    return None if is_same else _Change(kept, inside, items[kept:])


def _items(container: Any) -> list[Any]:
    """A sequence's items, or a dict's keys and values in turn."""
    if isinstance(container, dict):
        return [half for pair in container.items() for half in pair]
    return list(container)


def _differs(value: Any, untouched: Any) -> bool:
    """Arrays and plain objects do not compare, but their pickles do."""
    if type(value) in _IMMUTABLE:
        return False
    try:
        if dumps(value, homeward=True) == dumps(untouched, homeward=True):
            return False
    except Exception:
        return True
    return not same(value, untouched)


def resolver(state: Any) -> Callable[[Any], Any]:
    """The caller's half: what the references in a result stand for."""
    handed = fields_of(state)
    return lambda key: state if key == _STATE else handed[key]


def repeat(state: Any, edits: Edits) -> None:
    handed = fields_of(state)
    for name, change in edits.changes.items():
        value = handed[name]
        if type(change) is not _Change:
            _become(value, change)
        elif isinstance(value, set | bytearray):
            _become(value, change.rest)
        else:
            items = _items(value)[: change.kept]
            for place, new in change.inside.items():
                if _can_become(items[place]):
                    _become(items[place], new)
                else:
                    items[place] = new
            items += change.rest
            is_dict = isinstance(value, dict)
            _become(value, dict(zip(items[::2], items[1::2], strict=True)) if is_dict else items)
    holder: Any = dict if isinstance(state, dict) else object
    assign = type(state).__setitem__ if holder is dict else object.__setattr__
    delete = type(state).__delitem__ if holder is dict else object.__delattr__
    # A lost edit only has to show as one, so that the engine warns of it.
    for name, value in {**dict.fromkeys(edits.lost, object()), **edits.assigned}.items():
        assign(state, name, value)
    for name in edits.deleted:
        delete(state, name)


def _can_become(value: Any) -> bool:
    kind: Any = type(value)
    if hasattr(kind, "__array_interface__"):
        return bool(getattr(getattr(value, "flags", None), "writeable", False))
    return bool(COPIERS[kind]) or kind is SimpleNamespace or kind.__new__ is object.__new__


def _become(old: Any, new: Any) -> None:
    """Edit `old` in place until it is like `new`."""
    if COPIERS[type(old)]:
        old.clear()
        (old.extend if isinstance(old, list | deque | bytearray) else old.update)(new)
    elif hasattr(type(old), "__array_interface__"):
        old[...] = new
    else:
        getattr(old, "__dict__", {}).update(getattr(new, "__dict__", {}))
        for kind in type(old).__mro__:
            for slot in vars(kind).values():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):  # not set, or read-only
                        slot.__set__(old, slot.__get__(new))
