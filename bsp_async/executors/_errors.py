"""Takes an error apart for pickling, so that it arrives with its class, message and attributes.

- It is rebuilt without a call of its `__init__`, which seldom takes its own `args`.
- An error that holds a connection must still arrive, so it leaves the connection behind. An HTTP
  response does the same, and keeps the status, headers and body that retries and handlers read.
"""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.response import addbase

from .._types.transient import http_status, is_a, read_path
from ._back_channel import start_thread

Fits = Callable[[Any], bool]  # whether a value can be pickled

_LOSSY = ("botocore.exceptions", "urllib3.exceptions")  # their pickles drop the class or the host
_DEEPEST = 4
_BODY_WAIT = 2.0  # seconds. A server that is failing may never finish its reply.
_CHUNK = 64 * 1024
_LEFT = object()


def reduce_error(error: BaseException, fits: Fits) -> Any:
    _read_body(error)
    base: Any = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    if (own := _own_reduction(error, base, fits)) is not None:
        return own
    _, args, *rest = base.__reduce__(error)
    held = object.__getstate__(error)
    attributes = {**(rest[0] if rest else {}), **(held[1] if isinstance(held, tuple) else {})}
    for name in ("errno", "strerror", "filename") if isinstance(error, OSError) else ():
        if (value := read_path(error, name)) is not None:  # a subclass's `args` may not hold it
            attributes[name] = value
    args = tuple(_item(arg, fits, 0) for arg in args)
    # A subclass of a group may have other `args` than those that make a group.
    group = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else None
    made = _new_error, (type(error), base, args, group)
    if type(error).__getstate__ is not object.__getstate__:
        with suppress(Exception):
            if fits(own := error.__getstate__()):
                return *made, (own, error.__cause__), None, None, _fill_own
    kept = _kept(attributes, fits, 0)
    left = {name: _text(value) for name, value in attributes.items() if name not in kept}
    return *made, (kept, left, error.__cause__), None, None, _fill_error


def _own_reduction(error: BaseException, base: Any, fits: Fits) -> Any:
    """A class that says how to pickle it knows best, if that works."""
    kind = type(error)
    is_plain = kind.__reduce__ is base.__reduce__ and kind.__reduce_ex__ is base.__reduce_ex__
    if is_plain or read_path(kind.__reduce__, "__module__") in _LOSSY:
        return None
    own = error.__reduce_ex__(5)
    if isinstance(own, str) or len(own) > 3:
        return own
    if not fits(own):
        return None
    return *own[:2], (own[2] if own[2:] else None, error.__cause__), None, None, _fill_own


def _kept(attributes: Mapping[str, Any], fits: Fits, depth: int) -> dict[str, Any]:
    saved = {name: _salvage(value, fits, depth) for name, value in attributes.items()}
    return {name: value for name, value in saved.items() if value is not _LEFT}


def _item(value: Any, fits: Fits, depth: int) -> Any:
    """An item cannot be left out without moving the others, so its `repr` takes its place."""
    saved = _salvage(value, fits, depth)
    return _text(value) if saved is _LEFT else saved


def _salvage(value: Any, fits: Fits, depth: int) -> Any:
    """The value, or a copy without what cannot be pickled, or else `_LEFT`."""
    if fits(value):
        return value
    kind: Any = type(value)
    copy = _LEFT
    if depth < _DEEPEST:
        with suppress(Exception):
            if kind is dict:
                copy = {key: _item(item, fits, depth + 1) for key, item in value.items()}
            elif isinstance(value, tuple | list):
                copy = getattr(kind, "_make", kind)(_item(item, fits, depth + 1) for item in value)
            elif kind is threading.Condition:  # gRPC takes one to read a status
                copy = _NewCondition()
            elif http_status(value) or is_a(value, "grpc._channel", "_RPCState"):
                attributes, copy = _kept(vars(value), fits, depth + 1), kind.__new__(kind)
                vars(copy).update(attributes)
    return copy if copy is not _LEFT and fits(copy) else _LEFT


class _NewCondition:
    def __reduce__(self) -> tuple[Any, ...]:
        return threading.Condition, ()


def _text(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return object.__repr__(value)


def _read_body(error: Any) -> None:
    """Move a body that is still in its socket into the error."""
    response = read_path(error, "response")
    if is_a(response, "requests", "Response") and vars(response).get("_content") is False:
        is_spent = vars(response).get("_content_consumed")
        body = b"" if is_spent else _received(response.iter_content(_CHUNK))
        vars(response).update(_content=body, _content_consumed=True)
    if is_a(error, "urllib.error", "HTTPError"):
        held = dict(vars(error))
        if not isinstance(file := held.get("file"), io.BytesIO) or file.closed:
            error.fp = io.BytesIO(_received(_urllib_chunks(held)))
            addbase.__init__(error, error.fp)


def _urllib_chunks(held: dict[str, Any]) -> Iterator[bytes]:
    """`held` keeps alive what would close the file, which blocks during a read."""
    while chunk := held["file"].read1(_CHUNK):
        yield chunk


def _received(chunks: Iterable[bytes]) -> bytes:
    """As much as comes in time."""
    body: list[bytes] = []
    deadline = time.monotonic() + _BODY_WAIT

    def receive() -> None:
        with suppress(Exception):  # it was closed, or is cut short
            for chunk in chunks:
                body.append(chunk)
                if time.monotonic() > deadline:
                    return

    start_thread(receive).join(_BODY_WAIT)
    return b"".join(body)


def note_traceback(error: BaseException, text: str) -> None:
    """As a note, so that `__cause__` stays what the node made it. A frozen error takes it too."""
    vars(error).setdefault("__notes__", []).append(f"On the worker:\n{text}")


def _new_error(kind: type, base: Any, args: tuple[Any, ...], group: Any) -> Any:
    error = base.__new__(kind, *(group or args))
    base.__init__(error, *args)
    return error


def _fill_error(error: BaseException, state: tuple[dict[str, Any], dict[str, str], Any]) -> None:
    kept, left, cause = state
    _assign(error, kept, cause)
    if kept and type(error).__setstate__ is not BaseException.__setstate__:
        with suppress(Exception):  # it may miss what stayed behind
            error.__setstate__(kept)
    try:
        if left:
            str(error)
    except Exception:  # its message names something that stayed behind
        _assign(error, left)


def _fill_own(error: BaseException, state: tuple[Any, Any]) -> None:
    own, cause = state
    if own is not None:
        error.__setstate__(own)
    _assign(error, {}, cause)


def _assign(error: BaseException, attributes: Mapping[str, Any], cause: Any = None) -> None:
    for name, value in attributes.items():
        with suppress(AttributeError):  # a property, which works its value out again
            object.__setattr__(error, name, value)  # frozen ones too
    if cause is not None:
        object.__setattr__(error, "__cause__", cause)
