"""Each request to a SQLite store, as statements."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from .._queue.contract import SPENT_SIGNAL_SECONDS
from .._requests import (
    ENTRY_GONE,
    HAS_SIGNALS,
    IS_CANCELLED,
    LOST,
    RELEASED,
    SIGNALLED,
    WRITTEN,
    Cancel,
    Claim,
    Load,
    Query,
    Release,
    Renew,
    Replace,
    Write,
)
from .._sql_text import THREAD_COLUMNS
from . import queue

_ROWS_AT_ONCE = 128  # within the 999 parameters that any SQLite build allows

# Named marks: Python 3.12.0 to 3.12.3 warn of numbered ones.
_LOAD = """
    WITH head AS (
        SELECT id, base_id FROM bsp_checkpoints
        WHERE thread = :thread AND ns_key = :ns_key
            AND id BETWEEN coalesce(:id, '') AND coalesce(:id, char(127))
        ORDER BY id DESC LIMIT 1
    )
    SELECT c.id, c.parent_id, c.base_id, c.data FROM head CROSS JOIN bsp_checkpoints c
    WHERE thread = :thread AND ns_key = :ns_key
        AND c.id BETWEEN min(max(head.base_id, :since), head.id) AND head.id
        AND c.base_id = head.base_id
    UNION ALL
    SELECT name, NULL, NULL, data FROM head CROSS JOIN bsp_records
    WHERE thread = :thread AND ns_key = :ns_key AND checkpoint_id = head.id
"""
_PUT_CHECKPOINTS = "INSERT OR REPLACE INTO bsp_checkpoints VALUES {}"
_FREE = "token = NULL, holder = NULL, expires_at = NULL"
_HELD = "WHERE thread = ? AND token = ?"
_HAS_SIGNALS = "(SELECT has_signals FROM bsp_schedule WHERE thread = t.thread)"
_BEFORE_CLAIM = f"""
    SELECT {THREAD_COLUMNS}, expires_at < :now, {_HAS_SIGNALS}, :known IS NOT NULL AND (
        SELECT id || lower(hex(substr(data, 1, 4))) = :known AND NOT EXISTS (
            SELECT 1 FROM bsp_records WHERE thread = :thread AND ns_key = '' AND checkpoint_id = id)
        FROM bsp_checkpoints WHERE thread = :thread AND ns_key = '' ORDER BY id DESC LIMIT 1)
    FROM bsp_threads t WHERE thread = :thread
"""


def read(db: sqlite3.Connection, request: Load | Query) -> list[Any]:
    if isinstance(request, Load):
        return db.execute(_LOAD, request._asdict()).fetchall()
    # The parameters are numbered in order of appearance, so plain marks will do.
    sql = request.sql.format(now=repr(time.time()), schema="")
    for number in range(len(request.parameters), 0, -1):
        sql = sql.replace(f"${number}", "?")
    return db.execute(sql, request.parameters).fetchall()


def _for_rows(db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement. `executemany` would wait for the GIL again after every row."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(sql.format(marks), list(chain.from_iterable(some)))


class _Held(NamedTuple):
    is_cancelled: bool
    is_scheduled: bool
    has_signals: bool
    status: str


def _held(db: sqlite3.Connection, requests: Sequence[Write | Renew | Replace]) -> dict[str, _Held]:
    """Each of the requests' threads, by its token."""
    held: dict[str, _Held] = {}
    for start in range(0, len(requests), _ROWS_AT_ONCE):
        threads = [request.thread for request in requests[start : start + _ROWS_AT_ONCE]]
        [(found,)] = db.execute(
            "SELECT group_concat(token || ' ' || cancel_requested || coalesce(has_signals, '-') "
            "|| coalesce(status, '')) FROM bsp_threads LEFT JOIN bsp_schedule USING (thread) "
            f"WHERE thread IN ({','.join('?' * len(threads))})",
            threads,
        )
        for item in found.split(",") if found else ():
            token, _, about = item.rpartition(" ")
            held[token] = _Held(about[0] == "1", about[1] != "-", about[1] == "1", about[2:])
    return held


def write(db: sqlite3.Connection, requests: Sequence[Write]) -> list[int]:
    """Several writes together, each to a different thread."""
    held, answers = _held(db, requests), {}
    writes: list[Write] = []
    unsettled: list[Write] = []
    alike: dict[tuple[str | None, str | None, bool], list[str]] = {}
    for request in requests:
        if (was := held.get(request.token)) is None:
            continue
        if request.orders and not queue.admit(db, request.thread, request.token, request.orders):
            answers[request.token] = ENTRY_GONE
            continue
        writes.append(request)
        status = "cancelled" if was.is_cancelled and request.status == "stopped" else request.status
        if request.orders or (was.is_scheduled and (status != was.status or request.is_last)):
            unsettled.append(request)
        is_free = request.is_last and not (request.orders or was.is_scheduled)
        answers[request.token] = RELEASED if is_free else SIGNALLED if was.has_signals else WRITTEN
        kind = request.graph, None if status == was.status else status, is_free
        alike.setdefault(kind, []).append(request.thread)
    for (graph, new_status, is_free), threads in alike.items():
        # Even setting a status to itself would rewrite a page of its index.
        db.execute(
            "UPDATE bsp_threads SET updated_at = ?, graph = coalesce(?, graph)"
            f"{', status = ?' if new_status else ''}{f', {_FREE}' if is_free else ''} "
            f"WHERE thread IN ({','.join('?' * len(threads))})",
            [time.time(), graph, *filter(None, [new_status]), *threads],
        )
    delete = "DELETE FROM bsp_records WHERE (thread, ns_key, checkpoint_id%s) IN "
    delete += "(SELECT * FROM (VALUES {}))"  # with a bare VALUES, SQLite scans the whole table
    for sql, part in (
        (delete % "", "settled"),
        (delete % ", record_key", "erased"),
        (_PUT_CHECKPOINTS, "checkpoints"),
        ("INSERT OR REPLACE INTO bsp_records VALUES {}", "records"),
    ):
        _for_rows(db, sql, [(w.thread, *row) for w in writes for row in getattr(w, part)])
    for request in unsettled:
        queue.obey(db, request.thread, request.token, request.orders)
        answers[request.token] = SIGNALLED if queue.settle(db, request.thread) else WRITTEN
        if request.is_last and answers[request.token] == WRITTEN:
            _release(db, Release(*request[:4], None))
            answers[request.token] = RELEASED
    return [answers.get(request.token, LOST) for request in requests]


