"""Finds the classes that a schema mentions, however deep."""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, ForwardRef, Literal, TypeVar, get_args, get_origin

from ..._state.isolation import is_model

_Found = tuple[Any, type | None]  # an annotation, and the class in which it was written


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_secret(cls: type) -> bool:
    """Whether it is a subclass of one of pydantic's secrets."""
    types = sys.modules.get("pydantic.types")
    if types is None or cls.__module__ == types.__name__:
        return False
    return issubclass(cls, types.Secret | types.SecretStr | types.SecretBytes)


def classes_in(annotations: Iterable[Any]) -> list[type]:
    """Each class reached, nearest first."""
    seen: dict[tuple[int, int], Any] = {}  # holds each item, so that its id stays its own
    classes: list[type] = []
    queue: deque[_Found] = deque((annotation, None) for annotation in annotations)
    while queue:
        item, scope = queue.popleft()
        is_class = isinstance(item, type) and get_origin(item) is None
        mark = (id(item), 0 if is_class else id(scope))
        if mark in seen:
            continue
        seen[mark] = item
        if is_class:
            classes.append(item)
            queue.extend(_members(item))
        else:
            queue.extend((part, scope) for part in _parts(item, scope))
    return classes


def _members(cls: type) -> Iterator[_Found]:
    if is_model(cls) and hasattr(cls, "__pydantic_generic_metadata__"):  # not BaseModel itself
        model: Any = cls
        generic = model.__pydantic_generic_metadata__
        fields = [field.annotation for field in model.model_fields.values()]
        yield from ((item, cls) for item in (*fields, generic["origin"], *generic["args"]))
        private = model.__private_attributes__
        for base in cls.__mro__ if private else ():
            yield from (
                (hint, base) for name, hint in own_annotations(base).items() if name in private
            )
    elif is_dataclass(cls) or is_named_tuple(cls) or issubclass(cls, dict | list | set):
        for base in cls.__mro__:
            yield from ((hint, base) for hint in own_annotations(base).values())
            generic_bases = vars(base).get("__orig_bases__", ())
            yield from ((hint, base) for parent in generic_bases for hint in get_args(parent))
    elif is_secret(cls):
        yield from ((base, cls) for base in getattr(cls, "__orig_bases__", ()))
    elif issubclass(cls, Enum):
        yield from ((type(member.value), cls) for member in cls)


def own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF)
    hints = vars(cls).get("__annotations__")
    return hints if isinstance(hints, dict) else {}


def _parts(item: Any, scope: type | None) -> Iterable[Any]:
    if isinstance(item, str):
        return _named_in(item, None, scope)
    if isinstance(item, ForwardRef):
        return _named_in(item.__forward_arg__, item.__forward_module__, scope)
    if isinstance(item, TypeVar):
        return item.__bound__, *item.__constraints__
    origin, args = get_origin(item), get_args(item)
    if origin is Annotated:
        return args[:1]
    if origin is Literal:
        return map(type, args)
    if origin is not None:
        return () if origin is ClassVar else (origin, *args)
    if type(item).__name__ == "TypeAliasType":
        try:
            return (item.__value__,)
        except NameError:
            return ()
    return (item.__supertype__,) if type(item).__name__ == "NewType" else ()


def _named_in(text: str, module: str | None, scope: type | None) -> Iterator[Any]:
    """Look up each name by itself: one that exists only for type checkers hides no other."""
    home = sys.modules.get(module or getattr(scope, "__module__", ""))
    for dotted in re.findall(r"[^\W\d][\w.]*", text):
        if scope is not None and dotted == scope.__name__:  # it may be defined in a function
            yield scope
        for found in (home, scope):
            for name in dotted.split("."):
                found = getattr(found, name, None)
            if found is not None:
                yield found
                break
