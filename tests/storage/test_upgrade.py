"""From format 1 to the newest. Run as a program, this dies in the middle of an upgrade."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import asyncpg
import pytest

from benchmarks.harness import ROOT
from bsp_async import CheckpointError
from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.durable.format_1 import make
from tests.durable.kit import copy_of
from tests.storage.stores import append, open_saver, read_log

OLD_TOKEN = "a" * 24


class OldStore:
    def __init__(self, address, server=None):
        self.address, self.server = address, server

    def sql(self, script):
        if self.server:
            return self.server.sql(script, self.address)
        with closing(sqlite3.connect(self.address)) as db:
            return db.executescript(script)

    def dump(self):
        if self.server:
            return self.server.dump(self.address)
        with closing(sqlite3.connect(self.address)) as db:
            return [*db.iterdump(), *db.execute("PRAGMA user_version")]

    def add(self, name, status, *, is_held, is_asked_to_stop=False):
        lease = f"'{OLD_TOKEN}', 'elsewhere', 0" if is_held else "NULL, NULL, NULL"
        self.sql(
            f"INSERT INTO bsp_threads VALUES ('{name}', '{name}', 'g', NULL, '{status}', "
            f"{is_asked_to_stop}, 0, 0, {lease}{', 0' if self.server else ''})"
        )


@pytest.fixture
def old_sqlite(request):
    return OldStore(copy_of(make, "sqlite", request))


@pytest.fixture
def old_postgres(request, postgres_server):
    return OldStore(copy_of(make, "postgres", request), postgres_server)


@pytest.fixture(params=["old_sqlite", "old_postgres"])
def old(request):
    return request.getfixturevalue(request.param)


async def test_replicas_that_start_at_once_all_get_the_upgraded_store(old):
    savers = [open_saver(old.address) for _ in range(6)]
    await asyncio.gather(*[append(saver, [1], wait=True) for saver in savers])
    assert await read_log(savers[0]) == [1] * 6
    assert len(await savers[0].alist_threads(status="interrupted")) == 2
    await asyncio.gather(*[saver.aclose() for saver in savers])


async def test_threads_whose_holder_had_died_are_recovered_unless_cancelled(old):
    old.add("in a second turn", "done", is_held=True)
    old.add("pruned", "cancelled", is_held=True)
    old.add("told to stop", "stopped", is_held=True, is_asked_to_stop=True)
    old.add("told too late", "stopped", is_held=False, is_asked_to_stop=True)
    old.add("was at rest", "failed", is_held=False)
    async with open_saver(old.address) as saver:
        statuses = [thread.status for thread in await saver.alist_threads(graph="g")]
    assert statuses == ["stopped", "cancelled", "cancelled", "cancelled", "failed"]


async def test_an_older_process_can_claim_nothing(old):
    async with open_saver(old.address) as saver:
        await saver.load("t")
    refused = pytest.raises((RuntimeError, sqlite3.Error), match="Upgrade bsp_async")
    with refused:
        old.add("new", "stopped", is_held=True)
    with refused:
        old.sql(f"UPDATE bsp_threads SET token = '{OLD_TOKEN}'")


async def test_an_older_replica_finishes_the_runs_that_it_has(old_postgres):
    old_postgres.add("t", "done", is_held=True)
    async with PostgresSaver(old_postgres.address) as saver:
        await saver.load("t")
        row = ["", "1", "", None, "1", 1, 1]
        write = ["Write", "t", OLD_TOKEN, None, [], [], [row], []]
        requests = json.dumps([write, ["Release", "t", OLD_TOKEN, None, "done"]])
        assert old_postgres.sql(f"SELECT bsp_change_v1('{requests}', 'x', 1)") == "[true, null]"
        assert (await saver.get_thread("t")).status == "done"
        assert (await saver.load("t")).chain[0].data == b"x"


async def test_a_role_that_may_not_upgrade_is_told_and_keeps_its_rights(old_postgres):
    role = f"app_{os.urandom(4).hex()}"
    rights = "SELECT, INSERT, UPDATE, DELETE"
    old_postgres.sql(f"CREATE USER {role}; GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}")
    old_postgres.sql(
        "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;"
        "CREATE PUBLICATION everything FOR ALL TABLES"
    )
    async with PostgresSaver(old_postgres.address.replace("postgres@", f"{role}@")) as app:
        with pytest.raises(CheckpointError, match="once as the owner"):
            await app.load("t")
        async with PostgresSaver(old_postgres.address) as owner:
            await owner.load("t")
        await append(app, [1])
        assert await read_log(app) == [1]


async def test_an_upgrade_of_postgres_that_is_cut_off_changes_nothing(old_postgres):
    old_postgres.add("t", "done", is_held=True)
    old_postgres.sql(
        "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9); END $$;"
        "CREATE TRIGGER die AFTER UPDATE ON bsp_format EXECUTE FUNCTION die()"  # near its end
    )
    before = old_postgres.dump()
    async with PostgresSaver(old_postgres.address, timeout=1) as saver:
        with pytest.raises(CheckpointError, match="out of reach"):
            await saver.get_thread("t")
    assert old_postgres.dump() == before
    old_postgres.sql("DROP TRIGGER die ON bsp_format")
    async with PostgresSaver(old_postgres.address) as saver:
        assert (await saver.get_thread("t")).status == "stopped"


async def test_an_upgrade_behind_a_long_reader_leaves_nobody_waiting(old_postgres):
    reader = await asyncpg.connect(old_postgres.address)
    async with reader.transaction(), PostgresSaver(old_postgres.address, timeout=1) as saver:
        await reader.execute("SELECT FROM bsp_threads")
        with pytest.raises(CheckpointError, match="held a lock"):
            await saver.get_thread("t")
        assert await reader.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted") == 0
    await reader.close()


@pytest.mark.parametrize("statement", ["CREATE TRIGGER", "CREATE TABLE", "COMMIT"])
def test_an_upgrade_of_sqlite_that_is_killed_changes_nothing(old_sqlite, statement):
    old_sqlite.add("t", "done", is_held=True)
    before = old_sqlite.dump()
    command = [sys.executable, "-m", __name__, old_sqlite.address, statement]
    assert subprocess.run(command, cwd=ROOT).returncode == 9
    assert old_sqlite.dump() == before
    with SqliteSaver(old_sqlite.address) as saver:
        assert [thread.thread_id for thread in saver.list_threads(status="stopped")] == ["t"]


def die_at(path, statement):
    def connect(*args, real=sqlite3.connect, **options):
        db = real(*args, **options)
        db.set_trace_callback(lambda sql: sql.startswith(statement) and os._exit(9))
        return db

    sqlite3.connect = connect
    SqliteSaver(path).list_threads()


if __name__ == "__main__":
    die_at(*sys.argv[1:])
