"""The records that validation built from plain data, kept so that each is built only once.

Built again, a model would get new defaults, such as another id. A reducer field is validated as a
whole, after its reducer, so a record is known again by where its data stood and by what that was.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._types.control import Overwrite
from .isolation import SCALARS, attributes, same, shallow_copy

Path = tuple[Any, ...]  # a field, and then a key for each dict on the way or None for each list


class Built(NamedTuple):
    path: Path
    data: Any
    record: Any


def built_from(data: Any, checked: Any, path: Path, *, may_move: bool) -> Iterator[Built]:
    """With `may_move`, the user's own validators may have sorted or replaced the items."""
    if data is checked or type(checked) in SCALARS or attributes(data) is not None:
        return
    pairs: Iterable[tuple[Any, Any, Any]] = ()
    are_dicts = isinstance(data, dict) and isinstance(checked, dict)
    if (fields := attributes(checked)) is not None or (are_dicts and len(data) < len(checked)):
        if not may_move or _agrees(data, checked if fields is None else fields):
            yield Built(path, data, checked)
    elif are_dicts and data.keys() == checked.keys():
        pairs = ((key, item, checked[key]) for key, item in data.items())
    elif are_dicts and len(data) == len(checked):
        pairs = zip(data, data.values(), checked.values(), strict=True)
    elif isinstance(data, list | tuple) and isinstance(checked, list | tuple | deque):
        items = zip(data, checked, strict=True) if len(data) == len(checked) else ()
        pairs = [(None, item, new) for item, new in items if item is not new]
    for key, item, checked_item in pairs:
        yield from built_from(item, checked_item, (*path, key), may_move=may_move)


def _agrees(data: Any, fields: dict[str, Any]) -> bool:
    """As far as can be told of values that may have been coerced."""
    if not isinstance(data, dict):
        return False
    pairs = ((item, fields.get(key)) for key, item in data.items() if type(item) in SCALARS)
    return all(same(a, b) for a, b in pairs if type(a) is type(b))


def _outline(data: Any) -> Any:
    """Equal for data that is the same, so that a wide step's records need no search."""
    if isinstance(data, dict):
        return tuple(str(item) for item in data.values() if type(item) in SCALARS)
    return None


class Rebuilder:
    """Puts records in place of the data that they were built from, each at most once."""

    def __init__(self, built: Iterable[Built]) -> None:
        self._waiting: defaultdict[tuple[Path, Any], deque[Built]] = defaultdict(deque)
        for item in built:
            self._waiting[item.path, _outline(item.data)].append(item)
        self._ways = {path[:end] for path, _ in self._waiting for end in range(1, len(path) + 1)}

    def with_records(self, data: Any, path: Path) -> Any:
        if path not in self._ways or attributes(data) is not None:
            return data
        for place, built in enumerate(waiting := self._waiting[path, _outline(data)]):
            if same(data, built.data):
                del waiting[place]
                return built.record
        if isinstance(data, dict):
            data = shallow_copy(data)
            for key, item in list(data.items()):
                data[key] = self.with_records(item, (*path, key))
        elif type(data) in (list, tuple):
            data = type(data)([self.with_records(item, (*path, None)) for item in data])
        return data


def has_plain_data(write: Any) -> bool:
    """A quick test of whether validation might build a record from it."""
    write = write.value if type(write) is Overwrite else write
    return isinstance(write, dict) or (
        isinstance(write, list | tuple) and not {dict, list, tuple}.isdisjoint(map(type, write))
    )
