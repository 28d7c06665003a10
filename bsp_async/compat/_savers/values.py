"""Saves whatever LangGraph's serializer saves, with no list of classes.

- A stored name is only looked up among the classes that are already in this process. An instance
  of any other is read as plain data, with a warning in the log.
- A value is saved exactly if it can be. Otherwise it is saved as LangGraph would save it: an
  exception as its repr, a subclass as its base, and a model with live parts as its dump.
- A dump needs its class's constructor. Stored bytes must not choose what is called, so that is done
  only for a class that the graph's schemas name, or that this process has saved.
"""

from __future__ import annotations

import dataclasses
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Flag
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakValueDictionary

from langgraph.store.base import Item, SearchItem
from langgraph.types import Send
from pydantic import SecretBytes, SecretStr

from ..._types.errors import SerializationError
from ...checkpoint import Converter
from ...checkpoint._codec.classes import GUEST, Classes, Fields, as_data, imported, name_of
from ...checkpoint._codec.codec import Codec
from ...checkpoint._codec.discover import classes_in
from ...checkpoint._codec.instances import BUILDERS, tag_of
from ...checkpoint._codec.libraries import is_library_name
from ...checkpoint._codec.shapes import shape_of
from ...checkpoint._codec.standard import Parts, Tag, Unsupported

# By name and stamp. A class that was made in a function can be found in no other way.
_saved_here: WeakValueDictionary[tuple[str, Any], type] = WeakValueDictionary()
_DUMPERS = ("model_dump", "dict", "_asdict")
_AS_BASE: dict[type, Callable[[Any], Any]] = {
    BaseException: repr,
    str: str.__str__,
    **{
        base: base for base in (int, float, bytes, dict, list, set, frozenset, deque, Decimal, Path)
    },
    memoryview: bytes,
    UUID: lambda value: UUID(value.hex),
    datetime: lambda value: datetime.fromisoformat(datetime.isoformat(value)),
    date: lambda value: date(value.year, value.month, value.day),
    time: lambda value: time.fromisoformat(time.isoformat(value)),
    timedelta: lambda value: timedelta(value.days, value.seconds, value.microseconds),
    SecretStr: lambda value: SecretStr(value.get_secret_value()),
    SecretBytes: lambda value: SecretBytes(value.get_secret_value()),
}


class Allowlist(NamedTuple):
    """Among a saver's `types`: the only classes to rebuild, beyond the schemas' and LangGraph's."""

    names: frozenset[tuple[str, ...]]


_shared_allowlist = cache(Allowlist)  # codecs are kept by the identity of a saver's types


def types_for(serde: Any) -> tuple[Allowlist, ...]:
    allowed = getattr(serde, "_allowed_msgpack_modules", True)
    return () if allowed is True else (_shared_allowlist(frozenset(allowed or ())),)


class Dump(NamedTuple):
    name: str
    fields: Any


Dump.__module__ = "bsp_async.compat"  # it is stored under this name, wherever this file goes


def _slots(value: Any) -> dict[str, Any]:
    names = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    return {name: getattr(value, name) for name in names}


def _from_slots(cls: Any, saved: dict[str, Any]) -> Any:
    return cls(**saved)


_LANGGRAPHS = [
    Converter(cls, save=_slots, load=partial(_from_slots, cls)) for cls in (Send, Item, SearchItem)
]


class AnyClassCodec(Codec):
    def __init__(self, types: Iterable[Any] = (), *, opaque: bool = False) -> None:
        super().__init__()
        self.classes = _ImportedClasses(list(types))  # what it does not know is always opaque

    def _lower(self, value: Any, depth: int) -> Any:
        try:
            return super()._lower(value, depth)
        except Unsupported:
            if (simpler := _simplified(value)) is value:
                raise
        return (
            simpler if type(simpler) in (str, int, float, bytes) else super()._lower(simpler, depth)
        )


def _simplified(value: Any) -> Any:
    """What LangGraph would save of a value that cannot be saved exactly, or else the value."""
    cls = type(value)
    if cls in (dict, list, set, frozenset, deque, Dump, Item, SearchItem):
        return value  # the fault is in what it holds
    if _is_old_model(cls):
        fields = dict(value)
    elif dumper := _dumper_of(cls):
        fields = getattr(value, dumper)()
    elif dataclasses.is_dataclass(cls):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(cls) if f.init}
    else:
        base = next((base for base in _AS_BASE if isinstance(value, base)), None)
        return value if base is None else _AS_BASE[base](value)
    _saved_here[name_of(cls), None] = cls
    return Dump(name_of(cls), fields)


