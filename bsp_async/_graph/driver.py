"""Runs a graph in a driver task of its own, for a caller that awaits it or reads its stream.

The driver stands between the nodes and the caller's way of cancelling. However often the caller
is cancelled, the driver is cancelled once, and the caller waits for it.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .._aio.portal import borrowed_loop, run_on, running_loop
from .._aio.scope import log_unraised
from .._aio.threads import is_worker
from .._engine.execute.call import Call, stray_cancellation
from .._engine.loop import conduct
from .._engine.run import Run
from .._features.streaming.buffer import Buffer, Outlet
from .._features.streaming.modes import output, with_interrupts
from .._langchain.ambient import callers_config, sharing_config
from .._types.control import MISSING, BadAnswer, GraphOutput, Interrupt, ParentCommand, Pause
from .._types.errors import InvalidUpdateError, RunCancelledError
from .._types.runtime import CURRENT
from .launch import calling_node, child_run, root_run
from .options import Options, merge_configs

if TYPE_CHECKING:
    from .compiled import AnyGraph

Result = TypeVar("Result")

_DEFAULT_BUFFER = 65_536
_streaming: set[asyncio.Task[None]] = set()  # nobody awaits these, and the loop's hold is weak


class Driver:
    def __init__(
        self,
        graph: AnyGraph,
        given: Any,
        options: Options,
        outlet_for: Callable[[Call | None], Outlet] | None = None,
    ) -> None:
        self.options = options
        if inherited := callers_config():
            options.config = merge_configs(merge_configs(inherited, graph._config), options.config)
        call = calling_node(graph, options)
        outlet = outlet_for and outlet_for(call)
        if call is None:
            self.run = root_run(graph, given, options, outlet)
        else:
            self.run = child_run(graph, given, options, call, outlet)
        self.task = sharing_config(self.run.scope.spawn, conduct(self.run))
        if call is not None and self.run.tree is call.attempt.step.run.tree:
            call.adopt(self.run, self.task)

    async def join(self) -> None:
        try:
            await self.run.scope.join()
        except asyncio.CancelledError:
            log_unraised(None if self.task.cancelled() else self.task.exception())
            raise

    async def result(self) -> Any:
        await self.join()
        interrupts, options = self.ending(), self.options
        shown = output(self.run, options.output_keys, typed=options.is_v2)
        if options.is_v2:
            return GraphOutput(shown, interrupts)
        return with_interrupts(shown, list(interrupts)) if interrupts else shown

    def ending(self) -> tuple[Interrupt, ...]:
        """What the finished run is waiting on, or else its error."""
        run = self.run
        if self.task.cancelled():
            raise _cancellation(run)
        error = self.task.exception()
        if error is None:
            return ()
        if run.parent is None:
            if isinstance(error, Pause):
                return error.interrupts
            if isinstance(error, BadAnswer):
                raise error.error
            if isinstance(error, ParentCommand):
                raise InvalidUpdateError("A router cannot take a Command.PARENT. Only a node can.")
        raise error


def _cancellation(run: Run) -> BaseException:
    if run.stopped_by is not None:
        return run.stopped_by
    if run.parent is not None and run.parent.attempt.scope.cancelled:
        return asyncio.CancelledError()
    if not run.scope.cancelled and run.step is not None:
        return stray_cancellation(run.step, run.step.plan.tasks[0])
    return RunCancelledError(
        f"The run of graph {run.program.name!r} was cancelled. A subgraph ends with the node that "
        "started it: await it there, or hand it to a Runner."
    )


class AsyncStream:
    """The chunks of a run, which starts at the first read. Closing or dropping it stops it."""

    _driver: Driver | None = None

    def __init__(
        self,
        graph: AnyGraph,
        given: Any,
        options: Options,
        modes: frozenset[str],
        names_mode: bool,
        subgraphs: bool,
    ) -> None:
        self._start = partial(Driver, graph, given, options)
        self._shape = modes, names_mode, subgraphs, options.is_v2, options.output_keys
        config = merge_configs(graph._config, options.config)
        self._limit = config.get("stream_buffer", _DEFAULT_BUFFER)
        self._is_over = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._is_over:
            raise StopAsyncIteration
        driver = self._driver or self._begin()
        buffer = self._buffer
        while (chunk := buffer.take()) is MISSING:
            if buffer.is_closed:
                self._is_over = True
                driver.ending()
                raise StopAsyncIteration
            try:
                await buffer.more()
            except asyncio.CancelledError:
                await self.aclose()
                raise
            if self._is_over:  # another task has closed it
                await self.aclose()
                raise StopAsyncIteration
        return chunk

    def _begin(self) -> Driver:
        buffer = self._buffer = Buffer(self._limit)
        self._is_over = True  # unless it starts
        self._driver = self._start(
            lambda call: Outlet(buffer, *self._shape, call.attempt.hold if call else None)
        )
        self._is_over = False
        _streaming.add(self._driver.task)
        self._driver.task.add_done_callback(_streaming.discard)
        self._driver.task.add_done_callback(lambda _: buffer.close())
        return self._driver

    async def aclose(self) -> None:
        """Stop the run, and wait for its nodes to clean up."""
        was_over, self._is_over = self._is_over, True
        if (driver := self._driver) is not None:
            _abandon(driver.run, self._buffer)
            await driver.join()
            if not (was_over or driver.task.cancelled()):
                log_unraised(driver.task.exception())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        # A bare `break` leaves no chance to wait. The run cleans up by itself.
        if self._driver is not None and not self._driver.task.done():
            with suppress(RuntimeError):
                self._buffer.loop.call_soon_threadsafe(_abandon, self._driver.run, self._buffer)


def _abandon(run: Run, buffer: Buffer) -> None:
    run.scope.cancel()
    buffer.close()
    buffer.chunks.clear()


def sync_loop() -> AbstractContextManager[asyncio.AbstractEventLoop]:
    """The loop for a sync call: its parent's if it has one that is free, or else one of ours."""
    call = CURRENT.get()
    if isinstance(call, Call) and not call.is_over:
        loop = call.attempt.step.run.tree.loop
        if not is_worker():
            call.has_other_threads = True
        if loop is not running_loop() and (call.is_on_thread or _responds(loop)):
            return nullcontext(loop)
    return borrowed_loop()


def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    """An async node that started this thread may be blocking its loop to wait for it."""
    answer = threading.Event()
    loop.call_soon_threadsafe(answer.set)
    return answer.wait(1)


def wait_for(start: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    with sync_loop() as loop:
        return run_on(loop, start)


def read_in_sync(stream: Any) -> Generator[Any, None, None]:
    """An `AsyncStream` or an async generator, for a sync caller."""

    async def next_chunk() -> Any:
        return await anext(stream, MISSING)

    with sync_loop() as loop:
        try:
            while (chunk := run_on(loop, next_chunk)) is not MISSING:
                yield chunk
                if isinstance(stream, AsyncStream):  # what is buffered needs no trip to the loop
                    while (chunk := stream._buffer.take()) is not MISSING:
                        yield chunk
        finally:
            # The collector may close us on the loop's own thread, or as the interpreter exits.
            if running_loop() is not loop and threading.main_thread().is_alive():
                run_on(loop, stream.aclose)
