"""Reaching Postgres: URLs, logins, schemas, failovers and a pool that is busy."""

import asyncio
import socket
import subprocess
import traceback
from urllib.parse import quote

import asyncpg
import pytest

from benchmarks.postgres import PostgresServer
from bsp_async import CheckpointError, InvalidArgumentError
from bsp_async.checkpoint import PostgresSaver
from tests.storage.relay import relayed
from tests.storage.stores import append, read_log

PASSWORD = "Zq7#Xv9?Kw3:[Jy5"


async def error_of(dsn, **options):
    """All that is printed of it."""
    with pytest.raises((CheckpointError, InvalidArgumentError)) as raised:
        async with PostgresSaver(dsn, **options) as saver:
            await append(saver, [1])
    return "".join(traceback.format_exception(raised.value))


async def works(dsn, **options):
    async with PostgresSaver(dsn, **options) as saver:
        await append(saver, [1], thread := repr(dsn))
        return await read_log(saver, thread) == [1]


@pytest.fixture(scope="module")
def strict_server(postgres_server):
    """It has a certificate of its own making, and asks ann for her password."""
    with PostgresServer(fsync="off", password_encryption="scram-sha-256") as server:
        server.sql(f"CREATE USER ann SUPERUSER PASSWORD '{PASSWORD}'")
        data = server.folder / "data"
        hba = "host all ann 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n"
        (data / "pg_hba.conf").write_text(hba)
        make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt"
        names = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            f"{make} {names}".split(), cwd=data, check=True, capture_output=True, **server._account
        )
        server.sql("ALTER SYSTEM SET ssl = on")
        server.restart()
        yield server


@pytest.mark.parametrize(
    "query",
    [
        "connect_timeout=10&channel_binding=prefer&gssencmode=disable",
        "keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&",
        "tcp_user_timeout=1000&fallback_application_name=app&sslsni=1&connect_timeout=0",
        "options=-c%20statement_timeout%3D5000&target_session_attrs=read-write&ssl=true",
        "hostaddr=127.0.0.1&sslmode=require&client_encoding=UTF8",
        "sslmode=require&channel_binding=require&sslrootcert={certificate}",
    ],
)
async def test_a_url_that_psql_takes_works(strict_server, query):
    query = query.format(certificate=strict_server.folder / "data" / "server.crt")
    dsn = f"postgres://ann:{PASSWORD}@127.0.0.1:{strict_server.port}/postgres?{query}"
    assert strict_server.sql("SELECT 1", dsn) == "1" and await works(dsn)


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("channel_binding=require", "certificate could not be verified.*sslrootcert="),
        ("channel_binding=yes", "disable, prefer or require"),
        ("gssencmode=require", "gssencmode asks for a safeguard"),
        ("connect_timeout=soon", "whole number of seconds"),
        ("ssl=verify-full", "DSN"),
        ("sslrootcert=system&sslcert=mine.crt", "name the authority's file"),
        ("no_such_setting=1", "no_such_setting"),
    ],
)
async def test_a_safeguard_is_never_dropped_in_silence(strict_server, query, advice):
    with pytest.raises((CheckpointError, InvalidArgumentError), match=advice):
        await works(f"{strict_server.dsn()}?{query}")


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://ann:Zq7Xv9@{place}/postgres",
        "postgresql://ann:Zq7@Xv9@{place}/postgres",
        "postgresql://127.0.0.1:Zq7/Xv9@{place}/postgres",
        "postgresql://127.0.0.1:{port}/Zq7?Xv9=Kw3@{place}/postgres",
        "postgresql://ann@{place}/postgres?password=Zq7&Xv9",
        "postgresql://postgres@{place}/postgres?password=Zq7&Xv9=Kw3",
        "postgresql://ann:Zq7%ZZXv9@{place}/postgres",
        "postgresql://ann:Zq7Xv9@[127.0.0.1/postgres",
        "postgresql://postgres@{place}/postgres&password=Zq7Xv9",
        "postgresql://postgres@{place}/postgres?lock_timeout=5?password=Zq7Xv9",
        "host=127.0.0.1 password=Zq7Xv9",
    ],
)
async def test_no_error_shows_any_part_of_a_password(strict_server, dsn):
    port = strict_server.port
    shown = await error_of(dsn.format(place=f"127.0.0.1:{port}", port=port), timeout=1)
    assert "password" in shown and not any(part in shown for part in ("Zq7", "Xv9", "Kw3"))


