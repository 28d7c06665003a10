"""The tables of a SQLite store, and each request as statements on them."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ..._types.errors import CheckpointError
from .._codec.codec import FORMAT_VERSION
from .._sql import (
    THREAD_COLUMNS,
    Cancel,
    Claim,
    Load,
    Query,
    Release,
    Renew,
    Replace,
    Write,
    newer_format,
)

APPLICATION_ID = int.from_bytes(b"BSPa")
_SMALLEST_DATABASE = 512
_ROWS_AT_ONCE = 128  # within the 999 parameters that any SQLite build allows
_WAL_PAGES = 300

_SCHEMA = (
    """CREATE TABLE bsp_threads (
        thread TEXT PRIMARY KEY, thread_id TEXT NOT NULL, graph TEXT, owner TEXT, status TEXT,
        cancel_requested INTEGER NOT NULL, created_at REAL NOT NULL, updated_at REAL NOT NULL,
        token TEXT, holder TEXT, expires_at REAL
    ) WITHOUT ROWID""",
    "CREATE INDEX bsp_threads_by_owner ON bsp_threads (owner) WHERE owner IS NOT NULL",
    """CREATE TABLE bsp_checkpoints (
        thread TEXT NOT NULL, ns_key TEXT NOT NULL, id TEXT NOT NULL, ns TEXT NOT NULL,
        parent_id TEXT, base_id TEXT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (thread, ns_key, id)
    )""",
    """CREATE TABLE bsp_records (
        thread TEXT NOT NULL, ns_key TEXT NOT NULL, checkpoint_id TEXT NOT NULL,
        record_key TEXT NOT NULL, name TEXT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (thread, ns_key, checkpoint_id, record_key)
    )""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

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
        AND c.id BETWEEN min(head.base_id, head.id) AND head.id
        AND c.base_id = head.base_id
    UNION ALL
    SELECT name, NULL, NULL, data FROM head CROSS JOIN bsp_records
    WHERE thread = :thread AND ns_key = :ns_key AND checkpoint_id = head.id
"""
_PUT_CHECKPOINTS = "INSERT OR REPLACE INTO bsp_checkpoints VALUES {}"
_HELD = "WHERE thread = ? AND token = ?"


def connect(path: str, timeout: float) -> sqlite3.Connection:
    """Open the store, creating it if need be. Any other file is refused before it is changed."""
    if os.path.isfile(path) and 0 < os.path.getsize(path) < _SMALLEST_DATABASE:
        raise _foreign(path)  # SQLite would take the shortest of these for empty, and overwrite it
    db = sqlite3.connect(path, timeout=timeout, isolation_level=None, cached_statements=512)
    try:
        empty = _is_empty(db, path)
        _use_wal(db, timeout)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # macOS needs it to reach the disk
        db.execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
        db.execute(f"PRAGMA journal_size_limit = {2**22}")
        if empty:
            db.execute("BEGIN IMMEDIATE")
            for statement in _SCHEMA if _is_empty(db, path) else ():
                db.execute(statement)
            db.execute("COMMIT")
    except BaseException:
        db.close()
        raise
    return db


def _is_empty(db: sqlite3.Connection, path: str) -> bool:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchall()[0]
    if application == version == tables == 0:
        return True
    if application != APPLICATION_ID:
        raise _foreign(path)
    if version != FORMAT_VERSION:
        raise newer_format(repr(path), version)
    return False


def _foreign(path: str) -> CheckpointError:
    return CheckpointError(
        f"{path!r} holds something other than bsp_async's checkpoints, and was left as it is. "
        "Give SqliteSaver a file of its own."
    )


def _use_wal(db: sqlite3.Connection, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            # Of two processes that switch at once, one is turned away without the usual wait.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def read(db: sqlite3.Connection, request: Load | Query) -> list[Any]:
    if isinstance(request, Load):
        return db.execute(
            _LOAD, dict(zip(("thread", "ns_key", "id"), request, strict=True))
        ).fetchall()
    # The parameters are numbered in order of appearance, so plain marks will do.
    sql = request.sql.format(now=repr(time.time()))
    for number in range(len(request.parameters), 0, -1):
        sql = sql.replace(f"${number}", "?")
    return db.execute(sql, request.parameters).fetchall()


def _for_rows(db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement. `executemany` would wait for the GIL again after every row."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(sql.format(marks), list(chain.from_iterable(some)))


def _flags(db: sqlite3.Connection, requests: Sequence[Write | Renew | Replace]) -> list[Any]:
    """The cancel flag under each request's lease, or `None` where the lease is lost."""
    flags: dict[str, bool] = {}
    for start in range(0, len(requests), _ROWS_AT_ONCE):
        threads = [request.thread for request in requests[start : start + _ROWS_AT_ONCE]]
        [(found,)] = db.execute(
            "SELECT group_concat(cancel_requested || token) FROM bsp_threads "
            f"WHERE thread IN ({','.join('?' * len(threads))})",
            threads,
        )
        flags |= {item[1:]: item[0] == "1" for item in found.split(",")} if found else {}
    return [flags.get(request.token) for request in requests]


