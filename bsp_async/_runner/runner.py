"""`Runner`: runs that outlive whatever started them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, Unpack

from .._graph.arguments import own
from .._graph.compiled import AnyGraph
from .._graph.config import Config
from .._graph.definition import definition_of
from .._graph.options import Options, RunOptions, read_options, read_stream_format
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.policies import positive_int, seconds
from .handle import Run

if TYPE_CHECKING:
    from ..checkpoint import ThreadInfo
    from .background import BackgroundRun
    from .pool import RunPool


class Runner:
    """Owns runs that outlive a request. Use it as `async with Runner() as runner:`.

    At most `max_runs` execute at once and `max_queued` more wait. Each keeps its newest
    `max_events` chunks. Leaving the block stops each run at its next barrier, and cancels the
    nodes that are still running after `shutdown_timeout` seconds.
    """

    def __init__(
        self,
        max_runs: int = 1000,
        max_queued: int = 1000,
        *,
        max_events: int = 10_000,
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

        pool, definition = self._pool, definition_of(graph)

        def start(thread: ThreadInfo, checked: Options) -> BackgroundRun:
            return pool.start(definition, None, checked, read_stream_format(checked, options))

        return await Recovery(pool, definition, start, context, config, options).sweep()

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


def pool_of(runner: Runner) -> RunPool:
    return runner._pool  # noqa: SLF001
