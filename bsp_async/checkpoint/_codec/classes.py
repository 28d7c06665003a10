"""Instances of the user's own classes.

Saved bytes hold a class's name, which is only ever looked up among the classes that were given.
An instance is rebuilt field by field, so no `__init__`, `__post_init__` or validator runs twice.
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from importlib import import_module
from typing import Any

from ..._state.isolation import is_model
from ..._types.errors import SerializationError
from .discover import classes_in, is_named_tuple
from .standard import Parts, Tag, Unsupported

_MESSAGE_MODULE = "langchain_core.messages"
_MESSAGES = {"RemoveMessage"} | {
    f"{role}Message{chunk}"
    for role in ("AI", "Base", "Chat", "Function", "Human", "System", "Tool")
    for chunk in ("", "Chunk")
}
_BUILTINS: tuple[Any, ...] = (str, int, float, bytes, list, tuple, dict, set, frozenset)
_SCRIPTS = ("__main__", "__mp_main__")
_set = object.__setattr__


class _Fields(dict[str, Any]):
    """Stands in for an instance of an unknown class, also as a key or in a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class Classes:
    def __init__(self, types: Iterable[Any], opaque: bool) -> None:
        self._opaque = opaque
        self._by_name: dict[str, type] = {}
        self._known: dict[type, tuple[Tag, str]] = {}
        for cls in classes_in(types):
            self._add(cls)

    def _add(self, cls: type) -> None:
        tag, name = _tag_of(cls), _name_of(cls)
        if tag is not None and self._by_name.setdefault(name, cls) is cls:
            self._known[cls] = tag, name

    def take_apart(self, value: Any) -> Parts:
        cls = type(value)
        if cls not in self._known and _message_class(_name_of(cls)) is cls:
            self._add(cls)
        if cls not in self._known:
            raise Unsupported(self._why_not(cls))
        tag, name = self._known[cls]
        return tag, (name, *_SPLITTERS[tag](value))

    def _why_not(self, cls: type) -> str:
        holds = f"it holds a value of type {cls.__qualname__}"
        if _tag_of(cls) is None:
            return (
                f"{holds}, which cannot be saved exactly. Use plain data, or a dataclass or "
                "pydantic model that a schema names or that the saver lists in types=[...]. "
                "Pass clients and other live objects through context=."
            )
        if _name_of(cls) in self._by_name:
            return (
                f"{holds}, but the graph knows another class of that name. If it was defined "
                "again, build the graph and the saver again; otherwise rename one of the two."
            )
        return (
            f"{holds}, which no schema of the graph names. Name it in the field's annotation, "
            f"or list it on the saver: types=[{cls.__name__}]."
        )

    def build(self, tag: Tag, name: str, *parts: Any) -> Any:
        cls = self._by_name.get(name) or self._find(name)
        if cls is None and self._opaque:
            if tag is Tag.MODEL:
                return _Fields(parts[0], **(parts[2] or {}))
            return parts[0] if tag in (Tag.ENUM, Tag.SUBCLASS) else _Fields(parts[0])
        if cls is None:
            raise SerializationError(
                f"This thread holds a value of class {name!r}, which this graph does not know, or "
                "knows twice. Name it in a schema, or list it on the saver with types=[...]."
            )
        if self._known[cls][0] is not tag:
            raise _changed(cls, f"was saved as another kind of class ({tag.name.lower()})")
        return _BUILDERS[tag](cls, *parts)

    def _find(self, name: str) -> type | None:
        """A class that has changed module: above all a script's, once the script is imported."""
        if name.startswith(_MESSAGE_MODULE):
            if self._opaque or (message := _message_class(name)) is None:
                return None
            self._add(message)
            return message
        qualname = name.partition(":")[2]
        matches = [cls for cls in list(self._known) if cls.__qualname__ == qualname]
        if len(matches) > 1:
            matches = [cls for cls in matches if cls.__module__ in _SCRIPTS]
        return matches[0] if len(matches) == 1 else None


