"""Looks into a store of any format up to ours, and neither creates nor upgrades it.

The release that is still running would be locked out of an upgraded store. So this sends only
SELECTs, of the columns that every format has. It serves one event loop.
"""

from __future__ import annotations

import os
import sqlite3
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._types.errors import CheckpointError
from ._postgres.saver import require_asyncpg
from ._requests import Change, Load, Query, Renew
from ._sql import SqlSaver
from ._sql_text import unescape

_PAGE = 500
_FIRST_WITH_QUEUE = 3
_LOAD = """
    WITH head AS (
        SELECT thread, ns_key, id, base_id FROM {schema}bsp_checkpoints
        WHERE thread = $1 AND ns_key = $2 AND id BETWEEN $3 AND $4 ORDER BY id DESC LIMIT 1
    )
    SELECT c.id, c.parent_id, c.base_id, c.data FROM head CROSS JOIN {schema}bsp_checkpoints c
    WHERE c.thread = head.thread AND c.ns_key = head.ns_key AND c.base_id = head.base_id
        AND c.id BETWEEN head.base_id AND head.id
    UNION ALL
    SELECT r.name, NULL, NULL, r.data FROM head CROSS JOIN {schema}bsp_records r
    WHERE r.thread = head.thread AND r.ns_key = head.ns_key AND r.checkpoint_id = head.id
"""
_FORMAT = "SELECT max(version) FROM {schema}bsp_format"
_THREADS = (
    "SELECT thread, thread_id, graph FROM {schema}bsp_threads WHERE thread > $1 "
    f"ORDER BY thread LIMIT {_PAGE}"
)


class Listed(NamedTuple):
    thread_id: str
    graph: str | None


class ReadOnlySaver(SqlSaver):
    @abstractmethod
    async def _select(self, query: Query) -> Sequence[Sequence[Any]]: ...

    @abstractmethod
    async def _format(self) -> int:
        """Once it has been read from."""

    async def has_queue(self) -> bool:
        return await self._format() >= _FIRST_WITH_QUEUE

    async def _read(self, request: Load | Query) -> Sequence[Sequence[Any]]:
        if isinstance(request, Load):
            ids = (request.id, request.id) if request.id else ("", "\x7f")
            request = Query(_LOAD, (request.thread, request.ns_key, *ids))
        return await self._select(request)

    async def _change(self, request: Change) -> Any:
        raise CheckpointError("This store was opened only to be read.")

    async def _renew(self, requests: list[Renew]) -> list[Any]:
        raise CheckpointError("This store was opened only to be read.")

    async def every_thread(self) -> AsyncIterator[Listed]:
        after = ""
        while page := await self._select(Query(_THREADS, [after])):
            for _, thread_id, graph in page:
                yield Listed(unescape(thread_id), graph and unescape(graph))
            after = page[-1][0]


class ReadOnlySqlite(ReadOnlySaver):
    def __init__(self, path: str, *, types: Iterable[Any] = ()) -> None:
        super().__init__(types=types)
        self._path = os.path.abspath(os.path.expanduser(path))
        self._db: sqlite3.Connection | None = None
        self._version = 0

    async def _format(self) -> int:
        return self._version

    async def _select(self, query: Query) -> Sequence[Sequence[Any]]:
        from ._sqlite import schema, statements

        try:
            if self._db is None:
                # To open it read-only would leave a WAL behind, and otherwise would fold one in.
                mode = "ro" if os.path.exists(f"{self._path}-wal") else "rw"
                self._db = sqlite3.connect(f"{Path(self._path).as_uri()}?mode={mode}", uri=True)
                self._db.execute("PRAGMA query_only = ON")
                self._version = schema.format_of(self._db, self._path)
            return statements.read(self._db, query) if self._version else []
        except sqlite3.Error as error:
            raise CheckpointError(f"SQLite cannot read {self._path!r}: {error}.") from error

    async def aclose(self) -> None:
        await super().aclose()
        db, self._db = self._db, None
        if db is not None:
            db.close()


class ReadOnlyPostgres(ReadOnlySaver):
    def __init__(self, url: str, *, types: Iterable[Any] = (), timeout: float = 10) -> None:
        require_asyncpg()
        from ._postgres.connections import connections_to
        from ._postgres.database import Database
        from ._postgres.setup import find_store
        from ._postgres.url import Url

        super().__init__(types=types)
        source = Url(url)
        self._database = Database(
            connections_to(source, 1, timeout),
            timeout,
            source.schema,
            may_hide_password=source.may_hide_password,
            open_store=find_store,
        )
        self._version = 0

    async def _format(self) -> int:
        if not self._version:
            [(self._version,)] = await self._select(Query(_FORMAT, []))
        return self._version

    async def _select(self, query: Query) -> Sequence[Sequence[Any]]:
        from ._postgres.queue_functions import NOW

        async def fetch(db: Any) -> Any:
            sql = query.sql.format(now=NOW, schema=f"{self._database.home}.")
            return await db.fetch(sql, *query.parameters)

        rows: list[Any] = await self._database.run(fetch, time.monotonic())
        return rows

    async def aclose(self) -> None:
        await super().aclose()
        await self._database.connections.close()
