"""A subtask's future. Each kind is the standard library's, so `gather` and `wait` take it."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Generator
from typing import Any

from ..._aio.threads import not_counted
from ..._types.errors import ArgumentTypeError


class LoopFuture(asyncio.Future[Any]):
    """For a caller on the run's event loop."""

    is_seen = False  # somebody has asked how it ended

    def end(self, done: asyncio.Task[Any]) -> None:
        if done.cancelled():
            self.cancel()
        elif (error := done.exception()) is None:
            self.set_result(done.result())
        else:
            self.set_exception(error)
            super().exception()  # or asyncio would log it, though the call deals with it

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            raise ArgumentTypeError(
                "A task's .result() was called on the event loop, which it would block. In an "
                "async function, await the task."
            )
        self.is_seen = True
        return super().result()

    def exception(self) -> BaseException | None:
        self.is_seen = self.is_seen or self.done()
        return super().exception()

    def __await__(self) -> Generator[Any, None, Any]:
        self.is_seen = True
        return super().__await__()


class ThreadFuture(concurrent.futures.Future[Any]):
    """For a caller on any other thread."""

    is_seen = False

    def end(self, done: asyncio.Task[Any]) -> None:
        if done.cancelled():
            self.cancel()
        elif (error := done.exception()) is None:
            self.set_result(done.result())
        else:
            self.set_exception(error)

    def cancel(self) -> bool:
        was_pending = not self.done()
        if (is_cancelled := super().cancel()) and was_pending:
            self.set_running_or_notify_cancel()  # as an executor would, or `wait` never returns
        return is_cancelled

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            with not_counted():
                error = super().exception(timeout)
        except concurrent.futures.CancelledError:  # which `except Exception` would catch
            raise asyncio.CancelledError from None
        self.is_seen = True
        return error

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self).__await__()


SubtaskFuture = LoopFuture | ThreadFuture
