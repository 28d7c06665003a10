"""Fixtures for throw-away Postgres and pgbouncer servers."""

import os
from collections.abc import Iterator

import pytest

from benchmarks.postgres import NotInstalled, PgBouncer, PostgresServer


def _installed(kind: type, *args: object, **settings: object):
    try:
        return kind(*args, **settings)
    except NotInstalled as missing:
        if os.environ.get("CI") == "true":
            pytest.fail(str(missing))
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    """Shared by all tests. One that stops it must start it again."""
    # fsync guards against the machine's crash, which no test causes. The server's own is safe.
    with _installed(PostgresServer, fsync="off", max_connections=200) as server:
        yield server


@pytest.fixture
def postgres_dsn(postgres_server: PostgresServer) -> Iterator[str]:
    dsn = postgres_server.create_database()
    yield dsn
    postgres_server.start()
    postgres_server.sql(f"DROP DATABASE {dsn.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(scope="session")
def pgbouncer(postgres_server: PostgresServer) -> Iterator[PgBouncer]:
    with _installed(PgBouncer, postgres_server) as pooler:
        yield pooler
