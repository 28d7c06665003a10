"""A saver that lasts as long as its process."""

from __future__ import annotations

import threading
import time
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest
from typing import Any

from ._base import BaseCheckpointSaver
from ._leases.lease import Lease, lost, mail_of, status_to_restore, status_to_write
from ._leases.status import RestingRow
from ._queue.contract import Queue
from ._queue.memory import MemoryQueue
from ._queue.schedules import Schedules
from ._rows import CheckpointRow, RecordRow, Stored, ThreadRow, ThreadStatus


class _Namespace:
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


class _Thread:
    def __init__(self, id: str, graph: str | None, owner: str | None) -> None:
        self.id, self.graph, self.owner = id, graph, owner
        self.status: ThreadStatus | None = None
        self.cancel = False
        self.created = self.updated = time.time()
        self.token: str | None = None
        self.holder: str | None = None
        self.expires = 0.0
        self.spaces: dict[str, _Namespace] = defaultdict(_Namespace)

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


class InMemorySaver(BaseCheckpointSaver):
    """Keeps threads in this process, encoded as the other savers encode them."""

    _leases_lapse = False
    _keeps_resting_status = True

    def __init__(self, *, types: Iterable[Any] = (), lease_seconds: float = 15) -> None:
        super().__init__(types=types, lease_seconds=lease_seconds)
        self._lock = threading.Lock()
        self._threads: dict[str, _Thread] = {}
        self._stopped: dict[str, _Thread] = {}  # those that rest so, for recovery to find
        self._schedules = Schedules()
        self._scheduled = self._schedules.by_thread

    def _open_queue(self) -> Queue:
        return MemoryQueue(self)

    def _settle(self, thread: _Thread) -> None:
        if thread.id in self._scheduled:
            self._schedules.settle(thread.id, thread.graph or "", thread.status)

    def _close_runs(self, thread: _Thread) -> None:
        ids = self._space(thread.id, "").ids
        self._schedules.close_runs(thread.id, thread.status, ids[-1] if ids else None)

    def _set_status(self, thread: _Thread, status: ThreadStatus | None) -> None:
        thread.status = "cancelled" if thread.cancel and status == "stopped" else status
        if thread.status in (None, "stopped"):
            self._stopped[thread.id] = thread
        else:
            self._stopped.pop(thread.id, None)

    def _create(self, thread_id: str, graph: str | None, owner: str | None) -> _Thread:
        thread = self._threads[thread_id] = self._stopped[thread_id] = _Thread(
            thread_id, graph, owner
        )
        return thread

    def _remove(self, thread: _Thread) -> None:
        del self._threads[thread.id]
        if thread.id in self._scheduled:
            self._schedules.remove(thread.id)
        self._stopped.pop(thread.id, None)

    def _held(self, thread_id: str, token: str) -> _Thread | None:
        thread = self._threads.get(thread_id)
        return thread if thread is not None and thread.token == token else None

    def _space(self, thread_id: str, ns: str) -> _Namespace:
        thread = self._threads.get(thread_id)
        return (thread.spaces.get(ns) if thread else None) or _Namespace()

    async def claim_thread(
        self, lease: Lease, replacing: str | None
    ) -> tuple[bool, ThreadRow | None]:
        with self._lock:
            thread, before = self._threads.get(lease.thread_id), None
            if thread is None:
                thread = self._create(lease.thread_id, lease.graph, lease.owner)
            else:
                before = thread.row()
                if thread.token not in (None, replacing) and not before.lapsed:
                    return False, before
            thread.token, thread.holder, thread.cancel = lease.token, lease.holder, False
            thread.expires = (asked := time.monotonic()) + lease.seconds
            has_signals = None
            if (schedule := self._scheduled.get(thread.id)) is not None:
                self._close_runs(thread)
                has_signals = schedule.signals > 0
            mail_of(lease).note_claim(time.time(), asked, has_signals)
            return True, before

    async def renew_leases(self, leases: Sequence[Lease]) -> Mapping[str, bool]:
        held = {}
        with self._lock:
            for lease in leases:
                if thread := self._held(lease.thread_id, lease.token):
                    thread.expires = time.monotonic() + lease.seconds
                    held[lease.token] = thread.cancel
        return held

    async def release_thread(self, lease: Lease, status: ThreadStatus | None) -> None:
        with self._lock:
            if thread := self._held(lease.thread_id, lease.token):
                thread.token = thread.holder = None
                if status is not None:
                    thread.touch(lease)
                was = thread.status
                if (resting := status or status_to_restore(lease) or was) is None:
                    self._remove(thread)
                    return
                self._set_status(thread, resting)
                if thread.id in self._scheduled and (status or thread.status != was):
                    self._close_runs(thread)
                    self._settle(thread)

    async def flag_cancel(self, thread_id: str, token: str) -> bool:
        with self._lock:
            if thread := self._held(thread_id, token):
                thread.cancel = True
                self._set_status(thread, thread.status)
                self._settle(thread)
            return thread is not None

    async def read_thread(self, thread_id: str) -> ThreadRow | None:
        with self._lock:
            thread = self._threads.get(thread_id)
            return thread.row() if thread else None

    async def scan_threads(
        self,
        *,
        status: ThreadStatus | None,
        graph: str | None,
        owner: str | None,
        after: str | None,
        limit: int,
    ) -> list[ThreadRow]:
        with self._lock:
            matches = (
                thread.id
                for thread in (self._stopped if status == "stopped" else self._threads).values()
                if (after is None or thread.id > after)
                and graph in (None, thread.graph)
                and owner in (None, thread.owner)
                and (status is None or thread.may_read(status))
            )
            return [self._threads[thread_id].row() for thread_id in nsmallest(limit, matches)]

    async def write(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        self._apply(lease, rows)

    def _write_now(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> bool:
        if getattr(self.write, "__func__", None) is not _OWN_WRITE:
            return False  # overridden or patched, and that code must see every write
        self._apply(lease, rows)
        return True

    def _apply(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        with self._lock:
            thread = self._threads.get(lease.thread_id)
            if thread is None or thread.token != lease.token:
                raise lost(lease.thread_id)
            if orders := mail_of(lease).orders:
                self._schedules.obey(thread.id, lease.token, orders)
            thread.touch(lease)
            if (status := status_to_write(lease)) != thread.status or orders:
                self._set_status(thread, status)
                self._settle(thread)
            for row in rows:
                thread.spaces[row.ns].put(row)

    async def replace_checkpoints(self, lease: Lease, rows: Sequence[CheckpointRow]) -> None:
        with self._lock:
            thread = self._held(lease.thread_id, lease.token)
            if thread is None:
                raise lost(lease.thread_id)
            spaces: dict[str, _Namespace] = defaultdict(_Namespace)
            for row in rows:
                spaces[row.ns].put(row._replace(settles=False))
                if records := self._space(lease.thread_id, row.ns).records.get(row.id):
                    spaces[row.ns].records[row.id] = records
            thread.spaces = spaces
            if not rows:
                self._remove(thread)
            elif thread.id in self._scheduled:
                self._schedules.drop_spent_signals(thread.id)

    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        with self._lock:
            space = self._space(thread_id, ns)
            if not space.ids:
                return None
            head = space.rows.get(space.ids[-1] if checkpoint_id is None else checkpoint_id)
            if head is None:
                return None
            ids = space.ids[bisect_left(space.ids, head.base_id) : bisect_left(space.ids, head.id)]
            records = dict(space.records.get(head.id, ()))
            return Stored.assemble(head, map(space.rows.__getitem__, ids), records)

    async def list_checkpoints(
        self, thread_id: str, ns: str = "", *, before: str | None = None, limit: int
    ) -> list[CheckpointRow]:
        with self._lock:
            space = self._space(thread_id, ns)
            end = len(space.ids) if before is None else bisect_left(space.ids, before)
            return [space.rows[key] for key in reversed(space.ids[max(0, end - limit) : end])]

    async def list_namespaces(self, thread_id: str) -> list[str]:
        with self._lock:
            thread = self._threads.get(thread_id)
            return [ns for ns, space in thread.spaces.items() if space.ids] if thread else []


_OWN_WRITE = InMemorySaver.write
