"""How a runner starts a graph's runs that have no caller: recovered, queued or woken ones."""

from __future__ import annotations

import logging
from collections.abc import Callable
from inspect import isawaitable
from typing import Any

from .._graph.config import Config, merge_configs, read_config
from .._graph.definition import Definition
from .._graph.options import Options, read_context, read_options
from .._journal.payloads import Payloads
from .._journal.versions import NewerVersion
from .._types.errors import ArgumentTypeError, InvalidArgumentError, NoCheckpointerError
from ..checkpoint import ThreadInfo
from ..checkpoint._queue.contract import Payload
from .background import BackgroundRun
from .pool import RunPool

Start = Callable[[ThreadInfo, Any, Options], BackgroundRun]  # given the thread and the input


class MovedOn(Exception):
    """The thread is no longer as it was listed."""


def log_failure(text: str, thread_id: str, error: Exception) -> None:
    log = logging.getLogger("bsp_async")
    if isinstance(error, NewerVersion):  # as in any rolling deploy
        log.warning("%s %s", text % (thread_id,), error)
    else:
        log.error(text, thread_id, exc_info=error)


class Unattended:
    def __init__(
        self,
        pool: RunPool,
        graph: Definition,
        start: Start,
        context: Callable[[ThreadInfo], Any] | None,
        config: Config | None,
        options: Any,
    ) -> None:
        if graph.saver is None:
            raise NoCheckpointerError(
                f"Graph {graph.name!r} has no checkpointer, so it has no threads to recover or to "
                "watch. Use compile(checkpointer=SqliteSaver(path))."
            )
        if context is not None and not callable(context):
            raise ArgumentTypeError(
                "To recover threads, pass a function that makes each one's context, as in "
                "`lambda thread: Context(user=thread.owner)`."
            )
        if read_options(graph, config, options).on_busy != "reject":
            raise InvalidArgumentError("A busy thread is left to its holder here. Drop on_busy.")
        self.pool, self.graph, self.saver, self.start = pool, graph, graph.saver, start
        self.payloads = Payloads(graph.program, graph.saver)
        self.backoff = pool.backoff_for(graph)
        self._context, self._config, self._options = context, read_config(config), options

    async def options_for(self, thread: ThreadInfo, queued: Payload | None) -> Options:
        """A run that was queued keeps its config through timers and crashes."""
        config = merge_configs(self._config, self.payloads.config_in(queued) if queued else {})
        where = {"configurable": {"thread_id": thread.thread_id}}
        options = read_options(self.graph, merge_configs(config, where), self._options)
        if self._context is not None:
            made = self._context(thread)
            # Here, since a context that does not fit is no fault of the queued input.
            options.context = read_context(self.graph, await made if isawaitable(made) else made)
        return options
