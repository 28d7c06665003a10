"""Barrier: merge a step's writes into the next snapshot. Pure.

No argument is edited, so a barrier that fails leaves the state as it was. Its error says who is to
blame, so that the step's other tasks need not run again. `number` is the step's, for messages.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from .._state.channels import Channels
from .._state.isolation import SCALARS, shallow_copy
from .._state.reducers import Reducer, WriteRejected, add_all
from .._state.schema import Field, reducer_advice
from .._types.control import MISSING, Overwrite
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
    channels: Channels, values: Values, buffer: WriteBuffer, number: int, is_input: bool = False
) -> Values:
    if not (buffer.writes or is_input):
        return values
    merged = _merge(channels, values, buffer, number)
    if is_input:
        merged = channels.with_derived(merged)
    if channels.validator is None:
        return merged
    return _validate(channels, values, buffer, number, merged, is_input, whole=True)


def partial_barrier(
    channels: Channels, values: Values, buffer: WriteBuffer, number: int, is_input: bool = False
) -> Values:
    """For only some of a step's writes, which need not be valid on their own."""
    merged = _merge(channels, values, buffer, number)
    if is_input:
        merged = channels.with_derived(merged)
    if channels.validator is not None:
        with suppress(InvalidUpdateError):
            return _validate(channels, values, buffer, number, merged, is_input, whole=False)
    return merged


def paused_values(channels: Channels, values: Values, finished: Sequence[Outcome]) -> Values:
    """What an unfinished step shows. A clash among its writes is for its barrier to report."""
    with suppress(Exception):
        return partial_barrier(channels, values, WriteBuffer(finished), 0)
    return values


def _merge(channels: Channels, values: Values, buffer: WriteBuffer, number: int) -> Values:
    reducers = channels.reducers
    merged = values.copy()
    for name, writes in buffer.writes.items():
        reducer = reducers[name]
        if reducer is not None:
            current = merged.get(name, MISSING)
            if len(writes) == 1 and type(current) is type(writes[0]) in reducer.adds_to:
                merged[name] = reducer.add(current, writes[0])
            else:
                merged[name] = _reduce(reducer, current, buffer, name, number)
        elif len(writes) == 1:
            value = writes[0]
            if type(value) not in SCALARS:
                value = shallow_copy(value.value if type(value) is Overwrite else value)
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
    if Overwrite in map(type, writes):
        places = [index for index, write in enumerate(writes) if type(write) is Overwrite]
        if len(places) == 1:
            return shallow_copy(writes[places[0]].value)
        writers = buffer.writers(name)
        writers = [writers[index] for index in places]
        text = (
            f"At key {name!r}: Can receive only one Overwrite per step, but {_who(writers)} each "
            f"wrote one in step {number}. Let only one do so."
        )
        raise _blamed(InvalidUpdateError(text), writers, name)
    try:
        return reducer.fold(current, writes)
    except WriteRejected as rejection:
        index, error = rejection.index, rejection.__cause__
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


def _validate(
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
    # Defaults are trusted, as pydantic trusts them. Any write is checked, even of the same object.
    try:
        if validator.checks_fields_apart and not is_input:
            merged.update(validator.check_apart(merged, buffer.writes))
        else:
            trusted = {name: value for name, value in merged.items() if name not in buffer.writes}
            merged.update(validator.check(merged, trusted, whole=whole))
        return merged
    except validator.Error as error:
        places = [item["loc"] for item in error.errors()]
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
