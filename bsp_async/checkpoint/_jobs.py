"""Work handed from any event loop to a store's own thread, and the answers handed back."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from .._aio.scope import call_on
from .._types.errors import CheckpointError


class Job:
    """Once queued it is carried out, whether or not its caller still waits."""

    __slots__ = ("asked", "future", "request")

    def __init__(self, request: Any) -> None:
        self.request = request
        self.asked = time.monotonic()
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()


async def off_loop(wait: Callable[..., object], *args: Any) -> None:
    """Wait on another thread. At exit Python lends none, so then on this one."""
    if threading.main_thread().is_alive():
        await asyncio.to_thread(wait, *args)
    else:
        wait(*args)


def answer(jobs: Iterable[Job], results: Iterable[Any]) -> None:
    """Wake each caller's loop once. A result that is an exception is raised in its caller."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[Job, Any]]] = {}
    for job, result in zip(jobs, results, strict=True):
        by_loop.setdefault(job.future.get_loop(), []).append((job, result))
    for loop, answers in by_loop.items():
        call_on(loop, _settle, answers)


def failures(jobs: Iterable[Job], message: str, cause: BaseException | None) -> list[Any]:
    """An error of its own for each caller, since each adds its traceback and notes."""
    errors = [CheckpointError(message) for _ in jobs]
    for error in errors:
        error.__cause__ = cause
    return errors


def _settle(answers: list[tuple[Job, Any]]) -> None:
    for job, result in answers:
        if job.future.done():
            continue
        if isinstance(result, BaseException):
            job.future.set_exception(result)
        else:
            job.future.set_result(result)
