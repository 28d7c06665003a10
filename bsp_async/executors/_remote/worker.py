"""The function that an executor runs: load a call, make it, and pickle what came of it."""

from __future__ import annotations

import threading
import traceback
from collections import OrderedDict
from contextvars import Context
from functools import partial
from inspect import isawaitable
from time import perf_counter
from typing import Any, Protocol

from ..._aio.portal import run_sync
from ..._types.control import ControlFlow
from ..._types.errors import SerializationError
from ..._types.runtime import CURRENT
from .._pickle_errors import cannot_return
from .._pickling import dumps, loads
from .edits import Borrowed
from .messages import CallRequest, Packed, Reply
from .proxy import Proxy

# Of loaded values that the running call does not need, but another run's next call may.
_MOST_SPARE = 8
_MOST_SPARE_BYTES = 64 * 1024 * 1024


class Readable(Protocol):
    def read(self) -> bytes: ...


def serve(request: CallRequest, *shared: Readable) -> bytes:
    request.channel.open()
    try:
        return Context().run(_WorkerCall(request, shared).reply)
    finally:
        request.channel.close()


class _WorkerCall:
    def __init__(self, request: CallRequest, shared: tuple[Readable, ...]) -> None:
        self.request = request
        self.shared = shared
        self._began = perf_counter()

    def reply(self) -> bytes:
        request, chunks = self.request, []
        proxy = Proxy(request, self._load)
        try:
            try:
                fn = self._load("its function", request.fn)
                state = self._load("its state", request.state)
                borrowed = Borrowed(state, request.reduced, request.is_strict)
                CURRENT.set(proxy)
                result = fn(borrowed.state, **proxy.arguments(request.extras))
                if isawaitable(result):
                    result = run_sync(partial(_awaited, result))
            finally:
                chunks = proxy.finish()
            return self._success(chunks, borrowed, result)
        except BaseException as error:
            took = perf_counter() - self._began
            return dumps(Reply(chunks, _dump_error(error), None, _describe(error), took))

    def _success(self, chunks: list[bytes], borrowed: Borrowed, result: Any) -> bytes:
        reload = partial(self._load, "its state", self.request.state, fresh=True)
        try:
            data, edits = borrowed.account(result, reload)
            took = perf_counter() - self._began
            return dumps(Reply(chunks, data, edits, seconds=took), homeward=True)
        except Exception as error:
            raise cannot_return(self.request.label, "its result", result, error) from error

    def _load(self, what: str, packed: Packed, *, fresh: bool = False) -> Any:
        def resolve(place: int) -> Any:
            if fresh:
                return loads(self.shared[place].read())
            keys = self.request.shared_keys
            return _loaded.get(keys[place], self.shared[place], keys)

        try:
            return resolve(packed) if isinstance(packed, int) else loads(packed, resolve)
        except Exception as error:
            raise SerializationError(
                f"{self.request.label} runs on an executor, but {what} cannot be loaded on the "
                f"worker ({type(error).__name__}: {error}). Workers need the caller's version of "
                "Python, and every module that the node uses."
            ) from error


async def _awaited(result: Any) -> Any:
    while isawaitable(result):
        result = await result
    return result


def _dump_error(error: BaseException) -> bytes:
    try:
        return dumps(error, homeward=True)
    except Exception:
        return b""  # the caller still gets its traceback


def _describe(error: BaseException) -> str:
    return (
        ""
        if isinstance(error, ControlFlow)
        else "".join(traceback.format_exception(error)).rstrip()
    )


class _Loaded:
    """Shared values, loaded once for a step. Its tasks share them, as they do on the caller."""

    def __init__(self) -> None:
        self._values: OrderedDict[bytes, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes, source: Readable, needed: tuple[bytes, ...]) -> Any:
        with self._lock:
            if key not in self._values:
                self._make_room(needed)
                data = source.read()
                self._values[key] = loads(data), len(data)
            self._values.move_to_end(key)
            return self._values[key][0]

    def _make_room(self, needed: tuple[bytes, ...]) -> None:
        spare = [key for key in self._values if key not in needed]
        size = sum(self._values[key][1] for key in spare)
        for dropped, key in enumerate(spare):
            if len(spare) - dropped > _MOST_SPARE or size > _MOST_SPARE_BYTES:
                size -= self._values.pop(key)[1]


_loaded = _Loaded()
