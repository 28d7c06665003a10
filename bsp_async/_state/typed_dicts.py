"""Before Python 3.12 pydantic refuses `typing.TypedDict`, so rebuild it as the one it takes."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import reduce
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import typing_extensions
from pydantic import ConfigDict

from .defaults import lineage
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

    Docstrings, configs, validators and serializers are carried over, and generics are filled in.
    A dataclass that holds a TypedDict gets a stand-in, which reads and writes the real class.
    """

    def __init__(self, stand_in_config: ConfigDict | None = None) -> None:
        self._stand_in_config = stand_in_config  # for one whose dataclass has none
        self._made: dict[Any, Any] = {}

    def needs_rebuilding(self, hint: Any) -> bool:
        cls = get_origin(hint) or hint
        if sys.version_info < (3, 12) and typing_extensions.is_typeddict(cls):
            return True
        # pydantic does not fill in what a class gives to its generic base.
        bases = (vars(base).get("__orig_bases__", ()) for base in lineage(cls))
        return is_plain_record(cls) and any(
            is_plain_record(get_origin(base)) for own in bases for base in own
        )

    def read_hints(self, cls: Any) -> dict[str, Any]:
        return hints_of(cls)

    def rebuild(self, hint: Any) -> Any:
        if not holds(hint, self.needs_rebuilding, set()):
            return hint
        origin, args = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return Annotated[(self.rebuild(args[0]), *args[1:])]
        if typing_extensions.is_typeddict(origin or hint):
            return self._made.get(hint) or self._typed_dict(hint)
        if _is_plain_dataclass(origin or hint):
            return self._made.get(hint) or self._dataclass(hint)
        changed = tuple(map(self.rebuild, args))
        if origin in (UnionType, typing.Union):
            return reduce(operator.or_, changed)
        return origin[changed if len(changed) > 1 else changed[0]]

    def _typed_dict(self, source: Any) -> Any:
        cls = get_origin(source) or source
        made = self._made[source] = typed_dict(cls.__name__, {}, None)  # first: it may hold itself
        _carry_over(cls, made)
        for name, hint in filled_hints(source, self.read_hints).items():
            # `__required_keys__` does not see a qualifier in a postponed annotation.
            is_required = not _says_not_required(hint) and (
                qualifier_of(hint) == "Required" or name in cls.__required_keys__
            )
            inner = self.rebuild(unqualified(hint))
            made.__annotations__[name] = Required[inner] if is_required else NotRequired[inner]
        return made

    def _dataclass(self, source: Any) -> Any:
        cls = get_origin(source) or source

        def schema_of_real_class(_: Any, stand_in: Any, handler: Any) -> Any:
            schema = handler(stand_in)
            with suppress(LookupError):  # it holds itself, and the outer call is not done yet
                node = handler.resolve_ref_schema(schema)
                while node["type"] != "dataclass":
                    node = node["schema"]
                node["cls"] = cls
            return schema

        names = ("__dataclass_params__", "__post_init__")
        namespace = {name: getattr(cls, name) for name in names if hasattr(cls, name)}
        namespace["__get_pydantic_core_schema__"] = classmethod(schema_of_real_class)
        namespace["__pydantic_config__"] = self._stand_in_config
        if hasattr(cls, "__slots__"):
            namespace["__slots__"] = ()
        made: Any = type(cls.__name__, (), namespace)
        self._made[source] = made
        _carry_over(cls, made)
        hints = filled_hints(source, self.read_hints)
        made.__annotations__ = {name: self.rebuild(hint) for name, hint in hints.items()}
        made.__dataclass_fields__ = {
            n: copy(field) for n, field in cls.__dataclass_fields__.items()
        }
        for name, field in made.__dataclass_fields__.items():
            field.type = made.__annotations__.setdefault(name, Any)
        return made


def own_methods(cls: Any) -> dict[str, Any]:
    """What pydantic's decorators made in a TypedDict or a plain dataclass, or in its bases."""
    found: dict[str, Any] = {}
    for base in reversed(lineage(cls)):
        found |= {name: part for name, part in vars(base).items() if _is_decorated(part)}
    return found


def _is_decorated(part: Any) -> bool:
    return type(part).__module__.startswith("pydantic.") and hasattr(part, "decorator_info")


def config_of(cls: Any) -> ConfigDict:
    """pydantic's settings for a model, a dataclass or a TypedDict."""
    names = ("model_config", "__pydantic_config__")
    configs = (getattr(base, name, None) for base in lineage(cls) for name in names)
    return next((config for config in configs if isinstance(config, dict)), {})  # type: ignore[return-value]


def _carry_over(cls: Any, made: Any) -> None:
    made.__module__, made.__doc__ = cls.__module__, cls.__doc__
    if config := config_of(cls):
        made.__pydantic_config__ = config
    for name, method in own_methods(cls).items():
        setattr(made, name, method)


def filled_hints(source: Any, read: Callable[[Any], dict[str, Any]] = hints_of) -> dict[str, Any]:
    """A class's annotations, with the arguments that it and its generic bases were given."""
    cls = get_origin(source) or source
    hints, own = dict(read(cls)), inspect.get_annotations(cls)
    for base in filter(is_plain_record, reversed(vars(cls).get("__orig_bases__", cls.__bases__))):
        theirs = inspect.get_annotations(get_origin(base) or base)
        for name, hint in filled_hints(base, read).items():
            # A TypedDict's annotations repeat those of its bases.
            is_repeated = typing_extensions.is_typeddict(cls) and own.get(name) == theirs.get(name)
            if is_repeated or name not in own:
                hints[name] = hint
    bound = dict(zip(getattr(cls, "__parameters__", ()), get_args(source), strict=False))
    return {name: _substitute(hint, bound) if bound else hint for name, hint in hints.items()}


def is_plain_record(hint: Any) -> bool:
    cls = get_origin(hint) or hint
    return typing_extensions.is_typeddict(cls) or _is_plain_dataclass(cls)


def _is_plain_dataclass(cls: Any) -> bool:
    is_dataclass = isinstance(cls, type) and dataclasses.is_dataclass(cls)
    return is_dataclass and not hasattr(cls, "__pydantic_validator__")


def holds(hint: Any, is_sought: Callable[[Any], bool], seen: set[type]) -> bool:
    """Whether `hint` is such a type or has one in it, outside any class of pydantic's."""
    if is_sought(hint):
        return True
    origin, parts = get_origin(hint), list(get_args(hint))
    if is_plain_record(cls := origin or hint) and cls not in seen:
        seen.add(cls)
        with suppress(NameError):  # pydantic may yet find the name, or else will say so
            parts += hints_of(cls).values()
    return any(holds(p, is_sought, seen) for p in (parts[:1] if origin is Annotated else parts))
