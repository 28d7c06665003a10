"""Fits saved fields to a class that has changed since they were saved.

- Only a field whose mark has changed is validated, and its saved value does not go through the
  same validator again, since a validator may change its value each time that it runs.
- A pydantic class's model validators run if they are new, if a field has changed, or if they may
  have a field to fill. They can set an unchanged field only if they are new.
- What was saved with no stamp may or may not have changed. It is never refused for its type: see
  `_doubtful`.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from typing import Any

from ..._state.defaults import alias_paths
from ..._state.isolation import copy_items, same
from ..._types.control import MISSING
from ..._types.errors import SerializationError
from .hints import fits
from .shapes import WHOLE, Marks, Shape, Steps

Fields = dict[str, Any]


def refit(shape: Shape, saved: Fields, marks: Marks | None, *, is_whole: bool = True) -> Fields:
    """The class's fields that have a value. `marks` are those with which they were saved.

    Unless `is_whole`, more are to come, so no model validator runs and no default is filled in.
    """
    fields = {name: saved[name] for name in shape.hints if name in saved}
    saved_as = {name: name for name in fields}
    for name, path in renames(shape, saved).items():
        with suppress(LookupError, TypeError):
            fields[name], saved_as[name] = reduce(getitem, path, saved), ".".join(map(str, path))
    if marks is None:
        changed = fields.keys() - saved.keys()
        for name in fields.keys() - changed:
            fields[name] = _doubtful(shape, fields, name)
    else:
        changed = {name for name in fields if not shape.still_holds(name, marks, saved_as[name])}
    due = set(changed)
    for name in changed:
        has_run = marks is not None and shape.has_run(name, marks, saved_as[name])
        if has_run and (value := _sparing(shape, fields, name, has_run)) is not MISSING:
            fields[name] = value
            due.remove(name)
    if shape.is_validated and is_whole:
        return _as_a_whole(shape, saved, fields, marks, changed, due)
    return fields | {name: _field(shape, fields, name) for name in due}


def refit_one(shape: Shape, name: str, value: Any, marks: Marks | None, saved_as: str) -> Any:
    """A value that was saved with other marks than the rest, or under a later name."""
    if marks is None:
        return _doubtful(shape, {name: value}, name)
    if shape.still_holds(name, marks, saved_as):
        return value
    spared = _sparing(shape, {name: value}, name, shape.has_run(name, marks, saved_as))
    return _field(shape, {name: value}, name) if spared is MISSING else spared


def _field(shape: Shape, fields: Fields, name: str, skipped: Steps = frozenset()) -> Any:
    if shape.is_validated:
        return validate(shape, fields, {name}, skipped=skipped)[name]
    return coerce(shape, name, fields[name], skipped=skipped)


def _sparing(shape: Shape, fields: Fields, name: str, has_run: Steps) -> Any:
    """The value without the validators that it has been through. MISSING if it needs them."""
    value, hint = fields[name], shape.hints[name]
    if fits(value, hint):
        return _field(shape, fields, name, has_run)
    with suppress(SerializationError):
        if same(_field(shape, fields, name), value):  # they made it another type than the field's
            return value
        if fits(coerced := _field(shape, fields, name, has_run), hint):
            return coerced
    return MISSING


def _as_a_whole(
    shape: Shape,
    saved: Fields,
    fields: Fields,
    marks: Marks | None,
    changed: set[str],
    due: set[str],
) -> Fields:
    """`due` are those of the changed fields that are still to be validated."""
    steps, declared = shape.steps[WHOLE], shape.cls.__pydantic_fields__
    has_run = steps if marks is None else shape.has_run(WHOLE, marks)
    data, gained = saved | fields, shape.hints.keys() - fields.keys()
    if has_run != steps:
        return validate(shape, data, due, whole=has_run)
    checked: Fields = {}
    if changed:
        checked = validate(shape, data, due, whole=frozenset())
    elif marks is not None and steps and gained:
        has_lost = not saved.keys() <= shape.hints.keys()
        if has_lost or any(declared[name].is_required() for name in gained):
            with suppress(SerializationError):  # they have accepted these values before
                checked = validate(shape, data, due, whole=frozenset())
    return checked | {name: value for name, value in fields.items() if name not in due}


def renames(shape: Shape, saved: Collection[str]) -> dict[str, list[Any]]:
    """For each field that was not saved, the path of its alias that starts at a lost field."""
    lost = {name for name in saved if name not in shape.hints}
    return {
        name: path
        for name, hint in shape.hints.items()
        if lost and name not in saved
        for path in reversed(alias_paths(shape.cls, name, hint))
        if path[0] in lost
    }


def _doubtful(shape: Shape, fields: Fields, name: str) -> Any:
    """A value that is not of its field's type shows a change only if pydantic had checked it.

    Any other may always have been so, and comes back as it was. Either gets a warning.
    """
    value = fields[name]
    if fits(value, shape.hints[name]):
        return value
    if shape.is_validated:
        if same(value, shape.cls.__pydantic_fields__[name].default):
            return value
        if name not in shape.with_validators:
            with suppress(SerializationError):
                coerced = _field(shape, fields, name)
                warn_of(shape, name, "coerced to that type. If that is wrong")
                return coerced
    warn_of(shape, name)
    return value


def warn_of(shape: Shape, name: str, how: str = "loaded as it is. If the type has changed") -> None:
    logging.getLogger("bsp_async").warning(
        "Field %r of %s holds a value that is not of its type. It was saved without a fingerprint, "
        "so it is %s, correct it with update_state.",
        name,
        shape.name,
        how,
    )


def misfit(shape: Shape, name: str | None, why: str) -> SerializationError:
    what = "its saved fields no longer fit" if name is None else f"its field {name!r} does not fit"
    return SerializationError(
        f"{shape.name} has changed since this thread was saved, and {what} ({why}). Have the "
        "field accept what was saved: widen its type, or convert it in a pydantic BeforeValidator."
    )


@contextmanager
def _refusing(shape: Shape, name: str | None) -> Iterator[None]:
    from pydantic import ValidationError

    from ..._state.validation import problems

    try:
        yield
    except ValidationError as error:  # its own text prints the values
        place = error.errors()[0]["loc"]
        raise misfit(shape, name or (str(place[0]) if place else None), problems(error)) from None
    except Exception as error:
        raise misfit(shape, name, f"a validator raised {type(error).__name__}") from error


def coerce(
    shape: Shape, name: str, value: Any, hint: Any = MISSING, skipped: Steps = frozenset()
) -> Any:
    """One value, by its field's annotation alone, or by another."""
    from .validators import ById, for_hint

    hint = shape.hints[name] if hint is MISSING else hint
    if (validator := for_hint(shape, ById(hint), skipped)) is None:
        if not fits(value, hint):
            raise misfit(shape, name, "it is of another type")
        return value
    with _refusing(shape, name):
        value = validator.validate_python({"value": value}, by_name=True)["value"]
        return list(value) if isinstance(value, Iterator) else value  # an Iterable's is lazy


