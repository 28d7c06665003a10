"""Fits saved fields to a class that has changed since they were saved.

- Only a field whose mark has changed is validated, since a validator may change its value each
  time that it runs.
- A pydantic class's model validators run on any change. They may refuse, and may set changed and
  new fields. They can set the others only if they are new themselves.
- What was saved with no stamp may or may not have changed. It is never refused for its type: see
  `_doubtful`.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from operator import getitem
from typing import Any

from ..._state.defaults import alias_paths
from ..._state.isolation import copy_items, is_model, same
from ..._types.control import MISSING
from ..._types.errors import SerializationError
from .hints import fits, has_generic_dataclass
from .shapes import Marks, Shape, shape_of

Fields = dict[str, Any]


def refit(shape: Shape, saved: Fields, marks: Marks | None, *, is_whole: bool = True) -> Fields:
    """The class's fields that have a value. `marks` are those with which they were saved.

    Unless `is_whole`, more are to come, so no model validator runs and no default is filled in.
    """
    moved = _moved(shape, saved)
    fields = {name: saved[name] for name in shape.hints if name in saved} | moved
    if marks is None:
        for name in fields.keys() - moved.keys():
            fields[name] = _doubtful(shape, fields, name)
        changed = set(moved)
    else:
        changed = {name for name in fields if name in moved or shape.marks[name] not in marks}
    if not shape.is_validated:
        return fields | {name: coerce(shape, name, fields[name]) for name in changed}
    has_other_fields = saved.keys() != shape.hints.keys()
    is_new = marks is not None and (has_other_fields or shape.whole_mark not in marks)
    if not (changed or (is_whole and shape.whole_mark and is_new)):
        return fields
    checked = validate(shape, saved | fields, changed, whole=is_whole)
    if not is_whole:
        return fields | {name: checked[name] for name in changed}
    if shape.whole_mark and marks is not None and shape.whole_mark not in marks:
        return checked
    return checked | {name: value for name, value in fields.items() if name not in changed}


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


def _moved(shape: Shape, saved: Fields) -> Fields:
    moved = {}
    for name, path in renames(shape, saved).items():
        with suppress(LookupError, TypeError):
            moved[name] = reduce(getitem, path, saved)
    return moved


def _doubtful(shape: Shape, fields: Fields, name: str) -> Any:
    """A value that is not of its field's type shows a change only if pydantic had checked it.

    Any other may always have been so, and comes back as it was, with a warning.
    """
    value = fields[name]
    if fits(value, shape.hints[name]):
        return value
    if shape.is_validated:
        if same(value, shape.cls.__pydantic_fields__[name].default):
            return value
        if name not in shape.with_validators:
            with suppress(SerializationError):
                return validate(shape, fields, {name}, whole=False)[name]
    warn_of(shape, name)
    return value


def warn_of(shape: Shape, name: str) -> None:
    logging.getLogger("bsp_async").warning(
        "Field %r of %s holds a value that is not of its type. It was saved without a fingerprint, "
        "so it is loaded as it is. If the type has changed, correct it with update_state.",
        name,
        shape.name,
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


def coerce(shape: Shape, name: str, value: Any, hint: Any = MISSING) -> Any:
    """One value, by its field's annotation alone, or by another."""
    hint = shape.hints[name] if hint is MISSING else hint
    if (adapter := _adapter(shape, _ById(hint))) is None:
        if not fits(value, hint):
            raise misfit(shape, name, "it is of another type")
        return value
    with _refusing(shape, name):
        value = adapter.validate_python({"value": value}, by_name=True)["value"]
        return list(value) if isinstance(value, Iterator) else value  # an Iterable's is lazy


class _ById:
    """A hint as a cache's key. Not every hint can be hashed."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint

    def __hash__(self) -> int:
        return id(self.hint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ById) and other.hint is self.hint


@lru_cache(maxsize=256)
def _adapter(shape: Shape, key: _ById) -> Any:
    """For a dict that holds the value, since a class with its own config would refuse ours."""
    from pydantic import TypeAdapter

    from ..._state.typed_dicts import Rebuilder, typed_dict, unqualified

    config: Any = {**shape.config, "arbitrary_types_allowed": True, "extra": "allow"}
    if has_generic_dataclass(key.hint):  # whose instances' own stamps know nothing of its arguments
        config["revalidate_instances"] = "always"
    try:
        hint = Rebuilder().rebuild(unqualified(key.hint))
        adapter = TypeAdapter(typed_dict("Saved", {"value": hint}, config))
    except Exception:  # pydantic has many ways to say that it cannot check a type
        return None
    return adapter if adapter.pydantic_complete else None


def validate(shape: Shape, data: Fields, changed: Collection[str], *, whole: bool) -> Fields:
    """The fields of a pydantic class, with defaults. Those that are not `changed` pass unchecked.

    Model validators wait until no required field is absent. An absent one is left out.
    """
    declared = shape.cls.__pydantic_fields__
    data = {name: 0 for name in declared if name not in shape.hints} | data  # as RemainingSteps
    absent = [name for name in declared if name not in data and declared[name].is_required()]
    trusted = frozenset(name for name in declared if name in data and name not in changed)
    decorators = shape.cls.__pydantic_decorators__.model_validators.values()
    may_fill = not absent or any(item.info.mode != "after" for item in decorators)
    with _refusing(shape, None):
        if whole and may_fill and (checked := _try_whole(shape, data, trusted, absent)):
            return checked
        twin = _twin(shape.cls, trusted.union(absent), False)
        checked = _fields_from(twin, data | dict.fromkeys(absent, MISSING))
    return {name: value for name, value in checked.items() if name not in absent}


def _try_whole(shape: Shape, data: Fields, trusted: frozenset[str], absent: list[str]) -> Fields:
    """Empty if the only fault is that fields are absent: a model validator might have set them."""
    from pydantic import ValidationError

    try:
        return _fields_from(_twin(shape.cls, trusted, True), data)
    except ValidationError as error:
        if absent and all(item["type"] == "missing" for item in error.errors()):
            return {}
        raise


def _fields_from(twin: Any, data: Fields) -> Fields:
    data = copy_items(data)
    given = data["root"] if getattr(twin, "__pydantic_root_model__", False) else data
    made = twin.__pydantic_validator__.validate_python(given, by_name=True)
    return {name: getattr(made, name) for name in twin.__pydantic_fields__ if hasattr(made, name)}


@lru_cache(maxsize=256)
def _twin(cls: Any, trusted: frozenset[str], whole: bool) -> Any:
    """A subclass that takes the trusted fields as they are, and ignores lost ones."""
    import pydantic

    as_given: Any = classmethod(lambda _, value: value)
    namespace: Fields = {"__module__": cls.__module__}
    if trusted:
        skip: Any = classmethod(lambda _, value, handler: value)
        namespace["_trusted"] = pydantic.field_validator(*trusted, mode="wrap")(skip)
    for name in () if whole else cls.__pydantic_decorators__.model_validators:
        namespace[name] = pydantic.model_validator(mode="before")(as_given)
    config: Any = {"validate_by_name": True, "defer_build": False}
    if shape_of(cls).config.get("extra") == "forbid":
        config["extra"] = "ignore"
    if is_model(cls):
        return type(cls)(cls.__name__, (cls,), namespace | {"model_config": config})
    config = getattr(cls, "__pydantic_config__", {}) | config
    make = pydantic.dataclasses.dataclass(config=config, frozen=cls.__dataclass_params__.frozen)
    return make(type(cls.__name__, (cls,), namespace))