def write(db: sqlite3.Connection, requests: Sequence[Write]) -> list[bool]:
    """Several writes together, each to a different thread."""
    held = [flag is not None for flag in _flags(db, requests)]
    writes = [request for request, ok in zip(requests, held, strict=True) if ok]
    for graph in {w.graph for w in writes}:
        threads = [w.thread for w in writes if w.graph == graph]
        db.execute(
            "UPDATE bsp_threads SET updated_at = ?, graph = coalesce(?, graph), "
            "status = coalesce(status, 'stopped') "
            f"WHERE thread IN ({','.join('?' * len(threads))})",
            [time.time(), graph, *threads],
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
    return held


def _claim(db: sqlite3.Connection, claim: Claim) -> tuple[bool, Any]:
    now = time.time()
    lease = (claim.token, claim.holder, now + claim.seconds)
    sql = f"SELECT {THREAD_COLUMNS}, expires_at < ? FROM bsp_threads WHERE thread = ?"
    before = db.execute(sql, (now, claim.thread)).fetchone()
    if before is None:
        db.execute(
            "INSERT INTO bsp_threads VALUES (?, ?, ?, ?, NULL, 0, ?, ?, ?, ?, ?)",
            (claim.thread, claim.thread_id, claim.graph, claim.owner, now, now, *lease),
        )
        return True, None
    *_, token, _, lapsed = before
    if token not in (None, claim.replacing) and not lapsed:
        return False, before
    db.execute(
        "UPDATE bsp_threads SET status = CASE WHEN token IS NULL THEN status ELSE 'stopped' END, "
        "cancel_requested = 0, token = ?, holder = ?, expires_at = ? WHERE thread = ?",
        (*lease, claim.thread),
    )
    return True, before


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
    return _flags(db, requests)


def _release(db: sqlite3.Connection, release: Release) -> None:
    free = "UPDATE bsp_threads SET token = NULL, holder = NULL, expires_at = NULL"
    if release.status is None:
        db.execute(f"DELETE FROM bsp_threads {_HELD} AND status IS NULL", release[:2])
        db.execute(f"{free} {_HELD}", release[:2])
    else:
        db.execute(
            f"{free}, status = ?, updated_at = ?, graph = coalesce(?, graph) {_HELD}",
            (release.status, time.time(), release.graph, *release[:2]),
        )


def _cancel(db: sqlite3.Connection, cancel: Cancel) -> bool:
    return db.execute(f"UPDATE bsp_threads SET cancel_requested = 1 {_HELD}", cancel).rowcount > 0


def _replace(db: sqlite3.Connection, replace: Replace) -> bool:
    if _flags(db, [replace]) == [None]:
        return False
    db.execute("DELETE FROM bsp_checkpoints WHERE thread = ?", (replace.thread,))
    _for_rows(db, _PUT_CHECKPOINTS, [(replace.thread, *row) for row in replace.checkpoints])
    db.execute(
        "DELETE FROM bsp_records WHERE thread = :thread AND (ns_key, checkpoint_id) NOT IN "
        "(SELECT ns_key, id FROM bsp_checkpoints WHERE thread = :thread)",
        {"thread": replace.thread},
    )
    if not replace.checkpoints:
        db.execute("DELETE FROM bsp_threads WHERE thread = ?", (replace.thread,))
    return True


CHANGES: dict[type, Any] = {
    Claim: _claim,
    list: _renew,
    Release: _release,
    Cancel: _cancel,
    Replace: _replace,
}