def _claim(db: sqlite3.Connection, claim: Claim) -> tuple[bool, Any, float, bool | None, bool]:
    now = time.time()
    lease = (claim.token, claim.holder, now + claim.seconds)
    asked = {"now": now, "known": claim.known, "thread": claim.thread}
    if (found := db.execute(_BEFORE_CLAIM, asked).fetchone()) is None:
        db.execute(
            "INSERT INTO bsp_threads VALUES (?, ?, ?, ?, NULL, 0, ?, ?, ?, ?, ?)",
            (claim.thread, claim.thread_id, claim.graph, claim.owner, now, now, *lease),
        )
        return True, None, now, None, False
    *before, has_signals, is_current = found
    status, token, lapsed = before[3], before[7], before[9]
    if token not in (None, claim.replacing) and not lapsed:
        return False, before, now, None, False
    db.execute(
        "UPDATE bsp_threads SET cancel_requested = 0, token = ?, holder = ?, expires_at = ? "
        "WHERE thread = ?",
        (*lease, claim.thread),
    )
    if has_signals is not None:
        queue.close_runs(db, claim.thread, status)
    return True, before, now, has_signals, is_current


def _renew(db: sqlite3.Connection, requests: list[Renew]) -> list[Any]:
    now = time.time()
    for seconds in {request.seconds for request in requests}:
        # A lease with most of its time left is not written, so most ticks cost no fsync.
        sql = (
            f"UPDATE bsp_threads SET expires_at = {now + seconds!r} "
            f"WHERE expires_at < {now + seconds * 0.8!r} "
            "AND (thread, token) IN (SELECT * FROM (VALUES {}))"
        )
        _for_rows(db, sql, [request[:2] for request in requests if request.seconds == seconds])
    bits = {
        token: was.is_cancelled * IS_CANCELLED + was.has_signals * HAS_SIGNALS
        for token, was in _held(db, requests).items()
    }
    return [bits.get(request.token) for request in requests]


def _release(db: sqlite3.Connection, release: Release) -> None:
    status = release.status or release.restored
    sql = f"SELECT {_HAS_SIGNALS}, status FROM bsp_threads t {_HELD}"
    has_signals, was = db.execute(sql, release[:2]).fetchone() or (None, None)
    if status is None:
        db.execute(f"DELETE FROM bsp_threads {_HELD} AND status IS NULL", release[:2])
    touched = (time.time(), release.graph) if release.status else (None, None)
    db.execute(
        f"UPDATE bsp_threads SET {_FREE}, "
        "status = CASE WHEN cancel_requested AND ? = 'stopped' THEN 'cancelled' "
        "ELSE coalesce(?, status) END, "
        f"updated_at = coalesce(?, updated_at), graph = coalesce(?, graph) {_HELD}",
        (status, status, *touched, *release[:2]),
    )
    if has_signals is not None and (release.status or status not in (None, was)):
        [(status,)] = db.execute("SELECT status FROM bsp_threads WHERE thread = ?", release[:1])
        queue.close_runs(db, release.thread, status)
        queue.settle(db, release.thread)


def _cancel(db: sqlite3.Connection, cancel: Cancel) -> bool:
    sql = (
        "UPDATE bsp_threads SET cancel_requested = 1, "
        f"status = CASE status WHEN 'stopped' THEN 'cancelled' ELSE status END {_HELD}"
    )
    if is_held := db.execute(sql, cancel).rowcount > 0:
        queue.settle(db, cancel.thread)
    return is_held


def _replace(db: sqlite3.Connection, replace: Replace) -> bool:
    if replace.token not in _held(db, [replace]):
        return False
    if not replace.checkpoints:
        queue.remove_thread(db, replace.thread)
        return True
    db.execute("DELETE FROM bsp_checkpoints WHERE thread = ?", (replace.thread,))
    _for_rows(db, _PUT_CHECKPOINTS, [(replace.thread, *row) for row in replace.checkpoints])
    db.execute(
        "DELETE FROM bsp_records WHERE thread = :thread AND (ns_key, checkpoint_id) NOT IN "
        "(SELECT ns_key, id FROM bsp_checkpoints WHERE thread = :thread)",
        {"thread": replace.thread},
    )
    db.execute(
        "DELETE FROM bsp_queue "
        "WHERE thread = ? AND state = 'done' AND kind = 'signal' AND created_at < ?",
        (replace.thread, time.time() - SPENT_SIGNAL_SECONDS),
    )
    return True


CHANGES: dict[type, Any] = {
    Claim: _claim,
    list: _renew,
    Release: _release,
    Cancel: _cancel,
    Replace: _replace,
    **queue.CHANGES,
}
