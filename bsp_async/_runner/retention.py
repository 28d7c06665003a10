"""Deletes a graph's finished threads after a time, and prunes their checkpoints.

- Finished means done, or cancelled with no work left, and with nothing queued. A failed thread can
  be continued, so it stays.
- Its lease gives way to any run, which therefore never finds its thread busy. The store then
  refuses our change.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from time import monotonic

from .._aio.scope import to_completion
from .._journal import format as fmt
from .._types.errors import LeaseLostError
from .._types.policies import positive_int, seconds
from ..checkpoint import BaseCheckpointSaver, Lease, ThreadRow
from ..checkpoint._codec.chain import read_body
from ..checkpoint._codec.codec import Codec
from ..checkpoint._internals import require_queue
from ..checkpoint._leases.holder import GIVES_WAY
from ..checkpoint._leases.status import status_of
from ..checkpoint._prune import survivors
from ..checkpoint._rows import describe

_log = logging.getLogger("bsp_async")

_PAGE = 100
_EVER = 1e12  # seconds
_REST_FACTOR = 20  # so it takes a twentieth of the time
SHORTEST_REST, _LONGEST_REST = 1.0, 600.0
_OVERLAP = 60  # seconds of the last sweep's threads that are looked at again


class Retention:
    def __init__(
        self,
        saver: BaseCheckpointSaver,
        graph: str,
        delete_after: float | timedelta | None,
        keep: int | None,
    ) -> None:
        self._saver, self._graph = saver, graph
        self._delete_after = None if delete_after is None else seconds("delete_after", delete_after)
        self._keep = None if keep is None else positive_int("keep_checkpoints", keep)
        self._queue = require_queue(saver, "Retention")
        self._swept_at: float | None = None

    async def keep_sweeping(self) -> None:
        while True:
            began = monotonic()
            try:
                await self.sweep()
            except Exception as error:
                _log.warning("Old threads could not be cleared, and will be later: %s", error)
            rest = _REST_FACTOR * (monotonic() - began)
            await asyncio.sleep(min(max(rest, SHORTEST_REST), _LONGEST_REST))

    async def sweep(self) -> None:
        began = monotonic()
        if self._delete_after is not None:
            await self._for_each((self._delete_after, _EVER), 0, self._delete)
        if self._keep is not None:
            since = _EVER if self._swept_at is None else monotonic() - self._swept_at + _OVERLAP
            await self._for_each((0, since), self._keep, self._prune)
        self._swept_at = began

    async def _for_each(
        self, idle: tuple[float, float], keep: int, change: Callable[[Lease], Awaitable[None]]
    ) -> None:
        after = ""
        while rows := await self._queue.finished(
            self._graph, idle=idle, keep=keep, after=after, limit=_PAGE
        ):
            page = [self._change(row, change) for row in rows if status_of(row) != "running"]
            for error in await to_completion(_all(page)):
                if error is not None:  # one damaged thread must not keep all after it
                    _log.warning("An old thread could not be cleared: %s", error)
            if len(rows) < _PAGE:
                break
            after = rows[-1].thread_id

    async def _change(self, listed: ThreadRow, change: Callable[[Lease], Awaitable[None]]) -> None:
        saver = self._saver
        if listed.status == "cancelled" and await self._has_work_left(listed):
            return
        lease = Lease(listed.thread_id, saver.lease_seconds)
        lease.holder = GIVES_WAY
        granted, row = await saver.claim_thread(lease, listed.token)
        if not granted:
            return
        try:
            if row is not None and (row.status, row.updated_at) == (
                listed.status,
                listed.updated_at,
            ):
                lease.previous = describe(row, status_of(row))
                with suppress(LeaseLostError):
                    await change(lease)
        finally:
            await saver.release_thread(lease, None)

    async def _has_work_left(self, thread: ThreadRow) -> bool:
        if (newest := await self._saver.load(thread.thread_id)) is None:
            return False
        planned = read_body(Codec(opaque=True), newest.chain[-1])["tasks"]
        return bool(planned) or any(key.startswith(fmt.ADDED) for key in newest.records)

    async def _delete(self, lease: Lease) -> None:
        await self._queue.expire(lease.thread_id, lease.token)

    async def _prune(self, lease: Lease) -> None:
        if rows := await survivors(self._saver, lease, self._keep or 1):
            await self._saver.replace_checkpoints(lease, rows)


async def _all(work: Sequence[Awaitable[None]]) -> list[BaseException | None]:
    return await asyncio.gather(*work, return_exceptions=True)
