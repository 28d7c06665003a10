"""The task group. Its two rules: cancel each task once, and always wait for it to end.

One cancellation lets a node's `finally: await ...` finish; a second would cut it short. So every
reason to stop (a timeout, a lost hedge, a failed sibling, the caller) goes through `Scope.cancel`.
anyio's task group would not do: it cancels again at every `await`, and a task costs 27 µs, not 3.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context
from typing import Any, TypeVar

Result = TypeVar("Result")


class Scope:
    """A group of tasks, and the flag that tells the code in them that its result is unwanted."""

    _abandoned = False
    _on_abandon: tuple[Callable[[], object], ...] = ()

    def __init__(
        self,
        parent: Scope | None = None,
        on_done: Callable[[Any, asyncio.Task[Any]], None] | None = None,
    ) -> None:
        self.parent = parent
        self.cancelled = False
        # Asking asyncio for it costs a system call.
        self.loop: asyncio.AbstractEventLoop = parent.loop if parent else asyncio.get_running_loop()
        self._on_done = on_done
        self._live: dict[asyncio.Task[Any], Any] = {}
        self._joiners: list[asyncio.Future[None]] = []

    @property
    def abandoned(self) -> bool:
        """Whether to leave a worker thread behind rather than wait for it."""
        return any(scope._abandoned for scope in self._lineage())  # noqa: SLF001

    def _lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:  # not by recursion, since subgraphs nest deep
            yield scope
            scope = scope.parent

    @property
    def is_busy(self) -> bool:
        return bool(self._live)

    def runs(self, task: asyncio.Task[Any] | None) -> bool:
        return task in self._live

    def on_abandon(self, callback: Callable[[], object]) -> None:
        for scope in self._lineage():
            scope._on_abandon += (callback,)  # noqa: SLF001

    def spawn(
        self, work: Coroutine[Any, Any, Result], tag: Any = None, context: Context | None = None
    ) -> asyncio.Task[Result]:
        if self.loop.get_task_factory() is None:
            task = self.loop.create_task(work, context=context)
        else:
            task = self.loop.create_task(self._once_known(work), context=context)
            task.add_done_callback(lambda _: work.close())  # if it was cancelled before its start
        self._live[task] = tag
        task.add_done_callback(self._finished)
        if self.cancelled:
            task.cancel()
        return task

    async def _once_known(self, work: Coroutine[Any, Any, Result]) -> Result:
        """An eager task factory starts a task before `create_task` returns it."""
        if not self.runs(asyncio.current_task()):
            await asyncio.sleep(0)
        return await work

    def forget_cancels(self) -> None:
        """Between two calls that share a task. A `TaskGroup` can leave its count raised."""
        if not self.cancelled and (task := asyncio.current_task(self.loop)) is not None:
            while task.cancelling():
                task.uncancel()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        tag = self._live.pop(task)
        if self._on_done is not None:
            self._on_done(tag, task)
        elif not task.cancelled():
            task.exception()  # or asyncio logs the error of a task whose result nobody wanted
        if not self._live:
            wake(self._joiners)

    def cancel(self, *, abandon: bool = False) -> None:
        if abandon and not self._abandoned:
            self._abandoned = True
            for callback in self._on_abandon:
                callback()
        if not self.cancelled:
            self.cancelled = True
            for task in self._live:
                task.cancel()

    async def join(self, on_cancel: Callable[[], object] | None = None) -> None:
        """Wait for every task. If cancelled meanwhile, pass that on once, and still wait.

        `on_cancel` is called in place of passing it on.
        """
        try:
            while self._live:
                self._joiners.append(ended := self.loop.create_future())
                await ended
        except asyncio.CancelledError:
            (on_cancel or self.cancel)()
            await self._outlast()
            raise

    @staticmethod
    async def join_all(scopes: Iterable[Scope]) -> None:
        """Wait for scopes that are already cancelled, through any cancellation of our own."""
        interruption: asyncio.CancelledError | None = None
        for scope in scopes:
            try:
                await scope.join()
            except asyncio.CancelledError as error:
                interruption = error
        if interruption is not None:
            raise interruption

    async def result(self, task: asyncio.Task[Result]) -> Result:
        """Join, and give the result even of a task that outlasted our parent's cancellation.

        That is a sync node's finished work, which should be saved rather than done again.
        """
        try:
            await self.join()
        except asyncio.CancelledError:
            if self.parent is None or not self.parent.cancelled:
                raise
        try:
            return task.result()
        finally:
            del task  # it holds its error, whose traceback holds this frame

    async def stop(self) -> None:
        self.cancel()
        await self.join()

    async def _outlast(self) -> None:
        with _anyio_shield():
            while self._live:
                try:
                    await waiter(self._joiners)
                except asyncio.CancelledError:  # no shield stops `Task.cancel()`
                    continue


def _anyio_shield() -> AbstractContextManager[Any]:
    # A cancelled anyio scope cancels again at every await, which would spin. There can be no
    # such scope before anyio is imported.
    anyio = sys.modules.get("anyio")
    return nullcontext() if anyio is None else anyio.CancelScope(shield=True)


def log_unraised(error: BaseException | None) -> None:
    """For a failure that a cancellation takes the place of."""
    if isinstance(error, Exception):
        import logging

        logging.getLogger("bsp_async").error("A cancelled run also failed.", exc_info=error)


def waiter(waiters: list[asyncio.Future[None]]) -> asyncio.Future[None]:
    waiters.append(asyncio.get_running_loop().create_future())
    return waiters[-1]


def wake(waiters: list[asyncio.Future[None]]) -> None:
    for future in waiters:
        if not future.done():
            future.set_result(None)
    waiters.clear()


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """From any thread. A loop that has closed has nobody left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


async def to_completion(work: Coroutine[Any, Any, Result]) -> Result:
    """Run `work` in its own task, which a cancellation waits for and does not reach."""
    scope = Scope()
    task = scope.spawn(work)
    await scope.join(on_cancel=lambda: None)
    return task.result()
