"""Our errors as LangGraph's, so that the `except` clauses of both kinds of program catch them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import langgraph.errors
from pydantic import ValidationError

from .._state.validation import InvalidAnswer
from .._types import errors
from .._types.control import ParentCommand, Pause
from .._types.runtime import CURRENT
from ._node_config import is_in_switched_node
from ._pauses import Handover, their_pause

Raised = TypeVar("Raised")

_NAMESAKES = (
    "EmptyInputError",
    "GraphRecursionError",
    "InvalidUpdateError",
    "NodeCancelledError",
    "NodeTimeoutError",
)


@cache
def _both(ours: type[Exception]) -> type[Exception]:
    for name in _NAMESAKES:
        theirs = getattr(langgraph.errors, name, Exception)  # an early release lacks some
        if issubclass(ours, getattr(errors, name)) and not issubclass(ours, theirs):

            def reduce(error: Exception) -> Any:  # no module has this class
                return ours, *ours.__reduce__(error)[1:]

            body = {"__module__": theirs.__module__, "__reduce__": reduce}
            return type(name, (ours, theirs), body)
    return ours


def make_theirs(error: Raised) -> Raised:
    """In place, so that it keeps its traceback and its notes."""
    if isinstance(error, InvalidAnswer):
        if not hasattr(error, "_langgraph_invalid_resume"):  # which `is_invalid_resume` reads
            message = f"{ValidationError.__str__(error)}\n{error}"  # programs match pydantic's text
            vars(error).update(_langgraph_invalid_resume=True, message=message)
    elif isinstance(error, errors.GraphError):
        kind: Any = type(error)
        error.__class__ = _both(kind)  # type: ignore[assignment]
    return error


def _as_theirs(raised: BaseException) -> BaseException:
    """What a graph's method raises. A subgraph's pause rises through the code that called it."""
    if isinstance(raised, Pause | ParentCommand) and not is_in_switched_node():
        return raised
    if isinstance(raised, Pause):
        return their_pause(raised)
    if isinstance(raised, ParentCommand):
        running = CURRENT.get()
        assert running is not None
        return Handover(raised.commands, running.info.checkpoint_ns.rpartition("|")[0])
    return make_theirs(raised)


@contextmanager
def raising_theirs() -> Iterator[None]:
    try:
        yield
    except (errors.GraphError, Pause, ParentCommand) as raised:
        if (theirs := _as_theirs(raised)) is raised:
            raise
        raise theirs from None
