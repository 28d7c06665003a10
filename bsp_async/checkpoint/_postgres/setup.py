"""A store's first use: find the schema of its tables, and create or upgrade them."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import asyncpg  # type: ignore[import-untyped]

from .._sql import STORE_VERSION, announce_upgrade, newer_format
from .faults import Unreachable
from .tables import CREATE, UPGRADES

_OLDEST_SERVER = 12  # for plan_cache_mode
# Processes that start at once queue on this lock, and all but the first find the work done.
_LOCK = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'bspasync')});"
_UPGRADE_SECONDS = 600  # it indexes every thread
# Behind another session's long transaction, the upgrade's lock would hold up all other users.
_BRIEF_LOCK_WAITS = "SET LOCAL lock_timeout = '500ms';"
_MADE_ALREADY = (
    asyncpg.DuplicateTableError,
    asyncpg.DuplicateFunctionError,
    asyncpg.UniqueViolationError,  # of a schema, which this session's cache still has as missing
)
_IN_A_URL = "A URL takes it as ?schema=."
_SEARCH = """
    SELECT current_setting('search_path'), current_user::text, current_schema()::text, (
        SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = to_regclass('bsp_format'))
"""
_EXISTS = "SELECT to_regnamespace($1) IS NOT NULL, to_regclass($1 || '.bsp_format') IS NOT NULL"


async def set_up(connection: Any, schema: str | None, allow: Callable[[float], None]) -> str:
    """Return the quoted name of the schema that has the tables. `allow` asks for more time."""
    if (server := connection.get_server_version().major) < _OLDEST_SERVER:
        raise Unreachable(
            f"This server is Postgres {server}, and bsp_async needs {_OLDEST_SERVER} or later."
        )
    home = '"{}"'.format((schema or await _first_schema(connection)).replace('"', '""'))
    # Looking first lets a role with no right to create use tables that another role made.
    has_schema, has_tables = await connection.fetchrow(_EXISTS, home)
    if not has_tables:
        make_schema = "" if has_schema else f"CREATE SCHEMA IF NOT EXISTS {home};"
        await _run_once(connection, home, make_schema + CREATE)
    if (version := await _version(connection, home)) in UPGRADES:
        allow(_UPGRADE_SECONDS)
        try:
            await _run_once(connection, home, _BRIEF_LOCK_WAITS + UPGRADES[version])
        except asyncpg.InsufficientPrivilegeError as error:
            raise Unreachable(
                f"This store is in format {version}, and this role may not upgrade it. Use it once "
                "as the owner of its tables, as with `bsp-async threads --db URL`. Nothing was "
                "changed."
            ) from error
        if (version := await _version(connection, home)) in UPGRADES:
            raise _foreign()
        announce_upgrade("The Postgres store")
    if version != STORE_VERSION:
        raise Unreachable(str(newer_format("This database", version)))
    return home


async def find_store(connection: Any, schema: str | None, allow: Callable[[float], None]) -> str:
    """`set_up`, for those who must change nothing. Any format up to ours will do."""
    home = '"{}"'.format((schema or await _first_schema(connection)).replace('"', '""'))
    if not (await connection.fetchrow(_EXISTS, home))[1]:
        raise Unreachable(f"Schema {home} of this database has no threads. Check the URL.")
    if (version := await _version(connection, home)) not in range(1, STORE_VERSION + 1):
        raise Unreachable(str(newer_format("This database", version)))
    return home


async def _first_schema(connection: Any) -> str:
    """Of the search_path. To fall back on a later one could give two tenants one set of tables."""
    path, user, usable, found = await connection.fetchrow(_SEARCH)
    names = [
        quoted.replace('""', '"') or bare.lower()
        for quoted, bare in re.findall(r'"((?:[^"]|"")*)"|([^\s,]+)', path)
    ]
    if usable == user:
        names = [user if name == "$user" else name for name in names]
    # By default "$user" stands first, and is meant to be passed over where it does not exist.
    first: str | None = next((name for name in names if name not in ("", "$user")), None)
    if first is None:
        raise Unreachable('The search_path names no schema. Pass PostgresSaver(schema="...").')
    if found not in (None, first):
        raise Unreachable(
            f"The search_path starts with schema {first!r}, but bsp_async's tables are in "
            f"{found!r}. Pass PostgresSaver(schema={found!r}) to go on with the threads that are "
            f"there, or schema={first!r} for separate tables. {_IN_A_URL}"
        )
    if usable != first:
        other = f", or schema={usable!r} to keep the threads there" if usable else ""
        raise Unreachable(
            f"The search_path starts with schema {first!r}, which does not exist or is closed to "
            f"this role. Pass PostgresSaver(schema={first!r}) to create it{other}. {_IN_A_URL}"
        )
    return first


async def _run_once(connection: Any, home: str, script: str) -> None:
    """As one message, and so one transaction."""
    settings = f"SET LOCAL statement_timeout = 0; SET LOCAL search_path = {home};"
    with suppress(*_MADE_ALREADY):
        await connection.execute(settings + _LOCK + script)


async def _version(connection: Any, home: str) -> Any:
    try:
        return await connection.fetchval(f"SELECT max(version) FROM {home}.bsp_format")
    except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
        raise _foreign() from None


def _foreign() -> Unreachable:
    return Unreachable(
        "This schema has tables or functions named bsp_* that bsp_async did not make. They were "
        "left as they are. Use another database, or another schema with PostgresSaver(schema=...)."
    )
