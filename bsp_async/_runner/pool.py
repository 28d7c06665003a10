"""Admits runs up to a limit, and stops them in good order. `Runner` is its public face.

The runs are in no anyio task group. A runner takes runs without having been entered, so no task
could host one, and a group would cancel a node again at each `await` of its cleanup.
"""

from __future__ import annotations

import asyncio
import logging
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import anyio

from .._aio.portal import running_loop
from .._aio.scope import to_completion
from .._engine.program import Program
from .._features.breakpoints import Drain
from .._features.saving import saving_of
from .._features.streaming.subscription import StreamFormat, Subscription
from .._graph.definition import Definition
from .._graph.driver import Driver
from .._graph.options import Options
from .._langchain.ambient import outside_any_node
from .._types.control import Stop
from .._types.errors import InvalidArgumentError
from .._types.runtime import CURRENT
from .background import BackgroundRun
from .backoff import Backoff
from .errors import RunnerClosedError, RunnerFullError
from .handle import Run
from .replay import Replay

_CLEANUP_SECONDS = 1.0  # for nodes cancelled at the deadline, before their threads are abandoned
_SAVE_SECONDS = 4.0


class Watching(Protocol):
    def nudge(self) -> None: ...

    def cancel(self) -> None: ...

    async def join(self) -> None: ...


class RunPool:
    def __init__(
        self, max_runs: int, max_queued: int, max_events: int, max_backlog: int, timeout: float
    ) -> None:
        self.max_events, self.max_backlog = max_events, max_backlog
        self.shutdown_timeout = timeout
        self.live: dict[BackgroundRun, Run] = {}  # each with its handle, oldest first
        self.watches: list[Watching] = []
        self.listeners: dict[str, set[asyncio.Event]] = {}  # by thread: who waits for a queued run
        self._max_runs, self._max_queued = max_runs, max_queued
        self._drain = Drain()
        self._loop: asyncio.AbstractEventLoop | None = None

    @cached_property
    def _places(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(self._max_runs)  # late, so that an unused runner can be copied

    def backoff_for(self, graph: Definition) -> Backoff:
        """By program, so that a graph that was compiled anew gets its try at once."""
        return self._backoffs.setdefault(graph.program, Backoff())

    @cached_property
    def _backoffs(self) -> WeakKeyDictionary[Program, Backoff]:
        return WeakKeyDictionary()

    @property
    def is_closed(self) -> bool:
        return self._drain.is_requested

    @property
    def room(self) -> int:
        return 0 if self.is_closed else self._max_runs + self._max_queued - len(self.live)

    @property
    def free_places(self) -> int:
        """For work that could as well wait in the store, or go to another replica."""
        return 0 if self.is_closed else self._max_runs - len(self.live)

    def tell_news(self, thread_id: str) -> None:
        """The thread's queue has changed in this process, so nobody here need wait to poll."""
        if running_loop() is self._loop:
            for watch in self.watches:
                watch.nudge()
            for listener in self.listeners.get(thread_id, ()):
                listener.set()

    def start(
        self, graph: Definition, given: Any, options: Options, format: StreamFormat
    ) -> BackgroundRun:
        self._check_room()  # a replay needs the loop
        replay = Replay(self.max_events, format.shape)
        return self.launch(graph, given, options, Subscription(replay, format))

    def launch(
        self, graph: Definition, given: Any, options: Options, subscription: Subscription | None
    ) -> BackgroundRun:
        self._check_room()
        replay = subscription and subscription.buffer
        assert replay is None or isinstance(replay, Replay)
        run = BackgroundRun(self._places, replay)
        # A run that is not saved cannot be continued, so it has until the deadline to finish.
        drain = () if graph.saver is None else (self._drain,)
        options.hooks = (run, *options.hooks, run.place, *drain)
        if CURRENT.get() is None:
            run.driver = Driver(graph, given, options, subscription)
        else:  # or it would be a subgraph of the calling node, and end with it
            run.driver = outside_any_node().run(Driver, graph, given, options, subscription)
        self.live[run] = Run(run)
        run.driver.task.add_done_callback(lambda _: self._finish(run))
        return run

    def check_open(self, what: str) -> None:
        loop = running_loop()
        if loop is None or ((self.live or self.watches) and loop is not self._loop):
            raise InvalidArgumentError(
                f"{what} must be called on the event loop that the runner's runs are on. "
                "Make the calling handler or node `async def`."
            )
        self._loop = loop
        if self.is_closed:
            raise RunnerClosedError("The runner has been shut down, so it starts no more runs.")

    def _check_room(self) -> None:
        self.check_open("Runner.start")
        if not self.room:
            raise RunnerFullError(
                f"The runner is full, with max_runs={self._max_runs} and "
                f"max_queued={self._max_queued}. Try again when a run has ended, or raise them."
            )

    def _finish(self, run: BackgroundRun) -> None:
        del self.live[run]
        run.finish()

    def reopen(self) -> None:
        if self.is_closed:
            self._drain = Drain()

    async def aclose(self) -> None:
        self._drain.is_requested = True
        for watch in self.watches:
            watch.cancel()
        for run in self.live:
            # Given its turn, it would put a new input over the work that was just stopped.
            is_behind = run.driver.options.on_busy == "wait" and not run.has_thread
            is_queued = run.has_started and not run.place.is_taken and saving_of(run.driver.run)
            if is_behind or is_queued:
                run.driver.run.stop(Stop())
        if self.live or self.watches:
            await to_completion(self._wind_down())

    async def _wind_down(self) -> None:
        await self._until_idle(self.shutdown_timeout)
        for run in self.live:
            run.driver.run.stop(Stop())
        await self._until_idle(_CLEANUP_SECONDS)
        for run in self.live:
            run.driver.run.scope.cancel(abandon=True)
        await self._until_idle(_SAVE_SECONDS)
        for run in self.live:
            logging.getLogger("bsp_async").error(
                "%s outlasted the shutdown: a node ignores its cancellation, or the store hangs.",
                run.label,
            )
        with anyio.move_on_after(_SAVE_SECONDS):
            for watch in list(self.watches):
                await watch.join()
        self.watches.clear()

    async def _until_idle(self, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            while self.live:
                await next(iter(self.live)).wait()
