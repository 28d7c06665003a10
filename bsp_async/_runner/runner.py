"""`Runner`: admits runs up to a limit, and stops them in good order."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, Unpack

from .._aio.portal import running_loop
from .._aio.scope import to_completion, waiter, wake
from .._features.breakpoints import Drain
from .._features.streaming.buffer import Outlet
from .._graph.compiled import AnyGraph, CompiledStateGraph, RunOptions
from .._graph.driver import Driver
from .._graph.options import Config, Options, read_modes
from .._langchain.ambient import _variable as runnable_config
from .._types.control import Stop
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.policies import positive_int, seconds
from .._types.runtime import CURRENT
from .errors import RunnerClosedError, RunnerFullError
from .handle import Gate, Run
from .replay import Replay
from .slots import Slots

if TYPE_CHECKING:
    from ..checkpoint import ThreadInfo

_CLEANUP_SECONDS = 1.0  # for nodes cancelled at the deadline, before their threads are abandoned
_SAVE_SECONDS = 4.0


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
        self._slots = Slots(positive_int("max_runs", max_runs))
        self._limits = max_runs, max_queued
        self._capacity = max_runs + max_queued
        self._max_events = positive_int("max_events", max_events)
        self._timeout = seconds("shutdown_timeout", shutdown_timeout, zero=True)
        self._live: dict[Run, None] = {}
        self._idle: list[asyncio.Future[None]] = []
        self._drain = Drain()
        self._entered = 0
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def runs(self) -> tuple[Run, ...]:
        """The runs that have not ended, oldest first."""
        return tuple(self._live)

    def start(
        self,
        graph: AnyGraph,
        input: Any,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run and return at once, or raise `RunnerFullError`. Options are `astream`'s."""
        return self._start(graph, input, check_graph(graph)._options(config, options), options)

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

        def start(thread: ThreadInfo, checked: Options) -> Run:
            return self._start(graph, None, checked, options)

        return await Recovery(self, check_graph(graph), start, context, config, options).sweep()

    async def aclose(self) -> None:
        """Refuse new runs, and stop the present ones. Cancelling this does not cut it short."""
        self._drain.is_requested = True
        for run in self._live:
            # Given its turn, it would put a new input over the work that was just stopped.
            if run._driver.options.on_busy == "wait" and not run._has_thread:
                run._stop(Stop())
        if self._live:
            await to_completion(self._wind_down())

    async def __aenter__(self) -> Self:
        if not self._entered:
            self._reopen()
        self._entered += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._entered -= 1
        if not self._entered:
            await self.aclose()

    def _reopen(self) -> None:
        if self._is_closed:
            self._drain = Drain()

    @property
    def _is_closed(self) -> bool:
        return self._drain.is_requested

    @property
    def _room(self) -> int:
        return 0 if self._drain.is_requested else self._capacity - len(self._live)

    def _start(self, graph: AnyGraph, given: Any, options: Options, shape: Any) -> Run:
        mode = shape.get("stream_mode")
        modes = read_modes("stream_mode", "updates" if mode is None else mode)
        if not modes:
            raise InvalidArgumentError('stream_mode is empty. Name a mode, such as "updates".')
        self._check_room()
        names_mode = not (mode is None or isinstance(mode, str))
        form = names_mode, bool(shape.get("subgraphs")), options.is_v2, options.output_keys
        return self._launch(
            graph, given, options, Outlet(Replay(self._max_events), modes, *form, None)
        )

    def _launch(self, graph: AnyGraph, given: Any, options: Options, outlet: Outlet | None) -> Run:
        self._check_room()
        replay = outlet and outlet.buffer
        assert replay is None or isinstance(replay, Replay)
        run = Run(self._slots, replay)
        # A run that is not saved cannot be continued, so it has until the deadline to finish.
        options.hooks = (Gate(run),) if graph._saver is None else (Gate(run), self._drain)
        outlet_for = None if outlet is None else lambda _: outlet
        if CURRENT.get() is None:
            run._driver = Driver(graph, given, options, outlet_for)
        else:  # or it would be a subgraph of the calling node, and end with it
            run._driver = _apart().run(Driver, graph, given, options, outlet_for)
        self._live[run] = None
        run._driver.task.add_done_callback(lambda _: self._finish(run))
        return run

    def _check_room(self) -> None:
        loop = running_loop()
        if loop is None or (self._live and loop is not self._loop):
            raise InvalidArgumentError(
                "Runner.start must be called on the event loop that the runner's runs are on. "
                "Make the calling handler or node `async def`."
            )
        self._loop = loop
        if self._is_closed:
            raise RunnerClosedError("The runner has been shut down, so it starts no more runs.")
        if not self._room:
            raise RunnerFullError(
                "The runner is full, with max_runs={} and max_queued={}. Try again when a run has "
                "ended, or raise them.".format(*self._limits)
            )

    def _finish(self, run: Run) -> None:
        del self._live[run]
        self._slots.leave(run)
        if not self._live:
            wake(self._idle)
        run._finish()

    async def _wind_down(self) -> None:
        await self._until_idle(self._timeout)
        for run in self._live:
            run._stop(Stop())
        await self._until_idle(_CLEANUP_SECONDS)
        for run in self._live:
            run._driver.run.scope.cancel(abandon=True)
        await self._until_idle(_SAVE_SECONDS)
        for run in self._live:
            import logging

            logging.getLogger("bsp_async").error(
                "%s outlasted the shutdown: a node ignores its cancellation, or the store hangs.",
                run._label,
            )

    async def _until_idle(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._live:
                    await waiter(self._idle)


def _apart() -> Context:
    """The caller's context, less what ties it to the calling node."""
    context = copy_context()
    for variable in filter(None, (CURRENT, runnable_config())):
        context.run(variable.set, None)
    return context


def check_graph(graph: object) -> AnyGraph:
    if not isinstance(graph, CompiledStateGraph):
        raise ArgumentTypeError(
            f"Expected a compiled graph, not {type(graph).__name__}. Pass builder.compile()."
        )
    return graph
