"""Runs the async engine for a sync caller, on an event loop in another thread.

Each caller has a loop to itself for the length of its call, so callers cannot slow each other.
Loops are kept between calls, so a client that a node bound to one keeps working. This is on the
path of every `invoke`, which is why it is not an anyio portal.
"""

from __future__ import annotations

import _thread
import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from types import BuiltinFunctionType
from typing import Any, TypeVar

from .._types.errors import NotSupportedError
from .threads import WAITING, WaitingThread, has_stack_for_a_job

Result = TypeVar("Result")

_MOST_IDLE = 16
_idle: list[asyncio.AbstractEventLoop] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()  # noqa: SLF001 (exported, and raises nothing)


@contextmanager
def borrowed_loop() -> Iterator[asyncio.AbstractEventLoop]:
    if not isinstance(_thread.get_ident, BuiltinFunctionType):
        raise NotSupportedError(
            "gevent or eventlet has replaced this process's threads with greenlets, and a graph's "
            "event loop would block them all. Use a worker with real threads, as with "
            "`gunicorn -k gthread` or `celery -P threads`."
        )
    try:
        loop = _idle.pop()
    except IndexError:
        loop = new_loop()
        threading.Thread(target=_serve, args=(loop,), name="bsp_async loop", daemon=True).start()
    try:
        yield loop
    finally:
        if len(_idle) < _MOST_IDLE:
            _idle.append(loop)
        else:
            loop.call_soon_threadsafe(loop.stop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # These two escape from a task into the loop. The task holds them too, for its caller.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
            loop.close()
            return


def run_on(
    loop: asyncio.AbstractEventLoop,
    start: Callable[[], Coroutine[Any, Any, Result]],
    caller: WaitingThread | None = None,
) -> Result:
    """Block until the coroutine ends. Ctrl-C cancels it and waits for its cleanup.

    As a `caller`, this thread makes sync calls for the run that the coroutine starts.
    """
    # A node may call `asyncio.run`, which it could not under a running loop.
    takes_jobs = caller is not None and running_loop() is None and has_stack_for_a_job()
    waiting, context = caller or WaitingThread(), copy_context()
    context.run(WAITING.set, caller)
    tasks: list[asyncio.Task[Result]] = []

    def begin() -> None:
        waiting.is_waiting = takes_jobs
        tasks.append(loop.create_task(start()))
        tasks[0].add_done_callback(lambda _: waiting.release())

    def cancel() -> None:
        waiting.is_waiting = False
        tasks[0].cancel()

    job = None
    loop.call_soon_threadsafe(begin, context=context)
    try:
        while (job := waiting.next_job()) is not None:
            job.run()
            job.raise_interruption()
            job.report()
    except BaseException:
        if job is not None:
            job.give_up()
        if not (tasks and tasks[0].done()):
            loop.call_soon_threadsafe(cancel)
            while waiting.next_job() is not None:  # the cancellation withdraws it
                pass
        raise
    return tasks.pop().result()  # so that its error, which holds this frame, is in no cycle


def run_sync(start: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    with borrowed_loop() as loop:
        return run_on(loop, start)
