"""What a barrier changed, so that a checkpoint encodes only that."""

from __future__ import annotations

from operator import is_
from typing import Any

from .._engine.outcome import WriteBuffer
from .._state.channels import Channels
from .._state.reducers import Reducer
from .._types.control import MISSING, Overwrite
from ..checkpoint._codec.chain import Appended, Change, Merged


def note_changes(
    changes: dict[str, Change],
    channels: Channels,
    old: dict[str, Any],
    buffer: WriteBuffer,
    values: dict[str, Any],
) -> None:
    """Add a barrier's changes. `None` has a field encoded again and compared."""
    is_validated = channels.validator is not None
    for name, writes in buffer.writes.items():
        reducer = channels.reducers[name]
        if reducer is None or name in changes:
            changes[name] = None
        elif (
            len(writes) == 1
            and type(writes[0]) is list
            and reducer.kind == "append"
            and not is_validated
        ):
            changes[name] = Appended(len(writes[0]))  # the chain checks that this fits
        else:
            changes[name] = _growth(reducer, old.get(name), writes, values[name], is_validated)
    if channels.ephemeral:
        for name in channels.ephemeral:
            if values.get(name, MISSING) is not old.get(name, MISSING):
                changes[name] = None
    if is_validated:  # a model's validators may set any field
        for name, value in values.items():
            if value is not old.get(name, MISSING):
                changes.setdefault(name, None)


def _growth(
    reducer: Reducer, before: Any, writes: list[Any], after: Any, is_validated: bool
) -> Change:
    is_bulk = reducer.is_bulk(before, writes)
    if is_bulk and not is_validated:
        if type(before) is list:
            return Appended(len(after) - len(before))
        return Merged({key for write in writes for key in write}) if type(before) is dict else None
    # Messages may replace or remove older ones, and a validator may rebuild them.
    is_known = is_bulk or (reducer.prepare and Overwrite not in map(type, writes))
    if is_known and type(before) is type(after) is list:
        count = sum([len(write) if type(write) is list else 1 for write in writes])
        if len(after) == len(before) + count and all(map(is_, before, after)):
            return Appended(count)
    return None