def _name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _message_class(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    if not module.startswith(f"{_MESSAGE_MODULE}.") or qualname not in _MESSAGES:
        return None
    try:
        return getattr(import_module(_MESSAGE_MODULE), qualname, None)
    except ImportError:
        raise SerializationError(
            "This thread holds LangChain messages. To read it: pip install langchain-core"
        ) from None


def _builtin_base(cls: type) -> Any:
    """The first base that is written in C, and so keeps state of its own."""
    immutable_type = 1 << 8
    return next(base for base in cls.__mro__ if base.__flags__ & immutable_type)


def _tag_of(cls: type) -> Tag | None:
    if issubclass(cls, Enum):
        return Tag.ENUM
    if is_named_tuple(cls):
        return Tag.NAMED_TUPLE
    if is_model(cls):
        return Tag.MODEL
    base = _builtin_base(cls)
    if dataclasses.is_dataclass(cls) and base.__name__ in ("object", "Generic"):
        return Tag.DATACLASS
    slotted = any(vars(parent).get("__slots__") for parent in cls.__mro__)
    plain = base in _BUILTINS and base is not cls and not issubclass(cls, OrderedDict)
    return Tag.SUBCLASS if plain and not slotted else None


def _changed(cls: type, how: str) -> SerializationError:
    return SerializationError(
        f"Class {cls.__qualname__} {how}, so this thread cannot be read. Keep the class "
        "compatible with what was saved: give new fields a default, and keep old enum values."
    )


def _lacks(cls: type, field: str) -> SerializationError:
    return _changed(cls, f"has a field {field!r} with no default and no saved value")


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
        elif (info := getattr(cls, "__pydantic_fields__", {}).get(field.name)) is not None:
            if info.is_required():  # in a pydantic dataclass, `field.default` may be a Field()
                raise _lacks(cls, field.name)
            _set(
                value,
                field.name,
                info.get_default(call_default_factory=True, validated_data=fields),
            )
        elif field.default is not dataclasses.MISSING:
            _set(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            _set(value, field.name, field.default_factory())
        elif field.init:
            raise _lacks(cls, field.name)
    if attributes:
        vars(value).update(attributes)
    return value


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
    for name, field in cls.__pydantic_fields__.items():
        if name in saved:
            fields[name] = saved[name]
        elif extra and name in extra:
            fields[name] = extra.pop(name)
        elif field.is_required():
            raise _lacks(cls, name)
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    for name, attribute in cls.__private_attributes__.items():
        private = private or {}
        if name not in private:
            default = (attribute.default_factory or attribute.get_default)()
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


def _build_named_tuple(cls: Any, saved: dict[str, Any], attributes: dict[str, Any]) -> Any:
    fields = cls._field_defaults | saved
    for name in cls._fields:
        if name not in fields:
            raise _lacks(cls, name)
    value = tuple.__new__(cls, [fields[name] for name in cls._fields])
    if attributes:
        vars(value).update(attributes)
    return value


def _build_enum(cls: Any, value: Any) -> Any:
    try:
        return cls(value)
    except ValueError:
        raise _changed(cls, "no longer has a member that was saved") from None


def _split_subclass(value: Any) -> tuple[Any, ...]:
    base = _builtin_base(type(value))
    if base in (str, int, float, bytes):
        plain = base.__getnewargs__(value)[0]  # str(value) would call the subclass's __str__
    else:
        plain = base(dict.items(value) if base is dict else base.__iter__(value))
    return plain, _attributes(value, ())


def _build_subclass(cls: Any, plain: Any, attributes: dict[str, Any]) -> Any:
    base = _builtin_base(cls)
    if type(plain) is not base:
        raise _changed(cls, f"was saved as a {type(plain).__name__}")
    value: Any = base.__new__(cls, plain)
    if base.__hash__ is None:  # a mutable one is filled by __init__
        base.__init__(value, plain)
    if attributes:
        vars(value).update(attributes)
    return value


_SPLITTERS: dict[Tag, Any] = {
    Tag.ENUM: lambda v: (v.value,),
    Tag.NAMED_TUPLE: lambda v: (dict(zip(v._fields, v, strict=True)), _attributes(v, ())),
    Tag.DATACLASS: _split_dataclass,
    Tag.MODEL: _split_model,
    Tag.SUBCLASS: _split_subclass,
}
_BUILDERS: dict[Tag, Any] = {
    Tag.ENUM: _build_enum,
    Tag.NAMED_TUPLE: _build_named_tuple,
    Tag.DATACLASS: _build_dataclass,
    Tag.MODEL: _build_model,
    Tag.SUBCLASS: _build_subclass,
}
