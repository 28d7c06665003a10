"""What only the later releases of LangGraph have.

Where one of these classes is missing, it is an empty one of ours. No program can have made an
instance of that, so the code that looks for one needs no second form.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from langgraph.runtime import Runtime


def _if_present(module: str, name: str, base: type = object) -> Any:
    try:
        return getattr(import_module(f"langgraph.{module}"), name)
    except (ImportError, AttributeError):
        return type(name, (base,), {})


DeltaChannel = _if_present("channels", "DeltaChannel")
GraphCallbackHandler = _if_present("callbacks", "GraphCallbackHandler")
GraphDrained = _if_present("errors", "GraphDrained", Exception)
StreamToolCallHandler = _if_present("pregel._tools", "StreamToolCallHandler")
TimeoutPolicy = _if_present("types", "TimeoutPolicy")

HAS_TOOLS_MODE = StreamToolCallHandler.__module__ != __name__
RUNTIME_FIELDS = frozenset(Runtime.__dataclass_fields__)
