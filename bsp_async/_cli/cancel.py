"""`bsp-async cancel`"""

from __future__ import annotations

import anyio

from .._runner.cancel import cancel_thread
from ..checkpoint import ThreadInfo
from .problems import FAILED, Problem, say
from .stores import find_thread, saver_to_read, unknown_thread

_WAIT_SECONDS = 20  # longer than a dead holder's lease lasts by default


def cancel(target: str | None, db: str | None, thread_id: str) -> int:
    saver, graph = saver_to_read(target, db)

    async def look() -> ThreadInfo:
        if (thread := await saver.get_thread(thread_id)) is None:
            raise Problem(f"Thread {thread_id!r} has just been deleted.")
        return thread

    with saver:
        if (found := find_thread(saver, thread_id)) is None:
            raise unknown_thread(saver, thread_id)
        if graph is not None and found.graph != graph.name:
            raise Problem(
                f"Thread {thread_id!r} is of graph {found.graph!r}, not {graph.name!r}. Check "
                "--thread, or give --db and no graph."
            )
        status = anyio.run(cancel_thread, saver, look, _WAIT_SECONDS)
    if status == "cancelled":
        say(f"Thread {thread_id!r} is cancelled.")
        return 0
    if status == "running":
        say(f"Thread {thread_id!r} was asked to stop, and has not yet. It will not be recovered.")
    else:
        say(f"Thread {thread_id!r} is {status}, so it has no run to cancel.")
    return FAILED
