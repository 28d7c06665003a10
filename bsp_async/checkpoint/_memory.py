"""A saver that lasts as long as its process."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest
from typing import Any

from ._base import CACHE_BYTES, BaseCheckpointSaver
from ._leases.lease import Lease, lost, mail_of, status_to_restore, status_to_write
from ._memory_tables import Namespace, Tables
from ._queue.contract import Queue
from ._queue.memory import MemoryQueue
from ._rows import CheckpointRow, RecordRow, Stored, ThreadRow, ThreadStatus


class InMemorySaver(BaseCheckpointSaver):
    """Keeps threads in this process, encoded as the other savers encode them."""

    _leases_lapse = False
    _keeps_resting_status = True

    def __init__(
        self,
        *,
        types: Iterable[Any] = (),
        lease_seconds: float = 15,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        super().__init__(types=types, lease_seconds=lease_seconds, cache_bytes=cache_bytes)
        self._tables = Tables()

    def _open_queue(self) -> Queue:
        return MemoryQueue(self._tables, self._turns)

    async def claim_thread(
        self, lease: Lease, replacing: str | None
    ) -> tuple[bool, ThreadRow | None]:
        with (tables := self._tables).lock:
            thread, before = tables.threads.get(lease.thread_id), None
            if thread is None:
                thread = tables.create(lease.thread_id, lease.graph, lease.owner)
            else:
                before = thread.row()
                if thread.token not in (None, replacing) and not before.lapsed:
                    return False, before
            thread.token, thread.holder, thread.cancel = lease.token, lease.holder, False
            thread.expires = (asked := time.monotonic()) + lease.seconds
            has_signals = None
            if (schedule := tables.scheduled.get(thread.id)) is not None:
                tables.close_runs(thread)
                has_signals = schedule.signals > 0
            mail_of(lease).note_claim(time.time(), asked, has_signals)
            return True, before

    async def renew_leases(self, leases: Sequence[Lease]) -> Mapping[str, bool]:
        held = {}
        with (tables := self._tables).lock:
            for lease in leases:
                if thread := tables.held(lease.thread_id, lease.token):
                    thread.expires = time.monotonic() + lease.seconds
                    held[lease.token] = thread.cancel
        return held

    async def release_thread(self, lease: Lease, status: ThreadStatus | None) -> None:
        with (tables := self._tables).lock:
            if thread := tables.held(lease.thread_id, lease.token):
                thread.token = thread.holder = None
                if status is not None:
                    thread.touch(lease)
                was = thread.status
                if (resting := status or status_to_restore(lease) or was) is None:
                    tables.remove(thread)
                    return
                tables.set_status(thread, resting)
                if thread.id in tables.scheduled and (status or thread.status != was):
                    tables.close_runs(thread)
                    tables.settle(thread)

    async def flag_cancel(self, thread_id: str, token: str) -> bool:
        with (tables := self._tables).lock:
            if thread := tables.held(thread_id, token):
                thread.cancel = True
                tables.set_status(thread, thread.status)
                tables.settle(thread)
        self._turns.note_cancel(thread_id, token)  # it renews no lease, so it would never hear
        return thread is not None

    async def read_thread(self, thread_id: str) -> ThreadRow | None:
        with (tables := self._tables).lock:
            thread = tables.threads.get(thread_id)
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
        with (tables := self._tables).lock:
            matches = (
                thread.id
                for thread in (tables.stopped if status == "stopped" else tables.threads).values()
                if (after is None or thread.id > after)
                and graph in (None, thread.graph)
                and owner in (None, thread.owner)
                and (status is None or thread.may_read(status))
            )
            return [tables.threads[thread_id].row() for thread_id in nsmallest(limit, matches)]

    async def write(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        self._apply(lease, rows)

    def _write_now(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> bool:
        if getattr(self.write, "__func__", None) is not _OWN_WRITE:
            return False  # overridden or patched, and that code must see every write
        self._apply(lease, rows)
        return True

    def _apply(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        with (tables := self._tables).lock:
            thread = tables.threads.get(lease.thread_id)
            if thread is None or thread.token != lease.token:
                raise lost(lease.thread_id)
            if orders := mail_of(lease).orders:
                tables.schedules.obey(thread.id, lease.token, orders)
            thread.touch(lease)
            if (status := status_to_write(lease)) != thread.status or orders:
                tables.set_status(thread, status)
                tables.settle(thread)
            for row in rows:
                thread.spaces[row.ns].put(row)

    async def replace_checkpoints(self, lease: Lease, rows: Sequence[CheckpointRow]) -> None:
        with (tables := self._tables).lock:
            thread = tables.held(lease.thread_id, lease.token)
            if thread is None:
                raise lost(lease.thread_id)
            spaces: dict[str, Namespace] = defaultdict(Namespace)
            for row in rows:
                spaces[row.ns].put(row._replace(settles=False))
                if records := tables.space(lease.thread_id, row.ns).records.get(row.id):
                    spaces[row.ns].records[row.id] = records
            thread.spaces = spaces
            if not rows:
                tables.remove(thread)
            elif thread.id in tables.scheduled:
                tables.schedules.drop_spent_signals(thread.id)

    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        with (tables := self._tables).lock:
            space = tables.space(thread_id, ns)
            if not space.ids:
                return None
            head = space.rows.get(space.ids[-1] if checkpoint_id is None else checkpoint_id)
            if head is None:
                return None
            ids = space.ids[bisect_left(space.ids, head.base_id) : bisect_left(space.ids, head.id)]
            records = dict(space.records.get(head.id, ()))
            return Stored.assemble(head, map(space.rows.__getitem__, ids), records)

    async def _load_since(
        self, thread_id: str, known: CheckpointRow, lease: Lease | None
    ) -> Stored | None:
        if getattr(self.load, "__func__", None) is _OWN_LOAD:
            with (tables := self._tables).lock:
                space = tables.space(thread_id, known.ns)
                if space.ids and space.rows[space.ids[-1]] is known:
                    return Stored([known], dict(space.records.get(known.id, ())))
        return await self.load(thread_id, known.ns)

    async def list_checkpoints(
        self, thread_id: str, ns: str = "", *, before: str | None = None, limit: int
    ) -> list[CheckpointRow]:
        with (tables := self._tables).lock:
            space = tables.space(thread_id, ns)
            end = len(space.ids) if before is None else bisect_left(space.ids, before)
            return [space.rows[key] for key in reversed(space.ids[max(0, end - limit) : end])]

    async def list_namespaces(self, thread_id: str) -> list[str]:
        with (tables := self._tables).lock:
            thread = tables.threads.get(thread_id)
            return [ns for ns, space in thread.spaces.items() if space.ids] if thread else []


_OWN_WRITE, _OWN_LOAD = InMemorySaver.write, InMemorySaver.load
