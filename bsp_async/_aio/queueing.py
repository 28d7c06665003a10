"""How a call that waits for a thread or an executor says so, to whoever is watching it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

# Takes what was waited for, and the wait's start and end by `perf_counter`. Any thread may call it.
QueueWatcher = Callable[[str, float, float], None]

QUEUE_WATCHER: ContextVar[QueueWatcher | None] = ContextVar("bsp_async.queue_watcher", default=None)
