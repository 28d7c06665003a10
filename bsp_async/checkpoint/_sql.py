"""What the SQLite and Postgres savers share: the saver contract, as requests to a store."""

from __future__ import annotations

import logging
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, get_args

from .._types.errors import CheckpointError
from ._base import BaseCheckpointSaver
from ._codec.codec import damaged
from ._heads import chain_since
from ._leases.lease import Lease, lost, mail_of, status_to_restore, status_to_write
from ._queue.contract import Direct, EntryGone, Queue
from ._queue.sql import SqlQueue
from ._requests import (
    ENTRY_GONE,
    HAS_SIGNALS,
    IS_CANCELLED,
    LOST,
    RELEASED,
    SIGNALLED,
    Cancel,
    Change,
    Claim,
    Load,
    Query,
    Release,
    Renew,
    Replace,
    Write,
)
from ._rows import CheckpointRow, RecordRow, Stored, ThreadRow, ThreadStatus
from ._sql_text import THREAD_COLUMNS, escape, key_of, optional, thread_row, unescape

STORE_VERSION = 3  # of the tables. A blob has a version of its own.
RESTING_STATUS = "coalesce(status, 'stopped')"  # as indexed
OLDER_TOKEN = "length(%s.token) < 36"  # format 1's had 24 characters, and format 2's 32
OUTDATED_CLIENT = (
    "This store has been upgraded to a newer format, so this version of bsp_async may start no run "
    "on it. Upgrade bsp_async"
)
# In format 1, a thread with a token rested as "stopped" whatever its status said.
UPGRADE_STATUSES = """UPDATE bsp_threads SET status = CASE
    WHEN cancel_requested OR status = 'cancelled' THEN 'cancelled' ELSE 'stopped' END
WHERE (token IS NOT NULL AND status IS NOT NULL) OR (status = 'stopped' AND cancel_requested)"""
# Written out, since a plan made for any status would not know that "stopped" is rare.
_STATUS_TESTS = {status: f"{RESTING_STATUS} = '{status}'" for status in get_args(ThreadStatus)}
_STATUS_TESTS["running"] = "token IS NOT NULL"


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


def _columns(row: CheckpointRow) -> tuple[Any, ...]:
    ids = (optional(row.parent_id), escape(row.base_id))
    return key_of(row.ns), escape(row.id), escape(row.ns), *ids, row.data


def _checkpoint(ns: str, columns: Sequence[Any]) -> CheckpointRow:
    row_id, parent_id, base_id, data = columns
    if not isinstance(data, bytes):
        raise damaged()
    parent_id = parent_id and unescape(parent_id)
    return CheckpointRow(ns, unescape(row_id), parent_id, unescape(base_id), data)


