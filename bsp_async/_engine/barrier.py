"""Barrier: merge a step's writes into the next snapshot. Pure.

No argument is edited, so a barrier that fails leaves the state as it was. Its error says who is to
blame, so that the step's other tasks need not run again. `number` is the step's, for messages.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from .._state.built import Rebuilder
from .._state.channels import Channels
from .._state.isolation import COPIERS, shallow_copy
from .._state.reducers import Reducer, WriteRejected, add_all
from .._state.schema import Field, reducer_advice
from .._types.control import MISSING, Overwrite, is_edit
from .._types.errors import InvalidUpdateError, ReducerTypeError, listed
from .._types.topology import START
from .outcome import Outcome, WriteBuffer

Values = dict[str, Any]


class Blame(NamedTuple):
    """It rides on a barrier's error, which may be a reducer's own and of any class."""

    field: str | None
    tasks: frozenset[str]  # by key. Empty if it is not known.


def blame_for(error: BaseException) -> Blame:
    field, tasks = vars(error).get("_blame", (None, ()))
    return Blame(field, frozenset(tasks))


def barrier(
    channels: Channels,
    values: Values,
    buffer: WriteBuffer,
    number: int,
    is_input: bool = False,
    ends_step: bool = True,
) -> Values:
    """With `ends_step=False` the writes are an edit from outside, and no field expires."""
    expires = channels.ephemeral and ends_step
    if not (buffer.writes or is_input):
        return channels.expire(values, ()) if expires else values
    merged = merge(channels, values, buffer, number)
    if expires:
        merged = channels.expire(merged, buffer.writes, for_input=is_input)
    if is_input:
        merged = channels.with_derived(merged)
    if channels.validator is None:
        return merged
    return validate(channels, values, buffer, number, merged, is_input, whole=True)


def paused_values(channels: Channels, values: Values, finished: Sequence[Outcome]) -> Values:
    """What an unfinished step shows. A clash among its writes is for its barrier to report."""
    buffer, merged = WriteBuffer(finished), values
    with suppress(Exception):
        merged = merge(channels, values, buffer, 0)
        if channels.validator is not None:  # they need not be valid on their own
            return validate(channels, values, buffer, 0, merged, is_input=False, whole=False)
    return merged


def merge(channels: Channels, values: Values, buffer: WriteBuffer, number: int) -> Values:
    merged = values.copy()
    for name in buffer.writes:
        reducer, writes = channels.reducers[name], buffer.writes[name]
        if reducer is not None:
            current = merged.get(name, MISSING)
            if len(writes) == 1 and type(current) is type(writes[0]) in reducer.adds_to:
                merged[name] = reducer.add(current, writes[0])
            else:
                merged[name] = _reduce(reducer, current, buffer, name, number)
        elif len(writes) == 1 or name in channels.unguarded:
            value = writes[-1]
            if (copier := COPIERS[type(value)]) is not None:
                value = shallow_copy(value.value) if type(value) is Overwrite else copier(value)
            merged[name] = value
        else:
            raise _conflict(channels.fields[name], buffer.writers(name), number)
    return merged


def _reduce(reducer: Reducer, current: Any, buffer: WriteBuffer, name: str, number: int) -> Any:
    writes = buffer.writes[name]
    if type(current) is list and reducer.kind == "append" and (items := buffer.joined(name)):
        return current + items
    if reducer.is_bulk(current, writes):
        return add_all(current, writes)
    places: Sequence[int] = range(len(writes))
    if Overwrite in map(type, writes):
        overwrites = [index for index in places if type(writes[index]) is Overwrite]
        if len(overwrites) > 1:
            raise _overwritten_twice(buffer, name, overwrites, number)
        whole = writes[overwrites[0]]
        current = shallow_copy(whole.value)
        if len(writes) == 1 or not is_edit(whole):
            return current
        places = [index for index in places if index != overwrites[0]]
    try:
        return reducer.fold(current, [writes[index] for index in places])
    except WriteRejected as rejection:
        index, error = places[rejection.index], rejection.__cause__
    assert error is not None
    writers = [buffer.writers(name)[index]]
    given = f"the {type(writes[index]).__name__} that {_who(writers)} wrote"
    if isinstance(error, TypeError):
        text = (
            f"At key {name!r}: its reducer cannot merge {given} in step {number} ({error}). "
            "Write the type that the reducer takes: for a list, [item] rather than item."
        )
        raise _blamed(ReducerTypeError(text), writers, name) from error
    error.add_note(f"Raised by the reducer of {name!r}, on {given} in step {number}.")
    raise _blamed(error, writers, name)


def _overwritten_twice(
    buffer: WriteBuffer, name: str, places: list[int], number: int
) -> BaseException:
    everyone = buffer.writers(name)
    writers = [everyone[index] for index in places]
    text = (
        f"At key {name!r}: Can receive only one Overwrite per step, but {_who(writers)} each "
        f"wrote one in step {number}. Let only one do so."
    )
    if editors := [everyone[index] for index in places if is_edit(buffer.writes[name][index])]:
        text += (
            f" {_who(editors)} changed the field in place and returned it, which counts as one. "
            "Return only what is new."
        )
    return _blamed(InvalidUpdateError(text), writers, name)


def _conflict(field: Field, writers: list[Outcome], number: int) -> BaseException:
    if len({outcome.task.node.name for outcome in writers}) == 1:
        wrote = f"{_who(writers)} wrote it {len(writers)} times"
    else:
        wrote = f"{_who(writers)} {'both' if len(writers) == 2 else 'all'} wrote it"
    text = (
        f"At key {field.name!r}: Can receive only one value per step, but {wrote} in step "
        f"{number}. {reducer_advice(field)}"
    )
    return _blamed(InvalidUpdateError(text), writers, field.name)


def validate(
    channels: Channels,
    values: Values,
    buffer: WriteBuffer,
    number: int,
    merged: Values,
    is_input: bool,
    *,
    whole: bool,
) -> Values:
    validator = channels.validator
    assert validator is not None
    written: Collection[str] = buffer.writes
    if earlier := [outcome.validated for outcome in buffer.outcomes if outcome.validated]:
        rebuilder = Rebuilder(built for validated in earlier for built in validated.built)
        final = {name: value for validated in earlier for name, value in validated.values.items()}
        written = [name for name in written if name not in final]
        merged |= final | {name: rebuilder.with_records(merged[name], (name,)) for name in written}
    # Defaults are trusted, as pydantic trusts them. Any write is checked, even of the same object.
    try:
        if validator.checks_fields_apart and not is_input:
            merged.update(validator.check_apart(merged, written))
        else:
            trusted = {name: value for name, value in merged.items() if name not in written}
            merged.update(validator.check(merged, trusted, whole=whole))
        return merged
    except validator.Error as error:
        # An input has one writer, and can have a great many faults.
        places = [()] if is_input else [item["loc"] for item in error.errors()]
        writers = [w for place in places for w in _writers_at(channels, values, buffer, place)]
        explained = validator.explain(error, _who(writers or buffer.outcomes), number)
        raise _blamed(explained, writers) from None


def _writers_at(
    channels: Channels, values: Values, buffer: WriteBuffer, place: tuple[Any, ...]
) -> list[Outcome]:
    """The outcomes that may have put a bad value at `(field, index or key, ...)`."""
    if not place:
        return [outcome for outcome in buffer.outcomes if outcome.writes]
    name, writers = place[0], buffer.writers(place[0])
    if len(writers) < 2 or len(place) < 2:
        return writers
    reducer, before, writes = channels.reducers[name], values.get(name), buffer.writes[name]
    if reducer is None or not reducer.is_bulk(before, writes):
        return writers
    if isinstance(before, list) and isinstance(place[1], int):
        ends = list(accumulate(map(len, writes), initial=len(before)))
        return [writers[max(bisect(ends, place[1]) - 1, 0)]]
    return [w for w, write in zip(writers, writes, strict=True) if place[1] in write] or writers


def _blamed(
    error: BaseException, writers: list[Outcome], field: str | None = None
) -> BaseException:
    # As plain values, in `vars`: the error may be frozen, and may be pickled or logged as JSON.
    vars(error)["_blame"] = field, [outcome.task.key for outcome in writers]
    return error


def _who(outcomes: Sequence[Outcome]) -> str:
    names = list(dict.fromkeys(outcome.task.node.name for outcome in outcomes))
    return "the input" if names == [START] else listed(names)
