"""The tables of a SQLite store, and how a file is opened, created or upgraded."""

from __future__ import annotations

import os
import sqlite3
import time

from ..._types.errors import CheckpointError
from .._queue.sql import AFTER_AN_OLDER_HOLDER, QUEUE_INDEXES
from .._sql import (
    OLDER_TOKEN,
    OUTDATED_CLIENT,
    RESTING_STATUS,
    STORE_VERSION,
    UPGRADE_STATUSES,
    announce_upgrade,
    newer_format,
)

APPLICATION_ID = int.from_bytes(b"BSPa")
_SMALLEST_DATABASE = 512
_WAL_PAGES = 300

_FORMAT_1 = (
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
)
_FORMAT_2 = (f"CREATE INDEX bsp_threads_by_status ON bsp_threads ({RESTING_STATUS}, thread)",)
_COUNTED = "{0}.state = 'queued' AND {0}.kind <> 'signal'"
_ONE_FEWER = "BEGIN UPDATE bsp_backlog SET waiting = waiting - 1 WHERE graph = OLD.graph; END"
_FORMAT_3 = (
    "DROP TABLE IF EXISTS bsp_queue",  # format 2 had one of another shape, always empty
    """CREATE TABLE bsp_queue (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, thread TEXT NOT NULL,
        graph TEXT NOT NULL, kind TEXT NOT NULL, key TEXT, state TEXT NOT NULL, token TEXT,
        created_at REAL NOT NULL, due_at REAL NOT NULL, checkpoint_id TEXT, reason TEXT,
        settings BLOB NOT NULL, data BLOB NOT NULL
    )""",
    """CREATE TABLE bsp_schedule (
        thread TEXT PRIMARY KEY, graph TEXT NOT NULL, wake_at REAL, due_at REAL, next_id TEXT,
        has_signals INTEGER NOT NULL
    ) WITHOUT ROWID""",
    *QUEUE_INDEXES,
    "CREATE TABLE bsp_backlog (graph TEXT PRIMARY KEY, waiting INTEGER NOT NULL) WITHOUT ROWID",
    f"""CREATE TRIGGER bsp_backlog_insert AFTER INSERT ON bsp_queue WHEN {_COUNTED.format("NEW")}
    BEGIN
        INSERT OR IGNORE INTO bsp_backlog VALUES (NEW.graph, 0);
        UPDATE bsp_backlog SET waiting = waiting + 1 WHERE graph = NEW.graph;
    END""",
    f"""CREATE TRIGGER bsp_backlog_update AFTER UPDATE OF state ON bsp_queue
    WHEN {_COUNTED.format("OLD")} AND NEW.state <> 'queued' {_ONE_FEWER}""",
    f"""CREATE TRIGGER bsp_backlog_delete AFTER DELETE ON bsp_queue
    WHEN {_COUNTED.format("OLD")} {_ONE_FEWER}""",
    f"PRAGMA user_version = {STORE_VERSION}",
)
# A process that had the file open would go on by the old rules. It is known by its tokens.
_FOR_OLDER_PROCESSES = (
    *(f"DROP TRIGGER IF EXISTS bsp_outdated_{name}" for name in ("insert", "update")),
    *(
        f"""CREATE TRIGGER bsp_outdated_{name} BEFORE {event} ON bsp_threads
        WHEN {OLDER_TOKEN % "NEW"} BEGIN SELECT RAISE(ABORT, '{OUTDATED_CLIENT}'); END"""
        for name, event in (("insert", "INSERT"), ("update", "UPDATE OF token"))
    ),
    f"""CREATE TRIGGER bsp_reschedule AFTER UPDATE OF status ON bsp_threads
    WHEN {OLDER_TOKEN % "OLD"} BEGIN {AFTER_AN_OLDER_HOLDER}; END""",
)
# By the version that a file has. An empty one has 0.
_UPGRADES = {
    0: _FORMAT_1 + _FORMAT_2 + _FORMAT_3,
    1: (UPGRADE_STATUSES, *_FORMAT_2, *_FORMAT_3, *_FOR_OLDER_PROCESSES),
    2: _FORMAT_3 + _FOR_OLDER_PROCESSES,
    STORE_VERSION: (),
}


def connect(path: str, timeout: float) -> sqlite3.Connection:
    """Open the store, creating or upgrading it if need be. Any other file is left as it is."""
    if os.path.isfile(path) and 0 < os.path.getsize(path) < _SMALLEST_DATABASE:
        raise _foreign(path)  # SQLite would take the shortest of these for empty, and overwrite it
    db = sqlite3.connect(path, timeout=timeout, isolation_level=None, cached_statements=512)
    try:
        version = format_of(db, path)
        _use_wal(db, timeout)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # macOS needs it to reach the disk
        db.execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
        db.execute(f"PRAGMA journal_size_limit = {2**22}")
        if version != STORE_VERSION and (not version or os.access(path, os.W_OK)):
            # One transaction. Of processes that start at once, the first does all of it.
            db.execute("BEGIN IMMEDIATE")
            for statement in _UPGRADES[version := format_of(db, path)]:
                db.execute(statement)
            db.execute("COMMIT")
            if 0 < version < STORE_VERSION:
                announce_upgrade(repr(path))
    except BaseException:
        db.close()
        raise
    return db


def format_of(db: sqlite3.Connection, path: str) -> int:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchall()[0]
    if application == version == tables == 0:
        return 0
    if application != APPLICATION_ID:
        raise _foreign(path)
    if not 0 < version <= STORE_VERSION:
        raise newer_format(repr(path), version)
    return int(version)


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
