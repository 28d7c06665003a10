"""The `Running` of a call on a worker. What needs the run is asked of the caller's server."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any

from ..._aio.scope import to_completion
from ..._aio.threads import Job
from ..._features.once import Effect, check_key, once_off_loop, once_sync
from ..._types.errors import NotSupportedError, SerializationError
from ..._types.runtime import ExecutionInfo, Running, Runtime, When
from .._back_channel import Unreachable, start_thread
from .._pickle_errors import cannot_return
from .._pickling import dumps, loads
from .messages import CallRequest, Packed, Relayed

_MOST_UNSENT = 1024  # chunks
_PAUSE = 0.002  # seconds after a bare heartbeat, which a node may send in a tight loop


class Proxy(Running):
    def __init__(self, request: CallRequest, load: Callable[[str, Packed], Any]) -> None:
        self.request = request
        self._load = load
        self._execution = os.urandom(8)
        self._questions, self._sleeps, self._claims = count(1), count(1), count()
        self._outbox: Outbox = Outbox(self)

    @property
    def runtime(self) -> Runtime[Any]:
        return _LazyRuntime(self)

    @cached_property
    def context(self) -> Any:
        return self._optional("its context", self.request.context)

    @property
    def store(self) -> None:
        if self.request.has_store:
            raise NotSupportedError(
                "A node on an executor cannot reach the graph's store: what it wrote to a copy "
                "would be lost. Use the store in another node, or connect to it in this one."
            )

    @cached_property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = self._optional("its config", self.request.config)
        return config

    def _optional(self, what: str, packed: Packed | str) -> Any:
        if isinstance(packed, str):
            raise SerializationError(packed)
        return self._load(what, packed)

    @property
    def info(self) -> ExecutionInfo:
        return self.request.info

    def write(self, chunk: Any) -> None:
        if self.request.is_streamed:
            self._outbox.put(self.dump("a stream chunk", chunk))
        elif self.request.needs_beats:
            self._outbox.put(is_write=True)

    async def send(self, chunk: Any) -> None:
        if self._outbox.is_full:
            await Job(self._outbox.flush).result()
        self.write(chunk)

    def heartbeat(self) -> None:
        if self.request.needs_beats:
            if self._outbox.is_cut_off:
                raise self._no_channel("heartbeat()")
            self._outbox.put()

    def ask(self, value: Any, response_schema: Any, timeout: When | None) -> Any:
        self.dump("its interrupt's value", value)
        data = self.dump("its question", (value, response_schema, timeout))
        return self.consult("interrupt()", "ask", next(self._questions), data)

    def sleep(self, duration: When) -> None:
        self.consult("sleep()", "sleep", next(self._sleeps), self.dump("its sleep", duration))

    async def once(self, key: str, effect: Effect) -> Any:
        # In a task of its own, since a claim that is granted must be settled.
        return await to_completion(
            once_off_loop(_RemoteClaim(self, next(self._claims), key), key, effect)
        )

    def once_sync(self, key: str, effect: Effect) -> Any:
        return once_sync(_RemoteClaim(self, next(self._claims), key), key, effect)

    def finish(self) -> list[bytes]:
        """Wait until the caller has every chunk, or else return those that it lacks."""
        return self._outbox.close()

    def dump(self, path: str, value: Any) -> bytes:
        try:
            return dumps(value, homeward=True)
        except Exception as error:
            raise cannot_return(self.request.label, path, value, error) from error

    def consult(self, feature: str, verb: str, *details: Any) -> Any:
        self._outbox.flush()
        try:
            return self.read_reply(self.exchange(verb, *details))
        except Unreachable as error:
            raise self._no_channel(feature) from error

    def exchange(self, verb: str, *details: Any) -> bytes:
        question = dumps((self._execution, verb, details), homeward=True)
        return self.request.channel.exchange(self.request.token + question)

    def read_reply(self, data: bytes) -> Any:
        if not data:
            raise asyncio.CancelledError  # the one way to tell a call that it is unwanted
        is_raised, value = self._load("the caller's answer", data)
        if is_raised:
            raise Relayed(value) if isinstance(value, str) else value
        return value

    def _no_channel(self, feature: str) -> NotSupportedError:
        return NotSupportedError(
            f"{self.request.label} called {feature}, but its executor's worker cannot reach the "
            "caller. For workers on other machines, use DaskExecutor."
        )


class _RemoteClaim:
    """The worker's end of a claim that the caller holds."""

    def __init__(self, proxy: Proxy, number: int, key: str) -> None:
        self._proxy, self._number, self._key = proxy, number, check_key(key)
        self._is_reported = False

    def take(self) -> bool:
        is_ours, self._result = self._proxy.consult("once()", "claim", self._number, self._key)
        return bool(is_ours)

    def record(self, result: Any) -> None:
        data = self._proxy.dump(f"the result of once({self._key!r})", result)
        self._is_reported = True
        self._result = self._proxy.read_reply(self._proxy.exchange("performed", self._number, data))

    def release(self) -> None:
        if not self._is_reported:
            self._proxy.exchange("performed", self._number, None)

    def result(self) -> Any:
        return self._result


class Outbox:
    """Sends chunks and heartbeats in batches from a thread, so the node waits for no round trip."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._changed = threading.Condition()
        self._chunks: list[bytes] = []
        self._beats: set[bool] = set()
        self._is_sending = self._is_closed = False
        self._error: BaseException | None = None
        self.is_cut_off = False

    @property
    def is_full(self) -> bool:
        return len(self._chunks) >= _MOST_UNSENT and self._is_sending

    def put(self, chunk: bytes | None = None, *, is_write: bool = False) -> None:
        """A chunk, or else a heartbeat, which may stand for a write that nobody reads."""
        with self._changed:
            self._changed.wait_for(lambda: not self.is_full)
            self._raise_error()
            if self._is_closed:
                return
            if chunk is None:
                self._beats.add(is_write)
            else:
                self._chunks.append(chunk)
            if not (self._is_sending or self.is_cut_off):
                start_thread(self._send)
                self._is_sending = True

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_sending)
            self._raise_error()

    def close(self) -> list[bytes]:
        try:
            self.flush()
        finally:
            self._is_closed = True
        return self._chunks

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _send(self) -> None:
        while True:
            with self._changed:
                if self.is_cut_off or not (self._chunks or self._beats):
                    self._is_sending = False
                    self._changed.notify_all()
                    return
                chunks, beats = self._chunks, self._beats
                self._chunks, self._beats = [], set()
                self._changed.notify_all()
            try:
                if reply := self._proxy.exchange("write", chunks, beats):
                    self._error = self._error or loads(reply)[1]
                else:
                    self._is_closed = True
            except Unreachable:
                with self._changed:
                    self._chunks[:0], self.is_cut_off = chunks, True
            except Exception as error:
                self._error = error
            if not chunks:
                time.sleep(_PAUSE)


class _LazyRuntime(Runtime[Any]):
    """Loads the context when it is read, so one that cannot travel harms no node that skips it."""

    __slots__ = ()

    def __init__(self, proxy: Proxy) -> None:
        self._running = proxy

    @property
    def context(self) -> Any:
        assert self._running is not None
        return self._running.context
