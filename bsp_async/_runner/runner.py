"""`Runner`: runs that outlive whatever started them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from .._graph.arguments import own, owning
from .._graph.compiled import AnyGraph
from .._graph.config import Config
from .._graph.definition import definition_of
from .._graph.options import Options, RunOptions, read_context, read_options, read_stream_format
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.policies import positive_int, seconds
from .._types.runtime import When
from .handle import Run
from .queued import QueuedRun

if TYPE_CHECKING:
    from ..checkpoint import ThreadInfo
    from .background import BackgroundRun
    from .pool import RunPool


class Runner:
    """Owns runs that outlive a request. Use it as `async with Runner() as runner:`.

    At most `max_runs` execute at once and `max_queued` more wait. Each keeps its newest
    `max_events` chunks. Leaving the block stops each run at its next barrier, and cancels the
    nodes that are still running after `shutdown_timeout` seconds. `submit` refuses a run once
    `max_backlog` of its graph wait in the store.
    """

    def __init__(
        self,
        max_runs: int = 1000,
        max_queued: int = 1000,
        *,
        max_events: int = 10_000,
        max_backlog: int = 100_000,
        shutdown_timeout: float | timedelta = 10,
    ) -> None:
        if type(max_queued) is not int or max_queued < 0:
            error = InvalidArgumentError if type(max_queued) is int else ArgumentTypeError
            raise error(f"max_queued must be a whole number, 0 or more, not {max_queued!r}.")
        from .pool import RunPool  # it imports anyio

        self._pool = RunPool(
            positive_int("max_runs", max_runs),
            max_queued,
            positive_int("max_events", max_events),
            positive_int("max_backlog", max_backlog),
            seconds("shutdown_timeout", shutdown_timeout, zero=True),
        )
        self._entered = 0

    @property
    def runs(self) -> tuple[Run, ...]:
        """The runs that have not ended, oldest first."""
        return tuple(self._pool.live.values())

    def start(
        self,
        graph: AnyGraph,
        input: Any,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run and return at once, or raise `RunnerFullError`. Options are `astream`'s."""
        definition = definition_of(graph)
        checked = read_options(definition, config, options)
        format = read_stream_format(checked, options)
        run = self._pool.start(definition, own(input), checked, format)
        return self._pool.live[run]

    async def recover(
        self,
        graph: AnyGraph,
        config: Config | None = None,
        *,
        context: Callable[[ThreadInfo], Any] | None = None,
        **options: Any,
    ) -> list[Run]:
        """Continue the graph's "stopped" threads, as many as there is room for.

        `context` is called with each thread's `ThreadInfo`, and may be async. Returns the runs
        that this runner took: no other takes the same ones.
        """
        from .recovery import Recovery
        from .unattended import Unattended

        pool, definition = self._pool, definition_of(graph)

        def start(thread: ThreadInfo, given: Any, checked: Options) -> BackgroundRun:
            return pool.start(definition, given, checked, read_stream_format(checked, options))

        return await Recovery(Unattended(pool, definition, start, context, config, options)).sweep()

    @owning(graph=lambda graph: graph, input=own, config=own)
    async def submit(
        self,
        graph: AnyGraph,
        input: Any,
        config: Config,
        *,
        delay: When | None = None,
        key: str | None = None,
    ) -> QueuedRun:
        """Save a run in the store's queue, for any runner that watches the graph.

        It starts after `delay`, once its thread is free. A `key` that this graph was given before
        makes no second run, and returns the first.
        """
        from .._graph.queueing import Inbox
        from .ticket import Ticket

        definition = definition_of(graph)
        inbox = Inbox(definition, config, "Runner.submit")
        return QueuedRun(await Ticket.submit(self._pool, definition, inbox, input, delay, key))

    async def find(
        self, graph: AnyGraph, id: str | None = None, *, key: str | None = None
    ) -> QueuedRun | None:
        """The submitted run with that id, or with that key. None if there is none."""
        from .ticket import Ticket

        if not isinstance(key if id is None else id, str) or None not in (id, key):
            raise ArgumentTypeError("find takes either a run's id or its key=, as text.")
        ticket = await Ticket.find(self._pool, definition_of(graph), id=id, key=key)
        return QueuedRun(ticket) if ticket else None

    def watch(
        self,
        graph: AnyGraph,
        config: Config | None = None,
        *,
        context: Any = None,
        delete_after: float | timedelta | None = None,
        keep_checkpoints: int | None = None,
        **options: Any,
    ) -> None:
        """Until the runner closes, take the graph's queued runs, due timers and stopped threads.

        `context` is each run's, or a function as for `recover`. Finished threads are deleted after
        `delete_after`, and keep their newest `keep_checkpoints`. Options are `astream`'s.
        """
        from ..checkpoint._internals import require_queue
        from .retention import Retention
        from .unattended import Unattended
        from .watch import RECOVER_EVERY, Watch

        pool, definition = self._pool, definition_of(graph)

        def start(thread: ThreadInfo, given: Any, checked: Options) -> BackgroundRun:
            if "stream_mode" not in options:
                return pool.launch(definition, given, checked, None)
            return pool.start(definition, given, checked, read_stream_format(checked, options))

        if context is not None and not callable(context):
            context = partial(_same, read_context(definition, context))
        runs = Unattended(pool, definition, start, context, config, options)
        read_stream_format(read_options(definition, config, options), options)
        require_queue(runs.saver, "Runner.watch")
        retention = None
        if delete_after is not None or keep_checkpoints is not None:
            retention = Retention(runs.saver, definition.name, delete_after, keep_checkpoints)
        pool.check_open("Runner.watch")
        pool.watches.append(Watch(runs, recover_every=RECOVER_EVERY, retention=retention))

    async def aclose(self) -> None:
        """Refuse new runs, and stop the present ones. Cancelling this does not cut it short."""
        await self._pool.aclose()

    async def __aenter__(self) -> Self:
        if not self._entered:
            self._pool.reopen()
        self._entered += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._entered -= 1
        if not self._entered:
            await self.aclose()


def _same(context: Any, thread: ThreadInfo) -> Any:
    return context


def pool_of(runner: Runner) -> RunPool:
    return runner._pool  # noqa: SLF001
