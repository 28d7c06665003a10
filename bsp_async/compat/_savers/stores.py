"""Our saver for each of LangGraph's.

- Ours is kept on theirs, so it lasts as long. It never refers back, so neither waits for the cycle
  collector.
- Only their connection can say where their data is, and `ours_for` cannot wait for an answer. So
  the store is found on first use.
- Savers of one database share one store, so a saver per request adds no connections or threads.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial
from typing import Any, Self
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from ..._types.errors import GraphWarning, NotSupportedError
from ...checkpoint import BaseCheckpointSaver, InMemorySaver, Lease, PostgresSaver, SqliteSaver
from ...checkpoint._internals import heads_of, require_queue
from ...checkpoint._queue.contract import Queue
from .kinds import kind_of, refusal, unheeded
from .postgres import url_of
from .sqlite import SUFFIX
from .theirs import SQLITE_FILE, on_its_loop
from .values import AnyClassCodec, types_for

_OURS = "_bsp_async_saver"  # an attribute
_FILES = "PRAGMA database_list"
# A database in memory has no name, so it is given one. Each connection to it then holds our store.
_GIVE_NAME = "CREATE VIEW IF NOT EXISTS bsp_async AS SELECT '{}' AS name"
_READ_NAME = "SELECT name FROM bsp_async"

_Open = Callable[[], BaseCheckpointSaver]

_lock = threading.RLock()
_stores: WeakValueDictionary[Hashable, BaseCheckpointSaver] = WeakValueDictionary()
_users: WeakKeyDictionary[BaseCheckpointSaver, WeakSet[_Deferred]] = WeakKeyDictionary()


class Memory(InMemorySaver):
    _codec_class = AnyClassCodec
    has_warned = False  # that LangGraph's dicts lack what is here

    def thread_ids(self) -> list[str]:
        with self._tables.lock:
            return list(self._tables.threads)

    def drop(self, *thread_ids: str) -> bool:
        """Whether any was here. A run that holds one loses its lease."""
        with (tables := self._tables).lock:
            found = [tables.threads[key] for key in thread_ids if key in tables.threads]
            for thread in found:
                tables.remove(thread)
        return bool(found)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self)()
        vars(twin).update(_tables=deepcopy(self._tables))
        return twin


def _passed_on(name: str) -> Any:
    async def method(self: _Deferred | _DeferredQueue, *args: Any, **options: Any) -> Any:
        return await getattr(await self.store(), name)(*args, **options)

    return method


class _DeferredQueue:
    def __init__(self, saver: _Deferred) -> None:
        self._saver = saver

    async def store(self) -> Queue:
        return require_queue(await self._saver.store(), "This")

    add = _passed_on("add")
    take = _passed_on("take")
    end = _passed_on("end")
    find = _passed_on("find")
    entries = _passed_on("entries")
    finished = _passed_on("finished")
    expire = _passed_on("expire")


class _Deferred(BaseCheckpointSaver):
    """Passes each call on to a store that is found on first use."""

    _codec_class = AnyClassCodec
    _keeps_resting_status = True

    def __init__(self, find: Callable[[], Awaitable[_Open]]) -> None:
        super().__init__()
        self._find = find
        self._store: BaseCheckpointSaver | None = None
        self._open: _Open | None = None

    async def store(self) -> BaseCheckpointSaver:
        if (store := self._store) is None:
            self._open = self._open or await self._find()
            with _lock:
                store = self._store = self._store or self._open()
                _users.setdefault(store, WeakSet()).add(self)
                self._heads = heads_of(store)
        return store

    async def acquire(self, thread_id: str, **options: Any) -> Lease:
        """Leases are the store's too, so that one thread renews them all."""
        await self._late.pay(self.release_thread, thread_id)
        return await (await self.store()).acquire(thread_id, **options)

    def _open_queue(self) -> Queue:
        return _DeferredQueue(self)

    release = _passed_on("release")
    request_cancel = _passed_on("request_cancel")
    claim_thread = _passed_on("claim_thread")
    renew_leases = _passed_on("renew_leases")
    release_thread = _passed_on("release_thread")
    flag_cancel = _passed_on("flag_cancel")
    read_thread = _passed_on("read_thread")
    scan_threads = _passed_on("scan_threads")
    write = _passed_on("write")
    replace_checkpoints = _passed_on("replace_checkpoints")
    load = _passed_on("load")
    _load_since = _passed_on("_load_since")
    list_checkpoints = _passed_on("list_checkpoints")
    list_namespaces = _passed_on("list_namespaces")

    async def aclose(self) -> None:
        await super().aclose()
        with _lock:
            store, self._store = self._store, None
            if store is None:
                return
            users = _users.get(store, WeakSet())  # at exit its entry may have gone first
            users.discard(self)
            is_last = not users
        if is_last:
            await store.aclose()


