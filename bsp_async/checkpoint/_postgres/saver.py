"""The saver for many replicas."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._aio.portal import new_loop
from ..._types.errors import ArgumentTypeError, CheckpointError, InvalidArgumentError, needs_extra
from .._arguments import check_count, check_seconds, check_text
from .._base import CACHE_BYTES
from .._jobs import off_loop
from .._requests import Change, Load, Query, Renew
from .._sql import SqlSaver
from .url import Url

if TYPE_CHECKING:
    import asyncpg  # type: ignore[import-untyped]

    from .lanes import Lanes

_EXIT_WAIT = 2.0
_LOOP_WAIT = 5.0


class _Settings(NamedTuple):
    source: Any  # a `Url`, or the application's pool
    size: int
    timeout: float
    schema: str | None

    def new_lanes(self, loop: asyncio.AbstractEventLoop) -> Lanes:
        from .connections import SharedConnections, connections_to
        from .database import Database
        from .lanes import Lanes
        from .sender import Sender

        source, size, timeout, schema = self
        is_url = isinstance(source, Url)
        connections = (
            connections_to(source, size, timeout) if is_url else SharedConnections(source, timeout)
        )
        may_hide_password = is_url and source.may_hide_password
        database = Database(connections, timeout, schema, may_hide_password=may_hide_password)
        return Lanes(Sender(database), loop)


class _OwnPool:
    """A pool on a loop and a thread of its own, which start with the first request.

    Not an anyio portal: leaving one joins its thread with no time limit, and `stop` must neither
    hold up the exit nor join itself when the collector calls it on that very thread.
    """

    def __init__(self, settings: _Settings) -> None:
        self._settings = settings
        self._lock = threading.RLock()
        self._running: tuple[Lanes, threading.Thread] | None = None

    async def request(self, request: Any) -> Any:
        with self._lock:
            if self._running is None:
                lanes = self._settings.new_lanes(new_loop())
                thread = threading.Thread(
                    target=self._serve, args=(lanes,), name="bsp-postgres", daemon=True
                )
                thread.start()
                self._running = lanes, thread
            future = self._running[0].submit(request)
        return await future

    @staticmethod
    def _serve(lanes: Lanes) -> None:
        try:
            lanes.loop.run_forever()
            lanes.loop.run_until_complete(lanes.drain())
        finally:
            lanes.loop.close()

    def stop(self, wait: float | None) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running is not None:
            lanes, thread = running
            lanes.loop.call_soon_threadsafe(lanes.loop.stop)
            if thread is not threading.current_thread():
                thread.join(wait)

    async def close(self) -> None:
        await off_loop(self.stop, None)


class _GivenPool:
    """The application's pool. It works only on its own loop, so requests are sent there."""

    def __init__(self, settings: _Settings) -> None:
        loop = settings.source._loop  # noqa: SLF001 (asyncpg has no public way to ask)
        self._lanes = settings.new_lanes(loop)
        self._wait = min(settings.timeout, _LOOP_WAIT)

    async def request(self, request: Any) -> Any:
        if not await self._loop_answers():
            raise CheckpointError(
                "The event loop of the pool given to PostgresSaver is closed or blocked, perhaps "
                "by this very call. Use the async methods on that loop, or give the saver a DSN."
            )
        return await self._lanes.submit(request)

    async def _loop_answers(self) -> bool:
        loop = self._lanes.loop
        if loop is asyncio.get_running_loop():
            return True
        if not loop.is_running():
            return False
        echo = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop))
        done, _ = await asyncio.wait([echo], timeout=self._wait)
        return bool(done)

    async def close(self) -> None:
        if await self._loop_answers():
            drained = asyncio.run_coroutine_threadsafe(self._lanes.drain(), self._lanes.loop)
            await asyncio.wrap_future(drained)


class PostgresSaver(SqlSaver):
    """Keeps threads in Postgres, given a DSN or an `asyncpg.Pool`.

    With a DSN it opens up to `pool_size` connections. A given pool is used whole and never closed.
    `timeout` is how many seconds a request keeps trying while the server is out of reach.
    `schema` is where the tables are, and is created if need be. By default it is the DSN's
    `schema` parameter, or else the first in the `search_path`.
    """

    def __init__(
        self,
        database: str | asyncpg.Pool,
        *,
        types: Iterable[Any] = (),
        lease_seconds: float = 15,
        cache_bytes: int = CACHE_BYTES,
        timeout: float = 30,
        pool_size: int = 10,
        schema: str | None = None,
    ) -> None:
        require_asyncpg()
        _check_database(database)
        check_seconds("timeout", timeout)
        check_count("pool_size", pool_size, 1)
        source = Url(database) if isinstance(database, str) else database
        if schema is None and isinstance(source, Url):
            schema = source.schema
        if schema is not None:
            _check_schema(schema)
        super().__init__(types=types, lease_seconds=lease_seconds, cache_bytes=cache_bytes)
        self._settings = _Settings(source, pool_size, timeout, schema)
        self._pool: _OwnPool | _GivenPool
        if isinstance(database, str):
            self._make_pool()
        else:
            self._pool = _GivenPool(self._settings)

    def _make_pool(self) -> None:
        self._pool = _OwnPool(self._settings)
        # Runs when the saver is collected, or else at exit.
        self._finalizer = weakref.finalize(self, self._pool.stop, _EXIT_WAIT)

    def _after_fork(self) -> None:
        super()._after_fork()
        if isinstance(self._pool, _OwnPool):
            self._finalizer.detach()
            self._inherited = self._pool  # closing these connections would close the parent's
            self._make_pool()

    async def _change(self, request: Change) -> Any:
        return await self._pool.request(request)

    async def _renew(self, requests: list[Renew]) -> list[Any]:
        flags: list[Any] = await self._pool.request(requests) if requests else []
        return flags

    async def _read(self, request: Load | Query) -> Sequence[Sequence[Any]]:
        rows: list[Any] = await self._pool.request(request)
        return rows

    async def aclose(self) -> None:
        await super().aclose()
        await self._pool.close()


def require_asyncpg() -> None:
    if find_spec("asyncpg") is None:
        raise ImportError(needs_extra("PostgresSaver", "asyncpg", "postgres"))


def _check_database(database: object) -> None:
    import asyncpg

    if not isinstance(database, str | asyncpg.Pool):
        kind = f"{type(database).__module__}.{type(database).__name__}"
        raise ArgumentTypeError(f"PostgresSaver takes a DSN or an asyncpg.Pool, not a {kind}.")


def _check_schema(schema: str) -> None:
    check_text("schema", schema)
    # Postgres would cut a longer name short, and so give two tenants the same one.
    if not (schema.isprintable() and 0 < len(schema.encode()) < 64) or schema == "$user":
        raise InvalidArgumentError(
            "schema takes the exact name of a schema: 1 to 63 bytes of printable text."
        )
