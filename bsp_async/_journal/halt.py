"""A thread at rest that only a caller may continue: interrupted, failed or cancelled.

A built-in store keeps that status through any crash. With another, the thread reads as "stopped"
once any holder has died, even one that only pruned. So there the status is also kept in the record
`halted`, which a caller's continuation erases and which recovery obeys.
"""

from __future__ import annotations

from contextlib import suppress

from .._types.errors import ThreadBusyError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec
from ..checkpoint._internals import keeps_resting_status
from ..checkpoint._leases.lease import rest_as
from ..checkpoint._rows import RecordRow, ThreadInfo, ThreadStatus
from . import format as fmt


class Halted(Exception):
    """Recovery took a thread that is not really stopped."""

    def __init__(self, status: ThreadStatus) -> None:
        super().__init__(f"The thread is {status}, so only a caller may continue it.")
        self.status = status


def halt_row(checkpoint_id: str, status: str) -> RecordRow:
    return RecordRow("", checkpoint_id, fmt.HALTED, Codec().encode(status, "a status"))


def halt_rows(
    saver: BaseCheckpointSaver, checkpoint_id: str | None, status: str | None
) -> list[RecordRow]:
    """What must be written beside this status, which for most stores is nothing."""
    if status in (None, "stopped", "done") or keeps_resting_status(saver) or not checkpoint_id:
        return []
    return [halt_row(checkpoint_id, str(status))]


def is_still_stopped(listed: ThreadInfo, now: ThreadInfo) -> bool:
    return now.status == "stopped" and now.created_at == listed.created_at


async def halt(saver: BaseCheckpointSaver, thread: ThreadInfo, status: ThreadStatus) -> None:
    """Give a stopped thread another status, unless it has moved on. Then nobody recovers it."""
    with suppress(ThreadBusyError):
        lease, ending = await saver.acquire(thread.thread_id), None
        try:
            now = lease.previous
            if now and is_still_stopped(thread, now) and now.updated_at == thread.updated_at:
                ending = status
                if not keeps_resting_status(saver):
                    rest_as(lease, status)
                    for head in await saver.list_checkpoints(thread.thread_id, limit=1):
                        await saver.write(lease, [halt_row(head.id, status)])
        finally:
            await saver.release(lease, ending)
