"""Which threads LangGraph holds, and how far each has got, without loading a checkpoint.

Its saver interface can tell neither but by decoding all that is stored, so this asks the tables.
"""

from __future__ import annotations

import asyncio
import sqlite3
from contextlib import closing
from typing import Any, NamedTuple

from .kinds import kind_of
from .theirs import SQLITE_FILE, acall, call, on_its_loop

_THREADS = "SELECT DISTINCT thread_id FROM checkpoints"
_HEADS = """
    SELECT ns, id, (
        SELECT count(*) + coalesce(sum(length({value})), 0) FROM {writes} w
        WHERE w.thread_id = {thread} AND w.checkpoint_ns = ns AND w.checkpoint_id = id
    ) AS written FROM (
        SELECT checkpoint_ns AS ns, max(checkpoint_id) AS id FROM checkpoints
        WHERE thread_id = {thread} GROUP BY checkpoint_ns
    ) heads
"""
_SQLITE_HEADS = _HEADS.format(value="value", writes="writes", thread=":thread")
_POSTGRES_HEADS = _HEADS.format(value="blob", writes="checkpoint_writes", thread="%(thread)s")
_PATHS = """
    SELECT DISTINCT task_id, task_path FROM {}
    WHERE thread_id = {} AND checkpoint_ns = {} AND checkpoint_id = {}
"""
_SQLITE_PATHS = _PATHS.format("writes", ":thread", ":ns", ":id")
_POSTGRES_PATHS = _PATHS.format("checkpoint_writes", "%(thread)s", "%(ns)s", "%(id)s")


class Head(NamedTuple):
    """A namespace's newest checkpoint."""

    id: str
    written: int  # changes as the tasks that follow it get on


async def heads_of(saver: Any, thread_id: str) -> dict[str, Head]:
    """By namespace. Empty for a thread that LangGraph never stored."""
    rows: list[Any] = []
    if (kind := kind_of(saver)) == "memory":
        held = vars(saver)  # the attributes would show our threads too
        for ns, checkpoints in list(held["storage"].get(thread_id, {}).items()):
            if newest := max(checkpoints, default=None):
                writes = held["writes"].get((thread_id, ns, newest), {}).values()
                rows.append((ns, newest, sum(1 + len(write[2][1]) for write in writes)))
    elif kind:
        query = _SQLITE_HEADS if "sqlite" in kind else _POSTGRES_HEADS
        rows = await _select(saver, query, {"thread": thread_id})
    else:
        for item in await acall(saver, "list", {"configurable": {"thread_id": thread_id}}):
            ns = item.config["configurable"]["checkpoint_ns"]
            rows.append((ns, item.checkpoint["id"], len(item.pending_writes or ())))
    return {ns: Head(newest, int(written)) for ns, newest, written in sorted(rows)}


async def task_paths(saver: Any, config: Any) -> dict[str, str]:
    """By id, for the tasks that have written after a checkpoint. Empty if the saver keeps none."""
    where = config["configurable"]
    thread, ns, id = str(where["thread_id"]), where["checkpoint_ns"], where["checkpoint_id"]
    if (kind := kind_of(saver)) == "memory":
        writes = vars(saver)["writes"].get((thread, ns, id), {})
        return {write[0]: write[3] for write in writes.values()}
    query = _SQLITE_PATHS if "sqlite" in kind else _POSTGRES_PATHS
    try:
        given = {"thread": thread, "ns": ns, "id": id}
        return dict(await _select(saver, query, given)) if kind else {}
    except sqlite3.OperationalError as error:
        if "no such column" not in str(error):
            raise
        return {}


async def thread_ids(saver: Any) -> list[str]:
    if kind_of(saver) not in ("", "memory"):
        return sorted(row[0] for row in await _select(saver, _THREADS, {}))
    items = await acall(saver, "list", None)
    return sorted({str(item.config["configurable"]["thread_id"]) for item in items})


async def _select(saver: Any, query: str, given: dict[str, str]) -> list[Any]:
    def in_postgres() -> list[Any]:
        with saver._cursor() as cursor:  # noqa: SLF001 (it alone knows lock, pool and pipeline)
            return [tuple(row.values()) for row in cursor.execute(query, given).fetchall()]

    async def in_async_postgres() -> list[Any]:
        async with saver._cursor() as cursor:  # noqa: SLF001
            await cursor.execute(query, given)
            return [tuple(row.values()) for row in await cursor.fetchall()]

    async def in_async_sqlite() -> list[Any]:
        await saver.setup()  # which opens a connection that was never awaited
        return list(map(tuple, await saver.conn.execute_fetchall(query, given)))

    kind = kind_of(saver)
    try:
        if kind == "sqlite":
            return await asyncio.to_thread(_in_sqlite, saver, query, given)
        if kind == "postgres":
            return await asyncio.to_thread(in_postgres)
        rows: list[Any] = await on_its_loop(
            saver, in_async_sqlite if "sqlite" in kind else in_async_postgres
        )
    except Exception as error:  # its tables were never made, or have been dropped
        if getattr(error, "sqlstate", None) == "42P01" or "no such table" in str(error):
            if kind == "sqlite":  # LangGraph makes them on first use, and programs query them
                await asyncio.to_thread(_set_up, saver)
            return []
        raise
    return rows


def _set_up(saver: Any) -> None:
    with saver.lock:
        call(saver, "setup")


def _in_sqlite(saver: Any, query: str, given: dict[str, str]) -> list[Any]:
    try:
        with saver.lock:
            return list(map(tuple, saver.conn.execute(query, given)))
    except sqlite3.ProgrammingError as error:
        if "same thread" not in str(error):
            raise
    if not (file := vars(saver).get(SQLITE_FILE)):
        return []  # LangGraph writes from threads of its own, so it has stored nothing there
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(query, given).fetchall()
