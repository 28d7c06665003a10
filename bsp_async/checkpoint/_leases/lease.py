"""The right to write to one thread, and the queue for it within a process.

A thread has one writer. The store decides who: it keeps the token of one lease, and refuses a
write that comes with any other. So a holder that stalled and was replaced can do no harm, even
before it hears of that. Watchers only let it stop sooner, and `Turns` only makes waiting fair.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from ..._types.errors import LeaseLostError, ThreadBusyError
from .._queue.contract import Order
from .._rows import CheckpointRow, ThreadInfo, ThreadStatus
from .holder import this_process


class Lease:
    """One holder's claim on a thread. A store accepts its writes while it has `token` on record.

    `previous` is the thread just before it was acquired, or `None` if it is new.
    """

    def __init__(
        self, thread_id: str, seconds: float, *, graph: str | None = None, owner: str | None = None
    ) -> None:
        self.thread_id, self.seconds, self.graph, self.owner = thread_id, seconds, graph, owner
        self.token = os.urandom(18).hex()  # an upgraded store refuses older formats' shorter ones
        self.holder = this_process()
        self.previous: ThreadInfo | None = None
        self._watchers = Watchers()
        self._resting: ThreadStatus | None = None
        self._mail = Mail()

    def watch(self, on_lost: Callable[[], object], on_cancel: Callable[[], object]) -> None:
        """Be told of a takeover or a cancel request: at most once each, from any thread."""
        self._watchers.watch(on_lost, on_cancel)


def watchers_of(lease: Lease) -> Watchers:
    return lease._watchers  # noqa: SLF001


def mail_of(lease: Lease) -> Mail:
    return lease._mail  # noqa: SLF001


def rest_as(lease: Lease, status: ThreadStatus) -> None:
    """Say which resting status (see `status.py`) goes with the lease's next writes."""
    lease._resting = status  # noqa: SLF001


def status_to_write(lease: Lease) -> ThreadStatus:
    return lease._resting or "stopped"  # noqa: SLF001


def status_to_restore(lease: Lease) -> ThreadStatus | None:
    """For a release with no status. A holder that used `rest_as` has left the right one."""
    is_untold = lease._resting is None  # noqa: SLF001
    return lease.previous.status if is_untold and lease.previous else None


class Mail:
    """What rides along between a holder and a built-in store, at no trip of its own."""

    orders: Sequence[Order] = ()  # for the write that is being made
    claimed_at = 0.0  # by the store's clock
    is_scheduled = False  # the thread had a timer or an open entry then
    has_signals = False  # it may have. A store only sets this, and the holder clears it.
    current: CheckpointRow | None = None  # the root's newest, with no records, until a write
    is_last_write = False  # so the store may release the thread with it
    is_released = False  # and it did
    _asked = 0.0

    def note_claim(self, now: float, asked: float, has_signals: bool | None) -> None:
        self.claimed_at, self._asked = now, asked
        self.is_scheduled = has_signals is not None
        if has_signals:
            self.has_signals = True

    def now(self) -> float:
        """The store's time, or a moment more, so that no deadline is set too early."""
        return self.claimed_at + time.monotonic() - self._asked


class Watchers:
    """The callbacks of one lease. What happened is remembered, for a watcher that comes late."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._happened: set[str] = set()
        self._callbacks: dict[str, Callable[[], object]] = {}

    def watch(self, on_lost: Callable[[], object], on_cancel: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks = {"lost": on_lost, "cancel": on_cancel}
            due = [self._callbacks.pop(event) for event in self._happened]
        for callback in due:
            callback()

    def tell(self, event: str) -> None:
        with self._lock:
            self._happened.add(event)
            callback = self._callbacks.pop(event, None)
        if callback is not None:
            try:
                callback()
            except Exception:  # one watcher must not end the renewal of every other lease
                import logging

                logging.getLogger("bsp_async").exception("A lease's watcher failed")

    def clear(self) -> None:
        with self._lock:
            self._callbacks = {}


def lost(thread_id: str) -> LeaseLostError:
    return LeaseLostError(
        f"This run no longer holds thread {thread_id!r}, so its write was refused. If the process "
        "can stall or lose its store for longer than the saver's lease_seconds, raise that."
    )


def busy(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"Another run holds thread {thread_id!r}. Try again when it ends, or queue behind it "
        'with on_busy="wait".'
    )


class _Turn:
    __slots__ = ("lease", "leaving", "ready")

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.ready: asyncio.Future[None] | None = None
        self.leaving = False


class Turns:
    """First come, first served for each thread, across event loops.

    Only the lease at the front of a line goes to the store, so local waiters never poll.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may close a dropped waiter at any point
        self._lines: dict[str, deque[_Turn]] = {}

    async def enter(self, lease: Lease, wait: bool) -> None:
        turn = _Turn(lease)
        with self._lock:
            line = self._lines.get(lease.thread_id)
            if line is None:
                self._lines[lease.thread_id] = deque((turn,))
                return
            # A holder on its way out may already read as finished, so it turns nobody away.
            if not (wait or line[-1].leaving or mail_of(line[-1].lease).is_last_write):
                raise busy(lease.thread_id)
            turn.ready = asyncio.get_running_loop().create_future()
            line.append(turn)
        try:
            await turn.ready
        except BaseException:
            self.leave(lease)
            raise

    def front(self, thread_id: str) -> Lease | None:
        with self._lock:
            line = self._lines.get(thread_id)
            return line[0].lease if line else None

    def note_signal(self, thread_id: str) -> None:
        """A holder in this process need not wait to hear of it from the store."""
        if (lease := self.front(thread_id)) is not None:
            mail_of(lease).has_signals = True

    def note_cancel(self, thread_id: str, token: str) -> None:
        if (lease := self.front(thread_id)) is not None and lease.token == token:
            watchers_of(lease).tell("cancel")

    def start_leaving(self, lease: Lease) -> None:
        with self._lock:
            line = self._lines.get(lease.thread_id)
            if line and line[0].lease is lease:
                line[0].leaving = True

    def leave(self, lease: Lease) -> None:
        with self._lock:
            line = self._lines.get(lease.thread_id)
            if not line:
                return
            if line[0].lease is not lease:
                for turn in [turn for turn in line if turn.lease is lease]:
                    line.remove(turn)
                return
            line.popleft()
            while line and not _wake(line[0]):
                line.popleft()
            if not line:
                del self._lines[lease.thread_id]


def _resolve(ready: asyncio.Future[None]) -> None:
    if not ready.done():
        ready.set_result(None)


def _wake(turn: _Turn) -> bool:
    ready = turn.ready
    assert ready is not None
    try:
        ready.get_loop().call_soon_threadsafe(_resolve, ready)
    except RuntimeError:
        return False  # its loop has closed
    return True
