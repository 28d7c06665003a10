"""Which of a tool's errors go back to the model, and in what words."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Any, Union, get_args, get_origin

from .._types.control import MISSING
from .._types.errors import (
    ArgumentTypeError,
    GraphError,
    GraphRecursionError,
    GraphWarning,
    NodeTimeoutError,
    StateValidationError,
    ThreadBusyError,
)
from ._injection import annotations_of


class ToolInvocationError(GraphError):
    """A model called a tool with arguments that do not fit it. The text is meant for the model."""


# How a graph that a tool calls can fail, though nothing is wrong with the program.
_OF_ONE_RUN = (GraphRecursionError, NodeTimeoutError, StateValidationError, ThreadBusyError)


def bad_arguments(tool: str, args: Any, problems: list[str]) -> ToolInvocationError:
    return ToolInvocationError(
        f"Error: {tool} cannot take the arguments {args!r}.\n" + "\n".join(problems)
    )


class ErrorPolicy:
    """The option `handle_tool_errors`."""

    def __init__(self, option: Any) -> None:
        self._kinds: tuple[Any, ...] = (Exception,)
        self.describe: Callable[[Exception], Any] = _describe
        if option is MISSING:
            self._kinds = (ToolInvocationError,)
        elif isinstance(option, bool):
            self._kinds = (Exception,) if option else ()
        elif isinstance(option, str):
            self.describe = lambda error: option
        elif isinstance(option, type | tuple):
            self._kinds = option if isinstance(option, tuple) else (option,)
        elif callable(option) and not inspect.iscoroutinefunction(option):
            self._kinds, self.describe = _kinds_taken_by(option), option
        else:
            self._kinds = (option,)
        for kind in self._kinds:
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise ArgumentTypeError(
                    "handle_tool_errors takes True, False, a text, an Exception class, a tuple of "
                    f"them, or a sync function of such an error. It cannot use {kind!r}."
                )

    def handles(self, error: Exception) -> bool:
        if isinstance(error, ToolInvocationError):  # LangGraph's is also LangChain's ToolException
            names = ("Exception", "ToolException", "ToolInvocationError")
            return any(kind.__name__ in names for kind in self._kinds)
        return isinstance(error, self._kinds) and not _is_for_the_program(error)


def _describe(error: Exception) -> str:
    text = str(error) if isinstance(error, ToolInvocationError) else f"Error: {error!r}"
    return f"{text}\n Please fix your mistakes."


def _kinds_taken_by(handler: Callable[..., Any]) -> tuple[Any, ...]:
    kind = next(iter(annotations_of(handler).values()), Any)
    if get_origin(kind) in (Union, UnionType):
        return get_args(kind)
    return (Exception,) if kind in (Any, object, BaseException) else (kind,)


def _is_for_the_program(error: BaseException) -> bool:
    """No model can mend these. Our pauses need no test here, since they are no `Exception`."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_for_the_program, error.exceptions))
    if isinstance(error, GraphError | GraphWarning):
        return not isinstance(error, _OF_ONE_RUN)
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)  # LangGraph's
