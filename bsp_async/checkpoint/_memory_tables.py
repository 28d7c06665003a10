"""What an `InMemorySaver` holds. Whoever reads or changes it holds its lock."""

from __future__ import annotations

import threading
import time
from bisect import insort
from collections import defaultdict
from copy import deepcopy
from typing import Any

from ._leases.lease import Lease
from ._leases.status import RestingRow
from ._queue.schedules import Schedules
from ._rows import CheckpointRow, RecordRow, ThreadRow, ThreadStatus


class Namespace:
    __slots__ = ("ids", "records", "rows")

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.rows: dict[str, CheckpointRow] = {}
        self.records: dict[str, dict[str, bytes]] = {}

    def put(self, row: CheckpointRow | RecordRow) -> None:
        if isinstance(row, CheckpointRow):
            if not self.ids or row.id > self.ids[-1]:
                self.ids.append(row.id)
            elif row.id not in self.rows:
                insort(self.ids, row.id)
            self.rows[row.id] = row
            if self.records and row.settles and row.parent_id is not None:
                self.records.pop(row.parent_id, None)
        elif row.data is None:
            self.records.get(row.checkpoint_id, {}).pop(row.key, None)
        else:
            self.records.setdefault(row.checkpoint_id, {})[row.key] = row.data


class Thread:
    def __init__(self, id: str, graph: str | None, owner: str | None) -> None:
        self.id, self.graph, self.owner = id, graph, owner
        self.status: ThreadStatus | None = None
        self.cancel = False
        self.created = self.updated = time.time()
        self.token: str | None = None
        self.holder: str | None = None
        self.expires = 0.0
        self.spaces: dict[str, Namespace] = defaultdict(Namespace)

    def row(self) -> ThreadRow:
        lapsed = self.token is not None and self.expires < time.monotonic()
        about = (self.id, self.graph, self.owner, self.status, self.cancel)
        return RestingRow(*about, self.created, self.updated, self.token, self.holder, lapsed)

    def touch(self, lease: Lease) -> None:
        self.updated = time.time()
        if lease.graph is not None:
            self.graph = lease.graph

    def may_read(self, status: ThreadStatus) -> bool:
        return bool(self.token) if status == "running" else status == (self.status or "stopped")


class Tables:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.threads: dict[str, Thread] = {}
        self.stopped: dict[str, Thread] = {}  # those that rest so, for recovery to find
        self.schedules = Schedules()
        self.scheduled = self.schedules.by_thread

    def __deepcopy__(self, memo: dict[int, Any]) -> Tables:
        twin = Tables()
        with self.lock:
            vars(twin).update(deepcopy({k: v for k, v in vars(self).items() if k != "lock"}))
        return twin

    def settle(self, thread: Thread) -> None:
        if thread.id in self.scheduled:
            self.schedules.settle(thread.id, thread.graph or "", thread.status)

    def close_runs(self, thread: Thread) -> None:
        ids = self.space(thread.id, "").ids
        self.schedules.close_runs(thread.id, thread.status, ids[-1] if ids else None)

    def set_status(self, thread: Thread, status: ThreadStatus | None) -> None:
        thread.status = "cancelled" if thread.cancel and status == "stopped" else status
        if thread.status in (None, "stopped"):
            self.stopped[thread.id] = thread
        else:
            self.stopped.pop(thread.id, None)

    def create(self, thread_id: str, graph: str | None, owner: str | None) -> Thread:
        thread = self.threads[thread_id] = self.stopped[thread_id] = Thread(thread_id, graph, owner)
        return thread

    def remove(self, thread: Thread) -> None:
        del self.threads[thread.id]
        if thread.id in self.scheduled:
            self.schedules.remove(thread.id)
        self.stopped.pop(thread.id, None)

    def held(self, thread_id: str, token: str) -> Thread | None:
        thread = self.threads.get(thread_id)
        return thread if thread is not None and thread.token == token else None

    def space(self, thread_id: str, ns: str) -> Namespace:
        thread = self.threads.get(thread_id)
        return (thread.spaces.get(ns) if thread else None) or Namespace()
