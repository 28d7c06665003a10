"""Where a Postgres saver of LangGraph's keeps its tables, asked of its own connection.

The connection string would not do: a service file, the environment, a `SET` or a pool's `configure`
may each have had a say.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from ..._types.errors import NotSupportedError
from .kinds import kind_of
from .theirs import on_its_loop

_WHERE = """
    SELECT coalesce(nspname, current_schema())::text AS schema, relrowsecurity AS is_guarded,
        nullif(current_user, session_user)::text AS role
    FROM (SELECT to_regclass('checkpoints') AS oid) theirs
    LEFT JOIN pg_class c USING (oid) LEFT JOIN pg_namespace n ON n.oid = relnamespace
"""


async def url_of(saver: Any) -> str:
    """For our `PostgresSaver`: the same server, database, schema, role and safeguards."""

    def ask() -> dict[str, Any]:
        with saver._cursor() as cursor:  # noqa: SLF001 (it alone knows lock, pool and pipeline)
            return cursor.execute(_WHERE).fetchone() | _settings(cursor.connection.info)  # type: ignore[no-any-return]

    async def ask_async() -> dict[str, Any]:
        async with saver._cursor() as cursor:  # noqa: SLF001
            await cursor.execute(_WHERE)
            return await cursor.fetchone() | _settings(cursor.connection.info)  # type: ignore[no-any-return]

    is_sync = kind_of(saver) == "postgres"
    found = await (asyncio.to_thread(ask) if is_sync else on_its_loop(saver, ask_async))
    if found.pop("is_guarded"):
        raise NotSupportedError(
            "LangGraph's table `checkpoints` has row-level security, which bsp_async's own tables "
            "would lack. Give each tenant a schema instead."
        )
    found |= _failover_hosts(saver.conn)
    if found.get("hostaddr") and await _name_will_do(found):
        found["hostaddr"] = None
    hosts = found.pop("host").split(",")
    place = ",".join(f"[{host}]" if ":" in host else quote(host, safe="") for host in hosts)
    user, password, database = (
        quote(found.pop(k), safe="") for k in ("user", "password", "dbname")
    )
    found.pop("service", None)  # what it stood for is filled in
    query = urlencode({key: value for key, value in found.items() if value}, quote_via=quote)
    return f"postgresql://{user}:{password}@{place}/{database}?{query}"


def _settings(info: Any) -> dict[str, Any]:
    names = ("host", "port", "user", "password", "dbname")
    return {**info.get_parameters(), **{name: getattr(info, name) for name in names}}


def _failover_hosts(pool: Any) -> dict[str, Any]:
    """A connection knows only the host that it reached. Its pool knows them all."""
    from psycopg.conninfo import conninfo_to_dict

    given = conninfo_to_dict(getattr(pool, "conninfo", "")) | (getattr(pool, "kwargs", None) or {})
    if "," not in str(given.get("host")):
        return {}
    return {name: given.get(name) for name in ("host", "port", "hostaddr")}


async def _name_will_do(found: dict[str, Any]) -> bool:
    """psycopg fills in `hostaddr` itself. Only a name follows a failover or fits a certificate."""
    if found.get("sslmode") == "verify-full" or found.get("channel_binding") == "require":
        return True
    with suppress(OSError):
        addresses = await asyncio.get_running_loop().getaddrinfo(found["host"], None)
        return any(address[4][0] == found["hostaddr"] for address in addresses)
    return False