@pytest.mark.parametrize("login", ["ann:wrong", "ann"])
async def test_a_wrong_password_is_named_at_once(strict_server, login):
    shown = await error_of(strict_server.dsn().replace("postgres@", f"{login}@"), timeout=600)
    assert "Password authentication failed" in shown


async def test_a_standby_is_named_and_can_still_be_read(postgres_dsn):
    assert await works(postgres_dsn)
    standby = f"{postgres_dsn}?default_transaction_read_only=on"
    assert "read-only, as a standby is" in await error_of(standby, timeout=600)
    async with PostgresSaver(standby) as saver:
        assert len(await saver.alist_threads()) == 1


async def test_a_lock_timeout_is_retried_and_a_statement_timeout_is_named(postgres_dsn):
    assert await works(postgres_dsn)
    blocker = await asyncpg.connect(postgres_dsn)
    async with blocker.transaction():
        await blocker.execute("LOCK bsp_threads IN SHARE MODE")
        patient = asyncio.create_task(works(f"{postgres_dsn}?lock_timeout=20"))
        shown = await error_of(f"{postgres_dsn}?statement_timeout=300", timeout=600)
        assert "passed statement_timeout" in shown and "out of reach" not in shown
        assert "past lock_timeout" in await error_of(f"{postgres_dsn}?lock_timeout=20", timeout=2)
    assert await patient
    await blocker.close()


async def test_a_silent_host_does_not_hide_the_next(postgres_dsn):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = postgres_dsn.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        assert await works(f"{hosts}?connect_timeout=1")
        assert await works(f"{hosts}?connect_timeout=600", timeout=3)


async def test_the_port_and_the_schema_may_be_parameters(postgres_server, postgres_dsn):
    port = postgres_server.port
    assert await works(f"{postgres_dsn.replace(f':{port}/', '/')}?port={port}&schema=My%20own")
    assert postgres_server.sql('SELECT count(*) FROM "My own".bsp_threads', postgres_dsn) == "1"


async def test_a_schema_made_later_does_not_take_over_a_running_saver(postgres_dsn):
    async with (
        PostgresSaver(postgres_dsn) as ours,
        PostgresSaver(postgres_dsn, schema="postgres") as theirs,
    ):
        await append(ours, [1], "ours")
        await append(theirs, [2], "theirs")  # "$user" now comes first in our search_path
        assert [thread.thread_id for thread in await ours.alist_threads()] == ["ours"]


async def test_logical_replication_is_no_obstacle(postgres_server, postgres_dsn):
    postgres_server.sql("CREATE PUBLICATION everything FOR ALL TABLES", postgres_dsn)
    async with relayed(postgres_server, postgres_dsn) as (relay, dsn):
        relay.faults = ["hang up"]
        assert await works(dsn) and not relay.faults


async def test_with_no_room_for_a_spare_it_waits_for_the_pool(postgres_dsn):
    refused = asyncio.Event()

    async def connect(*args, is_first=iter([True]), **options):  # noqa: B008
        if next(is_first, False):
            return await asyncpg.connect(*args, **options)
        refused.set()
        raise asyncpg.TooManyConnectionsError("no room")

    async with (
        asyncpg.create_pool(postgres_dsn, min_size=1, max_size=1, connect=connect) as pool,
        PostgresSaver(pool, timeout=3600) as saver,
    ):
        async with pool.acquire():
            request = asyncio.create_task(saver.get_thread("t"))
            await refused.wait()
        assert await request is None


