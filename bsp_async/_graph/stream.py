"""A run that is read as a stream. It starts at the first read, and stops when closed or dropped."""

from __future__ import annotations

import asyncio
import weakref
from functools import partial
from typing import Any, Self

from .._aio.scope import call_on, log_unraised
from .._features.streaming.buffer import Buffer, Chunk
from .._features.streaming.subscription import StreamFormat, Subscription
from .config import merge_configs
from .definition import Definition
from .driver import Driver
from .options import Options

_DEFAULT_BUFFER = 65_536
_streaming: set[asyncio.Task[None]] = set()  # nobody awaits these, and the loop's hold is weak


class ChunkStream:
    """The chunks before they have a shape, and the driver, which says how the run ended."""

    driver: Driver | None = None

    def __init__(
        self, graph: Definition, given: Any, options: Options, format: StreamFormat
    ) -> None:
        self.graph = graph
        self.format = format
        self.asked_keys = options.output_keys  # by the caller. The format may have them by default.
        self._start = partial(Driver, graph, given, options)
        config = merge_configs(graph.config, options.config)
        self._limit = config.get("stream_buffer", _DEFAULT_BUFFER)
        self._is_over = False

    def take(self) -> Chunk | None:
        """The next chunk if it is there already."""
        return None if self.driver is None or self._is_over else self._buffer.take()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._is_over:
            raise StopAsyncIteration
        driver = self.driver or self._begin()
        buffer = self._buffer
        while (chunk := buffer.take()) is None:
            if buffer.is_closed:
                self._is_over = True
                try:
                    raise _end_of(driver)
                finally:
                    del self, driver  # its task holds the error, whose traceback holds this frame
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
        driver = self.driver = self._start(Subscription(buffer, self.format))
        self._is_over = False
        _streaming.add(driver.task)
        driver.task.add_done_callback(_streaming.discard)
        driver.task.add_done_callback(lambda _: buffer.close())
        return driver

    async def aclose(self) -> None:
        was_over, self._is_over = self._is_over, True
        if (driver := self.driver) is not None:
            _abandon(driver, self._buffer)
            await driver.join()
            if not (was_over or driver.task.cancelled()):
                log_unraised(driver.task.exception())

    def drop(self) -> None:
        """A bare `break` leaves no chance to wait. The run cleans up by itself."""
        self._is_over = True
        if self.driver is not None and not self.driver.task.done():
            call_on(self._buffer.loop, _abandon, self.driver, self._buffer)

    __del__ = drop


def _end_of(driver: Driver) -> BaseException:
    error = driver.ending().error
    return StopAsyncIteration() if error is None else error


def _abandon(driver: Driver, buffer: Buffer) -> None:
    driver.cancel()
    buffer.close()
    buffer.chunks.clear()


class AsyncStream:
    """The chunks of a run, which starts at the first read. Closing or dropping it stops it."""

    def __init__(self, chunks: ChunkStream) -> None:
        self._chunks = chunks

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        chunks = self._chunks
        try:
            return chunks.format.shape(chunks.take() or await anext(chunks))
        finally:
            del self, chunks  # as in `ChunkStream.__anext__`

    async def aclose(self) -> None:
        """Stop the run, and wait for its nodes to clean up."""
        await self._chunks.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def stop_with(reader: object, streams: weakref.WeakSet[AsyncStream]) -> None:
    """Stop their runs as soon as that generator is dropped.

    Its own cleanup takes many turns of the loop, during which their threads would be busy. The
    set is weak because a run's config may hold the generator.
    """

    def drop() -> None:
        for stream in streams:
            chunks_of(stream).drop()

    weakref.finalize(reader, drop).atexit = False


def chunks_of(stream: AsyncStream) -> ChunkStream:
    return stream._chunks  # noqa: SLF001
