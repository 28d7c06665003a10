"""Where connections come from: the saver's own, or the application's pool with a few spares.

After a failover, open connections may go silent while new ones work. Each would cost a whole
time limit to find out, so when one does, all that are idle are `distrust`ed with it. asyncpg's own
pool cannot do that without waiting for their goodbye, which is why there is a small one here.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol

import asyncpg  # type: ignore[import-untyped]

from .url import Url

_IDLE_SECONDS = 300
_SPARES, _SPARE_IDLE_SECONDS = 2, 5
_POOL_PATIENCE = 0.25
_GOODBYE_SECONDS = 1


class Connections(Protocol):
    """They belong to one event loop."""

    size: int

    def lend(self, *, at_once: bool) -> AbstractAsyncContextManager[Any]:
        """With `at_once`, open one past `size` rather than wait."""

    async def distrust(self) -> None: ...

    async def close(self) -> None: ...


class OwnConnections:
    def __init__(self, connect: Callable[[], Awaitable[Any]], size: int, idle: float) -> None:
        self.size = size
        self.lent = 0
        self._connect, self._idle_seconds = connect, idle
        self._places = asyncio.Semaphore(size)
        self._idle: dict[Any, asyncio.TimerHandle] = {}

    @property
    def count(self) -> int:
        return self.lent + len(self._idle)

    @asynccontextmanager
    async def lend(self, *, at_once: bool) -> AsyncIterator[Any]:
        if not at_once:
            await self._places.acquire()
        self.lent += 1
        connection = None
        try:
            yield (connection := self._take_idle() or await self._connect())
        finally:
            self.lent -= 1
            if connection is not None:
                self._keep(connection)
            if not at_once:
                self._places.release()

    def _take_idle(self) -> Any:
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if not connection.is_closed():
                return connection
        return None

    def _keep(self, connection: Any) -> None:
        if connection.is_closed() or self.count >= self.size:
            connection.terminate()
        else:
            loop = asyncio.get_running_loop()
            self._idle[connection] = loop.call_later(self._idle_seconds, self._drop, connection)

    def _drop(self, connection: Any) -> None:
        self._idle.pop(connection).cancel()
        connection.terminate()

    async def distrust(self) -> None:
        for connection in list(self._idle):
            self._drop(connection)

    async def close(self) -> None:
        goodbyes = [idle.close(timeout=_GOODBYE_SECONDS) for idle in iter(self._take_idle, None)]
        await asyncio.gather(*goodbyes, return_exceptions=True)


class _Connection(asyncpg.Connection):  # type: ignore[misc]
    prepared: dict[str, Any] | None = None  # None behind a pooler, which may switch sessions


async def _connect(**arguments: Any) -> Any:
    db = await asyncpg.connect(**arguments, statement_cache_size=0, connection_class=_Connection)
    try:
        # A pooler greets its clients with process ids of its own making.
        found = await db.execute(f"SELECT WHERE pg_backend_pid() = {db.get_server_pid():d}")
    except BaseException:
        db.terminate()
        raise
    db.prepared = {} if found == "SELECT 1" else None
    return db


async def fetch_prepared(db: Any, sql: str, *arguments: Any) -> Any:
    """Saves a round trip. Only for a statement that has one good plan whatever the tables hold."""
    if (prepared := getattr(db, "prepared", None)) is None:
        return await db.fetch(sql, *arguments)
    if sql not in prepared:
        prepared[sql] = await db.prepare(sql, name=f"bsp_{len(prepared)}")
    return await prepared[sql].fetch(*arguments)


def connections_to(url: Url, size: int, timeout: float) -> Connections:
    last = len(url.hosts) - 1
    limit = url.connect_timeout or max(timeout / 3 / len(url.hosts), 2)

    async def connect() -> Any:
        # asyncpg has one time limit for all hosts, so one that is silent would hide the rest.
        for skipped in range(last):
            with suppress(TimeoutError):
                share = min(limit, timeout / 3 / last)  # or a request's try would end first
                return await _connect(**url.arguments(skipped), timeout=share)
        return await _connect(**url.arguments(last), timeout=limit)

    return OwnConnections(connect, size, _IDLE_SECONDS)


class SharedConnections:
    """The application's pool. While nodes keep that busy, spares carry renewals and writes."""

    def __init__(self, pool: Any, timeout: float) -> None:
        self.size: int = pool.get_max_size()
        self._pool, self._timeout = pool, timeout
        self._spares = OwnConnections(self._connect_spare, _SPARES, _SPARE_IDLE_SECONDS)
        self._late: dict[asyncio.Future[Any], asyncio.Task[None]] = {}

    async def _connect_spare(self) -> Any:
        # asyncpg has no public way to connect as a pool does, with its settings and callbacks.
        connection = await self._pool._get_new_connection()  # noqa: SLF001
        try:
            if (set_up := self._pool._setup) is not None:  # noqa: SLF001
                await set_up(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    @asynccontextmanager
    async def lend(self, *, at_once: bool) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            asking = None
            if not self._spares.count or self._pool.get_idle_size() or self._pool.is_closing():
                # Past this wait the asking goes on, since the pool may only be slow to connect.
                await asyncio.wait([asking := self._ask_pool(stack)], timeout=_POOL_PATIENCE)
            if asking is not None and asking.done():
                connection = asking.result()
            else:
                try:
                    connection = await stack.enter_async_context(self._spares.lend(at_once=at_once))
                except asyncpg.TooManyConnectionsError:
                    connection = await asyncio.shield(asking or self._ask_pool(stack))
            yield connection

    def _ask_pool(self, stack: AsyncExitStack) -> asyncio.Future[Any]:
        asking: asyncio.Future[Any] = asyncio.ensure_future(
            self._pool.acquire(timeout=self._timeout)
        )
        stack.push_async_callback(self._give_back, asking)
        return asking

    async def _give_back(self, asking: asyncio.Future[Any]) -> None:
        async def release() -> None:
            with suppress(Exception):  # the pool drops a connection that it cannot reset
                await self._pool.release(await asking, timeout=self._timeout)

        if asking.done():
            await release()
        else:
            self._late[asking] = task = asyncio.create_task(release())
            task.add_done_callback(lambda _: self._late.pop(asking))

    async def distrust(self) -> None:
        await self._spares.distrust()
        await self._pool.expire_connections()

    async def close(self) -> None:
        for asking in self._late:
            asking.cancel()
        await asyncio.gather(*self._late.values(), self._spares.close(), return_exceptions=True)
