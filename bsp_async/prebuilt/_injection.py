"""The arguments of a tool that the graph gives.

Markers are known by name and module, so that LangGraph's work too and none need be imported.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from .._state.views import copy_value
from .._types.control import MISSING
from .._types.errors import InvalidGraphError
from .._types.runtime import CURRENT, Runtime
from ._conversation import read

_MARKERS = (  # the last is the base of others
    "InjectedState",
    "InjectedStore",
    "InjectedToolCallId",
    "ToolRuntime",
    "InjectedToolArg",
)
_PACKAGES = ("bsp_async", "langchain", "langchain_core", "langgraph")


class Injection(NamedTuple):
    kind: str  # one of `_MARKERS`
    marker: Any  # as it was written: a class or an instance
    is_required: bool


class Surroundings(NamedTuple):
    """What one tool call can be given."""

    call_id: str
    state: Any  # None if there is none to be had
    config: dict[str, Any]
    runtime: Runtime[Any]
    tools: list[Any]


def annotations_of(fn: Any) -> dict[str, Any]:
    """Each parameter's annotation, or `Any`. One that names something out of reach is `Any` too."""
    inner: Any = fn.func if isinstance(fn, partial) else fn
    inner = inspect.unwrap(inner if inspect.isroutine(inner) else inner.__call__)
    try:
        parameters = inspect.signature(fn).parameters
    except ValueError:  # a builtin
        return {}
    found = dict.fromkeys(parameters, Any)
    for name, parameter in parameters.items():
        if parameter.annotation is not parameter.empty:
            alone = SimpleNamespace(__annotations__={name: parameter.annotation})
            try:
                found |= get_type_hints(alone, getattr(inner, "__globals__", {}), None, True)
            except NameError as error:
                if any(marker in str(parameter.annotation) for marker in _MARKERS):
                    raise InvalidGraphError(
                        f"Cannot read the annotation of {name!r} in {inner.__name__}: {error}. "
                        "Import that name at the top of the module, outside TYPE_CHECKING."
                    ) from None
    return found


def injection_for(name: str, annotation: Any, *, is_required: bool) -> Injection | None:
    found = (
        Injection(kind.__name__, marker, is_required)
        for marker in _parts(annotation)
        for kind in (marker if isinstance(marker, type) else type(marker)).__mro__
        if kind.__name__ in _MARKERS and kind.__module__.partition(".")[0] in _PACKAGES
    )
    injection = min(found, key=lambda one: _MARKERS.index(one.kind), default=None)
    is_untyped = injection.kind == "InjectedToolArg" if injection else annotation is Any
    if name == "runtime" and is_untyped:  # as in a library that does not depend on a graph
        return Injection("ToolRuntime", None, is_required)
    return injection


def injections_of(fn: Callable[..., Any]) -> dict[str, Injection]:
    found = {}
    for name, annotation in annotations_of(fn).items():
        is_required = inspect.signature(fn).parameters[name].default is inspect.Parameter.empty
        if injection := injection_for(name, annotation, is_required=is_required):
            found[name] = injection
    return found


def _parts(annotation: Any) -> Iterator[Any]:
    if (origin := get_origin(annotation)) in (Annotated, Union, UnionType):
        for part in get_args(annotation):
            yield from _parts(part)
    else:
        yield origin or annotation


def injected_values(
    tool: str, injections: dict[str, Injection], given: Surroundings
) -> dict[str, Any]:
    """An argument that has a default keeps it, where there is nothing to give."""
    values = {}
    for name, injection in injections.items():
        value, fix = _value(injection, given)
        if value is not MISSING:
            values[name] = value
        elif injection.is_required:
            raise InvalidGraphError(
                f"Tool {tool!r} has the injected argument {name!r}, but {fix}, or give the "
                "argument a default."
            )
    return values


def _value(injection: Injection, given: Surroundings) -> tuple[Any, str]:
    """The value, and what to say if that is MISSING."""
    if injection.kind == "InjectedToolCallId":
        return given.call_id, ""
    if injection.kind == "ToolRuntime":
        return _tool_runtime(injection.marker, given), ""
    if injection.kind == "InjectedStore":
        store = given.runtime.store
        return MISSING if store is None else store, "there is no store. Use compile(store=...)"
    if injection.kind == "InjectedToolArg":
        return MISSING, "a ToolNode has no value for it. Read it from a ToolRuntime's context"
    if given.state is None:
        return MISSING, "a bare tool call has no state here. Give the ToolNode the state"
    state = copy_value(given.state)[0]  # calls run side by side
    if (field := getattr(injection.marker, "field", None)) is None:
        return state, ""
    return read(state, field, MISSING), f"the state has no value for {field!r}. Write that first"


def _tool_runtime(kind: Any, given: Surroundings) -> Any:
    running = CURRENT.get()
    shown = {
        "state": copy_value(given.state)[0],
        "context": given.runtime.context,
        "config": given.config,
        "stream_writer": given.runtime.stream_writer if running is None else running.writer,
        "tool_call_id": given.call_id,
        "store": given.runtime.store,
        "tools": given.tools,
    }
    if kind is None or issubclass(kind, Runtime):
        from ._markers import ToolRuntime

        return (kind or ToolRuntime)(**shown, _running=running)
    # LangGraph's, whose fields differ from one release to the next.
    shown["execution_info"] = running and running.info
    return kind(**{f.name: shown[f.name] for f in dataclasses.fields(kind) if f.name in shown})
