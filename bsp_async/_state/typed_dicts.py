"""Before Python 3.12 pydantic refuses `typing.TypedDict`, so rebuild it as the one it takes."""

from __future__ import annotations

import dataclasses
import operator
import sys
import typing
from functools import reduce
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import typing_extensions
from pydantic import AfterValidator, ConfigDict, PlainSerializer

from .schema import hints_of, qualifier_of


def typed_dict(name: str, fields: dict[str, Any], config: ConfigDict | None, doc: str = "") -> Any:
    """A TypedDict whose keys are optional unless marked `Required`."""
    make: Any = typing_extensions.TypedDict
    made = make(name, fields, total=False)
    made.__doc__ = doc or None
    if config:
        made.__pydantic_config__ = config
    return made


def unqualified(hint: Any) -> Any:
    """The hint without `Required`, `NotRequired` and `ReadOnly`."""
    if qualifier_of(hint):
        return unqualified(get_args(hint)[0])
    if get_origin(hint) is Annotated:
        return Annotated[(unqualified(hint.__origin__), *hint.__metadata__)]
    return hint


def _says_not_required(hint: Any) -> bool:
    if qualifier_of(hint) or get_origin(hint) is Annotated:
        return qualifier_of(hint) == "NotRequired" or _says_not_required(get_args(hint)[0])
    return False


def _substitute(hint: Any, bound: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return bound.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(bound.get(v, v) for v in variables)] if variables else hint


class Rebuilder:
    """Rebuilds each TypedDict in a hint, at any depth, and each class only once.

    With no `json_config` it rebuilds just the keys of plain `typing.TypedDict`s, which is what an
    interrupt's answer is checked against. With one, the hint is to describe a JSON body: docstrings
    and configs are carried over, generics are filled in, and a dataclass that holds a TypedDict
    gets a stand-in with that config.
    """

    def __init__(self, json_config: ConfigDict | None = None) -> None:
        self._json_config = json_config
        self._made: dict[Any, Any] = {}

    def rebuild(self, hint: Any) -> Any:
        if sys.version_info >= (3, 12):
            return hint
        origin, args = get_origin(hint), get_args(hint)
        if origin is None and isinstance(hint, type):
            return self._class(hint)
        if origin is Annotated:
            return Annotated[(self.rebuild(args[0]), *args[1:])]
        if origin is None or origin is typing.Literal:
            return hint
        if self._json_config and typing_extensions.is_typeddict(origin):
            return self._made.get(hint) or self._typed_dict(hint)
        changed = tuple(map(self.rebuild, args))
        if changed == args:
            return hint
        if origin in (UnionType, typing.Union):
            return reduce(operator.or_, changed)
        return origin[changed if len(changed) > 1 else changed[0]]

    def _class(self, cls: Any) -> Any:
        if cls in self._made:
            return self._made[cls]
        if not self._json_config:
            return self._typed_dict(cls) if typing.is_typeddict(cls) else cls
        if typing_extensions.is_typeddict(cls):
            return self._typed_dict(cls)
        if dataclasses.is_dataclass(cls) and not hasattr(cls, "__pydantic_validator__"):
            return self._dataclass(cls)
        return cls

    def _typed_dict(self, source: Any) -> Any:
        cls = get_origin(source) or source
        bound = dict(zip(getattr(cls, "__parameters__", ()), get_args(source), strict=False))
        made = self._made[source] = typed_dict(cls.__name__, {}, None)  # first: it may hold itself
        if self._json_config:
            made.__module__, made.__doc__ = cls.__module__, cls.__doc__
            if config := getattr(cls, "__pydantic_config__", None):
                made.__pydantic_config__ = config
        for name, hint in hints_of(cls).items():
            # `__required_keys__` does not see a qualifier in a postponed annotation.
            qualifier = qualifier_of(hint)
            is_optional = (
                qualifier == "NotRequired" if self._json_config else _says_not_required(hint)
            )
            is_required = not is_optional and (
                qualifier == "Required" or name in cls.__required_keys__
            )
            inner = self.rebuild(_substitute(unqualified(hint), bound))
            made.__annotations__[name] = Required[inner] if is_required else NotRequired[inner]
        return made

    def _dataclass(self, cls: Any) -> Any:
        self._made[cls] = cls
        hints = hints_of(cls)
        fields = [field for field in dataclasses.fields(cls) if field.init]
        changed = {field.name: self.rebuild(hints[field.name]) for field in fields}
        if all(hint == hints[name] for name, hint in changed.items()):
            return cls
        for field in fields:
            if field.default is field.default_factory is dataclasses.MISSING:
                changed[field.name] = Required[changed[field.name]]
        twin = typed_dict(cls.__name__, changed, self._json_config)
        self._made[cls] = Annotated[
            twin,
            AfterValidator(lambda values: cls(**values)),
            PlainSerializer(lambda item: {n: getattr(item, n) for n in changed}, return_type=twin),
        ]
        return self._made[cls]
