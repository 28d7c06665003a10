"""cloudpickle, with three changes.

- It hands over the GIL between frames, so a thread that pickles does not stall the event loop.
- A class that travelled by value comes home as a reference. Plain cloudpickle would overwrite
  the methods of the caller's own class with the worker's copies.
- An exception arrives whole, even one that holds a connection. See `_errors`.
"""

from __future__ import annotations

import os
import pickle
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped]

from ._errors import note_traceback, reduce_error

Ending = Literal["bytes", "value", "error"]

LARGE = 64 * 1024  # bytes. From here on a value is worth sharing, and worth a thread.
_SLICE = 1024 * 1024
_HEADER_VIEWS = ("CIMultiDictProxy", "MultiDictProxy")  # aiohttp's, which refuse to be pickled

_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()  # of classes sent or received
_own: WeakValueDictionary[str, type] = WeakValueDictionary()  # those that this process sent


def dumps(
    value: Any, *, homeward: bool = False, refer: Callable[[Any], Any] | None = None
) -> bytes:
    """`homeward` is for a worker. `refer` gives a key for an object that the reader has already."""
    sink = _Sink()
    pickler = _Pickler(sink, homeward) if refer is None else _Referring(sink, homeward, refer)
    pickler.dump(value)
    return b"".join(sink.pieces)


def loads(data: bytes, resolve: Callable[[Any], Any] | None = None) -> Any:
    if resolve is None and len(data) < LARGE:
        return pickle.loads(data)
    return _Unpickler(data, resolve).load()


def dump_call(fn: Callable[..., Any], args: Any) -> tuple[Ending, bytes]:
    """Make a call on a worker. Its error is pickled here, since a pool's own pickle loses some."""
    try:
        result = fn(*args)
    except Exception as error:
        note_traceback(error, traceback.format_exc().rstrip())
        return "error", dumps(error, homeward=True)
    return ("bytes", result) if type(result) is bytes else ("value", dumps(result, homeward=True))


def load_call(ending: Ending, data: bytes) -> Any:
    """Return or raise as the call did."""
    if ending == "error":
        raise loads(data)
    return data if ending == "bytes" else loads(data)


def can_travel(value: Any) -> bool:
    try:
        dumps(value, homeward=True)
    except Exception:
        return False
    return True


class _Sink:
    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, data: Any) -> None:
        if self.pieces:
            time.sleep(0)
        if type(data) is bytes:
            self.pieces.append(data)
            return
        view = pickle.PickleBuffer(data).raw()  # an array's own memory
        for start in range(0, len(view), _SLICE):
            self.pieces.append(bytes(view[start : start + _SLICE]))
            time.sleep(0)


class _Source:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.place = 0

    def read(self, size: int) -> bytes:
        if size >= LARGE:
            time.sleep(0)
        self.place += size
        return self.data[self.place - size : self.place]

    def readinto(self, target: memoryview) -> int:
        for start in range(0, len(target), _SLICE):
            target[start : start + _SLICE] = self.read(min(_SLICE, len(target) - start))
        return len(target)

    def readline(self) -> bytes:
        return self.read(self.data.index(b"\n", self.place) + 1 - self.place)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, resolve: Any) -> None:
        self.resolve = resolve
        super().__init__(_Source(data))

    def persistent_load(self, key: Any) -> Any:
        return self.resolve(key)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, sink: _Sink, homeward: bool) -> None:
        super().__init__(sink, protocol=5)
        self.homeward = homeward

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return reduce_error(value, _fits)
        if not isinstance(value, type):
            if type(value).__name__ in _HEADER_VIEWS:
                return type(value), (value.copy(),)
            return super().reducer_override(value)
        if self.homeward and value in _tokens:
            return _own_class, (_tokens[value],)
        reduced = super().reducer_override(value)
        if self.homeward or reduced is NotImplemented or len(reduced) != 6:
            return reduced
        token = _tokens.setdefault(value, os.urandom(12).hex())
        _own[token] = value
        attributes = reduced[2][0]
        if attributes.get("__pydantic_complete__"):
            # It holds every local of the function that defined the model, and is needed no more.
            attributes["__pydantic_parent_namespace__"] = None
        return (*reduced[:5], partial(_fill_class, token, reduced[5]))


class _Referring(_Pickler):
    def __init__(self, sink: _Sink, homeward: bool, refer: Callable[[Any], Any]) -> None:
        self.refer = refer
        super().__init__(sink, homeward)

    def persistent_id(self, value: Any) -> Any:
        return self.refer(value)


def _own_class(token: str) -> type:
    return _own[token]


def _fill_class(token: str, fill: Callable[[type, Any], Any], cls: type, state: Any) -> None:
    if _own.get(token) is not cls:  # a worker may be a thread of the caller's
        fill(cls, state)
        _tokens[cls] = token


def _fits(value: Any) -> bool:
    """Whether an error's attribute can be pickled, taking the errors in it on trust."""
    try:
        dumps(value, homeward=True, refer=lambda v: 0 if isinstance(v, BaseException) else None)
    except Exception:
        return False
    return True
