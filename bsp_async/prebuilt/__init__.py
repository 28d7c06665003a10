"""The parts of a tool-calling agent. See docs/tools.md."""

from typing import TYPE_CHECKING, Any

from .._types.not_offered import missing_name as _missing_name
from ._conversation import tools_condition
from ._errors import ToolInvocationError
from ._node import ToolNode

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "tools_condition",
]

if TYPE_CHECKING:
    from ._markers import InjectedState, InjectedStore, ToolRuntime
else:

    def __getattr__(name: str) -> Any:
        # These import langchain-core, which turns a conversation of dicts into one of objects.
        if name in ("InjectedState", "InjectedStore", "ToolRuntime"):
            from . import _markers

            return getattr(_markers, name)
        raise _missing_name(__name__, name)
