"""The entries and timers of an `InMemorySaver`. Callers hold the saver's lock."""

from __future__ import annotations

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from .contract import (
    ENDED,
    HOLD_SECONDS,
    PAUSED,
    SPENT_SIGNAL_SECONDS,
    Direct,
    Entry,
    EntryGone,
    NewEntry,
    Order,
    Payload,
    State,
    Verdict,
)

_NO_PAYLOAD = Payload(b"", b"")


@dataclass(slots=True)
class Kept:
    entry: Entry
    payload: Payload
    thread_id: str
    graph: str
    key: str | None
    token: str | None = None  # of the lease that started it


@dataclass(slots=True)
class Schedule:
    """One thread's."""

    all: list[Kept] = field(default_factory=list)
    open: dict[str, Kept] = field(default_factory=dict)
    wake_at: float | None = None
    due: tuple[str, float] | None = None  # for which graph's workers, and when
    next: Kept | None = None

    def having(self, state: State) -> list[Kept]:
        return [kept for kept in self.open.values() if kept.entry.state == state]

    @property
    def signals(self) -> int:
        return sum(kept.entry.kind == "signal" for kept in self.open.values())


class Schedules:
    def __init__(self) -> None:
        self.by_thread: dict[str, Schedule] = {}
        self.by_id: dict[str, Kept] = {}
        self.by_key: dict[tuple[str, str | None], Kept] = {}
        self._backlog: Counter[str] = Counter()
        # By graph. An item counts only while its thread's `due` agrees with it.
        self._heaps: dict[str, list[tuple[float, str]]] = defaultdict(list)

    def add(self, new: NewEntry, most: int) -> Verdict:
        schedule = self.by_thread.get(new.thread_id) or Schedule()
        if (schedule.signals if new.kind == "signal" else self._backlog[new.graph]) >= most:
            return "full"
        now = max(time.time(), schedule.all[-1].entry.created_at if schedule.all else 0)
        entry = Entry(new.id, new.kind, "queued", now, now + new.delay, None, None)
        kept = Kept(entry, new.payload, new.thread_id, new.graph, new.key)
        self.by_thread[new.thread_id] = schedule
        schedule.all.append(kept)
        self.by_id[new.id] = schedule.open[new.id] = kept
        if new.key is not None:
            self.by_key[new.graph, new.key] = kept
        self._backlog[new.graph] += new.kind != "signal"
        return "added"

    def move(self, kept: Kept, state: State, **changes: str | None) -> None:
        if kept.entry.state == "queued" and kept.entry.kind != "signal":
            self._backlog[kept.graph] -= 1
        if state in ("started", "done"):
            kept.payload = kept.payload._replace(data=b"")
        if state != "started":
            self.by_thread[kept.thread_id].open.pop(kept.entry.id, None)
        kept.entry = kept.entry._replace(state=state, **changes)  # type: ignore[arg-type]

    def obey(self, thread_id: str, token: str, orders: Sequence[Order]) -> None:
        for order in orders:
            if order.verb == "start":
                kept = self.by_id.get(order.id or "")
                if kept is None or not (kept.entry.state == "queued" or kept.token == token):
                    raise EntryGone
            elif isinstance(order.value, Direct):
                self._enter(thread_id, token, order.value)
        schedule = self.by_thread.setdefault(thread_id, Schedule())
        for verb, id, value in orders:
            if isinstance(value, Direct):
                continue
            if verb == "wake":
                schedule.wake_at = None if value is None else float(value)
            elif verb == "supersede":
                for kept in schedule.having("started"):
                    if kept.token != token:
                        self.move(kept, "cancelled")
            elif verb == "explain":
                for kept in schedule.having("started"):
                    self.move(kept, "started", reason=str(value))
            elif (kept := schedule.open.get(id or "")) is None:
                continue
            elif verb == "start":
                kept.token = token
                self.move(kept, "started")
            elif verb != "enter":
                self.move(kept, verb, reason=None if value is None else str(value))

    def _enter(self, thread_id: str, token: str, run: Direct) -> None:
        if (kept := self.by_key.get((run.graph, run.key))) is None:
            new = NewEntry(run.id, thread_id, run.graph, None, run.kind, run.key, 0, _NO_PAYLOAD)
            self.add(new, sys.maxsize)
            self.move(kept := self.by_id[run.id], "started")
            kept.token = token
        elif kept.token != token:
            raise EntryGone

    def close_runs(self, thread_id: str, status: str | None, checkpoint_id: str | None) -> None:
        for kept in self.by_thread[thread_id].having("started") if status in ENDED else ():
            self.move(kept, status, checkpoint_id=checkpoint_id)  # type: ignore[arg-type]

    def settle(self, thread_id: str, graph: str, status: str | None) -> None:
        schedule, is_paused = self.by_thread[thread_id], status in PAUSED
        kinds = ("answer",) if is_paused else ("answer", "run")
        waiting = [kept for kept in schedule.having("queued") if kept.entry.kind in kinds]
        schedule.next = min(waiting, key=lambda kept: kept.entry.due_at, default=None)
        schedule.wake_at = schedule.wake_at if is_paused else None
        times = [schedule.wake_at, schedule.next.entry.due_at if schedule.next else None]
        due_at = min((at for at in times if at is not None), default=None)
        is_idle = due_at is None or status in (None, "stopped")
        self._set_due(thread_id, None if is_idle or due_at is None else (graph, due_at))
        if not schedule.all and schedule.wake_at is None:
            del self.by_thread[thread_id]

    def _set_due(self, thread_id: str, due: tuple[str, float] | None) -> None:
        schedule = self.by_thread[thread_id]
        is_new, schedule.due = due != schedule.due, due
        if due is not None and is_new:
            heappush(heap := self._heaps[due[0]], (due[1], thread_id))
            if len(heap) > 2 * len(self.by_thread) + 64:
                heap[:] = {item for item in heap if self._counts(due[0], item)}
                heapify(heap)

    def _counts(self, graph: str, item: tuple[float, str]) -> bool:
        schedule = self.by_thread.get(item[1])
        return schedule is not None and schedule.due == (graph, item[0])

    def take(self, graph: str, limit: int, skip: Iterable[str]) -> list[str]:
        heap, now, unwanted = self._heaps[graph], time.time(), set(skip)
        taken: list[str] = []
        skipped = []
        while heap and heap[0][0] <= now and len(taken) < limit:
            if not self._counts(graph, item := heappop(heap)):
                continue
            if item[1] in unwanted:
                skipped.append(item)
            else:
                self._set_due(item[1], (graph, now + HOLD_SECONDS))
                taken.append(item[1])
        for item in skipped:
            heappush(heap, item)
        return taken

    def drop_spent_signals(self, thread_id: str) -> None:
        schedule, oldest = self.by_thread[thread_id], time.time() - SPENT_SIGNAL_SECONDS
        for kept in schedule.all:
            if kept.entry[1:3] == ("signal", "done") and kept.entry.created_at < oldest:
                del self.by_id[kept.entry.id]
                self.by_key.pop((kept.graph, kept.key), None)
        schedule.all = [kept for kept in schedule.all if kept.entry.id in self.by_id]

    def remove(self, thread_id: str) -> None:
        for kept in self.by_thread[thread_id].all:
            self.move(kept, "cancelled")
            del self.by_id[kept.entry.id]
            self.by_key.pop((kept.graph, kept.key), None)
        del self.by_thread[thread_id]
