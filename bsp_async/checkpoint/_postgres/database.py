"""One request to Postgres, repeated until it is answered or its time is up."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import asyncpg  # type: ignore[import-untyped]

from ..._types.errors import CheckpointError
from .connections import Connections
from .faults import READ_ONLY, code_of, explain, is_passing, is_refusal
from .setup import set_up

T = TypeVar("T")

# A server that has never served us is more likely a wrong address than in a restart or a failover.
_FIRST_CONTACT = 2.0


class Database:
    """Belongs to one event loop."""

    def __init__(
        self,
        connections: Connections,
        timeout: float,
        schema: str | None,
        *,
        may_hide_password: bool,
        open_store: Callable[..., Awaitable[str]] = set_up,
    ) -> None:
        self._open_store = open_store
        self.connections = connections
        self.home = ""  # the quoted name of the tables' schema, once they are set up
        self.has_written = False
        self._timeout, self._schema, self._may_hide_password = timeout, schema, may_hide_password
        self._opening = asyncio.Lock()

    async def run(
        self, work: Callable[[Any], Awaitable[T]], asked: float, *, patience: float | None = None
    ) -> T:
        """Call `work(connection)`, and again after a passing fault.

        A try is cut short, to leave time for another if its connection has gone silent. `patience`
        cuts the first after that many seconds, and lets later ones wait behind no other request.
        """
        limit, pause, at_once = min(self._timeout / 3, patience or self._timeout), 0.02, False
        while True:
            try:
                async with asyncio.timeout(limit) as clock:
                    if not self.home:
                        await self._set_up(clock, limit)
                    return await self._attempt(work, at_once)
            except CheckpointError:
                raise
            except Exception as error:
                fault = error
            spent = time.monotonic() - asked
            if spent + pause >= self._timeout or not self._is_worth_waiting(fault, spent):
                # A DSN with which the store was set up has been read rightly.
                guards_password = self._may_hide_password and not self.home
                raise explain(fault, is_set_up=bool(self.home), guards_password=guards_password)
            await asyncio.sleep(pause)
            if isinstance(fault, TimeoutError):  # or else a request that is merely slow never ends
                limit = min(2 * limit, max(self._timeout - spent - pause, self._timeout / 3))
            pause, at_once = min(pause * 2, 0.25), patience is not None

    def _is_worth_waiting(self, fault: Exception, spent: float) -> bool:
        code = code_of(fault)
        if code == READ_ONLY:
            is_misdirected = not self.has_written
        else:
            is_refused = isinstance(fault, OSError) and not isinstance(fault, TimeoutError)
            is_misdirected = not self.home and (is_refused or code == "08P01")
        return is_passing(fault) and not (is_misdirected and spent > _FIRST_CONTACT)

    async def _set_up(self, clock: asyncio.Timeout, limit: float) -> None:
        def allow(seconds: float) -> None:
            clock.reschedule(asyncio.get_running_loop().time() + seconds)

        async with self._opening:
            if not self.home:
                self.home = await self._attempt(
                    lambda db: self._open_store(db, self._schema, allow), False
                )
        allow(limit)

    async def _attempt(self, work: Callable[[Any], Awaitable[T]], at_once: bool) -> T:
        async with self.connections.lend(at_once=at_once) as connection:
            try:
                return await work(connection)
            except BaseException as error:
                # What one connection met of a failover, the idle ones would meet in turn.
                is_stale = isinstance(error, asyncio.CancelledError) or code_of(error) == READ_ONLY
                if is_stale or not is_refusal(error):
                    with suppress(asyncpg.InterfaceError):  # its pool has already taken it back
                        connection.terminate()
                if is_stale:
                    await self.connections.distrust()
                raise
