"""The sync methods of a graph, which run the async ones on some event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from .._aio.portal import borrowed_loop, run_on, running_loop
from .._aio.threads import WaitingThread, is_in_a_job
from .._engine.execute.call import running_call
from .._features.streaming.subscription import StreamFormat
from .._features.subgraphs.children import children_of
from .._types.control import MISSING
from .stream import AsyncStream, chunks_of

Result = TypeVar("Result")


def sync_loop() -> AbstractContextManager[asyncio.AbstractEventLoop]:
    """The loop for a sync call: its parent's if it has one that is free, or else one of ours."""
    if (call := running_call()) is not None:
        loop = call.attempt.step.run.family.loop
        if not is_in_a_job():
            children_of(call).has_other_threads = True
        if loop is not running_loop() and (call.is_on_thread or _responds(loop)):
            return nullcontext(loop)
    return borrowed_loop()


def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    """An async node that started this thread may be blocking its loop to wait for it.

    Nothing declares that, so this is a guess. A free loop answers within a turn, and only a
    blocked one costs the whole second.
    """
    answer = threading.Event()
    loop.call_soon_threadsafe(answer.set)
    return answer.wait(1)


def wait_for(
    start: Callable[[], Coroutine[Any, Any, Result]], caller: WaitingThread | None = None
) -> Result:
    with sync_loop() as loop:
        return run_on(loop, start, caller)


def _is_between_nodes(format: StreamFormat) -> bool:
    """A reader that runs a node itself can take no chunk until that has returned."""
    return not format.subgraphs and {"values", "updates", "checkpoints"}.issuperset(format.modes)


def read_in_sync(stream: Any) -> Generator[Any, None, None]:
    """An `AsyncStream` or an async generator, for a sync caller."""

    async def next_chunk() -> Any:
        return await anext(stream, MISSING)

    is_run = isinstance(stream, AsyncStream)
    caller = WaitingThread() if is_run and _is_between_nodes(chunks_of(stream).format) else None
    with sync_loop() as loop:
        try:
            while (chunk := run_on(loop, next_chunk, caller)) is not MISSING:
                yield chunk
                if is_run:  # what is buffered needs no trip to the loop
                    chunks = chunks_of(stream)
                    yield from map(chunks.format.shape, iter(chunks.take, None))
        finally:
            # The collector may close us on the loop's own thread, or as the interpreter exits.
            if running_loop() is not loop and threading.main_thread().is_alive():
                run_on(loop, stream.aclose)