def _dumper_of(cls: type) -> str | None:
    return next((name for name in _DUMPERS if callable(getattr(cls, name, None))), None)


def _is_old_model(cls: Any) -> bool:
    v1 = sys.modules.get("pydantic.v1")
    return v1 is not None and isinstance(cls, type) and issubclass(cls, v1.BaseModel)


class _Unread(Fields):
    """An instance shown as plain data. It is saved again as it was, for whoever has its class."""

    saved: Parts
    shown: dict[str, Any]

    def is_untouched(self) -> bool:
        return self.keys() == self.shown.keys() and all(self[k] is self.shown[k] for k in self)


class _ImportedClasses(Classes):
    def __init__(self, types: list[Any]) -> None:
        dumps = Converter(Dump, save=list, load=lambda saved: self._from_dump(*saved))
        super().__init__([*types, *_LANGGRAPHS, dumps], opaque=False)
        self._in_schemas = {name_of(cls): cls for cls in classes_in(types)}
        self._allowlist = next((item for item in types if type(item) is Allowlist), None)

    def take_apart(self, value: Any, in_host: bool, stamps: bool) -> Parts:
        if type(value) is _Unread and value.is_untouched():
            return value.saved
        tag, parts = super().take_apart(value, True, stamps)
        if stamps and tag is not Tag.SUBCLASS and (cls := type(value)) not in self.hosts:
            *_, stamp = parts
            _saved_here[name_of(cls), stamp] = cls
        return tag, parts

    def _why_not(self, cls: type) -> str:
        return (
            f"it holds a value of type {cls.__qualname__}, and nothing is pickled, even with "
            "pickle_fallback. Use plain data, a dataclass or a pydantic model. Pass clients and "
            "other live objects through context=."
        )

    def build(self, tag: Tag, name: str, *parts: Any) -> Any:
        bare = name.removeprefix(GUEST)
        is_known = bare in self._by_name or is_library_name(bare)
        if is_known or tag is Tag.CONVERTED or (bare == name and self._find(name)):
            return super().build(tag, name, *parts)
        if tag is Tag.SUBCLASS:
            return parts[0]
        *fields, stamp = parts
        cls = imported(bare)
        if not (_is_kind(cls, tag) and (tag is Tag.ENUM or shape_of(cls).stamp == stamp)):
            # Else it has changed, or is a generic model whose arguments are not yet filled in.
            cls = _saved_here.get((bare, stamp)) or imported(bare.partition("[")[0])
        if _is_kind(cls, tag) and self._allows(cls):
            if tag is not Tag.ENUM:
                with suppress(SerializationError):  # it has a new field with no default
                    return BUILDERS[tag](cls, *fields)
            elif stamp in cls.__members__:
                return cls.__members__[stamp]
            elif type(fields[0]) is int and issubclass(cls, Flag):
                return cls(fields[0])  # several flags at once
        _warn_of_plain_data(bare)
        data = as_data(tag, parts, _Unread)
        if type(data) is _Unread:
            data.saved, data.shown = (tag, (name, *parts)), dict(data)
        return data

    def _from_dump(self, name: str, fields: Any) -> Any:
        cls: Any = self._in_schemas.get(name) or _saved_here.get((name, None))
        if cls is None and _is_old_model(imported(name)):
            cls = imported(name)
        if cls is not None and (name in self._in_schemas or self._allows(cls)):
            if _is_old_model(cls):
                return sys.modules["pydantic.v1"].BaseModel.construct.__func__(cls, **fields)
            if _dumper_of(cls) or dataclasses.is_dataclass(cls):
                with suppress(Exception):  # LangGraph too gives the dump that a class turns down
                    return cls(**fields)
        _warn_of_plain_data(name)
        return fields

    def _allows(self, cls: type) -> bool:
        if self._allowlist is None or cls.__module__ in ("langgraph.types", "langgraph.store.base"):
            return True
        return (cls.__module__, cls.__name__) in self._allowlist.names


def _is_kind(cls: Any, tag: Tag) -> bool:
    return isinstance(cls, type) and tag_of(cls) is tag


@lru_cache(maxsize=1024)
def _warn_of_plain_data(name: str) -> None:
    logging.getLogger("bsp_async").warning(
        "A saved %s is read as plain data. Its class is not imported, is not allowed by the "
        "serializer, or no longer fits. Import it first, or name it in the state's schema.",
        name,
    )
