"""`bsp-async threads`"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import get_args

from .._types.errors import ThreadBusyError, nearest
from ..checkpoint import BaseCheckpointSaver, ThreadInfo, ThreadStatus
from ..tracing._table import aligned
from ..tracing._text import counted, printable
from .problems import Problem, say
from .stores import saver_to_read
from .values import print_json

_STATUSES = get_args(ThreadStatus)


def list_threads(
    target: str | None, db: str | None, status: str | None, keep: int | None, as_json: bool
) -> None:
    status = "interrupted" if status == "paused" else status
    if status is not None and status not in _STATUSES:
        raise Problem(f"There is no status {status!r}. {nearest(status, _STATUSES)}")
    saver, graph = saver_to_read(target, db)
    with saver:
        found = saver.list_threads(status=status, graph=graph.name if graph else None)
        if keep is not None:
            found = _prune(saver, found, keep)
    found.sort(key=lambda thread: (_STATUSES.index(thread.status), thread.updated_at))
    if as_json:
        print_json([thread._asdict() for thread in found])
    elif found:
        rows = [
            (printable(t.thread_id), t.status, printable(t.graph or ""), local_time(t.updated_at))
            for t in found
        ]
        print("\n".join(aligned([("thread", "status", "graph", "updated"), *rows])))
    else:
        of_graph = f" of graph {graph.name!r}" if graph else ""
        say(f"No {status + ' ' if status else ''}threads{of_graph}.")


def _prune(saver: BaseCheckpointSaver, found: Sequence[ThreadInfo], keep: int) -> list[ThreadInfo]:
    pruned = []
    for thread in found:
        try:
            saver.prune(thread.thread_id, keep=keep)
        except ThreadBusyError:
            say(f"Thread {thread.thread_id!r} is running, so it was left as it is.")
        else:
            pruned.append(thread)
    say(f"Pruned {counted(len(pruned), 'thread')} to the newest {counted(keep, 'checkpoint')}.")
    return pruned


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
