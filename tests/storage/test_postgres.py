import asyncio
import os
from contextlib import suppress

import asyncpg
import pytest

from bsp_async._types.errors import CheckpointError
from bsp_async.checkpoint import PostgresSaver
from tests.storage.relay import relayed
from tests.storage.stores import append, read_log


async def test_a_change_whose_answer_is_lost_takes_effect_once(postgres_server, postgres_dsn):
    async with relayed(postgres_server, postgres_dsn) as (relay, dsn), PostgresSaver(dsn) as saver:
        for items, changes in ([1], 3), ([2, 3], 4):
            relay.faults = ["hang up", None] * changes
            await append(saver, items)
            assert len(relay.faults) == 0
        assert await read_log(saver) == [1, 2, 3]
        assert len(await saver.list_checkpoints("t", limit=9)) == 3
        relay.faults = ["hang up", None] * 3
        await saver.adelete_thread("t")
        assert await saver.get_thread("t") is None


async def test_a_connection_that_goes_silent_is_replaced(postgres_server, postgres_dsn):
    async with (
        relayed(postgres_server, postgres_dsn) as (relay, dsn),
        PostgresSaver(dsn, timeout=3) as saver,
    ):
        relay.faults = [None, "go silent"]
        await append(saver, [1])
        assert (await read_log(saver), relay.faults) == ([1], [])


async def test_runs_ride_out_a_server_crash_and_lose_nothing(postgres_server, postgres_dsn):
    def numbers():
        number = 0
        while not (restart and restart[0].done()):
            if number == 3 and not restart:
                restart.append(
                    asyncio.create_task(asyncio.to_thread(postgres_server.restart, crash=True))
                )
            yield number
            number += 1
        yield number

    restart = []
    async with PostgresSaver(postgres_dsn) as saver:
        await asyncio.gather(*[append(saver, numbers(), str(thread)) for thread in range(20)])
        await restart[0]
        for thread in range(20):
            log = await read_log(saver, str(thread))
            assert log == list(range(len(log))) != []


async def once_reachable(saver):
    """On a loaded machine, a saver with a short timeout may need several tries."""
    for _ in range(20):
        with suppress(CheckpointError):
            return await read_log(saver)


async def test_a_server_that_stays_down_gives_a_clear_error(postgres_server, postgres_dsn):
    dsn = postgres_dsn.replace("postgres@", "postgres:hunter2@")
    async with PostgresSaver(dsn, timeout=0.6) as saver, PostgresSaver(dsn) as patient:
        await append(patient, [1])
        assert await once_reachable(saver) == [1]
        postgres_server.stop()
        with pytest.raises(CheckpointError, match="out of reach") as raised:
            await append(saver, ["refused"])
        assert "hunter2" not in str(raised.value)
        postgres_server.start()
        await append(patient, [2])
        assert await once_reachable(saver) == [1, 2]


async def test_a_full_disk_fails_only_the_write_that_does_not_fit(postgres_server, postgres_dsn):
    async with PostgresSaver(postgres_dsn) as saver:
        await append(saver, ["before"])
        postgres_server.sql(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE disk_full; END $$;"
            "CREATE TRIGGER no_room BEFORE INSERT ON bsp_checkpoints FOR EACH ROW "
            "WHEN (length(NEW.data) > 5000) EXECUTE FUNCTION no_room()",
            postgres_dsn,
        )
        runs = [append(saver, [bytes(6000)]), *[append(saver, [n], str(n)) for n in range(9)]]
        error, *others = await asyncio.gather(*runs, return_exceptions=True)
        assert "disk is full" in str(error) and others == [None] * 9
        await append(saver, ["after"])
        assert await read_log(saver) == ["before", "after"]


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("CREATE TABLE bsp_records (mine text)", "did not make"),
        ("CREATE TABLE bsp_format AS SELECT 4 AS version", "format 4.*Upgrade"),
    ],
)
async def test_foreign_or_newer_tables_are_left_untouched(
    postgres_server, postgres_dsn, script, advice
):
    postgres_server.sql(script, postgres_dsn)
    before = postgres_server.dump(postgres_dsn)
    async with PostgresSaver(postgres_dsn) as saver:
        with pytest.raises(CheckpointError, match=advice):
            await append(saver, [1])
    assert postgres_server.dump(postgres_dsn) == before


async def test_a_missing_database_is_explained(postgres_server):
    async with PostgresSaver(postgres_server.dsn("absent")) as saver:
        with pytest.raises(CheckpointError, match="Create the database"):
            await saver.load("t")


async def test_slow_requests_spread_over_the_whole_pool(postgres_dsn):
    waiting = (
        "SELECT count(*) FROM pg_locks WHERE relation = 'bsp_threads'::regclass AND NOT granted"
    )
    blocker = await asyncpg.connect(postgres_dsn)
    async with PostgresSaver(postgres_dsn, pool_size=5) as saver:
        await saver.load("t")
        runs = []
        async with blocker.transaction():
            await blocker.execute("LOCK bsp_threads")
            for number in range(5):
                runs.append(asyncio.create_task(append(saver, [1], str(number))))
                while await blocker.fetchval(waiting) <= number:
                    await asyncio.sleep(0.002)
        await asyncio.gather(*runs)
        assert len(await saver.alist_threads(status="done")) == 5
    await blocker.close()


async def test_a_given_pool_stays_open_and_a_sync_call_on_its_loop_is_explained(postgres_dsn):
    async with asyncpg.create_pool(postgres_dsn, min_size=1) as pool:
        async with PostgresSaver(pool) as saver:
            await append(saver, [1])
        with pytest.raises(CheckpointError, match="give the saver a DSN"):
            PostgresSaver(pool, timeout=0.05).list_threads()
        assert await pool.fetchval("SELECT count(*) FROM bsp_checkpoints") == 1


async def test_a_thousand_steps_of_one_kilobyte_take_under_three_megabytes(
    postgres_server, postgres_dsn
):
    items = [os.urandom(1024) for _ in range(1000)]
    async with PostgresSaver(postgres_dsn) as saver:
        await append(saver, items)
        assert await read_log(saver) == items
    size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    assert 1_000_000 < int(postgres_server.sql(size, postgres_dsn)) < 3_000_000