def ours_for(saver: Any) -> BaseCheckpointSaver:
    """Our saver for one of LangGraph's, the same each time. One of ours is returned as it is."""
    if isinstance(saver, BaseCheckpointSaver):
        return saver
    if reason := refusal(saver):
        raise NotSupportedError(f"bsp_async cannot use this {type(saver).__name__}: {reason}")
    ours = attached_to(saver)
    ours.types = types_for(saver.serde)  # which a program may have replaced since
    return ours


def attached_to(saver: Any) -> BaseCheckpointSaver:
    kind = kind_of(saver)
    # LangGraph makes shallow copies of a saver. Those of one in memory share its `stack`.
    held = vars(saver.stack if kind == "memory" else saver)
    ours: BaseCheckpointSaver = held.get(_OURS) or held.setdefault(_OURS, _new(kind, saver))
    return ours


def memory_behind(saver: Any) -> Memory | None:
    """Of an `InMemorySaver`, if it has been used."""
    return getattr(vars(saver).get("stack"), _OURS, None)


def _new(kind: str, saver: Any) -> BaseCheckpointSaver:
    if kind == "memory":
        if parts := unheeded(saver):
            text = (
                f"bsp_async does not use the {parts} of this {type(saver).__name__}, so its "
                "threads are kept in memory only. Use SqliteSaver if they must be kept longer."
            )
            warnings.warn(text, GraphWarning, stacklevel=2)
        return Memory()
    if kind != "sqlite":
        return _Deferred(partial(_async_sqlite if "sqlite" in kind else _postgres, copy(saver)))
    connection = saver.conn  # at once, since it may serve only this thread
    if file := connection.execute(_FILES).fetchall()[0][2]:
        vars(saver)[SQLITE_FILE] = file
        return _Deferred(partial(_beside, file))
    with saver.lock:
        connection.execute(_GIVE_NAME.format(uuid4()))
        store = _shared(connection.execute(_READ_NAME).fetchall()[0][0], Memory)
        connection.create_function(f"bsp_async_{uuid4().hex}", 0, partial(id, store))
    return store


async def _async_sqlite(saver: Any) -> _Open:
    await on_its_loop(saver, saver.setup)  # which opens a connection that was never awaited
    connection = saver.conn
    if file := (await connection.execute_fetchall(_FILES))[0][2]:
        return await _beside(file)
    await connection.execute_fetchall(_GIVE_NAME.format(uuid4()))
    store = _shared((await connection.execute_fetchall(_READ_NAME))[0][0], Memory)
    await connection.create_function(f"bsp_async_{uuid4().hex}", 0, partial(id, store))
    return lambda: store


async def _beside(file: str) -> _Open:
    return partial(_open_beside, file)


def _open_beside(file: str) -> BaseCheckpointSaver:
    path, inode = file + SUFFIX, None
    # Ours is as private as theirs. If it cannot be made, the saver will say why.
    with suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, os.stat(file).st_mode & 0o666 | 0o600))
    with suppress(OSError):
        inode = os.stat(path).st_ino  # a store that is open on a deleted file must not be shared
    return _shared((path, inode), partial(SqliteSaver, path))


async def _postgres(saver: Any) -> _Open:
    url = await url_of(saver)
    return partial(_shared, url, partial(PostgresSaver, url))


def _shared(key: Hashable, make: _Open) -> BaseCheckpointSaver:
    with _lock:
        return _stores.get(key) or _stores.setdefault(key, make())
