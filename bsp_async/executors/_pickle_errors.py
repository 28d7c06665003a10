"""Says which part of a value could not be pickled."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from .._types.errors import SerializationError
from ._pickling import can_travel

_DEEPEST = 12
_WIDEST = 10_000


def cannot_send(label: str, path: str, value: Any, error: Exception) -> SerializationError:
    return _explain(
        f"{label} runs on an executor, but",
        (path, value, error),
        "sent to a worker",
        "Pass plain data, such as an address or a path, and open or build the object in the node.",
    )


def cannot_return(label: str, path: str, value: Any, error: Exception) -> SerializationError:
    return _explain(
        f"{label} ran on a worker, but",
        (path, value, error),
        "sent back",
        "Give plain data in its place, or run the node without an executor.",
    )


def _explain(
    opening: str, failure: tuple[str, Any, Exception], where: str, fix: str
) -> SerializationError:
    path, value, error = failure
    seen = {id(value)}
    for _ in range(_DEEPEST):
        parts = islice(_parts(value), _WIDEST)
        found = next(((s, p) for s, p in parts if id(p) not in seen and not can_travel(p)), None)
        if found is None:
            break
        path, value = found[0].replace("{}", path, 1), found[1]
        seen.add(id(value))
    return SerializationError(
        f"{opening} {path} is a {type(value).__name__}, which cannot be {where} "
        f"({type(error).__name__}: {error}). {fix}"
    )


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What a value holds, each with its path. `{}` stands for the value's own."""
    if isinstance(value, Mapping):
        yield from ((f"{{}}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{{}}[{place}]", item) for place, item in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield from (("an item of {}", item) for item in value)
    elif isinstance(value, FunctionType):
        yield from ((f"{{}}'s variable {name!r}", item) for name, item in _variables(value))
    elif isinstance(value, MethodType):
        yield "{}'s self", value.__self__
    elif isinstance(value, partial):
        yield "{}", value.func
        yield from (("{}'s argument", item) for item in value.args)
        yield from ((f"{{}}'s argument {name!r}", item) for name, item in value.keywords.items())
    elif type(value).__module__.partition(".")[0] not in sys.stdlib_module_names:
        names = [*getattr(value, "__dataclass_fields__", ()), *getattr(value, "__dict__", ())]
        yield from ((f"{{}}.{name}", getattr(value, name, None)) for name in names)


def _variables(fn: FunctionType) -> Iterator[tuple[str, Any]]:
    code = fn.__code__
    for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from ((name, fn.__globals__[name]) for name in _names(code) if name in fn.__globals__)
    positional = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(positional, reversed(fn.__defaults__ or ()), strict=False)
    yield from (fn.__kwdefaults__ or {}).items()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
