"""The public suite, on every saver and every way of reaching Postgres."""

import asyncio
import threading

import asyncpg
import pytest

from bsp_async.checkpoint import InMemorySaver, PostgresSaver, SaverConformance, SqliteSaver


class TestInMemory(SaverConformance):
    @pytest.fixture
    def saver(self):
        with InMemorySaver() as saver:
            yield saver


class TestSqlite(SaverConformance):
    @pytest.fixture
    def saver(self, tmp_path):
        with SqliteSaver(tmp_path / "threads.db") as saver:
            yield saver


class TestPostgres(SaverConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def saver(cls, postgres_server):
        with PostgresSaver(postgres_server.create_database()) as saver:
            yield saver


class TestPostgresBehindPgbouncer(SaverConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def saver(cls, postgres_server, pgbouncer):
        with PostgresSaver(pgbouncer.through(postgres_server.create_database())) as saver:
            yield saver


class TestPostgresOnAGivenPool(SaverConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def saver(cls, postgres_server):
        async def open_pool():
            return await asyncpg.create_pool(postgres_server.create_database(), min_size=1)

        loop = asyncio.new_event_loop()
        pool = loop.run_until_complete(open_pool())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        with PostgresSaver(pool) as saver:
            yield saver
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(pool.close())
        loop.close()


class Unfenced(InMemorySaver):
    def __init__(self):
        super().__init__()
        self._tables.held = lambda thread_id, token: self._tables.threads.get(thread_id)


class NeverSettles(InMemorySaver):
    async def write(self, lease, rows):
        plain = [row._replace(settles=False) if hasattr(row, "settles") else row for row in rows]
        await super().write(lease, plain)


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (Unfenced, "test_a_replaced_holder_can_change_nothing"),
        (NeverSettles, "test_settling_drops_only_the_parents_records"),
    ],
)
def test_the_suite_fails_a_broken_saver(broken, test):
    with pytest.raises(AssertionError, match="Expected"):
        getattr(SaverConformance(), test)(broken())
