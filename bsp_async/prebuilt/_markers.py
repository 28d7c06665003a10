"""Annotations for the arguments of a tool that the graph gives, and the model does not.

LangChain leaves an argument out of a tool's schema only if its marker derives from one of
LangChain's own. So these do, wherever it is installed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from .._types.runtime import Running, Runtime

try:
    from langchain_core.tools.base import InjectedToolArg, _DirectlyInjectedToolArg
except ImportError:

    class InjectedToolArg: ...  # type: ignore[no-redef]

    class _DirectlyInjectedToolArg: ...  # type: ignore[no-redef]


Context = TypeVar("Context", default=Any)
State = TypeVar("State", default=Any)


class InjectedState(InjectedToolArg):
    """`Annotated[dict, InjectedState]` gets the state, and `InjectedState("name")` one field."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[Any, InjectedStore]` gets the graph's store."""


class ToolRuntime(Runtime[Context], _DirectlyInjectedToolArg, Generic[Context, State]):
    """A `Runtime` for one tool call. `ToolRuntime(state=...)` makes one for a tool's unit test."""

    def __init__(
        self,
        *,
        state: State = None,  # type: ignore[assignment]
        context: Context = None,  # type: ignore[assignment]
        config: dict[str, Any] | None = None,
        stream_writer: Callable[[Any], None] | None = None,
        tool_call_id: str | None = None,
        store: Any = None,
        tools: Sequence[Any] = (),
        _running: Running | None = None,
    ) -> None:
        super().__init__(context=context, _running=_running)
        self.state, self.config, self.tool_call_id = state, config or {}, tool_call_id
        self.tools = list(tools)
        self._store, self._writer = store, stream_writer

    @property
    def store(self) -> Any:
        return self._store

    @property
    def stream_writer(self) -> Any:
        return self._writer or super().stream_writer
