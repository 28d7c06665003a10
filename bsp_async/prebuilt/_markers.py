"""Annotations for the arguments of a tool that the graph gives, and the model does not.

LangChain leaves an argument out of a tool's schema only if its marker derives from one of
LangChain's own, and LangGraph's `ToolNode` fills it only if that derives from one of LangGraph's.
So these do, wherever those are installed: a tool may be defined before either is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic

from pydantic_core import core_schema
from typing_extensions import TypeVar

from .._types.runtime import Running, Runtime


class _NoBase: ...


class _Absent:
    """Hides an attribute of a base class."""

    def __get__(self, instance: Any, owner: Any) -> Any:
        raise AttributeError


def _base(name: str, in_langchain: str) -> Any:
    with suppress(ImportError, AttributeError):
        return getattr(import_module("langgraph.prebuilt"), name)
    with suppress(ImportError):
        return getattr(import_module("langchain_core.tools.base"), in_langchain)
    return _NoBase


if TYPE_CHECKING:
    _StateBase = _NoBase
    _StoreBase = _NoBase
    _RuntimeBase = _NoBase
else:
    _StateBase = _base("InjectedState", "InjectedToolArg")
    _StoreBase = _base("InjectedStore", "InjectedToolArg")
    _RuntimeBase = _base("ToolRuntime", "_DirectlyInjectedToolArg")

Context = TypeVar("Context", default=Any)
State = TypeVar("State", default=Any)


class InjectedState(_StateBase):
    """`Annotated[dict, InjectedState]` gets the state, and `InjectedState("name")` one field."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(_StoreBase):
    """`Annotated[Any, InjectedStore]` gets the graph's store."""


class ToolRuntime(Runtime[Context], _RuntimeBase, Generic[Context, State]):
    """A `Runtime` for one tool call. `ToolRuntime(state=...)` makes one for a tool's unit test."""

    if not TYPE_CHECKING:  # LangGraph's is a dataclass, but this is a handle, and no data
        __dataclass_fields__ = _Absent()
        __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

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

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """LangGraph's `ToolNode` gives one of its own, which the tool's schema must let by."""
        return core_schema.is_instance_schema(_RuntimeBase)
