"""Cancelling a thread's run wherever it is: in this process, in another, or in none."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from .._aio.scope import to_completion
from .._journal.halt import halt
from ..checkpoint import BaseCheckpointSaver, ThreadInfo, ThreadStatus

_FIRST_POLL, _LONGEST_POLL = 0.002, 0.1


async def cancel_thread(
    saver: BaseCheckpointSaver, look: Callable[[], Awaitable[ThreadInfo]], seconds: float
) -> ThreadStatus:
    """Return the status that it ends with, or "running" if `seconds` pass first.

    `look` reads the thread anew, and raises if it is no longer the caller's to cancel.
    """
    thread = await look()
    is_asked, pause = False, _FIRST_POLL
    deadline = asyncio.get_running_loop().time() + seconds
    while asyncio.get_running_loop().time() < deadline:
        if thread.status == "stopped":  # or a replica would recover it
            await to_completion(halt(saver, thread, "cancelled"))
            is_asked = False
        elif thread.status != "running":
            break
        elif not is_asked:
            is_asked = await saver.request_cancel(thread.thread_id)
        elif not thread.cancel_requested:
            return "cancelled"  # and a run that was waiting for the thread has taken it
        await asyncio.sleep(pause := min(pause * 2, _LONGEST_POLL))
        thread = await look()
    return thread.status
