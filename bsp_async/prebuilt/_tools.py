"""What a ToolNode needs of a tool, and a plain function as one where LangChain is not in use."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Any, Protocol, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ._conversation import ToolCall, answer
from ._errors import bad_arguments
from ._injection import Injection, annotations_of, injections_of
from ._results import is_result


class Tool(Protocol):
    source: Any  # as `tools_by_name` shows it
    is_async: bool
    injections: dict[str, Injection]

    def call(self, call: ToolCall, injected: dict[str, Any], config: dict[str, Any]) -> Any:
        """A tool message, a `Command` or a list of them, to be awaited if `is_async`.

        Raises `ToolInvocationError` for arguments that do not fit.
        """


def problems_in(error: Any) -> list[str]:
    """A validation error's places and reasons. Its own text would show the injected values."""
    return [f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors()]


class Function:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.source, self.is_async = fn, inspect.iscoroutinefunction(fn)
        self.injections = injections_of(fn)
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(fn).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in self.injections
        ]
        self._names = {parameter.name for parameter in parameters}

        def checked(**arguments: Any) -> dict[str, Any]:
            """Stands in for `fn`, with only the parameters that the model fills."""
            return arguments

        vars(checked)["__signature__"] = inspect.Signature(parameters)
        checked.__annotations__ = annotations_of(fn)
        config = ConfigDict(arbitrary_types_allowed=True)
        self._adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(cast(Any, checked), config=config)

    def call(self, call: ToolCall, injected: dict[str, Any], config: dict[str, Any]) -> Any:
        known = {name: value for name, value in call.args.items() if name in self._names}
        try:
            arguments = self._adapter.validate_python(known)
        except ValidationError as error:
            raise bad_arguments(call.name, call.args, problems_in(error)) from None

        async def call_async() -> Any:
            return _as_result(call, await self.source(**arguments, **injected))

        if self.is_async:
            return call_async()
        return _as_result(call, self.source(**arguments, **injected))


def _as_result(call: ToolCall, value: Any) -> Any:
    if is_result(value):
        return value
    try:
        return answer(call, value if type(value) is str else json.dumps(value, ensure_ascii=False))
    except (TypeError, ValueError):
        return answer(call, str(value))
