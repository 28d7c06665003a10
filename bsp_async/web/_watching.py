"""What a router does with no request: recovery, queued runs, timers and retention.

Such a run has no request to take its context from, and no node may run with the wrong one. So a
router with `context=` starts them only if `recover=` is a function that makes one.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from .._aio.scope import to_completion
from .._graph.definition import Definition
from .._runner.pool import RunPool
from .._runner.retention import Retention
from .._runner.ticket import queue_for
from .._runner.unattended import Start, Unattended
from .._runner.watch import Watch
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from ..checkpoint._internals import queue_of
from ._problems import Problem, log

_MAKE_A_CONTEXT = (
    "Pass a function that makes one: recover=lambda thread: Context(user=thread.owner)."
)
_OR_A_WORKER = "If another process watches the graph, say so with watch=False."


class Watching:
    """Does nothing until `plan` has been called, and then only during the app's lifespan."""

    def __init__(self, graph: Definition, pool: RunPool, start: Start) -> None:
        self._graph, self._pool, self._start = graph, pool, start
        self._runs: Unattended | None = None
        self._recover_every: float | None = None
        self._retention: Retention | None = None
        self._takes_due_work = self._is_left_to_others = self._has_warned = False
        # Test clients may run several lifespans at once, each on a loop of its own.
        self._watches: dict[Watch, asyncio.AbstractEventLoop] = {}

    def plan(
        self,
        *,
        recover: Any,
        every: float,
        watch: bool | None,
        has_context: bool,
        durability: str,
        delete_after: float | timedelta | None,
        keep_checkpoints: int | None,
    ) -> None:
        graph, saver = self._graph, self._graph.saver
        if not isinstance(watch, bool | None):
            raise ArgumentTypeError(f"watch takes True or False, not {watch!r}.")
        if recover is None:
            recover = saver is not None and not has_context
        context = None if isinstance(recover, bool) else recover
        lacks_context = has_context and context is None
        if lacks_context and (recover or watch):
            raise InvalidArgumentError(
                "A recovered, queued or woken run has no request to take its context from. "
                f"{_MAKE_A_CONTEXT}"
            )
        self._is_left_to_others = watch is False
        if watch is None:
            watch = bool(saver and queue_of(saver)) and not lacks_context
        elif watch:
            queue_for(graph, "graph_router(watch=True)")
        if delete_after is not None or keep_checkpoints is not None:
            keeper = queue_for(graph, "Retention")[0]
            self._retention = Retention(keeper, graph.name, delete_after, keep_checkpoints)
        self._takes_due_work, self._recover_every = watch, None if recover is False else every
        if watch or recover is not False or self._retention:
            options = {"durability": durability}
            self._runs = Unattended(self._pool, graph, self._start, context, None, options)

    @property
    def is_recovering(self) -> bool:
        return bool(self._watches) and self._recover_every is not None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._runs is None:
            yield
            return
        watch = Watch(
            self._runs,
            recover_every=self._recover_every,
            retention=self._retention,
            takes_due_work=self._takes_due_work,
        )
        self._watches[watch] = asyncio.get_running_loop()
        try:
            yield
        finally:
            del self._watches[watch]
            watch.cancel()
            await to_completion(watch.join())

    def nudge(self) -> None:
        """Work may be due, so do not wait for the next look at the store."""
        here = asyncio.get_running_loop()
        for watch, loop in list(self._watches.items()):
            if loop is here:
                watch.nudge()

    def require_a_watcher(self) -> None:
        """Before a run is queued."""
        if not (self._takes_due_work or self._is_left_to_others):
            self.warn_if_unwatched()
            raise Problem("not_enabled", "This server starts no queued runs. Its log says why.")

    def warn_if_unwatched(self) -> None:
        """Only once there is such work, since most graphs never have any."""
        if self._has_warned or self._is_left_to_others or (self._takes_due_work and self._watches):
            return
        why = f"They have no request to take their context from. {_MAKE_A_CONTEXT}"
        if self._takes_due_work:
            why = "Its lifespan is not running, as in a mounted sub-application."
        self._has_warned = True
        log.warning(
            "The router of graph %r starts no queued runs and fires no timers. %s %s",
            *(self._graph.name, why, _OR_A_WORKER),
        )
