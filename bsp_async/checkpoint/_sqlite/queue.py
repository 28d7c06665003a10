"""The queue's part of each request to a SQLite store, by the rules in `_queue/contract.py`."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from .._queue.contract import ENDED, PAUSED
from .._queue.sql import ADDED_LATER, INDEXED_NAME
from .._requests import Add, End, Expire, Take

_FIRST = """SELECT * FROM (
    SELECT due_at, seq, id FROM bsp_queue WHERE thread = :thread AND state = 'queued'
    AND kind = '%s' ORDER BY due_at, seq LIMIT 1)"""
_NEXT_ANSWER = _FIRST % "answer"
_NEXT = f"{_NEXT_ANSWER} UNION ALL {_FIRST % 'run'} ORDER BY 1, 2 LIMIT 1"
_STANDING = """
    SELECT graph, coalesce(status, 'stopped'),
        (SELECT wake_at FROM bsp_schedule WHERE thread = t.thread),
        EXISTS (SELECT 1 FROM bsp_queue WHERE thread = t.thread AND state IN ('queued', 'started')),
        EXISTS (
            SELECT 1 FROM bsp_queue WHERE thread = t.thread AND state = 'queued' AND kind = 'signal'
        )
    FROM bsp_threads t WHERE thread = ?"""
_ADDED_LATER = ADDED_LATER.format(thread="?", now="?")
_QUEUED = "FROM bsp_queue WHERE thread = ? AND state = 'queued'"
_STARTED = "WHERE thread = :thread AND state = 'started'"
_OPEN = "WHERE id = :id AND state IN ('queued', 'started')"
_ENTER = """
    INSERT OR IGNORE INTO bsp_queue
        (id, thread, graph, kind, key, token, created_at, due_at, state, settings, data)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'started', x'', x'')"""
_ENTERED = "SELECT 1 FROM bsp_queue WHERE id = ? AND token = ?"
_ORDERS = {
    "start": f"UPDATE bsp_queue SET state = 'started', token = :token, data = x'' {_OPEN}",
    "supersede": f"UPDATE bsp_queue SET state = 'cancelled' {_STARTED} AND token <> :token",
    "wake": "INSERT OR REPLACE INTO bsp_schedule VALUES (:thread, '', :value, NULL, NULL, 0)",
    "explain": f"UPDATE bsp_queue SET reason = :value {_STARTED}",
    "done": f"UPDATE bsp_queue SET state = 'done', data = x'' {_OPEN}",
    "failed": f"UPDATE bsp_queue SET state = 'failed', reason = :value {_OPEN}",
}


def settle(db: sqlite3.Connection, thread: str) -> bool:
    """Work out the thread's row in the schedule, and say whether it has signals."""
    graph, status, wake_at, is_open, has_signals = db.execute(_STANDING, (thread,)).fetchone()
    wake_at = wake_at if status in PAUSED else None
    if wake_at is None and not is_open:
        db.execute("DELETE FROM bsp_schedule WHERE thread = ?", (thread,))
        return False
    due_at = next_id = None
    if status != "stopped":
        first = db.execute(_NEXT_ANSWER if status in PAUSED else _NEXT, {"thread": thread})
        ready_at, _, next_id = first.fetchone() or (None, None, None)
        due_at = min((at for at in (wake_at, ready_at) if at is not None), default=None)
    row = thread, (graph or "")[:INDEXED_NAME], wake_at, due_at, next_id, has_signals
    db.execute("INSERT OR REPLACE INTO bsp_schedule VALUES (?, ?, ?, ?, ?, ?)", row)
    return bool(has_signals)


def close_runs(db: sqlite3.Connection, thread: str, status: str | None) -> None:
    if status in ENDED:
        db.execute(
            "UPDATE bsp_queue SET state = :status, checkpoint_id = (SELECT max(id) FROM "
            f"bsp_checkpoints WHERE thread = :thread AND ns_key = '') {_STARTED}",
            {"thread": thread, "status": status},
        )


def admit(db: sqlite3.Connection, thread: str, token: str, orders: Sequence[Any]) -> bool:
    """Whether the write may go ahead. A key is taken here, before the batch's next write asks."""
    sql = "SELECT 1 FROM bsp_queue WHERE id = ? AND (state = 'queued' OR token = ?)"
    for verb, id, value in orders:
        if verb == "enter":
            db.execute(_ENTER, (id, thread, *value, token, now := time.time(), now))
            if not db.execute(_ENTERED, (id, token)).fetchone():
                return False
        elif verb == "start" and not db.execute(sql, (id, token)).fetchone():
            return False
    return True


