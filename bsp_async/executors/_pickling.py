"""cloudpickle, with three changes.

- It hands over the GIL between frames, so a thread that pickles does not stall the event loop.
- A class that travelled by value comes home as a reference. Plain cloudpickle would overwrite
  the methods of the caller's own class with the worker's copies.
- An exception is rebuilt without calling its `__init__`, which seldom takes its own `args`.
"""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped]

LARGE = 64 * 1024  # bytes. From here on a value is worth sharing, and worth a thread.
_SLICE = 1024 * 1024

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
            return _reduce_error(value)
        if not isinstance(value, type):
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


def _reduce_error(error: BaseException) -> Any:
    kind = type(error)
    base: Any = next(k for k in kind.__mro__ if k.__module__ == "builtins")
    if kind.__reduce__ is not base.__reduce__ or kind.__reduce_ex__ is not base.__reduce_ex__:
        return NotImplemented  # it knows best
    reduced: Any = base.__reduce__(error)
    _, args, *rest = reduced
    held = object.__getstate__(error)
    slots = held[1] if isinstance(held, tuple) else {}
    attributes = {**(rest[0] if rest else {}), **slots, "__cause__": error.__cause__}
    # An error that holds a connection must still arrive. It leaves the connection behind.
    args = tuple(arg if _fits(arg) else repr(arg) for arg in args)
    kept = {name: value for name, value in attributes.items() if _fits(value)}
    return _new_error, (kind, base, args), kept, None, None, _fill_error


def _fits(value: Any) -> bool:
    """Whether an error's attribute can be pickled, taking the errors in it on trust."""
    try:
        dumps(value, homeward=True, refer=lambda v: 0 if isinstance(v, BaseException) else None)
    except Exception:
        return False
    return True


def _new_error(kind: type, base: Any, args: tuple[Any, ...]) -> Any:
    error = base.__new__(kind, *args)
    base.__init__(error, *args)
    return error


def _fill_error(error: BaseException, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if value is not None or name != "__cause__":
            object.__setattr__(error, name, value)  # frozen ones too
