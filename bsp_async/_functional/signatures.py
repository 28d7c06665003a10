"""What the function of a task or an entrypoint must be, and what it can be given by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from .._graph.build.actions import resolve_hint
from .._types.errors import ArgumentTypeError, NotSupportedError

# A parameter's name, and a word in each annotation with which it is ours to supply.
_SUPPLIED = {
    "config": "Config",
    "runtime": "Runtime",
    "writer": "Writer",
    "store": "Store",
    "previous": "",
}


class Signature:
    def __init__(self, fn: Any, decorator: str) -> None:
        if not callable(fn):
            raise ArgumentTypeError(f"{decorator} goes on a function, not on {fn!r}.")
        inner = fn
        while isinstance(inner, partial):
            inner = inner.func
        self._inner: Callable[..., Any] = inner if inspect.isroutine(inner) else inner.__call__
        if inspect.isgeneratorfunction(self._inner) or inspect.isasyncgenfunction(self._inner):
            raise NotSupportedError(
                f"{decorator} cannot go on a generator. Return the result, and stream the parts "
                "with get_stream_writer()."
            )
        self.is_async = inspect.iscoroutinefunction(self._inner)
        self._signature = inspect.signature(fn)
        self.parameters = self._signature.parameters
        self._supplied = [
            name
            for name, p in self.parameters.items()
            if name in _SUPPLIED
            and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            and (p.default is p.empty or p.default is None)
            and (p.annotation in (p.empty, Any, "Any") or _SUPPLIED[name] in str(p.annotation))
        ]

    def hint(self, name: str) -> Any:
        """Of a parameter, or of "return". None if there is none that can be read."""
        is_return = name == "return"
        found = self._signature.return_annotation if is_return else self.parameters[name].annotation
        return None if found is inspect.Parameter.empty else resolve_hint(found, self._inner)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[str, ...]]:
        """The given arguments by name, however they were passed, and the names left to supply."""
        given = self._signature.bind_partial(*args, **kwargs).arguments
        return given, tuple(name for name in self._supplied if name not in given)
