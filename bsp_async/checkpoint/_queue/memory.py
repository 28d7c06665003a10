"""The queue of an `InMemorySaver`, by the rules in `contract.py`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from heapq import nsmallest

from .._leases.lease import Turns
from .._memory_tables import Tables
from .._rows import ThreadRow
from .contract import Due, Entry, Kind, NewEntry, Payload, State, Verdict
from .schedules import Kept


class MemoryQueue:
    def __init__(self, tables: Tables, turns: Turns) -> None:
        self._tables, self._turns = tables, turns
        self._schedules, self._threads = tables.schedules, tables.threads

    def _having(self, thread_id: str, state: State) -> list[Kept]:
        schedule = self._schedules.by_thread.get(thread_id)
        return schedule.having(state) if schedule else []

    async def add(self, entry: NewEntry, most: int) -> Verdict:
        tables, schedules = self._tables, self._schedules
        with tables.lock:
            if entry.id in schedules.by_id or (entry.graph, entry.key) in schedules.by_key:
                return "repeated"
            thread = self._threads.get(entry.thread_id)
            if thread and not (
                thread.graph in (None, entry.graph) and entry.owner in (None, thread.owner)
            ):
                return "foreign"
            if (verdict := schedules.add(entry, most)) != "added":
                return verdict
            thread = thread or tables.create(entry.thread_id, entry.graph, entry.owner)
            thread.graph = entry.graph
            tables.set_status(thread, thread.status or "queued")
            tables.settle(thread)
        if entry.kind == "signal":
            self._turns.note_signal(entry.thread_id)
        return "added"

    async def take(self, graph: str, limit: int, skip: Sequence[str]) -> list[Due]:
        with self._tables.lock:
            return list(map(self._due, self._schedules.take(graph, limit, skip)))

    def _due(self, thread_id: str) -> Due:
        row, first = self._threads[thread_id].row(), self._schedules.by_thread[thread_id].next
        if first is not None and first.entry.due_at <= time.time():
            return Due(row, first.entry, first.payload)
        started = self._having(thread_id, "started")
        return Due(row, None, started[0].payload if started else Payload(b"", b""))

    async def end(self, thread_id: str, id: str, state: State, reason: str | None) -> bool:
        with self._tables.lock:
            kept = self._schedules.by_id.get(id)
            if kept is None or kept.entry.state != "queued":
                return False
            self._schedules.move(kept, state, reason=reason)
            thread = self._threads[thread_id]
            if thread.status == "queued" and not self._having(thread_id, "queued"):
                thread.updated = time.time()
                self._tables.set_status(thread, "failed" if state == "failed" else "cancelled")
            self._tables.settle(thread)
            return True

    async def find(
        self, graph: str, *, id: str | None = None, key: str | None = None
    ) -> tuple[Entry, ThreadRow] | None:
        schedules = self._schedules
        with self._tables.lock:
            kept = schedules.by_id.get(id or "") or schedules.by_key.get((graph, key))
            if kept is None or kept.graph != graph:
                return None
            return kept.entry, self._threads[kept.thread_id].row()

    async def entries(
        self, thread_id: str, kinds: Sequence[Kind], states: Sequence[State]
    ) -> list[tuple[Entry, Payload]]:
        with self._tables.lock:
            schedule = self._schedules.by_thread.get(thread_id)
            return [
                (kept.entry, kept.payload)
                for kept in (schedule.all if schedule else ())
                if kept.entry.kind in kinds and kept.entry.state in states
            ]

    async def finished(
        self, graph: str, *, idle: tuple[float, float], keep: int, after: str, limit: int
    ) -> list[ThreadRow]:
        now = time.time()
        with self._tables.lock:
            matches = (
                thread.id
                for thread in self._threads.values()
                if thread.status in ("done", "cancelled")
                and (thread.graph == graph and thread.id > after)
                and idle[0] <= now - thread.updated <= idle[1]
                and not self._having(thread.id, "queued")
                and (not keep or len(self._tables.space(thread.id, "").ids) > keep)
            )
            return [self._threads[thread_id].row() for thread_id in nsmallest(limit, matches)]

    async def expire(self, thread_id: str, token: str) -> bool:
        with self._tables.lock:
            thread = self._tables.held(thread_id, token)
            if thread is None or self._having(thread_id, "queued"):
                return False
            self._tables.remove(thread)
            return True
