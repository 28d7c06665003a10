"""LangGraph's channels as our fields.

A field has no default and is never validated: LangGraph makes an instance of a schema only to hand
it to a node, and stores what was written.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict, cast

from langgraph import channels as theirs
from langgraph._internal._typing import MISSING as EMPTY
from langgraph.graph import add_messages as their_add_messages

from .._state.isolation import shallow_copy
from .._state.lifetimes import EphemeralValue, Lifetime, UntrackedValue
from .._state.messages import add_messages
from .._state.reducers import Reducer, WriteRejected
from .._state.schema import ROOT, Field, Schema
from .._types.control import MISSING
from .._types.errors import NotSupportedError
from ._releases import DeltaChannel

_unwrapped_add_messages = cast(Any, their_add_messages)(format=None).func


class _WholeStep(Reducer):
    """Takes all the writes of a step in one call, as a channel's `update` does."""

    __slots__ = ("_merge",)

    def __init__(self, merge: Callable[[Any, list[Any]], Any]) -> None:
        super().__init__(lambda current, write: merge(current, [write]))
        self._merge = merge

    def fold(self, current: Any, writes: Sequence[Any]) -> Any:
        try:
            return self._merge(shallow_copy(current), list(writes))
        except Exception as error:
            raise WriteRejected(0) from error


class DeltaReducer(_WholeStep):
    """Its writes are given message ids first, since it gives none itself."""

    __slots__ = ()


def _acts_as(channel: Any, kind: type[Any]) -> bool:
    return isinstance(channel, kind) and all(
        getattr(type(channel), name) is getattr(kind, name) for name in ("update", "get")
    )


def read_field(name: str, channel: Any) -> Field:
    reducer: Reducer | None = None
    lifetime: Lifetime | None = None
    if _acts_as(channel, theirs.BinaryOperatorAggregate):
        reducer = Reducer(_own_reducer(channel.operator))
    elif _acts_as(channel, theirs.EphemeralValue) or _acts_as(channel, theirs.AnyValue):
        lifetime = EphemeralValue(guard=getattr(channel, "guard", False))
    elif _acts_as(channel, theirs.UntrackedValue):
        lifetime = UntrackedValue(guard=channel.guard)
    elif _acts_as(channel, DeltaChannel):
        reducer = DeltaReducer(channel.reducer)
    elif type(channel).__module__ == "langgraph.channels.transcript":
        reducer = Reducer(add_messages)
    elif _acts_as(channel, theirs.Topic):
        reducer = _WholeStep(partial(_gather, channel.accumulate))
    elif not _acts_as(channel, theirs.LastValue):
        reducer = _WholeStep(partial(_update, name, channel))
    return Field(name, channel.ValueType, reducer, None, _start_of(channel), None, None, lifetime)


def expires(channel: Any) -> bool:
    """Whether it lasts one step although it gathers writes, which our own fields cannot declare."""
    return _acts_as(channel, theirs.Topic) and not channel.accumulate


def _own_reducer(operator: Any) -> Any:
    """Our `add_messages` gives a message its id once, and lets a saver store only the new ones."""
    if operator is their_add_messages:
        return add_messages
    if isinstance(operator, partial) and operator.func is _unwrapped_add_messages:
        return add_messages(**operator.keywords)
    return operator


def _start_of(channel: Any) -> Callable[[], Any] | None:
    if (value := _empty_value(channel)) is MISSING:
        return None
    if type(channel) is theirs.BinaryOperatorAggregate and type(value) is list and not value:
        return list  # as its channel would give, but a new one first studies the annotation
    return partial(_empty_value, channel)


def _empty_value(channel: Any) -> Any:
    empty = channel.from_checkpoint(EMPTY)
    return empty.get() if empty.is_available() else MISSING


def _gather(keeps_earlier: bool, current: Any, writes: list[Any]) -> list[Any]:
    items = [item for write in writes for item in (write if isinstance(write, list) else [write])]
    return [*current, *items] if keeps_earlier and current is not MISSING else items


def _update(name: str, channel: Any, current: Any, writes: list[Any]) -> Any:
    """For any other channel. A field is one value, so the channel must be no more than that."""
    loaded = channel.from_checkpoint(EMPTY if current is MISSING else current)
    loaded.update(writes)
    value = loaded.get() if loaded.is_available() else MISSING
    saved = loaded.checkpoint()
    if not (saved is value or saved == value) or loaded.update([]):
        raise NotSupportedError(
            f"The switch cannot run the channel {type(channel).__name__} of field {name!r}: it "
            "saves something other than its value, or changes in a step that does not write it. "
            "Use a reducer, a Topic or an EphemeralValue."
        )
    return value


def whole_state(fields: dict[str, Field]) -> Schema:
    """Its annotations are `Any`, so that a changed one refuses no saved value."""
    if ROOT in fields:
        return Schema(Any, "root", fields)
    return Schema(TypedDict("State", dict.fromkeys(fields, Any)), "dict", fields)  # type: ignore[operator]


def part_of_state(source: Any, names: Mapping[str, Any], fields: dict[str, Field]) -> Schema:
    chosen = {name: fields[name] for name in names if name in fields}
    return Schema(source, "root" if ROOT in chosen else "dict", chosen)
