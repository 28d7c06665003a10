"""The dicts of LangGraph's `InMemorySaver`, as a program sees them once we hold its threads.

Tests reset a saver through `storage`, so that lists our threads and drops them too. Our checkpoints
are in none of the dicts, so any other reading warns.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, MutableMapping
from typing import Any

from ..._types.errors import GraphWarning
from .stores import Memory, memory_behind
from .theirs import UNSWITCHED

DICTS = ("storage", "writes", "blobs")


def watched(name: str) -> property:
    def get(saver: Any) -> Any:
        if name not in vars(saver):
            raise AttributeError(name)
        ours = None if UNSWITCHED.get() else memory_behind(saver)
        if ours is None or not ours.thread_ids():
            return vars(saver)[name]
        return (_Storage if name == "storage" else _Dict)(vars(saver)[name], ours)

    def put(saver: Any, value: Any) -> None:
        if isinstance(value, _Dict):
            value = value.theirs
        elif name == "storage" and (ours := memory_behind(saver)):
            ours.drop(*(thread_id for thread_id in ours.thread_ids() if thread_id not in value))
        vars(saver)[name] = value

    return property(get, put)


class _Dict(MutableMapping[Any, Any]):
    def __init__(self, theirs: Any, ours: Memory) -> None:
        self.theirs, self._ours = theirs, ours

    def _read(self) -> Any:
        if not self._ours.has_warned:
            self._ours.has_warned = True
            text = (
                "bsp_async keeps its checkpoints apart, so InMemorySaver.storage, .writes and "
                ".blobs lack them. Use the saver's list(), get_tuple() and delete_thread()."
            )
            warnings.warn(text, GraphWarning, stacklevel=3)
        return self.theirs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as copy and pickle ask of an empty instance
            raise AttributeError(name)
        return getattr(self._read(), name)

    def __repr__(self) -> str:
        return repr(self._read())

    def __getitem__(self, key: Any) -> Any:
        return self._read()[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (a defaultdict would add it)

    def __contains__(self, key: Any) -> bool:
        return key in self._read()

    def __iter__(self) -> Iterator[Any]:
        yield from self._read()

    def __len__(self) -> int:
        return len(self._read())

    def __setitem__(self, key: Any, value: Any) -> None:
        self._read()[key] = value

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def pop(self, key: Any, *default: Any) -> Any:
        return self.theirs.pop(key, *default)

    def clear(self) -> None:
        self.theirs.clear()


class _Storage(_Dict):
    def __contains__(self, key: Any) -> bool:
        return key in self.theirs or str(key) in self._ours.thread_ids()

    def __iter__(self) -> Iterator[Any]:
        return iter(dict.fromkeys([*self.theirs, *self._ours.thread_ids()]))

    def __len__(self) -> int:
        return len({*self.theirs, *self._ours.thread_ids()})

    def pop(self, key: Any, *default: Any) -> Any:
        return self.theirs.pop(key, *(({},) if self._ours.drop(str(key)) else default))

    def clear(self) -> None:
        self.theirs.clear()
        self._ours.drop(*self._ours.thread_ids())
