"""Runs the async engine for a sync caller, on an event loop in another thread.

Each caller has a loop to itself for the length of its call, so callers cannot slow each other.
Loops are kept between calls, so a client that a node bound to one keeps working. This is on the
path of every `invoke`, which is why it is not an anyio portal.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, TypeVar

from .threads import not_counted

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
    loop: asyncio.AbstractEventLoop, start: Callable[[], Coroutine[Any, Any, Result]]
) -> Result:
    """Block until the coroutine ends. Ctrl-C cancels it and waits for its cleanup."""
    ended = threading.Lock()
    ended.acquire()
    tasks: list[asyncio.Task[Result]] = []

    def begin() -> None:
        tasks.append(loop.create_task(start()))
        tasks[0].add_done_callback(lambda _: ended.release())

    with not_counted():
        loop.call_soon_threadsafe(begin, context=copy_context())
        try:
            _acquire(ended)
        except BaseException:
            if not (tasks and tasks[0].done()):
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                _acquire(ended)
            raise
    return tasks[0].result()


def _acquire(lock: threading.Lock) -> None:
    # In rounds: a Ctrl-C that lands on another thread, or on Windows, does not end a wait.
    while not lock.acquire(timeout=0.1):
        pass


def run_sync(start: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    with borrowed_loop() as loop:
        return run_on(loop, start)
