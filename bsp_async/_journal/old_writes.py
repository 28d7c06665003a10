"""Fits a finished task's write, or a payload's field, to a field that has changed since.

A pydantic state's writes are validated at the barrier. They are only tried here if the field has
validators, which would otherwise run twice.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin

from .._state.isolation import same
from .._state.reducers import WriteRejected
from .._state.schema import Field
from .._types.control import MISSING
from .._types.errors import SerializationError
from ..checkpoint._codec.hints import bare, fits, is_typed_dict, is_union
from ..checkpoint._codec.refit import coerce, misfit, refit, validate, warn_of
from ..checkpoint._codec.shapes import Marks, Shape


def whole_value(
    shape: Shape, name: str, value: Any, marks: Marks | None, others: dict[str, Any]
) -> Any:
    """One that replaces the field's, and that no model has validated yet."""
    if marks is None:
        if not (shape.is_validated or fits(value, shape.hints[name])):
            warn_of(shape, name)
        return value
    if shape.is_validated and name in shape.with_validators:
        validate(shape, others | {name: value}, {name})
        return value
    if shape.is_validated or shape.was_validated(name, marks):
        return coerce(shape, name, value)
    return refit(shape, {name: value}, marks, is_whole=False)[name]


def for_reducer(shape: Shape, field: Field, write: Any, marks: Marks | None, current: Any) -> Any:
    """A reducer may take another type than its field has, so a write is judged by its result."""
    name, hint, reducer = field.name, shape.hints[field.name], field.reducer
    assert reducer is not None
    if current is MISSING and field.start:
        current = field.start()
    is_tried = shape.is_validated and name in shape.with_validators

    def merges(candidate: Any) -> bool:
        with suppress(WriteRejected, SerializationError):
            merged = reducer.fold(current, [candidate])
            if is_tried:
                return bool(validate(shape, {name: merged}, {name}))
            return fits(merged, hint) and (marks is None or _needs_nothing(shape, name, merged))
        return False

    if marks is None:
        if not (shape.is_validated or merges(write)):
            warn_of(shape, name)
        return write
    if shape.still_holds(name, marks) and not shape.was_validated(name, marks):
        return write
    for candidate in _candidates(shape, name, write, marks, current, is_tried):
        if merges(candidate):
            return candidate
    raise misfit(shape, name, "what its reducer makes of a finished task's write is not valid")


def _candidates(
    shape: Shape, name: str, write: Any, marks: Marks, current: Any, is_tried: bool
) -> Iterator[Any]:
    """What the write may stand for, the most likely first."""
    hint, steps = bare(shape.hints[name]), shape.steps[name]
    skipped = steps if is_tried else shape.has_run(name, marks)
    if skipped == steps:
        yield write
    if is_typed_dict(get_origin(hint) or hint) and type(write) is type(current) is dict:
        with suppress(SerializationError):  # it holds some keys, and the others need no default
            whole = coerce(shape, name, current | write, skipped=steps)
            yield {k: v for k, v in whole.items() if k in write or not same(v, current.get(k))}
    else:
        members = [bare(member) for member in get_args(hint)] if is_union(hint) else [hint]
        for kind in (hint, *(item for member in members for item in get_args(member))):
            with suppress(SerializationError):  # the field's type, or that of its items
                yield coerce(shape, name, write, kind, skipped)
    yield write


def _needs_nothing(shape: Shape, name: str, value: Any) -> bool:
    """Whether it meets the field's constraints, and no alias or default is still to be applied."""
    checked = coerce(shape, name, value, skipped=shape.steps[name])
    with suppress(Exception):  # as when it holds an array
        if checked == value:
            return True
    return same(checked, value)
