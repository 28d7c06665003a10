"""Server-sent events: frames, and the responses that carry them."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import anyio
from pydantic import ValidationError
from sse_starlette.sse import EventSourceResponse, SendTimeoutError
from starlette.background import BackgroundTask
from starlette.types import Receive, Scope, Send

from .._engine.ending import Ending
from .._engine.program import Program
from .._features.streaming.buffer import Chunk
from .._graph.definition import Definition
from .._graph.stream import AsyncStream, ChunkStream, chunks_of
from .._types.errors import ArgumentTypeError, RunCancelledError
from .._types.policies import seconds
from ._exposure import Expose, Exposure, questions
from ._json import encode
from ._problems import Problem, from_validation, log, refusal
from ._server import drop_connection

PING_SECONDS = 15.0
SEND_SECONDS = 30.0

# JSON escapes CR and LF. Some clients split lines at these three as well.
_OTHER_BREAKS = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\x85\u2028\u2029"]
_exposures: WeakKeyDictionary[Program, dict[Any, Exposure]] = WeakKeyDictionary()


def frame(event: str, data: Any) -> bytes:
    return framed(event, encode(data))


def framed(event: str, line: bytes) -> bytes:
    """An event whose data is one line of JSON, so that no text in it can start another."""
    if not line.isascii():
        for raw, escaped in _OTHER_BREAKS:
            line = line.replace(raw, escaped)
    return b"event: %b\ndata: %b\n\n" % (event.encode(), line)


def with_id(event_id: str, event: bytes) -> bytes:
    return b"id: %b\n%b" % (event_id.encode(), event)


def chunk_frame(mode: str, show: Callable[[], Any]) -> bytes:
    """A chunk that cannot be sent is no reason to fail its run."""
    try:
        return frame(mode, show())
    except Exception:
        log.exception("A chunk of the stream mode %r could not be sent as JSON.", mode)
        return frame("skipped", {"mode": mode})


class FrameResponse(EventSourceResponse):
    """Sends ready frames, and drops a client that has stopped reading."""

    def __init__(
        self,
        frames: AsyncIterable[bytes],
        *,
        ping: float,
        send_timeout: float,
        grace: float = 0,
        on_close: Callable[[], object] | None = None,
        **response: Any,
    ) -> None:
        super().__init__(
            frames,
            ping=ping,
            sep="\n",
            send_timeout=send_timeout,
            shutdown_grace_period=grace,
            cleanup_timeout=None,
            **response,
        )
        self._on_close = on_close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except* SendTimeoutError:
            log.info("A client was dropped: it read nothing for %g s.", self.send_timeout)
            await drop_connection(receive)
        finally:
            if self._on_close is not None:
                self._on_close()


class EventStreamResponse(FrameResponse):
    """Sends `graph.astream(...)` as server-sent events, each named for its stream mode.

    The last event is `end` or `error`. A disconnect cancels the run and waits for its cleanup.
    Only the output schema's fields are sent, and those in `expose`. The items of any other
    async iterable are sent whole, as `message` events.
    """

    def __init__(
        self,
        content: AsyncIterable[Any],
        *,
        expose: Expose = (),
        ping: float = PING_SECONDS,
        send_timeout: float = SEND_SECONDS,
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        if not isinstance(content, AsyncIterable):
            raise ArgumentTypeError(
                f"EventStreamResponse takes graph.astream(...), not a {type(content).__name__}."
            )
        source = _Source()
        if isinstance(content, AsyncStream):
            content = chunks_of(content)
            source = _GraphSource(content, expose)
        super().__init__(
            _frames(content, source),
            ping=seconds("ping", ping),
            send_timeout=seconds("send_timeout", send_timeout),
            status_code=status_code,
            headers=headers,
            background=background,
        )


async def _frames(content: AsyncIterable[Any], source: _Source) -> AsyncIterator[bytes]:
    chunks = aiter(content)
    try:
        async for chunk in chunks:
            yield source.frame(chunk)
            await anyio.lowlevel.checkpoint()  # or a busy source hides a disconnect
        last = source.end()
    except Exception as error:
        last = source.failure(error)
    finally:
        if hasattr(chunks, "aclose"):
            with anyio.CancelScope(shield=True):
                await chunks.aclose()
    yield last


class _Source:
    def frame(self, chunk: Any) -> bytes:
        return chunk_frame("message", lambda: chunk)

    def end(self) -> bytes:
        return frame("end", {"status": "done"})

    def failure(self, error: Exception) -> bytes:
        log.error("A streamed run failed.", exc_info=error)
        return frame("error", Problem("run_failed").body)


class _GraphSource(_Source):
    def __init__(self, chunks: ChunkStream, expose: Expose) -> None:
        self._chunks, keys = chunks, chunks.asked_keys
        if keys is not None and expose != "*" and not isinstance(expose, str):
            expose = (*expose, *([keys] if isinstance(keys, str) else keys))
        self._exposure = _exposure_of(chunks.graph, expose)

    def frame(self, chunk: Chunk) -> bytes:
        return chunk_frame(chunk.mode, partial(self._show, chunk))

    def _show(self, chunk: Chunk) -> Any:
        format, mode, ns = self._chunks.format, chunk.mode, chunk.ns
        exposure, driver = self._exposure, self._chunks.driver
        state = driver.run.values if driver else {}
        is_bare = not (ns or exposure.is_root) and mode in ("values", "updates")
        if is_bare and isinstance(format.keys, str):
            shown = exposure.bare(mode, format.keys, chunk.data, state)
        else:
            shown = exposure.chunk(mode, chunk.data, state, is_nested=bool(ns))
        if not (format.is_v2 or format.subgraphs):
            return shown
        details = (chunk.details or {}) if format.is_v2 else {}
        origin = {key: details[key] for key in ("task_id", "attempt") if key in details}
        return {"ns": ns, "data": shown, **origin}

    def end(self) -> bytes:
        if (driver := self._chunks.driver) is None:
            return super().end()
        status, error, asked = driver.ending()
        if error is not None and status != "cancelled":  # an earlier reader met it
            raise error
        values = self._exposure.of_run(driver.run)
        return frame("end", {"status": status, "values": values, "interrupts": questions(asked)})

    def failure(self, error: Exception) -> bytes:
        driver = self._chunks.driver
        ending = driver.ending() if driver and driver.task.done() else Ending("failed", error)
        if ending.status == "cancelled" and isinstance(error, RunCancelledError):
            return self.end()
        if ending.status == "interrupted" and isinstance(ending.error, ValidationError):
            return frame("error", from_validation(ending.error, "resume").body)
        # Once a step has begun, the same error classes can come from inside a node.
        is_private = self._exposure.may_be_quoted(driver.run) if driver else None
        if not (driver and driver.has_begun) and (problem := refusal(error, is_private)):
            return frame("error", problem.body)
        return super().failure(error)


def _exposure_of(graph: Definition, expose: Expose) -> Exposure:
    """Building one takes milliseconds, which is too long for each request."""
    key = tuple(expose) if isinstance(expose, list | tuple | set | frozenset) else repr(expose)
    known = _exposures.setdefault(graph.program, {})
    if key not in known:
        known[key] = Exposure(graph, expose)
    return known[key]
