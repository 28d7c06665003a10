"""Reads a class's annotations, and tells whether a value is of an annotation's type."""

from __future__ import annotations

import dataclasses
import sys
import typing
from collections import deque
from contextlib import suppress
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Final, ForwardRef, Literal, TypeVar, get_args, get_origin

from ..._state.defaults import lineage, pydantic_fields, qualifier_of
from .discover import is_named_tuple, own_annotations

_ALSO_FITS: dict[Any, Any] = {float: float | int, complex: complex | float | int}


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__total__")


def is_union(hint: Any) -> bool:
    return get_origin(hint) in (typing.Union, UnionType)


@lru_cache(maxsize=1024)
def field_hints(cls: Any) -> dict[str, Any]:
    """Each field's annotation, with its constraints. A name that is out of reach reads as Any."""
    if pydantic_fields(cls) is not None:
        if hasattr(cls, "model_rebuild") and not cls.__pydantic_fields_complete__:
            cls.model_rebuild(raise_errors=False)
        return {
            name: Annotated[(_resolve(info.annotation, cls), _checks_of(info))]
            for name, info in cls.__pydantic_fields__.items()
        }
    hints = {
        name: _resolve(hint, base)
        for base in reversed(cls.__mro__)
        for name, hint in own_annotations(base).items()
    }
    for base in reversed(lineage(cls)):
        for parent in vars(base).get("__orig_bases__", ()):
            hints = filled_in(hints, get_origin(parent), get_args(parent))
    if dataclasses.is_dataclass(cls):
        return {field.name: hints.get(field.name, Any) for field in dataclasses.fields(cls)}
    return {name: hints.get(name, Any) for name in cls._fields} if is_named_tuple(cls) else hints


def filled_in(hints: dict[str, Any], cls: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The hints of a generic class, given its arguments."""
    given = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    filled = dict(hints)
    for name, hint in hints.items() if given else ():
        if isinstance(hint, TypeVar):
            filled[name] = given.get(hint, hint)
        elif get_origin(hint) and (variables := getattr(hint, "__parameters__", ())):
            with suppress(TypeError):  # as with a variadic one
                filled[name] = hint[tuple(given.get(item, item) for item in variables)]
    return filled


def _checks_of(info: Any) -> Any:
    """A pydantic `Field` with only what bears on a value."""
    from pydantic import Field

    checks = Field(discriminator=info.discriminator)
    checks.metadata = list(info.metadata)
    return checks


def _resolve(hint: Any, owner: type) -> Any:
    holder = type("Holder", (), {"__annotations__": {"hint": hint}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    names: dict[str, Any] = {k: v for k, v in vars(owner).items() if isinstance(v, type)}
    names[owner.__name__] = owner
    while True:
        try:
            return typing.get_type_hints(holder, module, names, include_extras=True)["hint"]
        except NameError as error:
            if error.name is None or error.name in names:
                return Any
            names[error.name] = Any
        except Exception:
            return Any


def required_keys(cls: Any) -> set[str]:
    """`__required_keys__` does not see a qualifier in a postponed annotation."""
    required = set(cls.__required_keys__)
    for name, hint in field_hints(cls).items():
        while qualifier_of(hint) or get_origin(hint) is Annotated:
            if qualifier_of(hint) == "Required":
                required.add(name)
            elif qualifier_of(hint) == "NotRequired":
                required.discard(name)
            hint = get_args(hint)[0]
    return required


def unwrap(hint: Any) -> Any:
    """What a qualifier, an alias or the like stands for. Any other hint is returned as it is."""
    if hint is None:
        return NoneType
    if qualifier_of(hint) or get_origin(hint) is Final:
        return get_args(hint)[0]
    if isinstance(hint, TypeVar):
        return hint.__bound__ or Any
    if isinstance(hint, str | ForwardRef):
        return Any
    if type(hint).__name__ == "TypeAliasType":
        with suppress(NameError):
            return hint.__value__
    return hint.__supertype__ if type(hint).__name__ == "NewType" else hint


def bare(hint: Any) -> Any:
    """The type, without the wrappers and the `Annotated` around it."""
    inner = get_args(hint)[0] if get_origin(hint) is Annotated else unwrap(hint)
    return hint if inner is hint else bare(inner)


def fits(value: Any, hint: Any) -> bool:
    """Whether the value is of this type, as far as can be told without running a validator."""
    hint = bare(hint)
    cls, args = get_origin(hint) or hint, get_args(hint)
    if cls is Literal:
        return any(isinstance(value, type(arg)) and value == arg for arg in args)
    if is_union(hint):
        return any(fits(value, member) for member in args)
    if is_typed_dict(cls):
        hints = filled_in(field_hints(cls), cls, args)
        return isinstance(value, dict) and all(
            fits(value[k], hints[k]) for k in hints if k in value
        )
    with suppress(TypeError):  # as for Any, or a protocol
        if not isinstance(value, _ALSO_FITS.get(cls, cls)):
            return False
    return not args or _items_fit(value, cls, args)


def _items_fit(value: Any, cls: Any, args: tuple[Any, ...]) -> bool:
    if cls is tuple and args[-1] is not ...:
        return len(value) == len(args) and all(map(fits, value, args))
    if isinstance(value, dict) and len(args) == 2:
        return all(fits(key, args[0]) and fits(item, args[1]) for key, item in value.items())
    if type(value) in (list, tuple, set, frozenset, deque):
        return all(fits(item, args[0]) for item in value)
    return True
