"""All that a runner does for a graph until it closes: due work, recovery and retention."""

from __future__ import annotations

import asyncio
import logging

from .._aio.scope import Scope
from .._langchain.ambient import outside_any_node
from ..checkpoint._internals import queue_of
from .dispatch import Dispatcher
from .recovery import Recovery
from .retention import Retention
from .unattended import Unattended

RECOVER_EVERY = 2.0  # seconds


class Watch:
    """With a saver that has no queue it only recovers. Whoever makes it must end it."""

    def __init__(
        self,
        runs: Unattended,
        *,
        recover_every: float | None,
        retention: Retention | None = None,
        takes_due_work: bool = True,
    ) -> None:
        self._scope = Scope()
        self._dispatcher = Dispatcher(runs) if takes_due_work and queue_of(runs.saver) else None
        context = outside_any_node()  # or its runs would belong to the node that called this
        if self._dispatcher is not None:
            context.run(self._scope.spawn, self._dispatcher.keep_taking(self._scope))
        if recover_every is not None:
            context.run(self._scope.spawn, _keep_recovering(Recovery(runs), recover_every))
        if retention is not None:
            context.run(self._scope.spawn, retention.keep_sweeping())

    def nudge(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.nudge()

    def cancel(self) -> None:
        self._scope.cancel()

    async def join(self) -> None:
        await self._scope.join()


async def _keep_recovering(recovery: Recovery, every: float) -> None:
    while True:
        try:
            await recovery.sweep()
        except Exception as error:
            logging.getLogger("bsp_async").warning(
                "Stopped threads could not be listed, and will be later: %s", error
            )
        await asyncio.sleep(every)
