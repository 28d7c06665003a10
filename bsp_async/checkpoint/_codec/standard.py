"""How the types that need no registering are taken apart and rebuilt.

Every module and class used here is fixed by this file. Saved bytes choose only among them.
"""

from __future__ import annotations

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from enum import IntEnum
from importlib import import_module
from itertools import chain
from typing import Any


class Tag(IntEnum):
    """msgpack extension codes. They are part of the stored format: add, but never renumber."""

    TUPLE = 1
    SET = 2
    FROZENSET = 3
    DICT = 4
    BIG_INT = 5
    BYTEARRAY = 6
    COMPLEX = 7
    RANGE = 8
    DEQUE = 9
    ORDERED_DICT = 10
    DEFAULT_DICT = 11
    COUNTER = 12
    DATETIME = 13
    DATE = 14
    TIME = 15
    TIMEDELTA = 16
    TIMEZONE = 17
    ZONE = 18
    PYDANTIC_ZONE = 19
    TEXTUAL = 20
    ARRAY = 21
    ARRAY_SCALAR = 22
    PATTERN = 23
    SECRET = 24
    NAME_EMAIL = 25
    ENUM = 32
    NAMED_TUPLE = 33
    DATACLASS = 34
    MODEL = 35
    SUBCLASS = 36
    CONVERTED = 37


class Unsupported(Exception):
    """A value cannot be saved exactly. The text finishes the sentence "Cannot save X: "."""


Parts = tuple[Tag, Iterable[Any]]

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, tuple, int, float, str, bool)}
_IP_CLASSES = [f"IPv{n}{kind}" for n in "46" for kind in ("Address", "Network", "Interface")]
_URLS = ("Any", "AnyHttp", "Http", "File", "Ftp", "AnyWebsocket", "Websocket")
_DSNS = (
    *("Amqp", "ClickHouse", "Cockroach", "Kafka", "MariaDB", "Mongo", "MySQL", "Nats"),
    *("Postgres", "Redis", "Snowflake"),
)
# Classes for which cls(str(value)) is exact, with the module that exports each.
_TEXTUAL = {
    "Decimal": "decimal",
    "Fraction": "fractions",
    "UUID": "uuid",
    **dict.fromkeys(["PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"], "pathlib"),
    **dict.fromkeys(_IP_CLASSES, "ipaddress"),
    **dict.fromkeys([f"{kind}Url" for kind in _URLS] + [f"{db}Dsn" for db in _DSNS], "pydantic"),
}
_SECRETS = {name: name for name in ("Secret", "SecretStr", "SecretBytes")}


def flatten(mapping: Mapping[Any, Any]) -> Iterable[Any]:
    return chain.from_iterable(mapping.items())