def _net_effect(lease: Lease, rows: Sequence[CheckpointRow | RecordRow], is_last: bool) -> Write:
    """Rows in order, as one set of deletes followed by one set of upserts."""
    thread, graph = key_of(lease.thread_id), optional(lease.graph)
    status, mail = status_to_write(lease), mail_of(lease)
    write = Write(thread, lease.token, graph, status, [], [], [], [], [], is_last)
    for verb, id, value in mail.orders:
        if isinstance(value, Direct):
            write.orders.append((verb, id, [key_of(value.graph), value.kind, key_of(value.key)]))
        else:
            write.orders.append((verb, id, escape(value) if isinstance(value, str) else value))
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

    def _open_queue(self) -> Queue:
        return SqlQueue(self._change, self._read, self._turns.note_signal, self._room_until)

    @cached_property
    def _room_until(self) -> dict[tuple[str, int], int]:
        return {}

    async def claim_thread(
        self, lease: Lease, replacing: str | None
    ) -> tuple[bool, ThreadRow | None]:
        asked, known = time.monotonic(), self._heads.row_of(lease.thread_id)
        granted, before, now, has_signals, is_current = await self._change(
            Claim(
                *(key_of(lease.thread_id), lease.token, optional(lease.graph), lease.seconds),
                *(escape(lease.thread_id), optional(lease.owner), lease.holder, replacing),
                known and escape(known.id) + known.data[:4].hex(),
            )
        )
        mail_of(lease).current = known if is_current else None
        mail_of(lease).note_claim(now, asked, has_signals)
        return granted, before and thread_row(before)

    async def renew_leases(self, leases: Sequence[Lease]) -> Mapping[str, bool]:
        requests = [Renew(key_of(lease.thread_id), lease.token, lease.seconds) for lease in leases]
        held = {}
        for lease, bits in zip(leases, await self._renew(requests), strict=True):
            if bits is not None:
                held[lease.token] = bool(bits & IS_CANCELLED)
                if bits & HAS_SIGNALS:
                    mail_of(lease).has_signals = True
            elif mail_of(lease).is_last_write:  # whose answer tells a release from a loss
                held[lease.token] = False
        return held

    async def release_thread(self, lease: Lease, status: ThreadStatus | None) -> None:
        if mail_of(lease).is_released:
            return
        thread, graph = key_of(lease.thread_id), optional(lease.graph)
        await self._change(Release(thread, lease.token, graph, status, status_to_restore(lease)))

    async def flag_cancel(self, thread_id: str, token: str) -> bool:
        return bool(await self._change(Cancel(key_of(thread_id), token)))

    async def write(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        (mail := mail_of(lease)).current = None
        # An override of one of these may still have a use for the lease.
        is_last = mail.is_last_write and all(
            getattr(getattr(self, own.__name__), "__func__", None) is own for own in _OWN_ENDING
        )
        answer = await self._change(_net_effect(lease, rows, is_last))
        if answer == LOST:
            raise lost(lease.thread_id)
        if answer == ENTRY_GONE:
            raise EntryGone
        if answer == SIGNALLED:
            mail.has_signals = True
        mail.is_released = answer == RELEASED

    async def replace_checkpoints(self, lease: Lease, rows: Sequence[CheckpointRow]) -> None:
        mail_of(lease).current = None
        request = Replace(key_of(lease.thread_id), lease.token, [_columns(row) for row in rows])
        if not await self._change(request):
            raise lost(lease.thread_id)

    async def _threads(self, condition: str, parameters: Sequence[Any]) -> list[ThreadRow]:
        columns = f"{THREAD_COLUMNS}, expires_at < {{now}}"
        sql = f"SELECT {columns} FROM {{schema}}bsp_threads WHERE {condition}"
        return [thread_row(row) for row in await self._read(Query(sql, parameters))]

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
            "graph = ?": optional(graph),
            "owner = ?": optional(owner),
        }
        used = {test: value for test, value in filters.items() if value is not None}
        tests = [test.replace("?", f"${n}") for n, test in enumerate(used, 1)]
        tests.append("TRUE" if status is None else _STATUS_TESTS[status])
        condition = f"{' AND '.join(tests)} ORDER BY thread LIMIT {limit:d}"
        return await self._threads(condition, list(used.values()))

    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        request = Load(key_of(thread_id), key_of(ns), optional(checkpoint_id))
        rows, records = await self._rows_and_records(request, ns)
        return Stored.assemble(rows[-1], rows, records) if rows else None

    async def _load_since(
        self, thread_id: str, known: CheckpointRow, lease: Lease | None
    ) -> Stored | None:
        if getattr(self.load, "__func__", None) is _OWN_LOAD:  # an override must see every load
            if lease is not None and mail_of(lease).current is known:
                return Stored([known], {})
            request = Load(key_of(thread_id), key_of(known.ns), None, escape(known.id))
            if stored := chain_since(known, *await self._rows_and_records(request, known.ns)):
                return stored
        return await self.load(thread_id, known.ns)

    async def _rows_and_records(
        self, request: Load, ns: str
    ) -> tuple[list[CheckpointRow], dict[str, bytes]]:
        found = await self._read(request)
        rows = [_checkpoint(ns, columns) for columns in found if columns[2] is not None]
        records = {unescape(name): data for name, _, base, data in found if base is None}
        return sorted(rows, key=attrgetter("id")), records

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


_OWN_LOAD = SqlSaver.load
_OWN_ENDING = SqlSaver.write, SqlSaver.release, SqlSaver.release_thread
