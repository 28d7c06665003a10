"""Leases that their holder could not release: it was cancelled, or the store was out of reach.

Most are simply abandoned, and the thread rests as its last write left it. A release as "cancelled"
is owed to the store until it gets there, or else recovery would revive the thread.

The work is done on a thread of its own, since the holder's loop may be about to close. An anyio
portal would not do: whoever opens one has to wait for it.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable

from .._jobs import off_loop
from .._rows import ThreadStatus
from . import holder
from .lease import Lease, Turns

Release = Callable[[Lease, ThreadStatus | None], Awaitable[None]]

_RETRY_SECONDS = 0.25


class LateReleases:
    def __init__(self, turns: Turns) -> None:
        self.owed: dict[str, Lease] = {}  # by thread id
        self._turns = turns
        self._cleanups: set[threading.Thread] = set()
        self._lock = threading.Lock()
        self._is_retrying = False

    def give_up(
        self, release: Release, lease: Lease, status: ThreadStatus | None, why: BaseException
    ) -> None:
        """Let go of a lease that the store may or may not have on record."""
        if isinstance(why, asyncio.CancelledError):
            self._turns.start_leaving(lease)
            work = self._release(release, lease, status)
            cleanup = threading.Thread(target=asyncio.run, args=(work,), daemon=True)
            cleanup.start()
            self._cleanups.add(cleanup)
            self._cleanups -= {thread for thread in list(self._cleanups) if not thread.is_alive()}
        else:
            self._leave_unreleased(release, lease, status)

    async def _release(self, release: Release, lease: Lease, status: ThreadStatus | None) -> None:
        try:
            await release(lease, status)
        except BaseException:
            self._leave_unreleased(release, lease, status)
        else:
            self._turns.leave(lease)

    def _leave_unreleased(
        self, release: Release, lease: Lease, status: ThreadStatus | None
    ) -> None:
        if status == "cancelled":
            self.owe(release, lease)
        else:
            holder.abandoned.append(lease.token)
        self._turns.leave(lease)

    def owe(self, release: Release, lease: Lease) -> None:
        with self._lock:
            self.owed[lease.thread_id] = lease
            if not self._is_retrying:
                self._is_retrying = True
                threading.Thread(target=self._retry, args=(release,), daemon=True).start()

    def _retry(self, release: Release) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            with self._lock:
                if not self.owed:
                    self._is_retrying = False
                    return
            asyncio.run(self._pay_all(release))

    async def pay(self, release: Release, thread_id: str) -> None:
        """Make the release that is owed for this thread, if one is."""
        if (lease := self.owed.get(thread_id)) is not None:
            await release(lease, "cancelled")
            with self._lock:
                if self.owed.get(thread_id) is lease:
                    del self.owed[thread_id]

    async def _pay_all(self, release: Release) -> None:
        payments = [self.pay(release, thread_id) for thread_id in list(self.owed)]
        await asyncio.gather(*payments, return_exceptions=True)

    async def finish(self, release: Release) -> None:
        """One last try at all of them, after which none reopens a saver that was closed."""
        for cleanup in list(self._cleanups):
            if cleanup.is_alive():
                await off_loop(cleanup.join)
        await self._pay_all(release)
        with self._lock:
            unpaid, self.owed = self.owed, {}
        for thread_id, lease in unpaid.items():
            import logging

            holder.abandoned.append(lease.token)
            logging.getLogger("bsp_async").error(
                "The store never heard that thread %r was cancelled. Cancel it again.", thread_id
            )
