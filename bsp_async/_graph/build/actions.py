"""Reads a user's function once, as it is added: how to call it, and what its annotations say."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from ..._state.schema import has_fields
from ..._types.control import Command, NodeError
from ..._types.errors import ArgumentTypeError, nearest
from ..._types.not_offered import refuse_langgraph
from ..._types.runtime import Action, Runtime, StreamWriter

_REQUIRED = inspect.Parameter.empty
_BY_NAME = ("config", "runtime", "writer", "store")
_BY_TYPE: dict[Any, str] = {Runtime: "runtime", StreamWriter: "writer", NodeError: "error"}


class _Parameter(NamedTuple):
    name: str
    default: Any
    annotation: Any


def name_of(fn: Any) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    name = getattr(fn, "__name__", None) or getattr(fn, "name", None)
    if not isinstance(name, str) and hasattr(fn, "get_name"):
        name = fn.get_name()
    return name if isinstance(name, str) else type(fn).__name__


def read_action(fn: Any, label: str, *, is_handler: bool = False) -> Action:
    if type(fn) is not FunctionType and hasattr(fn, "ainvoke") and not isinstance(fn, type):
        refuse_langgraph(fn, f"{label} is")
        return Action(fn.ainvoke, name_of(fn), True, (("config", "config"),))  # a runnable
    if not callable(fn):
        fix = (
            "Call .compile() on it first."
            if hasattr(fn, "compile")
            else "Pass the function itself."
        )
        raise ArgumentTypeError(f"{label} must be callable, not a {type(fn).__name__}. {fix}")
    parameters, returns, inner = _signature(fn, label)
    extras = tuple(_extras(parameters[1:], inner, label, is_handler))
    first = resolve_hint(parameters[0].annotation, inner) if parameters else None
    action = Action(fn, name_of(fn), inspect.iscoroutinefunction(inner), extras)
    action.schema = first if first is not None and has_fields(first) else None
    action.accepts, action.returns = first, resolve_hint(returns, inner)
    if inspect.isasyncgenfunction(inner):
        action.fn, action.is_async = partial(_last_yielded, fn), True
    return action


async def _last_yielded(fn: Callable[..., AsyncIterator[Any]], /, *args: Any, **kwargs: Any) -> Any:
    patch = None
    async for patch in fn(*args, **kwargs):  # noqa: B007
        pass
    return patch


def _signature(fn: Any, label: str) -> tuple[list[_Parameter], Any, Any]:
    """The parameters that can be passed, the return annotation, and the function behind `fn`."""
    if type(fn) is FunctionType and not vars(fn):
        code, hints = fn.__code__, _annotations(fn)
        if code.co_argcount == 1 and not code.co_kwonlyargcount:  # `inspect` costs ten times this
            name = code.co_varnames[0]
            return [_Parameter(name, _REQUIRED, hints.get(name))], hints.get("return"), fn
    inner = fn
    while isinstance(inner, partial):
        inner = inner.func
    if not inspect.isroutine(inner) and not isinstance(inner, type):
        inner = inner.__call__
    try:
        signature = inspect.signature(fn)
    except (ValueError, NameError):  # a builtin, or annotations that are not defined yet
        return [], None, inner
    found = list(signature.parameters.values())
    if not found or found[0].kind in (found[0].KEYWORD_ONLY, found[0].VAR_KEYWORD):
        raise ArgumentTypeError(
            f"{label} must take the state as its first argument: def {name_of(fn)}(state): ..."
        )
    bound = getattr(fn, "keywords", ()) if isinstance(fn, partial) else ()
    parameters = [
        _Parameter(p.name, p.default, None if p.annotation is p.empty else p.annotation)
        for p in found
        if p is found[0]
        or (p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in bound)
    ]
    returns = signature.return_annotation
    return parameters, None if returns is signature.empty else returns, inner


def _annotations(fn: FunctionType) -> dict[str, Any]:
    try:
        return fn.__annotations__
    except NameError:  # from Python 3.14 they are evaluated here
        return {}


def _extras(
    parameters: list[_Parameter], inner: Any, label: str, is_handler: bool
) -> Iterator[tuple[str, str]]:
    for place, (name, default, annotation) in enumerate(parameters):
        is_required = default is _REQUIRED
        resolved = resolve_hint(annotation, inner)
        kind = get_origin(resolved) or resolved
        if name in _BY_NAME and (name != "store" or is_required or default is None):
            yield name, name
        elif isinstance(kind, type) and kind in _BY_TYPE and (is_handler or kind is not NodeError):
            yield name, _BY_TYPE[kind]
        elif getattr(kind, "__name__", None) == "RunnableConfig":
            yield name, "config"
        elif is_handler and (name == "error" or (place == 0 and is_required)):
            yield name, "error"
        elif is_required:
            raise ArgumentTypeError(
                f"{label} has a parameter {name!r} that the graph cannot supply. "
                f"{nearest(name, _BY_NAME)} Or give it a value with functools.partial."
            )


def resolve_hint(annotation: Any, fn: Any) -> Any:
    """An annotation's value. None for one that names something out of reach."""
    if not isinstance(annotation, str):
        return annotation
    try:
        names = getattr(inspect.unwrap(fn), "__globals__", {})
        resolved = eval(_compiled(annotation), names)
    except Exception:
        return None
    return resolve_hint(resolved, fn) if resolved != annotation else None


@lru_cache(maxsize=1024)
def _compiled(annotation: str) -> CodeType:
    return compile(annotation, "<annotation>", "eval")


def declared_gotos(returns: Any) -> list[Any]:
    """The names in `Command[Literal[...]]`, wherever that is in a return annotation."""
    if get_origin(returns) is Command:
        return _literals(get_args(returns)[0])
    return [name for part in get_args(returns) for name in declared_gotos(part)]


def declared_routes(returns: Any) -> list[Any] | None:
    return list(get_args(returns)) if get_origin(returns) is Literal else None


def _literals(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [name for part in get_args(annotation) for name in _literals(part)]
