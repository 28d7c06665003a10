"""The queue of a SQL store: its requests, and the queries that SQLite and Postgres share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from .._requests import Add, End, Expire, Query, Take
from .._rows import ThreadRow
from .._sql_text import THREAD_COLUMNS, escape, key_of, optional, thread_row, unescape
from .contract import HOLD_SECONDS, Due, Entry, Kind, NewEntry, Payload, State, Verdict

INDEXED_NAME = 200  # characters of a graph's name, in the schedule
QUEUE_INDEXES = (
    "CREATE INDEX bsp_queue_by_thread ON bsp_queue (thread, state, kind, due_at, seq)",
    "CREATE UNIQUE INDEX bsp_queue_by_key ON bsp_queue (graph, key) WHERE key IS NOT NULL",
    "CREATE INDEX bsp_schedule_by_time ON bsp_schedule (graph, due_at) WHERE due_at IS NOT NULL",
)
# Should the clock go back, a new entry must still come after those before it.
ADDED_LATER = """
    SELECT max(created_at) FROM bsp_queue
    WHERE thread = {thread} AND state = 'queued' AND kind IN ('run', 'answer') AND due_at > {now}"""
# For a trigger. An older process finishes the run that it has, but knows nothing of the schedule.
AFTER_AN_OLDER_HOLDER = """
    UPDATE bsp_schedule SET (due_at, next_id) = (
        SELECT due_at, id FROM bsp_queue
        WHERE thread = NEW.thread AND state = 'queued' AND NEW.status <> 'stopped'
            AND (kind = 'answer' OR kind = 'run' AND NEW.status <> 'interrupted')
        ORDER BY due_at, seq LIMIT 1)
    WHERE thread = NEW.thread"""

_THREAD = ", ".join(f"t.{name}" for name in THREAD_COLUMNS.split(", ")) + ", t.expires_at < {now}"
_ENTRY = ", ".join(f"q.{name}" for name in Entry._fields)
_SPLIT = len(ThreadRow._fields)

# With an order and no filter on the time, every plan reads just the index's first entry.
_IS_DUE = """
    SELECT due_at <= {now} FROM {schema}bsp_schedule WHERE graph = $1 AND due_at IS NOT NULL
    ORDER BY due_at LIMIT 1"""
_TAKEN = f"""
    SELECT {_THREAD}, {_ENTRY}, q.data, coalesce(q.settings, (
        SELECT settings FROM {{schema}}bsp_queue WHERE thread = t.thread AND state = 'started'
        ORDER BY seq LIMIT 1))
    FROM {{schema}}bsp_threads t JOIN {{schema}}bsp_schedule s ON s.thread = t.thread
    LEFT JOIN {{schema}}bsp_queue q ON q.id = s.next_id AND q.due_at <= {{now}}
    WHERE t.graph = $1 AND t.thread IN (%s) ORDER BY coalesce(q.due_at, s.wake_at)"""
_FIND = f"""
    SELECT {_THREAD}, {_ENTRY} FROM {{schema}}bsp_queue q
    JOIN {{schema}}bsp_threads t ON t.thread = q.thread WHERE q.graph = $1 AND q.%s = $2"""
_ENTRIES = f"""
    SELECT {_ENTRY}, settings, data FROM {{schema}}bsp_queue q
    WHERE thread = $1 AND state IN (%s) AND kind IN (%s) ORDER BY seq"""
_FINISHED = f"""
    SELECT {_THREAD} FROM {{schema}}bsp_threads t
    WHERE coalesce(status, 'stopped') = '%s' AND thread > $1 AND graph = $2
        AND {{now}} - updated_at BETWEEN $3 AND $4 AND NOT EXISTS (
            SELECT 1 FROM {{schema}}bsp_queue WHERE thread = t.thread AND state = 'queued') %s
    ORDER BY thread LIMIT %d"""
_HAS_MORE = """AND EXISTS (
    SELECT 1 FROM {schema}bsp_checkpoints WHERE thread = t.thread AND ns_key = ''
    LIMIT 1 OFFSET %d)"""


def _entry(columns: Sequence[Any]) -> Entry:
    entry = Entry(*columns[: len(Entry._fields)])
    return entry._replace(reason=unescape(entry.reason)) if entry.reason else entry


def _literals(words: Sequence[str]) -> str:
    return ", ".join(f"'{word}'" for word in words)


class SqlQueue:
    def __init__(
        self,
        change: Callable[[Any], Awaitable[Any]],
        read: Callable[[Query], Awaitable[Sequence[Sequence[Any]]]],
        note_signal: Callable[[str], None],
        room_until: dict[tuple[str, int], int],
    ) -> None:
        self._change, self._read, self._note_signal = change, read, note_signal
        self._room_until = room_until  # by graph and bound. See `Add`.
        self._is_busy = False  # the last `take` found work

    async def add(self, entry: NewEntry, most: int) -> Verdict:
        request = Add(
            *(key_of(entry.thread_id), entry.id, escape(entry.thread_id), escape(entry.graph)),
            *(key_of(entry.graph), optional(entry.owner), entry.kind),
            None if entry.key is None else key_of(entry.key),
            *(entry.delay, most, self._room_until.get((entry.graph, most), 0)),
            [(entry.payload.settings,), (entry.payload.data,)],
        )
        answer: tuple[Verdict | None, int | None] = await self._change(request)
        if answer[0] is None:
            answer = await self._change(request._replace(room_until=0))
        verdict, room_until = answer
        assert verdict is not None
        if room_until is not None:
            self._room_until[entry.graph, most] = room_until
        if entry.kind == "signal":
            self._note_signal(entry.thread_id)
        return verdict

    async def take(self, graph: str, limit: int, skip: Sequence[str]) -> list[Due]:
        name = escape(graph)[:INDEXED_NAME]
        # An idle worker only reads, so it takes no lock and writes no log.
        if not (self._is_busy or any(row[0] for row in await self._read(Query(_IS_DUE, [name])))):
            return []
        # Named to sort last, so that its batch waits for no lock while it holds these.
        take = Take(f"\x7f{name}", name, limit, HOLD_SECONDS, list(map(key_of, skip)))
        keys = await self._change(take)
        self._is_busy = bool(keys)
        if not keys:
            return []
        marks = ", ".join(f"${number + 2}" for number in range(len(keys)))
        return [
            Due(
                thread_row(row[:_SPLIT]),
                _entry(row[_SPLIT:]) if row[_SPLIT] else None,
                Payload(row[-1] or b"", row[-2] or b""),
            )
            for row in await self._read(Query(_TAKEN % marks, [escape(graph), *keys]))
        ]

    async def end(self, thread_id: str, id: str, state: State, reason: str | None) -> bool:
        return bool(await self._change(End(key_of(thread_id), id, state, optional(reason))))

    async def find(
        self, graph: str, *, id: str | None = None, key: str | None = None
    ) -> tuple[Entry, ThreadRow] | None:
        sql, wanted = (_FIND % "id", id) if key is None else (_FIND % "key", key)
        for row in await self._read(Query(sql, [key_of(graph), key_of(wanted or "")])):
            return _entry(row[_SPLIT:]), thread_row(row[:_SPLIT])
        return None

    async def entries(
        self, thread_id: str, kinds: Sequence[Kind], states: Sequence[State]
    ) -> list[tuple[Entry, Payload]]:
        sql = _ENTRIES % (_literals(states), _literals(kinds))
        rows = await self._read(Query(sql, [key_of(thread_id)]))
        return [(_entry(row), Payload(row[-2], row[-1])) for row in rows]

    async def finished(
        self, graph: str, *, idle: tuple[float, float], keep: int, after: str, limit: int
    ) -> list[ThreadRow]:
        found: list[ThreadRow] = []
        for status in ("done", "cancelled"):  # apart, so that the index gives each in order
            sql = _FINISHED % (status, _HAS_MORE % keep if keep else "", limit)
            query = Query(sql, [key_of(after), escape(graph), *idle])
            found += map(thread_row, await self._read(query))
        return sorted(found, key=lambda row: key_of(row.thread_id))[:limit]

    async def expire(self, thread_id: str, token: str) -> bool:
        return bool(await self._change(Expire(key_of(thread_id), token)))
