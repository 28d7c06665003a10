"""A bounded cache in this process."""

from __future__ import annotations

import threading
from collections import OrderedDict
from math import inf
from time import monotonic
from typing import Any

from .._types.policies import positive_int
from ._base import BaseCache


class InMemoryCache(BaseCache):
    """Keeps up to `max_entries` results, and drops the least recently used first."""

    def __init__(self, *, max_entries: int = 4096) -> None:
        self._max_entries = positive_int("InMemoryCache's max_entries", max_entries)
        self._entries: OrderedDict[tuple[str, str], tuple[Any, float]] = OrderedDict()
        self._lock = threading.Lock()

    async def aget(self, namespace: str, key: str) -> Any:
        with self._lock:
            value, expires_at = self._entries.pop((namespace, key), (None, -inf))
            if expires_at <= monotonic():
                return None
            self._entries[namespace, key] = value, expires_at
            return value

    async def aset(self, namespace: str, key: str, value: Any, ttl: float | None) -> None:
        with self._lock:
            self._entries[namespace, key] = value, inf if ttl is None else monotonic() + ttl
            self._entries.move_to_end((namespace, key))
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)

    async def aclear(self, namespace: str) -> None:
        with self._lock:
            for place in [place for place in self._entries if place[0] == namespace]:
                del self._entries[place]

    def clear(self) -> None:
        """Forget the results of every graph."""
        with self._lock:
            self._entries.clear()

    def __getstate__(self) -> dict[str, Any]:
        """A graph that is sent to another process starts there with an empty cache."""
        return {**vars(self), "_entries": OrderedDict(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
