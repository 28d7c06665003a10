"""Takes an instance apart, and rebuilds it field by field.

No `__init__`, `__post_init__` or validator runs here, so none runs twice.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, Flag
from functools import cached_property, lru_cache, partial, reduce
from typing import Any

from ..._state.defaults import read_default
from ..._state.isolation import is_model
from ..._types.control import MISSING
from ..._types.errors import SerializationError
from .discover import is_named_tuple, is_secret
from .hints import field_hints
from .standard import Tag

_BUILTINS: tuple[Any, ...] = (str, int, float, bytes, list, tuple, dict, set, frozenset)
_SECRET = "_secret_value"
_set = object.__setattr__


def _builtin_base(cls: type) -> Any:
    """The first base that is written in C, and so keeps state of its own."""
    immutable_type = 1 << 8
    return next(base for base in cls.__mro__ if base.__flags__ & immutable_type)


def tag_of(cls: type) -> Tag | None:
    if issubclass(cls, Enum):
        return Tag.ENUM
    if is_named_tuple(cls):
        return Tag.NAMED_TUPLE
    if is_model(cls):
        return Tag.MODEL
    base = _builtin_base(cls)
    if dataclasses.is_dataclass(cls) and base.__name__ in ("object", "Generic"):
        return Tag.DATACLASS
    if is_secret(cls):
        return Tag.SUBCLASS
    slotted = any(vars(parent).get("__slots__") for parent in cls.__mro__)
    plain = base in _BUILTINS and base is not cls and not issubclass(cls, OrderedDict)
    return Tag.SUBCLASS if plain and not slotted else None


def changed(cls: type, how: str) -> SerializationError:
    return SerializationError(
        f"Class {cls.__qualname__} {how}, so this thread cannot be read. Keep the class "
        "compatible with what was saved: give new fields a default, and keep old enum members, "
        "if need be as aliases."
    )


def _lacks(cls: type, field: str) -> SerializationError:
    return changed(cls, f"has a field {field!r} with no default and no saved value")


def _attributes(value: Any, fields: Any) -> dict[str, Any]:
    """What the instance carries beyond its fields, less what it can work out again."""
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in fields
        and name != "__orig_class__"
        and not isinstance(getattr(type(value), name, None), cached_property)
    }


def _split_dataclass(value: Any) -> tuple[Any, ...]:
    names = [field.name for field in dataclasses.fields(value)]
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return fields, _attributes(value, fields)


def _build_dataclass(cls: Any, fields: dict[str, Any], attributes: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            _set(value, field.name, fields[field.name])
        elif (default := _default(cls, field.name, fields)) is not MISSING:
            _set(value, field.name, fields.setdefault(field.name, default))
        elif field.init:
            raise _lacks(cls, field.name)
    if attributes:
        vars(value).update(attributes)
    return value


def _default(cls: Any, name: str, fields: dict[str, Any]) -> Any:
    default, derive = read_default(cls, name, field_hints(cls)[name])
    return default() if default else derive(fields) if derive else MISSING


def _split_model(value: Any) -> tuple[Any, ...]:
    declared = type(value).__pydantic_fields__
    fields = {name: item for name, item in vars(value).items() if name in declared}
    given = sorted(value.__pydantic_fields_set__)
    others = _attributes(value, declared) if len(fields) < len(vars(value)) else {}
    return fields, given, value.__pydantic_extra__, value.__pydantic_private__, others


def _build_model(
    cls: Any, saved: dict[str, Any], given: list[str], extra: Any, private: Any, others: Any
) -> Any:
    from pydantic_core import PydanticUndefined

    fields: dict[str, Any] = {}
    for name in cls.__pydantic_fields__:
        if name in saved:
            fields[name] = saved[name]
        elif extra and name in extra:
            fields[name] = extra.pop(name)
        elif (default := _default(cls, name, fields)) is not MISSING:
            fields[name] = default
        else:
            raise _lacks(cls, name)
    for name, attribute in cls.__private_attributes__.items():
        private = private or {}
        if name not in private:
            takes_data = getattr(attribute, "default_factory_takes_validated_data", False)
            make = attribute.default_factory or attribute.get_default
            default = make(fields | private) if takes_data else make()
            if default is not PydanticUndefined:
                private[name] = default
    if extra is None and cls.model_config.get("extra") == "allow":
        extra = {}
    value = object.__new__(cls)
    _set(value, "__dict__", fields | others)
    _set(value, "__pydantic_fields_set__", {n for n in given if n in fields or n in (extra or ())})
    if not cls.__pydantic_root_model__:
        _set(value, "__pydantic_extra__", extra)
    if not cls.__pydantic_root_model__ or private is not None:
        _set(value, "__pydantic_private__", private)
    return value


def model_builder(cls: Any) -> Callable[..., Any]:
    """`_build_model` for one class, with a short way for an instance that has just its fields."""
    if cls.__private_attributes__ or cls.__pydantic_root_model__:
        return partial(_build_model, cls)
    names, new = list(cls.__pydantic_fields__), object.__new__
    takes_extra = cls.model_config.get("extra") == "allow"

    @lru_cache(maxsize=64)
    def fields_set(*given: str) -> set[str] | None:
        """To be copied. Instances then share the names, which saves a tenth of their memory."""
        return set(given) if set(names).issuperset(given) else None

    def build(saved: dict[str, Any], given: Any, extra: Any, private: Any, others: Any) -> Any:
        is_usual = not (others or (takes_extra and extra is None)) and list(saved) == names
        if not is_usual or (shared := fields_set(*given)) is None:
            return _build_model(cls, saved, given, extra, private, others)
        value = new(cls)
        _set(value, "__dict__", saved)
        _set(value, "__pydantic_fields_set__", shared.copy())
        _set(value, "__pydantic_extra__", extra)
        _set(value, "__pydantic_private__", private)
        return value

    return build


def _build_named_tuple(cls: Any, saved: dict[str, Any], attributes: dict[str, Any]) -> Any:
    fields = cls._field_defaults | saved
    for name in cls._fields:
        if name not in fields:
            raise _lacks(cls, name)
    value = tuple.__new__(cls, [fields[name] for name in cls._fields])
    if attributes:
        vars(value).update(attributes)
    return value


def _build_enum(cls: Any, value: Any, name: str | None = None) -> Any:
    """By name first, since `auto()` gives the members after a new or lost one other numbers."""
    members = cls.__members__
    if name in members:
        return members[name]
    if name is not None and issubclass(cls, Flag):
        flags = [
            cls(int(part)) if part.isdigit() else members.get(part) for part in name.split("|")
        ]
        if None not in flags:
            return reduce(operator.or_, flags)
    with suppress(ValueError):
        member = cls(value)
        if name in (None, member.name) or type(value) is not int:
            return member
    raise changed(cls, "no longer has a member that was saved")


def _split_subclass(value: Any) -> tuple[Any, ...]:
    if is_secret(type(value)):  # in a plain secret, so that whoever lacks the class still hides it
        from pydantic import Secret

        return Secret(value.get_secret_value()), _attributes(value, (_SECRET,))
    base = _builtin_base(type(value))
    if base in (str, int, float, bytes):
        plain = base.__getnewargs__(value)[0]  # str(value) would call the subclass's __str__
    else:
        plain = base(dict.items(value) if base is dict else base.__iter__(value))
    return plain, _attributes(value, ())


def _build_subclass(cls: Any, plain: Any, attributes: dict[str, Any]) -> Any:
    if is_secret(cls) and hasattr(plain, _SECRET):
        secret = object.__new__(cls)
        vars(secret).update(attributes, **{_SECRET: plain.get_secret_value()})
        return secret
    base = _builtin_base(cls)
    if type(plain) is not base:
        raise changed(cls, f"was saved as a {type(plain).__name__}")
    value: Any = base.__new__(cls, plain)
    if base.__hash__ is None:  # a mutable one is filled by __init__
        base.__init__(value, plain)
    if attributes:
        vars(value).update(attributes)
    return value


SPLITTERS: dict[Tag, Any] = {
    Tag.ENUM: lambda v: (v.value,),
    Tag.NAMED_TUPLE: lambda v: (dict(zip(v._fields, v, strict=True)), _attributes(v, ())),
    Tag.DATACLASS: _split_dataclass,
    Tag.MODEL: _split_model,
    Tag.SUBCLASS: _split_subclass,
}
BUILDERS: dict[Tag, Any] = {
    Tag.ENUM: _build_enum,
    Tag.NAMED_TUPLE: _build_named_tuple,
    Tag.DATACLASS: _build_dataclass,
    Tag.MODEL: _build_model,
    Tag.SUBCLASS: _build_subclass,
}