def validate(
    shape: Shape,
    data: Fields,
    changed: Collection[str],
    *,
    skipped: Steps = frozenset(),
    whole: Steps | None = None,
) -> Fields:
    """The fields of a pydantic class, with defaults. Those that are not `changed` pass unchecked.

    Model validators run if `whole` is given, except those in it. They wait until no required field
    is absent. An absent one is left out.
    """
    from pydantic import ValidationError

    from .validators import for_class

    cls, declared = shape.cls, shape.cls.__pydantic_fields__
    data = {name: 0 for name in declared if name not in shape.hints} | data  # as RemainingSteps
    absent = [name for name in declared if name not in data and declared[name].is_required()]
    trusted = frozenset(name for name in declared if name in data and name not in changed)
    decorators = cls.__pydantic_decorators__.model_validators.values()
    may_fill = not absent or any(item.info.mode != "after" for item in decorators)
    with _refusing(shape, None):
        try:
            if whole is not None and may_fill:
                return _fields_from(cls, for_class(cls, trusted, skipped, whole), data)
        except ValidationError as error:
            if not absent or any(item["type"] != "missing" for item in error.errors()):
                raise
        validator = for_class(cls, trusted.union(absent), skipped, None)
        checked = _fields_from(cls, validator, data | dict.fromkeys(absent, MISSING))
    return {name: value for name, value in checked.items() if name not in absent}


def _fields_from(cls: Any, validator: Any, data: Fields) -> Fields:
    data = copy_items(data)
    given = data["root"] if getattr(cls, "__pydantic_root_model__", False) else data
    made = validator.validate_python(given, by_name=True)
    return {name: getattr(made, name) for name in cls.__pydantic_fields__ if hasattr(made, name)}
