"""Fingerprints of what a class declares, by which a load knows that it has changed.

Each field has a mark: a CRC-32 of its name, type, constraints, the names of its validators, and
whether pydantic has validated its value. Each validator has one too, which says that it has run. A
stamp is a set of marks. How they are derived is part of the stored format.

- A mark is made from text of our own, since `repr` and bytecode differ between Python versions.
- It leaves out what cannot make a saved value wrong: defaults, descriptions, order, reducers.
- It leaves out a bound's date or time, which is often read from the clock as the program starts.
- It only names a nested class, whose instances carry stamps of their own. A TypedDict's cannot,
  so that is spelled out.
"""

from __future__ import annotations

import dataclasses
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from itertools import combinations
from numbers import Number
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from zlib import crc32

from ..._state.defaults import pydantic_fields
from .hints import field_hints, is_typed_dict, is_union, required_keys, unwrap

Marks = frozenset[int]
Steps = frozenset[str]  # validators, each as `step_of` names it

WHOLE = ""  # in place of a field's name, for the model's own validators

_DEEPEST_UNION, _WIDEST_UNION = 4, 32  # any other is validated like any change
_SETTINGS = (
    *("str_to_lower", "str_to_upper", "str_strip_whitespace", "str_min_length", "str_max_length"),
    *("use_enum_values", "allow_inf_nan"),
)
_NOT_A_CHECK = re.compile("Serializ|JsonSchema|Example|Doc|Unit")
_RUNS_CODE = re.compile(r"(Validator|EncodedStr|EncodedBytes|Json|Custom)\(")
_STEP = re.compile(r"\b(?:After|Before|Plain|Wrap)Validator\(func=[^)]*\)")


def mark_of(text: str) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"))


def stamp_of(marks: Iterable[int]) -> bytes:
    ordered = sorted(set(marks))
    return struct.pack(f">{len(ordered)}I", *ordered)


def marks_in(stamp: bytes | None) -> Marks | None:
    """None for what was saved before there were stamps."""
    return None if stamp is None else frozenset(struct.unpack(f">{len(stamp) // 4}I", stamp))


class Shape:
    """The fields of one class. `scope` keeps their marks apart from others in the same stamp.

    With `as_written`, values are saved before the class has validated them.
    """

    def __init__(
        self, cls: Any, hints: dict[str, Any], scope: str = "", *, as_written: bool = False
    ) -> None:
        self.cls, self.hints, self._scope = cls, hints, scope
        self.name = str(getattr(cls, "__name__", cls))
        self.is_validated = pydantic_fields(cls) is not None
        self._saves_validated = self.is_validated and not as_written
        self._decorators = cls.__pydantic_decorators__ if self.is_validated else None
        self.config = getattr(cls, "model_config", getattr(cls, "__pydantic_config__", {}))
        self._texts = texts = {name: self._text(name, hint) for name, hint in hints.items()}
        self._narrower: dict[str, list[str]] = {}
        self.marks = {name: self._mark(name, text) for name, text in texts.items()}
        # What these hold need not be of their type, nor be fit to validate twice.
        self.with_validators = {name for name, text in texts.items() if _RUNS_CODE.search(text)}
        self._steps = {name: _counted(_STEP.findall(text)) for name, text in texts.items()}
        self._steps[WHOLE] = _counted(_validators(self._decorators, WHOLE))
        self.steps = {name: frozenset(steps) for name, steps in self._steps.items()}
        ran = (self._mark(n, text) for n, steps in self._steps.items() for text in steps.values())
        self.all_marks = frozenset({*self.marks.values(), *ran})
        self.stamp = stamp_of(self.all_marks)

    def _text(self, name: str, hint: Any) -> str:
        settings = [f"{key}={self.config[key]}" for key in _SETTINGS if key in self.config]
        return " ".join([describe(hint), *_validators(self._decorators, name), *settings])

    def _mark(self, name: str, text: str, *, validated: bool = False) -> int:
        sign = "!" if validated or self._saves_validated else ""
        return mark_of(f"{self._scope}{name}{sign}: {text}")

    def _was(self, name: str, text: str, marks: Marks) -> bool:
        """What was validated is as good as what was not, but not the other way round."""
        return any(self._mark(name, text, validated=v) in marks for v in (False, True))

    def still_holds(self, name: str, marks: Marks, saved_as: str | None = None) -> bool:
        """Whether the field takes all that it did: it is unchanged, or a union in it has grown."""
        if self._was(saved_as or name, self._texts[name], marks):
            return True
        if name not in self._narrower:
            self._narrower[name] = [self._text(name, hint) for hint in _narrower(self.hints[name])]
        return any(self._was(saved_as or name, text, marks) for text in self._narrower[name])

    def marks_of(self, name: str) -> set[int]:
        """All that would spare a saved value of the field any of its checks."""
        narrower = (self._text(name, hint) for hint in _narrower(self.hints[name]))
        texts = [self._texts[name], *narrower, *self._steps[name].values()]
        return {self._mark(name, text, validated=v) for text in texts for v in (False, True)}

    def was_validated(self, name: str, marks: Marks) -> bool:
        """Whether these marks are those of a model that had the field as it is now."""
        return self._mark(name, self._texts[name], validated=True) in marks

    def has_run(self, name: str, marks: Marks, saved_as: str | None = None) -> Steps:
        """The field's validators that its saved value has been through."""
        steps = self._steps[name].items()
        return frozenset(step for step, text in steps if self._was(saved_as or name, text, marks))


shape_of: Callable[[Any], Shape] = lru_cache(maxsize=1024)(lambda cls: Shape(cls, field_hints(cls)))


def step_of(mode: str, function: Any) -> str:
    """As a validator in an `Annotated` is described, so that a decorator's is the same."""
    return f"{mode.title()}Validator(func={_constant(function)})"


def _validators(decorators: Any, field: str) -> list[str]:
    if decorators is None:
        return []
    if field == WHOLE:
        found = decorators.model_validators | decorators.root_validators
    else:
        every = decorators.field_validators | decorators.validators
        found = {name: d for name, d in every.items() if {field, "*"} & set(d.info.fields)}
    return sorted(step_of(item.info.mode, item.func) for item in found.values())


def _counted(steps: list[str]) -> dict[str, str]:
    """The text of each one's mark. Lambdas share a name, so only their number tells a new one."""
    return {step: f"ran {step} {steps.count(step) if '<' in step else 1}" for step in steps}


def _narrower(hint: Any, depth: int = 0) -> Iterator[Any]:
    """The hint with one of its unions cut down to a single member, or by one."""
    origin, args = get_origin(hint), get_args(hint)
    if depth > _DEEPEST_UNION:
        return
    if (inner := unwrap(hint)) is not hint:
        yield from _narrower(inner, depth + 1)
    elif origin is Annotated:
        yield from (Annotated[(less, *args[1:])] for less in _narrower(args[0], depth))
    elif is_union(hint) or origin is Literal:
        join: Any = Literal if origin is Literal else Union
        for size in {1, len(args) - 1} - {0} if len(args) <= _WIDEST_UNION else ():
            yield from (join[members] for members in combinations(args, size))
    else:
        for index, arg in enumerate(args):
            for less in _narrower(arg, depth + 1):
                with suppress(TypeError):  # not every generic can be made again from its parts
                    yield origin[(*args[:index], less, *args[index + 1 :])]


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
    if isinstance(value, Number | timedelta):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{', '.join(sorted(map(_constant, value)))}]"
    return str(getattr(value, "__name__", type(value).__name__))
