"""Which of LangGraph's savers ours can stand in for.

Ours writes rows of its own, so nothing that a saver does to data on its way in or out would happen.
A saver on disk that could hold such a promise is refused. One in memory gets a warning.
"""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

# By name, since importing one would load its driver.
_KINDS = {
    ("langgraph.checkpoint.memory", "InMemorySaver"): "memory",
    ("langgraph.checkpoint.sqlite", "SqliteSaver"): "sqlite",
    ("langgraph.checkpoint.sqlite.aio", "AsyncSqliteSaver"): "async sqlite",
    ("langgraph.checkpoint.postgres", "PostgresSaver"): "postgres",
    ("langgraph.checkpoint.postgres.aio", "AsyncPostgresSaver"): "async postgres",
}
_DATA_PATH = frozenset({
    "get_tuple", "aget_tuple", "list", "alist", "put", "aput", "put_writes", "aput_writes",
    "cursor", "_cursor", "_load_checkpoint_tuple", "_load_blobs", "_dump_blobs", "_load_writes",
    "_dump_writes", "SELECT_SQL", "UPSERT_CHECKPOINTS_SQL", "UPSERT_CHECKPOINT_BLOBS_SQL",
    "UPSERT_CHECKPOINT_WRITES_SQL", "INSERT_CHECKPOINT_WRITES_SQL",
})  # fmt: skip


def own_kind(cls: type) -> str | None:
    return _KINDS.get((cls.__module__, cls.__qualname__))


def kind_of(saver: object) -> str:
    """Empty for any saver that is not one of the five, or a subclass of one."""
    return next(filter(None, map(own_kind, type(saver).__mro__)), "")


def refusal(saver: Any) -> str | None:
    """Why ours cannot stand in for this saver, and what to do."""
    if not (kind := kind_of(saver)):
        return (
            "one writer per thread needs a conditional write, which LangGraph's saver interface "
            "lacks. Use its InMemorySaver, SqliteSaver, PostgresSaver or their async twins."
        )
    if kind == "memory":  # see `unheeded`
        return None
    if names := _overridden(saver):
        return (
            f"it overrides {', '.join(sorted(names))}, which bsp_async would never call. Use "
            "LangGraph's class as it is, or subclass one of the savers in bsp_async.checkpoint."
        )
    serde = saver.serde
    if type(serde) is not JsonPlusSerializer or getattr(serde, "_custom_unpack_ext_hook", False):
        return (
            f"bsp_async writes a format of its own, so what this {type(serde).__name__} does, such "
            "as encrypting, would not be done. Leave serde= out, and encrypt the disk if need be."
        )
    if kind == "sqlite" and not isinstance(saver.conn, sqlite3.Connection):
        return (
            "its connection is not from the sqlite3 module, and a plain file beside it would be "
            "neither encrypted nor replicated. Use sqlite3.connect()."
        )
    if kind.endswith("postgres") and _makes_own_credentials(saver.conn):
        return (
            "its pool works out how to connect each time, and the connections that bsp_async opens "
            "would fail once a password expired. Give the pool a fixed conninfo."
        )
    return None


def unheeded(saver: Any) -> str | None:
    """What a saver in memory has that does nothing here. Mostly that is a test's own checks."""
    if kind_of(saver) != "memory":
        return None
    parts = sorted(_overridden(saver))
    parts += [] if type(vars(saver)["storage"]) is defaultdict else ["factory"]
    parts += [] if type(saver.serde) is JsonPlusSerializer else ["serde"]
    return ", ".join(parts) or None


def _overridden(saver: Any) -> set[str]:
    added = [cls for cls in type(saver).__mro__ if not cls.__module__.startswith("langgraph.")]
    return {name for owner in (saver, *added) for name in _DATA_PATH & vars(owner).keys()}


def _makes_own_credentials(pool: Any) -> bool:
    classes = getattr(pool, "connection_class", object).__mro__
    return any(callable(getattr(pool, name, None)) for name in ("conninfo", "kwargs")) or any(
        "connect" in vars(cls) and cls.__module__.partition(".")[0] != "psycopg" for cls in classes
    )