def _pair_up(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _default_dict(value: defaultdict[Any, Any]) -> Parts:
    factory = value.default_factory
    name = getattr(factory, "__name__", None)
    if factory is not None and _FACTORIES.get(name or "") is not factory:
        raise Unsupported(
            "it holds a defaultdict whose factory is not a builtin such as list or int. "
            "Return dict(value) instead."
        )
    return Tag.DEFAULT_DICT, (name, *flatten(value))


def _clock(value: datetime | time) -> tuple[Any, ...]:
    return value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold


_SPLITTERS: dict[type, Callable[[Any], Parts]] = {
    tuple: lambda v: (Tag.TUPLE, v),
    set: lambda v: (Tag.SET, v),
    frozenset: lambda v: (Tag.FROZENSET, v),
    dict: lambda v: (Tag.DICT, flatten(v)),
    bytearray: lambda v: (Tag.BYTEARRAY, (bytes(v),)),
    complex: lambda v: (Tag.COMPLEX, (v.real, v.imag)),
    range: lambda v: (Tag.RANGE, (v.start, v.stop, v.step)),
    deque: lambda v: (Tag.DEQUE, (v.maxlen, *v)),
    OrderedDict: lambda v: (Tag.ORDERED_DICT, flatten(v)),
    defaultdict: _default_dict,
    Counter: lambda v: (Tag.COUNTER, flatten(v)),
    datetime: lambda v: (Tag.DATETIME, (v.year, v.month, v.day, *_clock(v))),
    date: lambda v: (Tag.DATE, (v.year, v.month, v.day)),
    time: lambda v: (Tag.TIME, _clock(v)),
    timedelta: lambda v: (Tag.TIMEDELTA, (v.days, v.seconds, v.microseconds)),
    timezone: lambda v: (Tag.TIMEZONE, v.__getinitargs__()),
    re.Pattern: lambda v: (Tag.PATTERN, (v.pattern, v.flags)),
}


def take_apart(value: Any) -> Parts | None:
    """The tag and parts of a standard value, or `None` for any other."""
    kind = type(value)
    if split := _SPLITTERS.get(kind):
        return split(value)
    name, package = kind.__name__, kind.__module__.partition(".")[0]
    if (package, name) == ("bsp_async", "Configurable"):  # of a node's config, saved as any dict
        return _SPLITTERS[dict](value)
    if _TEXTUAL.get(name) == package and _exported(package, name) is kind:
        return Tag.TEXTUAL, (name, str(value))
    if package == "pydantic" and name in _SECRETS:
        return Tag.SECRET, (name, value.get_secret_value())
    if (package, name) == ("pydantic", "NameEmail"):
        return Tag.NAME_EMAIL, (value.name, value.email)
    if (package, name) == ("zoneinfo", "ZoneInfo") and value.key is not None:
        return Tag.ZONE, (value.key,)
    if (package, name) == ("pydantic_core", "TzInfo"):
        return Tag.PYDANTIC_ZONE, (int(value.utcoffset(None).total_seconds()),)
    return _numpy_parts(value) if package == "numpy" else None


def _numpy_parts(value: Any) -> Parts | None:
    numpy = import_module("numpy")
    is_array = type(value) is numpy.ndarray
    if not (is_array or isinstance(value, numpy.generic)):
        return None
    array = numpy.asarray(value)
    if array.dtype.kind not in "biufcmMSU":
        raise Unsupported("it holds a numpy array of objects or records. Use array.tolist().")
    tag = Tag.ARRAY if is_array else Tag.ARRAY_SCALAR
    return tag, (array.dtype.str, list(array.shape), array.tobytes())


def _array(parts: list[Any]) -> Any:
    dtype, shape, data = parts
    return _exported("numpy", "frombuffer")(bytearray(data), dtype).reshape(shape)


def _exported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


BUILDERS: dict[Tag, Callable[[Any], Any]] = {
    Tag.TUPLE: tuple,
    Tag.SET: set,
    Tag.FROZENSET: frozenset,
    Tag.DICT: _pair_up,
    Tag.BIG_INT: lambda p: int.from_bytes(p[0], signed=True),
    Tag.BYTEARRAY: lambda p: bytearray(memoryview(p[0])),
    Tag.COMPLEX: lambda p: complex(*p),
    Tag.RANGE: lambda p: range(*p),
    Tag.DEQUE: lambda p: deque(p[1:], p[0]),
    Tag.ORDERED_DICT: lambda p: OrderedDict(_pair_up(p)),
    Tag.DEFAULT_DICT: lambda p: defaultdict(p[0] and _FACTORIES[p[0]], _pair_up(p[1:])),
    Tag.COUNTER: lambda p: Counter(_pair_up(p)),
    Tag.DATETIME: lambda p: datetime(*p[:-1]).replace(fold=p[-1]),
    Tag.DATE: lambda p: date(*p),
    Tag.TIME: lambda p: time(*p[:-1]).replace(fold=p[-1]),
    Tag.TIMEDELTA: lambda p: timedelta(*p),
    Tag.TIMEZONE: lambda p: timezone(*p),
    Tag.ZONE: lambda p: _exported("zoneinfo", "ZoneInfo")(p[0]),
    Tag.PYDANTIC_ZONE: lambda p: _exported("pydantic_core", "TzInfo")(p[0]),
    Tag.TEXTUAL: lambda p: _exported(_TEXTUAL[p[0]], p[0])(p[1]),
    Tag.PATTERN: lambda p: re.compile(*p),
    Tag.SECRET: lambda p: _exported("pydantic", _SECRETS[p[0]])(p[1]),
    Tag.NAME_EMAIL: lambda p: _exported("pydantic", "NameEmail")(*p),
    Tag.ARRAY: _array,
    Tag.ARRAY_SCALAR: lambda p: _array(p)[()],
}