def obey(db: sqlite3.Connection, thread: str, token: str, orders: Sequence[Any]) -> None:
    for verb, id, value in orders:
        if verb != "enter":
            db.execute(_ORDERS[verb], {"thread": thread, "token": token, "id": id, "value": value})


def remove_thread(db: sqlite3.Connection, thread: str) -> None:
    for table in ("checkpoints", "records", "queue", "schedule", "threads"):
        db.execute(f"DELETE FROM bsp_{table} WHERE thread = ?", (thread,))


def _add(db: sqlite3.Connection, add: Add) -> tuple[str, None]:
    sql = "SELECT 1 FROM bsp_queue WHERE id = ? OR (graph = ? AND key = ?)"
    if db.execute(sql, (add.id, add.graph_key, add.key)).fetchone():
        return "repeated", None
    sql = "SELECT graph, owner FROM bsp_threads WHERE thread = ?"
    graph, owner = db.execute(sql, (add.thread,)).fetchone() or (add.graph, add.owner)
    if graph not in (None, add.graph) or add.owner not in (None, owner):
        return "foreign", None
    if _waiting(db, add) >= add.most:
        return "full", None
    now = time.time()
    db.execute(
        "INSERT OR IGNORE INTO bsp_threads "
        "VALUES (?, ?, ?, ?, 'queued', 0, ?, ?, NULL, NULL, NULL)",
        (add.thread, add.thread_id, add.graph, add.owner, now, now),
    )
    db.execute(
        "UPDATE bsp_threads SET status = coalesce(status, 'queued'), graph = ? "
        "WHERE thread = ? AND (status IS NULL OR graph IS NULL)",
        (add.graph, add.thread),
    )
    [(last,)] = db.execute(_ADDED_LATER, (add.thread, now))
    now = max(now, last or now)
    db.execute(
        "INSERT INTO bsp_queue (id, thread, graph, kind, key, state, created_at, due_at, settings, "
        "data) VALUES (?, ?, ?, ?, ?, 'queued', ?, ?, ?, ?)",
        (add.id, add.thread, add.graph_key, add.kind, add.key, now, now + add.delay,
         *(part[0] for part in add.payload)),
    )  # fmt: skip
    settle(db, add.thread)
    return "added", None


def _waiting(db: sqlite3.Connection, add: Add) -> int:
    if add.kind == "signal":
        [(count,)] = db.execute(f"SELECT count(*) {_QUEUED} AND kind = 'signal'", (add.thread,))
    else:
        sql = "SELECT total(waiting) FROM bsp_backlog WHERE graph = ?"
        [(count,)] = db.execute(sql, (add.graph_key,))
    return int(count)


def _take(db: sqlite3.Connection, take: Take) -> list[str]:
    now, skip = time.time(), set(take.skip)
    sql = "SELECT thread FROM bsp_schedule WHERE graph = ? AND due_at <= ? ORDER BY due_at LIMIT ?"
    due = [row[0] for row in db.execute(sql, (take.graph, now, take.limit + len(skip)))]
    taken = [thread for thread in due if thread not in skip][: take.limit]
    sql = f"UPDATE bsp_schedule SET due_at = ? WHERE thread IN ({','.join('?' * len(taken))})"
    db.execute(sql, (now + take.seconds, *taken))
    return taken


def _end(db: sqlite3.Connection, end: End) -> bool:
    sql = "UPDATE bsp_queue SET state = ?, reason = ? WHERE id = ? AND state = 'queued'"
    if not db.execute(sql, (end.state, end.reason, end.id)).rowcount:
        return False
    db.execute(
        "UPDATE bsp_threads SET status = ?, updated_at = ? "
        f"WHERE thread = ? AND status = 'queued' AND NOT EXISTS (SELECT 1 {_QUEUED})",
        (end.state, time.time(), end.thread, end.thread),
    )
    settle(db, end.thread)
    return True


def _expire(db: sqlite3.Connection, expire: Expire) -> bool:
    sql = "SELECT 1 FROM bsp_threads WHERE thread = ? AND token = ? "
    sql += f"AND NOT EXISTS (SELECT 1 {_QUEUED})"
    if is_free := db.execute(sql, (*expire, expire.thread)).fetchone() is not None:
        remove_thread(db, expire.thread)
    return is_free


CHANGES: dict[type, Any] = {Add: _add, Take: _take, End: _end, Expire: _expire}
