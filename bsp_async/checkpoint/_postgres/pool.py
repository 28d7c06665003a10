"""Connections to Postgres: first-use set-up, retries, and errors in the user's terms."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import asyncpg  # type: ignore[import-untyped]

from ..._types.errors import CheckpointError
from .._codec.codec import FORMAT_VERSION
from .._sql import newer_format
from .schema import CREATE

T = TypeVar("T")

# Connection faults, conflicts, shutdowns, too many clients, and a primary that became a standby.
_PASSING = ("08", "40", "57", "53300", "25006")
_FIRST_CONTACT = 2.0  # a server never yet reached is more likely a wrong address than a restart
_ADVICE = {
    "53100": "Its disk is full. Free some space and continue the thread.",
    "42501": "The role needs CREATE on the schema for the first use, and then the bsp_ tables.",
    "26000": "Behind pgbouncer, create the pool with statement_cache_size=0, or pass a DSN.",
    "42P05": "Behind pgbouncer, create the pool with statement_cache_size=0, or pass a DSN.",
    "3D000": "Create the database, or correct the DSN.",
    "28P01": "Check the user and the password in the DSN.",
}


class Unreachable(CheckpointError):
    """The fault lies with the store as a whole, and not with one request."""


def _is_passing(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return str(error.sqlstate).startswith(_PASSING)
    if isinstance(error, asyncpg.InterfaceError):
        return "pool is clos" not in str(error) and not isinstance(error, ValueError)
    return isinstance(error, OSError | asyncpg.InternalClientError)


async def _keep_session(connection: Any) -> None:
    """Nothing is set in a session, so asyncpg need not spend a round trip resetting it."""


class Database:
    """Belongs to one event loop."""

    def __init__(self, source: Any, size: int, timeout: float) -> None:
        self._dsn = source if isinstance(source, str) else None
        self._pool = None if self._dsn is not None else source
        self.size, self.timeout = size, timeout
        self._ready = False
        self._opening = asyncio.Lock()

    async def run(self, work: Callable[[Any], Awaitable[T]], asked: float) -> T:
        """Call `work(connection)`, and again after a passing fault until the time is up."""
        deadline = asked + self.timeout
        # The first try is cut short, to leave time for another if its connection has gone silent.
        limit, pause = self.timeout / 3, 0.02
        while True:
            try:
                async with asyncio.timeout(limit):
                    return await self._attempt(work)
            except CheckpointError:
                raise
            except Exception as error:
                if not _is_passing(error):
                    advice = _ADVICE.get(getattr(error, "sqlstate", ""), "")
                    # Only the first line: the detail may quote saved values.
                    reason = str(error).partition("\n")[0].rstrip(".")
                    kind = CheckpointError if self._ready else Unreachable
                    raise kind(f"Postgres cannot be used: {reason}. {advice}".strip()) from error
                left = deadline - time.monotonic()
                refused = isinstance(error, OSError) and not isinstance(error, TimeoutError)
                if left <= pause or (
                    refused and not self._ready and self.timeout - left > _FIRST_CONTACT
                ):
                    raise Unreachable(
                        f"Postgres is out of reach ({str(error) or 'no answer'}). Check the server "
                        "and the DSN, then continue the thread. To wait longer for a restart, "
                        "raise the saver's timeout."
                    ) from error
            await asyncio.sleep(pause)
            limit, pause = max(left - pause, self.timeout / 3), min(pause * 2, 0.25)

    async def _attempt(self, work: Callable[[Any], Awaitable[T]]) -> T:
        if not self._ready:
            async with self._opening:
                if self._pool is None:
                    self._pool = await asyncpg.create_pool(
                        self._dsn,
                        min_size=0,
                        max_size=self.size,
                        statement_cache_size=0,  # a pooler may switch sessions between statements
                        reset=_keep_session,
                    )
                if not self._ready:
                    await self._borrow(_set_up)
                    self._ready = True
        return await self._borrow(work)

    async def _borrow(self, work: Callable[[Any], Awaitable[T]]) -> T:
        pool: Any = self._pool
        connection = await pool.acquire()
        try:
            return await work(connection)
        except BaseException as error:
            if not isinstance(error, Exception) or _is_passing(error):
                with suppress(asyncpg.InterfaceError):  # the pool has already taken it back
                    connection.terminate()
            raise
        finally:
            with suppress(Exception):  # the pool drops a connection that it cannot reset
                await pool.release(connection)

    async def close(self) -> None:
        if self._dsn is not None and self._pool is not None:
            try:
                await asyncio.wait_for(self._pool.close(), 1)
            except Exception:
                self._pool.terminate()


async def _set_up(connection: Any) -> None:
    # Looking first lets a role with no right to create use tables that another role made.
    if await connection.fetchval("SELECT to_regclass('bsp_format') IS NULL"):
        # Processes that start at once queue on a lock, and all but the first find the tables there.
        with suppress(asyncpg.DuplicateTableError, asyncpg.DuplicateFunctionError):
            await connection.execute(CREATE)
    try:
        version = await connection.fetchval("SELECT max(version) FROM bsp_format")
    except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
        raise Unreachable(
            "This schema has tables or functions named bsp_* that bsp_async did not make. They "
            "were left as they are. Use another database, or another schema in the search_path."
        ) from None
    if version != FORMAT_VERSION:
        raise Unreachable(str(newer_format("This database", version)))
