"""The newest state of the threads that a saver has lately used, so that a run reads what is new.

Nothing here is trusted. A head is built upon only where the store's chain has its very row, and
whoever uses one takes it out first, since rows are applied to it in place.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from itertools import pairwise

from ._codec.chain import Head
from ._rows import CheckpointRow, Stored

_MOST_HEADS = 4096  # however small, since each full collection walks them
# It walks their lists' objects too, at 3 µs a message. With those of a hundred busy threads kept,
# a service's pauses doubled and it saved no CPU, since they had left the processor's cache.
_MOST_WITH_LISTS = 16

_Key = tuple[str, str]  # a thread's id, and a namespace


class Heads:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._heads: OrderedDict[_Key, tuple[Head, int]] = OrderedDict()
        self._with_lists: dict[_Key, None] = {}  # also with the oldest first
        self._lock = threading.Lock()

    def row_of(self, thread_id: str) -> CheckpointRow | None:
        """The root's."""
        kept = self._heads.get((thread_id, ""))
        return None if kept is None else kept[0].row

    def take(self, thread_id: str, ns: str) -> Head | None:
        with self._lock:
            return self._remove((thread_id, ns))

    def keep(self, thread_id: str, head: Head | None) -> None:
        if head is None or (weight := head.weight) > self._most_bytes:
            return
        with self._lock:
            self._remove(key := (thread_id, head.row.ns))
            self._heads[key] = head, weight
            self._bytes += weight
            if head.lists:
                self._with_lists[key] = None
            while self._has_too_many_lists:
                self._drop_lists(next(iter(self._with_lists)))
            while self._bytes > self._most_bytes or len(self._heads) > _MOST_HEADS:
                self._remove(next(iter(self._heads)))

    @property
    def _has_too_many_lists(self) -> bool:
        """They go before any head does, since they take most of the room and save less."""
        return len(self._with_lists) > (_MOST_WITH_LISTS if self._bytes <= self._most_bytes else 1)

    def _remove(self, key: _Key) -> Head | None:
        head, weight = self._heads.pop(key, (None, 0))
        self._bytes -= weight
        self._with_lists.pop(key, None)
        return head

    def _drop_lists(self, key: _Key) -> None:
        del self._with_lists[key]
        head, weight = self._heads[key]
        bare = head._replace(lists={})
        self._heads[key] = bare, bare.weight
        self._bytes += bare.weight - weight

    def forget(self, thread_id: str | None = None) -> None:
        """One thread's, or all."""
        for key in list(self._heads):
            if thread_id in (None, key[0]):
                self.take(*key)


def chain_since(
    known: CheckpointRow, rows: list[CheckpointRow], records: dict[str, bytes]
) -> Stored | None:
    """The rows as a chain, if they lead straight from `known` or from a snapshot."""
    if not rows or any(row.parent_id != parent.id for parent, row in pairwise(rows)):
        return None
    first = rows[0]
    is_rooted = first.id == first.base_id or (first.id, first.data) == (known.id, known.data)
    return Stored(rows, records) if is_rooted else None
