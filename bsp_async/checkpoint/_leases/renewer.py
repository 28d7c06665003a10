"""Looks after a saver's leases from a thread of its own, so that a blocked loop loses none.

A lease is lost when the store no longer has its token, or has been out of reach for the lease's
whole length. The store's answer also carries cancel requests, so they need no polling of their own.

The thread ends itself when idle, since a saver need never be closed. That rules out an anyio
portal, which another thread has to close.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from .lease import Lease, watchers_of

Renew = Callable[[Sequence[Lease]], Awaitable[Mapping[str, bool]]]

_LONGEST_TICK = 0.5  # how soon a cancel request from another process is seen
_IDLE_TICKS = 4


@dataclass(slots=True)
class _Kept:
    lease: Lease
    confirmed: float  # the last time at which the store is known to have had it


class LeaseRenewer:
    """One thread and one call to the store per tick, for all leases. It ends when they do."""

    def __init__(self, lease_seconds: float) -> None:
        self._tick = min(_LONGEST_TICK, lease_seconds / 4)
        self._lock = threading.Lock()
        self._leases: dict[Lease, _Kept] = {}
        self._stop: threading.Event | None = None
        self._thread: threading.Thread | None = None

    def keep(self, lease: Lease, renew: Renew) -> None:
        with self._lock:
            self._leases[lease] = _Kept(lease, time.monotonic())
            if self._stop is None:
                stop = threading.Event()
                self._thread = threading.Thread(
                    target=self._run, args=(renew, stop), name="bsp-leases", daemon=True
                )
                self._thread.start()
                self._stop = stop

    def drop(self, lease: Lease) -> None:
        self._leases.pop(lease, None)

    def rest(self) -> threading.Thread | None:
        """End the thread now if no lease needs it, and return it to be joined."""
        with self._lock:
            if self._leases or self._stop is None:
                return None
            self._stop.set()
            self._stop = None
            return self._thread

    def _run(self, renew: Renew, stop: threading.Event) -> None:
        idle = 0
        with asyncio.Runner() as runner:
            while not stop.wait(self._tick):
                leases = list(self._leases.values())
                idle = 0 if leases else idle + 1
                if idle >= _IDLE_TICKS:
                    self.rest()
                old = time.monotonic() - self._tick / 2
                if due := [kept for kept in leases if kept.confirmed <= old]:
                    runner.run(self._renew(renew, due))

    async def _renew(self, renew: Renew, due: list[_Kept]) -> None:
        asked = time.monotonic()
        try:
            held = await renew([kept.lease for kept in due])
        except Exception:
            # Out of touch for a whole lease: another holder may have the thread by now.
            now = time.monotonic()
            gone = [kept.lease for kept in due if now - kept.confirmed > kept.lease.seconds]
        else:
            gone = [kept.lease for kept in due if kept.lease.token not in held]
            for kept in due:
                kept.confirmed = asked
                if held.get(kept.lease.token):
                    watchers_of(kept.lease).tell("cancel")
        for lease in gone:
            if self._leases.pop(lease, None):
                watchers_of(lease).tell("lost")
