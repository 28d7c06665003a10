"""Fingerprints of what a class declares, by which a load knows that it has changed.

Each field has a mark: a CRC-32 of its name, type, constraints and the names of its validators. A
stamp is a set of marks. How they are derived is part of the stored format.

- A mark is made from text of our own, since `repr` and bytecode differ between Python versions.
- It leaves out what cannot make a saved value wrong: defaults, descriptions, order, reducers.
- It only names a nested class, whose instances carry stamps of their own. A TypedDict's cannot,
  so that is spelled out.
"""

from __future__ import annotations

import dataclasses
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache
from numbers import Number
from typing import Annotated, Any, Literal, get_args, get_origin
from zlib import crc32

from ..._state.defaults import pydantic_fields
from .hints import field_hints, is_typed_dict, is_union, required_keys, unwrap

Marks = frozenset[int]

_SETTINGS = (
    *("str_to_lower", "str_to_upper", "str_strip_whitespace", "str_min_length", "str_max_length"),
    *("use_enum_values", "allow_inf_nan"),
)
_NOT_A_CHECK = re.compile("Serializ|JsonSchema|Example|Doc|Unit")
_RUNS_CODE = re.compile(r"(Validator|EncodedStr|EncodedBytes|Json|Custom)\(")


def mark_of(text: str) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"))


def stamp_of(marks: Iterable[int]) -> bytes:
    ordered = sorted(set(marks))
    return struct.pack(f">{len(ordered)}I", *ordered)


def marks_in(stamp: bytes | None) -> Marks | None:
    """None for what was saved before there were stamps."""
    return None if stamp is None else frozenset(struct.unpack(f">{len(stamp) // 4}I", stamp))


class Shape:
    """The fields of one class. `scope` keeps their marks apart from others in the same stamp."""

    def __init__(self, cls: Any, hints: dict[str, Any], scope: str = "") -> None:
        self.cls, self.hints = cls, hints
        self.name = str(getattr(cls, "__name__", cls))
        self.is_validated = pydantic_fields(cls) is not None
        decorators = cls.__pydantic_decorators__ if self.is_validated else None
        self.config = getattr(cls, "model_config", getattr(cls, "__pydantic_config__", {}))
        settings = [f"{key}={self.config[key]}" for key in _SETTINGS if key in self.config]
        texts = {
            name: " ".join([describe(hint), *_validators(decorators, name), *settings])
            for name, hint in hints.items()
        }
        self.marks = {name: mark_of(f"{scope}{name}: {text}") for name, text in texts.items()}
        # What these hold need not be of their type, nor be fit to validate twice.
        self.with_validators = {name for name, text in texts.items() if _RUNS_CODE.search(text)}
        whole = _validators(decorators, None)
        self.whole_mark = mark_of(scope + " ".join(whole)) if whole else None
        self.all_marks = frozenset({*self.marks.values(), *filter(None, [self.whole_mark])})
        self.stamp = stamp_of(self.all_marks)


shape_of: Callable[[Any], Shape] = lru_cache(maxsize=1024)(lambda cls: Shape(cls, field_hints(cls)))


def _validators(decorators: Any, field: str | None) -> list[str]:
    """Those of one field, or with None those of the whole model."""
    if decorators is None:
        return []
    if field is None:
        found = decorators.model_validators | decorators.root_validators
    else:
        every = decorators.field_validators | decorators.validators
        found = {name: d for name, d in every.items() if {field, "*"} & set(d.info.fields)}
    return sorted(f"Validator({name} {item.info.mode})" for name, item in found.items())


def describe(hint: Any) -> str:
    """The same text for every spelling of a type."""
    typed_dicts: list[Any] = []
    text = _describe(hint, typed_dicts, ())
    definitions = set()
    for cls in typed_dicts:  # it grows. Each is spelled out once, however they refer to each other.
        required = required_keys(cls)
        keys = [
            f"{key}{'' if key in required else '?'}: {_describe(item, typed_dicts, ())}"
            for key, item in sorted(field_hints(cls).items())
        ]
        definitions.add(f"{{{', '.join(keys)}}}")
    return " ".join([text, *sorted(definitions)])


def _describe(hint: Any, typed_dicts: list[Any], aliases: tuple[Any, ...]) -> str:
    """`aliases` are those around this hint, which may refer to themselves."""
    if any(hint is alias for alias in aliases):
        return "..."
    if (inner := unwrap(hint)) is not hint:
        around = (*aliases, hint) if type(hint).__name__ == "TypeAliasType" else aliases
        return _describe(inner, typed_dicts, around)
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return " ".join([_describe(args[0], typed_dicts, aliases), *sorted(_checks(args[1:]))])
    if origin is Literal:
        return "|".join(sorted(map(_constant, args)))
    parts = [_describe(arg, typed_dicts, aliases) for arg in args]
    if is_union(hint):
        return "|".join(sorted(set(parts)))
    cls = origin or hint
    name = str(getattr(cls, "__name__", type(cls).__name__))
    if is_typed_dict(cls):
        typed_dicts += [] if cls in typed_dicts else [cls]
        name = f"{{{', '.join(sorted(field_hints(cls)))}}}"
    is_open = set(parts) <= {"Any"} and origin is not tuple
    return name if is_open or not parts else f"{name}[{', '.join(parts)}]"


def _checks(notes: Iterable[Any]) -> Iterator[str]:
    """The items of an `Annotated` that pydantic would check."""
    for note in notes:
        kind = type(note)
        if kind.__name__ == "FieldInfo":
            yield from _checks(note.metadata)
        elif kind.__module__.partition(".")[0] not in ("pydantic", "annotated_types"):
            if hasattr(note, "__get_pydantic_core_schema__"):
                yield f"Custom({_constant(note)})"
        elif not _NOT_A_CHECK.search(kind.__name__):
            yield f"{kind.__name__.lstrip('_')}({', '.join(_arguments(note))})"


def _arguments(note: Any) -> list[str]:
    """Only those that were given, since a later pydantic may add more."""
    given = getattr(note, "__dict__", {})
    if dataclasses.is_dataclass(note):
        fields = dataclasses.fields(note)
        given = {f.name: v for f in fields if (v := getattr(note, f.name)) is not f.default}
    given = {key: value for key, value in given.items() if not key.startswith(("_", "json_"))}
    return [f"{key}={_constant(value)}" for key, value in sorted(given.items())]


def _constant(value: Any) -> str:
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, re.Pattern):
        value = value.pattern
    if isinstance(value, str | bytes):
        return ascii(value)
    if isinstance(value, Number | date | time | timedelta):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{', '.join(sorted(map(_constant, value)))}]"
    return str(getattr(value, "__name__", type(value).__name__))
