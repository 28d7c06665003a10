"""What the SQLite and Postgres savers share: their tables, and the requests made of them.

Text is stored escaped to ASCII, because neither database takes NUL or lone surrogates. Where it
is indexed, a long text is cut short and ends in its hash.
"""

from __future__ import annotations

import logging
from abc import abstractmethod
from codecs import unicode_escape_decode, unicode_escape_encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, get_args

from .._types.errors import CheckpointError
from ._base import BaseCheckpointSaver
from ._codec.codec import damaged
from ._leases.lease import Lease, lost, status_to_restore, status_to_write
from ._leases.status import RestingRow
from ._rows import CheckpointRow, RecordRow, Stored, ThreadRow, ThreadStatus

STORE_VERSION = 2  # of the tables. A blob has a version of its own.
RESTING_STATUS = "coalesce(status, 'stopped')"  # as indexed
OUTDATED_CLIENT = (
    "This store has been upgraded to format 2, so this version of bsp_async may start no run on "
    "it. Upgrade bsp_async"
)
# In format 1, a thread with a token rested as "stopped" whatever its status said.
UPGRADE_STATUSES = """UPDATE bsp_threads SET status = CASE
    WHEN cancel_requested OR status = 'cancelled' THEN 'cancelled' ELSE 'stopped' END
WHERE (token IS NOT NULL AND status IS NOT NULL) OR (status = 'stopped' AND cancel_requested)"""
_LONGEST_KEY = 200
# Written out, since a plan made for any status would not know that "stopped" is rare.
_STATUS_TESTS = {status: f"{RESTING_STATUS} = '{status}'" for status in get_args(ThreadStatus)}
_STATUS_TESTS["running"] = "token IS NOT NULL"
THREAD_COLUMNS = (
    "thread_id, graph, owner, status, cancel_requested, created_at, updated_at, token, holder"
)


def escape(text: str) -> str:
    return unicode_escape_encode(text)[0].decode()


def unescape(text: str) -> str:
    try:
        return unicode_escape_decode(text)[0] if "\\" in text else text
    except (ValueError, TypeError) as error:
        raise damaged() from error


def key_of(text: str) -> str:
    escaped = unicode_escape_encode(text)[0]
    if len(escaped) <= _LONGEST_KEY:
        return escaped.decode()
    return escaped[:_LONGEST_KEY].decode() + sha256(escaped).hexdigest()


def _optional(text: str | None) -> str | None:
    return None if text is None else escape(text)


def newer_format(store: str, version: object) -> CheckpointError:
    return CheckpointError(
        f"{store} is in format {version}, and this version of bsp_async reads format "
        f"{STORE_VERSION}. Upgrade bsp_async. Nothing was changed."
    )


def announce_upgrade(store: str) -> None:
    logging.getLogger("bsp_async").warning(
        "%s is now in format %d. Older versions of bsp_async can start no run on it.",
        *(store, STORE_VERSION),
    )


class Claim(NamedTuple):
    """Answer: `[granted, the thread's row before, or None]`."""

    thread: str
    token: str
    graph: str | None
    seconds: float
    thread_id: str
    owner: str | None
    holder: str
    replacing: str | None


class Renew(NamedTuple):
    """Answer: the cancel flag, or `None` if the lease is lost."""

    thread: str
    token: str
    seconds: float


class Release(NamedTuple):
    """With no `status`, the time and the graph stay, and `restored` is stored if there is one."""

    thread: str
    token: str
    graph: str | None
    status: str | None
    restored: str | None


class Cancel(NamedTuple):
    """Answer: whether the token is still stored."""

    thread: str
    token: str


class Write(NamedTuple):
    """Delete `settled` and `erased` records, then upsert. Answer: whether the token is stored."""

    thread: str
    token: str
    graph: str | None
    status: str
    settled: list[tuple[str, str]]  # ns_key, checkpoint_id
    erased: list[tuple[str, str, str]]  # ns_key, checkpoint_id, record_key
    checkpoints: list[tuple[Any, ...]]  # ns_key, id, ns, parent_id, base_id, data
    records: list[tuple[Any, ...]]  # ns_key, checkpoint_id, record_key, name, data


class Replace(NamedTuple):
    """Answer: whether the token is still stored."""

    thread: str
    token: str
    checkpoints: list[tuple[Any, ...]]


class Load(NamedTuple):
    """Answer: rows of `(id, parent_id, base_id, data)`; a record is `(name, None, None, data)`."""

    thread: str
    ns_key: str
    id: str | None


class Query(NamedTuple):
    """Answer: the rows. Parameters are `$1`, `$2` and so on.

    `{now}` is the store's clock, and `{schema}` goes before the name of a table.
    """

    sql: str
    parameters: Sequence[Any]


Change = Claim | Release | Cancel | Write | Replace


def weight(request: object) -> int:
    """How many bytes of data the request carries."""
    rows = [*getattr(request, "checkpoints", ()), *getattr(request, "records", ())]
    return sum([len(row[-1]) for row in rows])


def _columns(row: CheckpointRow) -> tuple[Any, ...]:
    ids = (_optional(row.parent_id), escape(row.base_id))
    return key_of(row.ns), escape(row.id), escape(row.ns), *ids, row.data


def _checkpoint(ns: str, columns: Sequence[Any]) -> CheckpointRow:
    row_id, parent_id, base_id, data = columns
    if not isinstance(data, bytes):
        raise damaged()
    parent_id = parent_id and unescape(parent_id)
    return CheckpointRow(ns, unescape(row_id), parent_id, unescape(base_id), data)


