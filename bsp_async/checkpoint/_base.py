"""The saver contract. A store supplies the abstract methods; leases and upkeep are built on them.

Every async method may be called from any event loop and any thread, from several at once.
"""

from __future__ import annotations

import asyncio
import math
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, cast, get_args

from .._aio.portal import running_loop
from .._types.errors import ArgumentTypeError, InvalidArgumentError, nearest
from ._arguments import check_count, check_filters, check_seconds, check_text
from ._codec.codec import Codec
from ._heads import Heads
from ._jobs import off_loop
from ._leases.late import LateReleases
from ._leases.lease import Lease, Turns, busy, watchers_of
from ._leases.renewer import LeaseRenewer
from ._leases.status import resting_status, status_of
from ._prune import survivors
from ._queue.contract import Queue
from ._rows import CheckpointRow, RecordRow, Stored, ThreadInfo, ThreadRow, ThreadStatus, describe

T = TypeVar("T")

_STATUSES = get_args(ThreadStatus)
CACHE_BYTES = 128 * 2**20
_PAGE = 500
_FIRST_POLL, _LONGEST_POLL = 0.005, 0.2


class BaseCheckpointSaver(ABC):
    """Keeps threads: their checkpoints, their records and the lease on each.

    `types` lists classes that may be saved although no schema of the graph names them, and a
    `Converter` for each type that the saver could not save by itself.
    A holder that stops renewing its lease is replaced after `lease_seconds`. About `cache_bytes`
    of memory keep the newest state of threads that were lately used.
    """

    _codec_class = Codec
    _leases_lapse = True  # False for a store that dies with its holders
    _keeps_resting_status = False  # see `_leases/status.py`

    def __init__(
        self,
        *,
        types: Iterable[Any] = (),
        lease_seconds: float = 15,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        if isinstance(types, type | str) or not isinstance(types, Iterable):
            raise ArgumentTypeError("types takes a list of classes: types=[Order, Customer].")
        check_seconds("lease_seconds", lease_seconds)
        check_count("cache_bytes", cache_bytes, 0)
        self.types, self._cache_bytes = tuple(types), cache_bytes
        self.lease_seconds = float(lease_seconds)
        self._start_leasing()
        _savers[id(self)] = self

    def _start_leasing(self) -> None:
        self._heads = Heads(self._cache_bytes)
        self._turns = Turns()
        self._renewer = LeaseRenewer(self.lease_seconds)
        self._late = LateReleases(self._turns)

    def _after_fork(self) -> None:
        """A child has none of its parent's threads, and must not renew its leases."""
        self._start_leasing()

    # What a store implements. Each call is atomic.

    @abstractmethod
    async def claim_thread(
        self, lease: Lease, replacing: str | None
    ) -> tuple[bool, ThreadRow | None]:
        """Try to take the thread. Return whether that worked, and its row from just before.

        It works if the thread is new (create it with the lease's graph and owner, and no status),
        has no token, has lapsed, or has the token `replacing`. Then store the lease's token and
        holder for `lease.seconds`, and clear the cancel request. If it had a token, its status
        becomes "stopped". (The built-in stores keep a finer status: see docs/recovery.md.)
        """

    @abstractmethod
    async def renew_leases(self, leases: Sequence[Lease]) -> Mapping[str, bool]:
        """Extend each lease whose token is still stored, and map that token to its cancel flag."""

    @abstractmethod
    async def release_thread(self, lease: Lease, status: ThreadStatus | None) -> None:
        """If the lease's token is still stored, clear it.

        A status is stored, with the time and `lease.graph` if set. With `None` these stay as they
        are, and a thread that has no status yet is removed.
        """

    @abstractmethod
    async def flag_cancel(self, thread_id: str, token: str) -> bool:
        """Set the thread's cancel flag if it still has this token, and say whether it had."""

    @abstractmethod
    async def read_thread(self, thread_id: str) -> ThreadRow | None:
        """The thread's row, or `None`."""

    @abstractmethod
    async def scan_threads(
        self,
        *,
        status: ThreadStatus | None,
        graph: str | None,
        owner: str | None,
        after: str | None,
        limit: int,
    ) -> list[ThreadRow]:
        """The first `limit` threads past the id `after` that pass the filters, in order of id.

        A thread with a token passes as both "running" and "stopped", and as nothing else.
        (In the built-in stores, as "running" and as its stored status.)
        """

    @abstractmethod
    async def write(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> None:
        """Apply the rows in order, or raise `LeaseLostError` if the lease's token is not stored.

        Writing the same rows twice does no harm. Also store the time and `lease.graph` if set,
        and give the status "stopped" to a thread that has none.
        """

    @abstractmethod
    async def replace_checkpoints(self, lease: Lease, rows: Sequence[CheckpointRow]) -> None:
        """Make `rows` the thread's only checkpoints, and drop the records of all others.

        With no rows, remove the thread too. Fenced like `write`.
        """

    @abstractmethod
    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        """The newest or the named checkpoint with its chain and records, in one consistent read."""

    @abstractmethod
    async def list_checkpoints(
        self, thread_id: str, ns: str = "", *, before: str | None = None, limit: int
    ) -> list[CheckpointRow]:
        """Rows of all branches whose id sorts before `before`, newest first."""

    @abstractmethod
    async def list_namespaces(self, thread_id: str) -> list[str]:
        """Each namespace in which the thread has a checkpoint."""

    def _write_now(self, lease: Lease, rows: Sequence[CheckpointRow | RecordRow]) -> bool:
        """Do `write` with no await if the store can. False means that nothing was done."""
        return False

    async def _load_since(
        self, thread_id: str, known: CheckpointRow, lease: Lease | None
    ) -> Stored | None:
        """`load` of the newest, whose chain may start at `known` if it has that row."""
        return await self.load(thread_id, known.ns)

    def _open_queue(self) -> Queue | None:
        """Only the built-in stores have one."""
        return None

    # Leases.

    async def acquire(
        self,
        thread_id: str,
        *,
        graph: str | None = None,
        owner: str | None = None,
        wait: bool = False,
    ) -> Lease:
        """Become the thread's one writer, creating it if need be, or raise `ThreadBusyError`.

        `owner` is kept only on creation. An existing thread takes the name `graph` once this
        lease writes or releases with a status, so a run that is turned away changes nothing.
        """
        check_text("thread_id", thread_id)
        check_filters(graph=graph, owner=owner)
        seconds = self.lease_seconds if self._leases_lapse else math.inf
        lease = Lease(thread_id, seconds, graph=graph, owner=owner)
        await self._turns.enter(lease, wait)
        try:
            if self._late.owed:
                await self._late.pay(self.release_thread, thread_id)
            granted = await self._claim(lease, wait)
            if granted and self._leases_lapse:
                self._renewer.keep(lease, self.renew_leases)
        except BaseException as error:
            self._late.give_up(self.release_thread, lease, None, error)
            raise
        if not granted:
            self._turns.leave(lease)
            raise busy(thread_id)
        return lease

    async def _claim(self, lease: Lease, wait: bool) -> bool:
        replacing, pause = None, _FIRST_POLL
        while True:
            granted, row = await self.claim_thread(lease, replacing)
            if granted:
                if row is not None:
                    lease.previous = describe(row, resting_status(row))
                return True
            if row is not None and row.token != replacing and status_of(row) != "running":
                replacing = row.token
            elif wait:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_POLL)
            else:
                return False

    async def release(self, lease: Lease, status: str | None) -> None:
        """Give the thread up, saying how the run ended. A lost lease releases nothing.

        `None` restores the previous status, and removes a new thread that was never written to.
        """
        if status is not None and (status == "running" or status not in _STATUSES):
            ends = nearest(status, _STATUSES[1:])
            raise InvalidArgumentError(f"A run cannot end with the status {status!r}. {ends}")
        ending, previous = cast("ThreadStatus | None", status), lease.previous
        if previous and previous.cancel_requested and previous.status == "stopped":
            ending = ending or "cancelled"  # the claim has cleared the request
        watchers_of(lease).clear()
        self._renewer.drop(lease)
        self._turns.start_leaving(lease)
        try:
            await self.release_thread(lease, ending)
        except BaseException as error:
            self._late.give_up(self.release_thread, lease, ending, error)
            raise
        self._turns.leave(lease)

    async def request_cancel(self, thread_id: str) -> bool:
        """Ask the run that holds the thread, in any process, to stop. False if there is none."""
        check_text("thread_id", thread_id)
        row = await self.read_thread(thread_id)
        if row is None or row.token is None or status_of(row) != "running":
            return False
        if not await self.flag_cancel(thread_id, row.token):
            return False
        self._turns.note_cancel(thread_id, row.token)
        return True

    async def get_thread(self, thread_id: str) -> ThreadInfo | None:
        """What is known of the thread, or `None`."""
        check_text("thread_id", thread_id)
        row = await self.read_thread(thread_id)
        return None if row is None else describe(row, status_of(row))

    # Upkeep.

    async def alist_threads(
        self,
        *,
        status: str | None = None,
        graph: str | None = None,
        owner: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[ThreadInfo]:
        """Threads in order of id. For the next page, pass the last one's id as `after`."""
        if status is not None and status not in _STATUSES:
            raise InvalidArgumentError(f"Unknown status {status!r}. {nearest(status, _STATUSES)}")
        check_filters(graph=graph, owner=owner, after=after)
        if limit is not None:
            check_count("limit", limit, 0)
        wanted = cast("ThreadStatus | None", status)
        page = min(limit or _PAGE, _PAGE)
        found: list[ThreadInfo] = []
        while limit is None or len(found) < limit:
            rows = await self.scan_threads(
                status=wanted, graph=graph, owner=owner, after=after, limit=page
            )
            threads = [describe(row, status_of(row)) for row in rows]
            found += [thread for thread in threads if status in (None, thread.status)]
            if len(rows) < page:
                break
            after, page = rows[-1].thread_id, min(2 * page, _PAGE)
        return found[:limit]

    async def adelete_thread(self, thread_id: str) -> None:
        """Remove the thread and all that it saved. `ThreadBusyError` while a run holds it."""
        lease = await self.acquire(thread_id)
        try:
            await self.replace_checkpoints(lease, ())
            self._heads.forget(thread_id)
        finally:
            await self.release(lease, None)

    async def aprune(self, thread_id: str, *, keep: int = 1) -> None:
        """Drop all but the newest `keep` checkpoints. `ThreadBusyError` while a run holds it."""
        check_count("keep", keep, 1)
        lease = await self.acquire(thread_id)
        try:
            if rows := await survivors(self, lease, keep):
                await self.replace_checkpoints(lease, rows)
        finally:
            await self.release(lease, None)

    async def aclose(self) -> None:
        """Finish pending work and free threads and connections. A later call opens them again.

        A subclass calls this first, and then closes its own.
        """
        self._heads.forget()
        await self._late.finish(self.release_thread)
        if (thread := self._renewer.rest()) is not None:
            await off_loop(thread.join)

    def list_threads(
        self,
        *,
        status: str | None = None,
        graph: str | None = None,
        owner: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[ThreadInfo]:
        """`alist_threads` for sync code."""
        work = self.alist_threads(status=status, graph=graph, owner=owner, after=after, limit=limit)
        return _wait_for(work)

    def delete_thread(self, thread_id: str) -> None:
        """`adelete_thread` for sync code."""
        _wait_for(self.adelete_thread(thread_id))

    def prune(self, thread_id: str, *, keep: int = 1) -> None:
        """`aprune` for sync code."""
        _wait_for(self.aprune(thread_id, keep=keep))

    def close(self) -> None:
        """`aclose` for sync code."""
        _wait_for(self.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on a loop that ends with the call, so that `close` leaves no thread behind."""
    if running_loop() is None:  # no thread is needed, and at exit none could be had
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(work)
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal:
        # On Ctrl-C anyio would cancel at every await, and cut short a store's rollback. Behind the
        # shield, the work is cancelled once, as the loop ends.
        return portal.call(asyncio.shield, work)


def _reset_savers() -> None:
    for saver in list(_savers.values()):
        saver._after_fork()  # noqa: SLF001


_savers: weakref.WeakValueDictionary[int, BaseCheckpointSaver] = weakref.WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_savers)
