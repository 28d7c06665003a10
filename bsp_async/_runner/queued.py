"""`QueuedRun`: the handle on a submitted run, which works from any process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._types.control import Status

if TYPE_CHECKING:
    from .ticket import Ticket


class QueuedRun:
    """Made by `Runner.submit` and `Runner.find`. Each method asks the store."""

    def __init__(self, ticket: Ticket) -> None:
        self.id, self.thread_id = ticket.id, ticket.thread_id
        self._ticket = ticket

    def __repr__(self) -> str:
        return f"<QueuedRun {self.id} on thread {self.thread_id!r}>"

    async def status(self) -> Status:
        """It is "queued" until it starts, and from then until it ends its thread's status."""
        return (await self._ticket.look()).status

    async def wait(self) -> Status:
        """Wait until it has ended or asks a question, and say which. It waits through sleeps."""
        return (await self._ticket.wait()).status

    async def result(self) -> Any:
        """What `ainvoke` would return, or `RunFailedError` or `RunCancelledError`."""
        return await self._ticket.result()

    async def cancel(self) -> bool:
        """End it, whether it waits, runs, sleeps or asks. False if it had ended first."""
        return await self._ticket.cancel()
