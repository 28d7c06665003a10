"""Barrier: merge a step's writes into the next snapshot. Pure.

The last snapshot is never edited, so a barrier that fails leaves the state as it was.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from .._state.isolation import SCALARS, own
from .._state.reducers import Reducer, WriteRejected, add_all
from .._state.schema import ROOT
from .._types.control import MISSING, Overwrite
from .._types.errors import InvalidUpdateError, ReducerTypeError, listed
from .._types.topology import START
from .run import Outcome, Step, WriteBuffer

Values = dict[str, Any]


def barrier(step: Step, buffer: WriteBuffer) -> Values:
    if buffer.merged is not None:  # the router of the step's only task has needed it already
        return buffer.merged
    if not buffer.writes and step.lap:
        return step.values
    merged = _merge(step, buffer)
    if step.run.program.channels.validator is None:
        return merged
    return _validate(step, buffer, merged, whole=True)


def preview(step: Step, outcomes: Sequence[Outcome]) -> Values:
    """The snapshot plus only some of the step's writes, which need not be valid on their own."""
    buffer = WriteBuffer(outcomes)
    if len(outcomes) == len(step.plan.tasks):
        buffer.merged = barrier(step, buffer)
        step.previewed = buffer
        return buffer.merged
    merged = _merge(step, buffer)
    if step.run.program.channels.validator is None:
        return merged
    with suppress(InvalidUpdateError):
        return _validate(step, buffer, merged, whole=False)
    return merged


def paused_values(step: Step, outcomes: Sequence[Outcome]) -> Values:
    """What an unfinished step shows. A clash among its writes is for its barrier to report."""
    with suppress(Exception):
        return preview(step, outcomes)
    return step.values


def _merge(step: Step, buffer: WriteBuffer) -> Values:
    reducers = step.run.program.channels.reducers
    merged = step.values.copy()
    for name, writes in buffer.writes.items():
        reducer = reducers[name]
        if reducer is not None:
            current = merged.get(name, MISSING)
            if len(writes) == 1 and type(current) is type(writes[0]) in reducer.adds_to:
                merged[name] = reducer.add(current, writes[0])
            else:
                merged[name] = _reduce(step, buffer, name, reducer, current)
        elif len(writes) == 1:
            value = writes[0]
            if type(value) not in SCALARS:
                value = own(value.value if type(value) is Overwrite else value)
            merged[name] = value
        else:
            raise _conflict(step, buffer, name)
    return merged


def _reduce(step: Step, buffer: WriteBuffer, name: str, reducer: Reducer, current: Any) -> Any:
    writes = buffer.writes[name]
    if type(current) is list and reducer.kind == "append" and (items := buffer.joined(name)):
        return current + items
    if reducer.is_bulk(current, writes):
        return add_all(current, writes)
    if Overwrite in map(type, writes):
        places = [index for index, write in enumerate(writes) if type(write) is Overwrite]
        if len(places) == 1:
            return own(writes[places[0]].value)
        writers = buffer.writers(name)
        buffer.rejected = [writers[index] for index in places]
        raise InvalidUpdateError(
            f"At key {name!r}: Can receive only one Overwrite per step, but "
            f"{_who(buffer.rejected)} each wrote one in step {step.number}. Let only one do so."
        )
    try:
        return reducer.fold(current, writes)
    except WriteRejected as rejection:
        index, error = rejection.index, rejection.__cause__
    assert error is not None
    buffer.rejected = [buffer.writers(name)[index]]
    given = f"the {type(writes[index]).__name__} that {_who(buffer.rejected)} wrote"
    if isinstance(error, TypeError):
        raise ReducerTypeError(
            f"At key {name!r}: its reducer cannot merge {given} in step {step.number} ({error}). "
            "Write the type that the reducer takes: for a list, [item] rather than item."
        ) from error
    error.add_note(f"Raised by the reducer of {name!r}, on {given} in step {step.number}.")
    raise error


def _conflict(step: Step, buffer: WriteBuffer, name: str) -> InvalidUpdateError:
    buffer.rejected = writers = buffer.writers(name)
    kind = step.run.program.channels.fields[name].type
    shown = kind.__name__ if type(kind) is type else str(kind).replace("typing.", "")
    reducer = "operator.or_" if shown.lower().startswith(("dict", "set")) else "operator.add"
    if len({outcome.task.node.name for outcome in writers}) == 1:
        wrote = f"{_who(writers)} wrote it {len(writers)} times"
    else:
        wrote = f"{_who(writers)} {'both' if len(writers) == 2 else 'all'} wrote it"
    fix = f"Annotated[{shown}, {reducer}]"
    fix = f"StateGraph({fix})" if name == ROOT else f"{name}: {fix}"
    return InvalidUpdateError(
        f"At key {name!r}: Can receive only one value per step, but {wrote} in step "
        f"{step.number}. Say how to merge them: {fix}"
    )


def _validate(step: Step, buffer: WriteBuffer, merged: Values, *, whole: bool) -> Values:
    channels = step.run.program.channels
    assert channels.validator is not None
    # Defaults are trusted, as pydantic trusts them. Any write is checked, even of the same object.
    try:
        if step.lap and channels.validator.checks_fields_apart:
            merged.update(channels.validator.check_apart(merged, buffer.writes))
        else:
            trusted = {name: value for name, value in merged.items() if name not in buffer.writes}
            merged.update(channels.validator.check(merged, trusted, whole=whole))
        return merged
    except channels.validator.Error as error:
        places = [item["loc"] for item in error.errors()]
        blamed = {outcome: None for place in places for outcome in _behind(step, buffer, place)}
        buffer.rejected = list(blamed)
        writers = _who(buffer.rejected or buffer.outcomes)
        raise channels.validator.explain(error, writers, step.number) from None


def _behind(step: Step, buffer: WriteBuffer, place: tuple[Any, ...]) -> list[Outcome]:
    """The outcomes that may have put a bad value at `(field, index or key, ...)`."""
    if not place:
        return [outcome for outcome in buffer.outcomes if outcome.writes]
    name, writers = place[0], buffer.writers(place[0])
    if len(writers) < 2 or len(place) < 2:
        return writers
    reducer, before = step.run.program.channels.fields[name].reducer, step.values.get(name)
    writes = buffer.writes[name]
    if reducer is None or not reducer.is_bulk(before, writes):
        return writers
    if isinstance(before, list) and isinstance(place[1], int):
        ends = list(accumulate(map(len, writes), initial=len(before)))
        return [writers[max(bisect(ends, place[1]) - 1, 0)]]
    return [w for w, write in zip(writers, writes, strict=True) if place[1] in write] or writers


def _who(outcomes: Sequence[Outcome]) -> str:
    names = list(dict.fromkeys(outcome.task.node.name for outcome in outcomes))
    return "the input" if names == [START] else listed(names)