def _thread(columns: Sequence[Any]) -> ThreadRow:
    thread_id, graph, owner, status, cancel, created, updated, token, holder, lapsed = columns
    names = (unescape(thread_id), graph and unescape(graph), owner and unescape(owner))
    return RestingRow(*names, status, bool(cancel), created, updated, token, holder, bool(lapsed))


def _net_effect(lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> Write:
    """Rows in order, as one set of deletes followed by one set of upserts."""
    thread, graph = key_of(lease.thread_id), _optional(lease.graph)
    write = Write(thread, lease.token, graph, status_to_write(lease), [], [], [], [])
    records: dict[tuple[str, str], dict[str, bytes | None]] = {}
    for row in rows:
        if isinstance(row, RecordRow):
            records.setdefault((row.ns, row.checkpoint_id), {})[row.key] = row.data
            continue
        write.checkpoints.append(columns := _columns(row))
        if row.settles and row.parent_id is not None:
            records.pop((row.ns, row.parent_id), None)
            write.settled.append((columns[0], columns[3]))
    for (ns, checkpoint_id), by_key in records.items():
        place = key_of(ns), escape(checkpoint_id)
        for key, data in by_key.items():
            if data is None:
                write.erased.append((*place, key_of(key)))
            else:
                write.records.append((*place, key_of(key), escape(key), data))
    return write


class SqlSaver(BaseCheckpointSaver):
    _keeps_resting_status = True

    @abstractmethod
    async def _change(self, request: Change) -> Any:
        """Changes to one thread are made in the order asked, even if a caller stops waiting."""

    @abstractmethod
    async def _renew(self, requests: list[Renew]) -> list[Any]:
        """Goes ahead of queued changes."""

    @abstractmethod
    async def _read(self, request: Load | Query) -> Sequence[Sequence[Any]]: ...

    async def claim_thread(
        self, lease: Lease, replacing: str | None
    ) -> tuple[bool, ThreadRow | None]:
        granted, before = await self._change(
            Claim(
                *(key_of(lease.thread_id), lease.token, _optional(lease.graph), lease.seconds),
                *(escape(lease.thread_id), _optional(lease.owner), lease.holder, replacing),
            )
        )
        return granted, before and _thread(before)

    async def renew_leases(self, leases: Sequence[Lease]) -> Mapping[str, bool]:
        requests = [Renew(key_of(lease.thread_id), lease.token, lease.seconds) for lease in leases]
        flags = zip(leases, await self._renew(requests), strict=True)
        return {lease.token: bool(flag) for lease, flag in flags if flag is not None}

    async def release_thread(self, lease: Lease, status: ThreadStatus | None) -> None:
        thread, graph = key_of(lease.thread_id), _optional(lease.graph)
        await self._change(Release(thread, lease.token, graph, status, status_to_restore(lease)))

    async def flag_cancel(self, thread_id: str, token: str) -> bool:
        return bool(await self._change(Cancel(key_of(thread_id), token)))

    async def write(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        if not await self._change(_net_effect(lease, rows)):
            raise lost(lease.thread_id)

    async def replace_checkpoints(self, lease: Lease, rows: Sequence[CheckpointRow]) -> None:
        request = Replace(key_of(lease.thread_id), lease.token, [_columns(row) for row in rows])
        if not await self._change(request):
            raise lost(lease.thread_id)

    async def _threads(self, condition: str, parameters: Sequence[Any]) -> list[ThreadRow]:
        columns = f"{THREAD_COLUMNS}, expires_at < {{now}}"
        sql = f"SELECT {columns} FROM {{schema}}bsp_threads WHERE {condition}"
        return [_thread(row) for row in await self._read(Query(sql, parameters))]

    async def read_thread(self, thread_id: str) -> ThreadRow | None:
        rows = await self._threads("thread = $1", [key_of(thread_id)])
        return rows[0] if rows else None

    async def scan_threads(
        self,
        *,
        status: ThreadStatus | None,
        graph: str | None,
        owner: str | None,
        after: str | None,
        limit: int,
    ) -> list[ThreadRow]:
        filters = {
            "thread > ?": after and key_of(after),
            "graph = ?": _optional(graph),
            "owner = ?": _optional(owner),
        }
        used = {test: value for test, value in filters.items() if value is not None}
        tests = [test.replace("?", f"${n}") for n, test in enumerate(used, 1)]
        tests.append("TRUE" if status is None else _STATUS_TESTS[status])
        condition = f"{' AND '.join(tests)} ORDER BY thread LIMIT {limit:d}"
        return await self._threads(condition, list(used.values()))

    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        found = await self._read(Load(key_of(thread_id), key_of(ns), _optional(checkpoint_id)))
        rows = [_checkpoint(ns, columns) for columns in found if columns[2] is not None]
        if not rows:
            return None
        records = {unescape(name): data for name, _, base, data in found if base is None}
        return Stored.assemble(max(rows, key=lambda row: row.id), rows, records)

    async def list_checkpoints(
        self, thread_id: str, ns: str = "", *, before: str | None = None, limit: int
    ) -> list[CheckpointRow]:
        sql = (
            "SELECT id, parent_id, base_id, data FROM {schema}bsp_checkpoints "
            "WHERE thread = $1 AND ns_key = $2 AND id < $3 ORDER BY id DESC LIMIT $4"
        )
        end = "\x7f" if before is None else escape(before)  # sorts after any escaped text
        parameters = (key_of(thread_id), key_of(ns), end, min(max(limit, 0), 2**62))
        return [_checkpoint(ns, row) for row in await self._read(Query(sql, parameters))]

    async def list_namespaces(self, thread_id: str) -> list[str]:
        sql = "SELECT DISTINCT ns FROM {schema}bsp_checkpoints WHERE thread = $1"
        return [unescape(row[0]) for row in await self._read(Query(sql, [key_of(thread_id)]))]
