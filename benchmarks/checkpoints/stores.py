"""Each engine's saver on a new, empty store, and graphs that use it."""

import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.harness import OURS, Engine
from benchmarks.postgres import PostgresServer
from benchmarks.workloads import Workload

MEMORY, SQLITE, POSTGRES = "memory", "SQLite", "Postgres"
POOL_SIZE = 10

_threads = count()


class Store:
    """A place for one saver's data, which outlasts the saver so that it can be measured."""

    def __init__(self, kind: str, server: PostgresServer | None = None) -> None:
        self.kind, self._server = kind, server
        self._folder = tempfile.TemporaryDirectory(prefix="bsp-benchmark-")
        self._path = str(Path(self._folder.name) / "threads.db")
        self._dsn = server.create_database() if kind == POSTGRES else ""

    def size(self) -> int:
        """Bytes on disk, indexes included."""
        if self.kind == SQLITE:
            return sum(path.stat().st_size for path in Path(self._folder.name).iterdir())
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(self._server.sql(query, self._dsn))

    def saver(self, engine: Engine) -> AbstractAsyncContextManager[Any]:
        return open_saver(engine.name, self.kind, self.address)

    @property
    def address(self) -> str:
        return self._dsn or self._path


@asynccontextmanager
async def open_saver(engine_name: str, kind: str, address: str) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        if engine_name == OURS:
            yield await stack.enter_async_context(_ours(kind, address))
        else:
            yield await _langgraphs(kind, address, stack)


def _ours(kind: str, address: str) -> Any:
    from bsp_async import checkpoint

    if kind == POSTGRES:
        return checkpoint.PostgresSaver(address, pool_size=POOL_SIZE)
    return checkpoint.SqliteSaver(address) if kind == SQLITE else checkpoint.InMemorySaver()


async def _langgraphs(kind: str, address: str, stack: AsyncExitStack) -> Any:
    if kind == MEMORY:
        from langgraph.checkpoint.memory import InMemorySaver

        return InMemorySaver()
    if kind == SQLITE:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(address))
    else:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool

        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool = AsyncConnectionPool(address, min_size=POOL_SIZE, kwargs=settings, open=False)
        saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
        await pool.wait()
    await saver.setup()
    return saver


def saved(build: Callable[[Engine], Workload], engine: Engine, saver: Any) -> Callable[[], Any]:
    """A call that runs the workload on a new thread of this saver."""

    class Saving(engine.StateGraph):
        def compile(self) -> Any:
            return super().compile(checkpointer=saver)

    workload = build(engine._replace(StateGraph=Saving))

    def call() -> Any:
        config = {**workload.config, "configurable": {"thread_id": f"thread-{next(_threads)}"}}
        return workload.graph.ainvoke(workload.input, config, durability="sync")

    return call
