"""What passes between the caller and a worker."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..._types.control import ControlFlow
from ..._types.runtime import ExecutionInfo
from .._back_channel import BackChannel

Packed = bytes | int  # a pickle, or the place of one among the call's shared values


class CallRequest(NamedTuple):
    """One call. Anything of the user's is pickled apart, so that loading this cannot fail."""

    label: str
    token: bytes
    channel: BackChannel
    shared_keys: tuple[bytes, ...]  # a worker loads each shared value once for a step
    fn: Packed
    extras: tuple[tuple[str, str], ...]
    state: Packed
    context: Packed | str  # or why it could not be sent, which matters only if the node reads it
    config: Packed | str
    info: ExecutionInfo
    reduced: frozenset[str] | None  # the reducer fields, if identity matters in what is returned
    is_strict: bool
    is_streamed: bool
    needs_beats: bool
    has_store: bool


class Edits(NamedTuple):
    """What the node did to its state object. See `edits`."""

    lost: list[str]  # changed fields whose new values nothing reads
    changes: dict[str, Any]
    assigned: dict[str, Any]
    deleted: list[str]


class Reply(NamedTuple):
    chunks: list[bytes]  # those that had no channel to come by
    value: bytes  # the result, or the exception
    edits: Edits | None = None
    traceback: str | None = None  # of an exception
    seconds: float = 0.0  # that the worker spent on the call


class Relayed(ControlFlow):
    """Rises through a node on a worker in place of a pause, and arrives home as that pause."""

    originals: WeakValueDictionary[str, ControlFlow] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _original, self.args


def _original(key: str) -> ControlFlow:
    return Relayed.originals[key]
