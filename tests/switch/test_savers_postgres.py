"""Our Postgres saver connects as LangGraph's does."""

import shutil
import subprocess
from functools import partial

import psutil
import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks.postgres import PostgresServer
from bsp_async import NotSupportedError
from bsp_async.compat._savers import ours_for, switch_savers

from .test_savers import counter, on


def ask(dsn, query):
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.description and cursor.fetchall()


async def test_our_tables_are_beside_theirs_however_it_connects(postgres_dsn, monkeypatch):
    def configure(connection):
        connection.execute('SET search_path = "Ten ant"')

    switch_savers(partial(monkeypatch.setattr, raising=False))
    ask(postgres_dsn, 'CREATE SCHEMA "Ten ant"')
    dsn = psycopg.conninfo.make_conninfo(postgres_dsn, options=r'-csearch_path="Ten\ ant"')
    port = psycopg.conninfo.conninfo_to_dict(dsn)["port"]
    two_hosts = {"autocommit": True, "host": "127.0.0.1,localhost", "port": f"{port},{port}"}
    seen = []

    async def use(saver):
        async with ours_for(saver):
            await counter(saver).ainvoke({}, on("t"))
            seen.append(len((await saver.aget(on("t")))["channel_values"]["log"]))
            assert await saver.aget(on("other")) is None

    with ConnectionPool(postgres_dsn, kwargs=two_hosts, configure=configure, min_size=1) as pool:
        PostgresSaver(pool).setup()
        await use(PostgresSaver(pool))
    async with AsyncConnectionPool(dsn, min_size=1, open=False) as pool:
        await use(AsyncPostgresSaver(pool))
    with PostgresSaver.from_conn_string(dsn, pipeline=True) as saver:
        await use(saver)
    async with AsyncPostgresSaver.from_conn_string(dsn, pipeline=True) as saver:
        await use(saver)
    assert seen == [1, 2, 3, 4]
    homes = "SELECT schemaname::text FROM pg_tables WHERE tablename = 'bsp_threads'"
    assert ask(dsn, homes) == [("Ten ant",)]
    assert ask(dsn, "SELECT count(*) FROM checkpoints") == [(0,)]


def test_a_saver_per_request_piles_up_no_connections(postgres_dsn, monkeypatch):
    switch_savers(partial(monkeypatch.setattr, raising=False))

    # Counted on this side, since a server takes a moment to see that a client has gone.
    def connections():
        port = int(psycopg.conninfo.conninfo_to_dict(postgres_dsn)["port"])
        return sum(one.raddr[1:] == (port,) for one in psutil.Process().net_connections())

    before, kept = connections(), []
    for _ in range(3):
        with PostgresSaver.from_conn_string(postgres_dsn) as saver:
            kept.append(saver)
            counter(saver).invoke({}, on("t"))
    assert connections() <= before
    for _ in range(6):
        with psycopg.connect(postgres_dsn, autocommit=True) as connection:
            kept.append(PostgresSaver(connection))
            ours_for(kept[-1]).list_threads()
    assert connections() <= before + 1
    for saver in kept:
        ours_for(saver).close()


def test_what_we_could_not_keep_up_is_refused(postgres_dsn):
    with pytest.raises(NotSupportedError, match="password expired"):
        ours_for(PostgresSaver(ConnectionPool(lambda: postgres_dsn, open=False)))
    ask(
        postgres_dsn,
        "CREATE TABLE checkpoints (); ALTER TABLE checkpoints ENABLE ROW LEVEL SECURITY",
    )
    with (
        PostgresSaver.from_conn_string(postgres_dsn) as saver,
        pytest.raises(NotSupportedError, match="row-level security"),
    ):
        counter(saver).invoke({}, on("t"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_password_certificate_and_role_are_kept(postgres_server):
    server = PostgresServer(fsync="off", ssl="on")
    key, cert, rules = (server.folder / name for name in ("key", "cert", "rules"))
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    )
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", cert]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    shutil.chown(key, server.folder.owner())
    rules.write_text("host all postgres all trust\nhostssl all app all scram-sha-256\n")
    server._settings |= {"ssl_key_file": key, "ssl_cert_file": cert, "hba_file": rules}
    password = "p@ss/w&rd+ %41:?#"
    with server:
        server.sql(
            "CREATE ROLE keeper; GRANT ALL ON SCHEMA public TO keeper;"
            f"CREATE ROLE app LOGIN NOINHERIT PASSWORD '{password}' IN ROLE keeper"
        )
        place = f"host=localhost port={server.port} dbname=postgres user=app sslmode=verify-full"
        with psycopg.connect(place, password=password, sslrootcert=str(cert)) as connection:
            connection.autocommit = True
            connection.execute("SET ROLE keeper")
            with ours_for(saver := PostgresSaver(connection)):
                assert counter(saver).invoke({}, on("t")) == {"log": [0]}
        owner = server.sql("SELECT tableowner FROM pg_tables WHERE tablename = 'bsp_threads'")
    assert owner == "keeper"