async def test_a_pool_that_is_slow_to_connect_still_fills(postgres_dsn):
    async def slowly(connection):
        await asyncio.sleep(0.4)

    async with (
        asyncpg.create_pool(postgres_dsn, min_size=0, max_size=1, init=slowly) as pool,
        PostgresSaver(pool) as saver,
    ):
        await append(saver, [1])
        assert pool.get_size() == 1


@pytest.mark.parametrize("source", ["dsn", "pool"])
async def test_runs_carry_on_when_every_open_connection_goes_silent(
    postgres_server, postgres_dsn, source
):
    async with relayed(postgres_server, postgres_dsn) as (relay, dsn):
        pool = await asyncpg.create_pool(dsn, min_size=10 if source == "pool" else 0)
        async with PostgresSaver(pool if source == "pool" else dsn, timeout=4) as saver:
            await asyncio.gather(*[saver.get_thread(str(n)) for n in range(100)])
            assert len(relay.links) >= 10
            relay.silence()
            await append(saver, [1, 2])
            assert await read_log(saver) == [1, 2]
        pool.terminate()


async def test_a_busy_pool_starves_neither_leases_nor_writes(postgres_dsn):
    async def set_up(connection):
        await connection.execute("SET search_path = mine")

    async with (
        asyncpg.create_pool(postgres_dsn, min_size=1, max_size=1, setup=set_up) as pool,
        pool.acquire() as hogged,
        PostgresSaver(pool, timeout=5) as saver,
    ):
        await hogged.execute("CREATE SCHEMA mine")
        lease = await saver.acquire("held")
        await append(saver, [1, 2])
        assert await saver.renew_leases([lease]) == {lease.token: False}
        await saver.release(lease, "done")
        assert await hogged.fetchval("SELECT count(*) FROM mine.bsp_checkpoints") == 2


@pytest.mark.parametrize("through", ["nothing", "pgbouncer"])
async def test_each_schema_has_threads_of_its_own(request, postgres_dsn, through):
    dsn = postgres_dsn
    if through == "pgbouncer":
        dsn = request.getfixturevalue("pgbouncer").through(dsn)
    names = [None, "tenant", "Tenant", 'a"; DROP TABLE bsp_threads; --{x} $$ é']
    savers = [PostgresSaver(dsn, schema=name) for name in names for _ in range(2)]
    await asyncio.gather(
        *[append(saver, [names[place // 2]], wait=True) for place, saver in enumerate(savers)]
    )
    for place, saver in enumerate(savers):
        assert await read_log(saver) == [names[place // 2]] * 2
        assert len(await saver.alist_threads()) == len(await saver.list_namespaces("t")) == 1
        await saver.aclose()


@pytest.mark.parametrize("first", ["tenant", '"Not made"', '"$user"'])
async def test_tables_in_a_later_schema_are_used_only_when_asked_for(
    postgres_server, postgres_dsn, first
):
    async with PostgresSaver(postgres_dsn) as saver:
        await append(saver, ["old"])
    postgres_server.sql("CREATE SCHEMA tenant; CREATE SCHEMA postgres", postgres_dsn)
    dsn = f"{postgres_dsn}?search_path={quote(first)},public"
    name = first.strip('"').replace("$user", "postgres")
    shown = await error_of(dsn)
    assert "schema='public'" in shown and f"schema={name!r}" in shown
    async with PostgresSaver(dsn, schema="public") as old, PostgresSaver(dsn, schema=name) as new:
        assert (await read_log(old), await new.alist_threads()) == (["old"], [])
    assert await works(dsn)


async def test_a_first_schema_that_is_missing_is_not_passed_over(postgres_dsn):
    shown = await error_of(f"{postgres_dsn}?search_path=tenant,public")
    assert "schema='public'" in shown and "schema='tenant'" in shown


@pytest.mark.parametrize("schema", ["", "x" * 64, "a\0", "\ud800", "$user"])
def test_a_name_that_postgres_would_change_is_refused(schema):
    with pytest.raises(InvalidArgumentError, match="1 to 63 bytes"):
        PostgresSaver("postgresql://127.0.0.1/none", schema=schema)
