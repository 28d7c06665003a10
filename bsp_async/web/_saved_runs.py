"""A run that has an entry in the store, since it was queued or has a key, as its owner sees it."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

import anyio

from .._runner.ticket import Standing, Ticket
from .._types.errors import InvalidArgumentError
from ..checkpoint._rows import describe
from ._exposure import Exposure
from ._problems import Problem, invalid
from ._threads import CANCEL_SECONDS, Thread, error_class_in


class SavedRun:
    def __init__(self, ticket: Ticket, thread: Thread) -> None:
        self.id, self.thread = ticket.id, thread
        self._ticket = ticket

    async def look(self) -> Standing:
        try:
            now = await self._ticket.look()
        except InvalidArgumentError:  # it went with its thread
            raise Problem("run_not_found") from None
        self.thread.check(describe(now.thread, now.status))
        return now

    def receipt(self, status: str) -> dict[str, Any]:
        return {"run_id": self.id, "thread_id": self.thread.id, "status": status}

    async def described(self, exposure: Exposure) -> dict[str, Any]:
        now, outcome = await self._outcome(exposure)
        entry = now.entry
        shown = self.receipt(now.status) | outcome
        shown["created_at"] = datetime.fromtimestamp(entry.created_at, UTC)
        shown["due_at"] = datetime.fromtimestamp(entry.due_at, UTC)
        return shown | ({"reason": error_class_in(entry)} if now.status == "failed" else {})

    async def response(self, exposure: Exposure) -> dict[str, Any]:
        """What a request that had waited for it would be told."""
        now, outcome = await self._outcome(exposure)
        if was_turned_down(now):
            field = "resume" if now.entry.kind == "answer" else "input"
            raise invalid(field, "The graph did not take this value")
        if now.status == "failed":
            raise Problem("run_failed")
        return {"thread_id": self.thread.id, "status": now.status, **outcome}

    async def _outcome(self, exposure: Exposure) -> tuple[Standing, dict[str, Any]]:
        now, state = await self.look(), None
        while now.entry.state == "started":
            # Until the entry names its checkpoint we read the newest, which a later run may own.
            before, state = now, await self.thread.state()
            if (now := await self.look())[:2] == before[:2]:
                break
        else:
            last = now.entry.checkpoint_id
            state = (await self.thread.at(last))._replace(interrupts=()) if last else None
        if state is None or state.metadata is None:
            return now, {"values": None, "interrupts": []}
        shown = exposure.snapshot(state)
        return now, {"values": shown["values"], "interrupts": shown["interrupts"]}

    async def cancel(self) -> str:
        """The status that it has afterwards, which is "running" if that takes a while."""
        await self.look()
        with anyio.move_on_after(CANCEL_SECONDS):
            try:
                await self._ticket.cancel()
            except InvalidArgumentError:
                raise Problem("run_not_found") from None
        return (await self.look()).status


def was_turned_down(now: Standing) -> bool:
    """Its input or its answer was refused, so it left no checkpoint."""
    return now.entry.state == "failed" and now.entry.checkpoint_id is None
