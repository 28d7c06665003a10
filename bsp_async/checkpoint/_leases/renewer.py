"""Looks after a saver's leases from a thread of its own, so that a blocked loop loses none."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from .lease import Lease

T = TypeVar("T")
Renew = Callable[[Sequence[Lease]], Awaitable[Mapping[str, bool]]]

_LONGEST_TICK = 0.5  # how soon a cancel request from another process is seen
_IDLE_TICKS = 4


def in_thread(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on a loop of its own, whether or not the caller has one."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(work))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="bsp-saver-call", daemon=True).start()
    return outcome


class Keeper:
    """One thread and one call to the store per tick, for all leases. It ends when they do."""

    def __init__(self, lease_seconds: float) -> None:
        self._tick = min(_LONGEST_TICK, lease_seconds / 4)
        self._lock = threading.Lock()
        self._leases: set[Lease] = set()
        self._stop: threading.Event | None = None
        self._thread: threading.Thread | None = None

    def keep(self, lease: Lease, renew: Renew) -> None:
        lease._confirmed = time.monotonic()
        with self._lock:
            self._leases.add(lease)
            if self._stop is None:
                stop = threading.Event()
                self._thread = threading.Thread(
                    target=self._run, args=(renew, stop), name="bsp-leases", daemon=True
                )
                self._thread.start()
                self._stop = stop

    def drop(self, lease: Lease) -> None:
        self._leases.discard(lease)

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
                leases = list(self._leases)
                idle = 0 if leases else idle + 1
                if idle >= _IDLE_TICKS:
                    self.rest()
                old = time.monotonic() - self._tick / 2
                if due := [lease for lease in leases if lease._confirmed <= old]:
                    runner.run(self._renew(renew, due))

    async def _renew(self, renew: Renew, leases: list[Lease]) -> None:
        asked = time.monotonic()
        try:
            held = await renew(leases)
        except Exception:
            # Out of touch for a whole lease: another holder may have the thread by now.
            now = time.monotonic()
            gone = [lease for lease in leases if now - lease._confirmed > lease.seconds]
        else:
            gone = [lease for lease in leases if lease.token not in held]
            for lease in leases:
                lease._confirmed = asked
                if held.get(lease.token):
                    lease._tell("cancel")
        for lease in gone:
            if lease in self._leases:
                self.drop(lease)
                lease._tell("lost")
