"""Whether a tracer wants a run. Every run asks, so a no is quick and imports nothing."""

from __future__ import annotations

import os
import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any

from .._engine.program import Program
from .._state.messages import holds_dicts
from .._types.errors import GraphWarning, needs_extra

_SWITCHES = (
    "LANGSMITH_TRACING_V2",
    "LANGCHAIN_TRACING_V2",
    "LANGSMITH_TRACING",
    "LANGCHAIN_TRACING",
)


def is_traced(program: Program) -> bool:
    tracers = sys.modules.get("langchain_core.tracers.context")
    if (collector := getattr(tracers, "run_collector_var", None)) and collector.get():
        return True  # inside `collect_runs`
    if not (_is_on_in_environment() or _may_be_on()):
        return False
    if sys.modules.get("langchain_core") is None and not _load_langchain(program):
        return False
    from langchain_core.tracers.context import _tracing_v2_is_enabled

    return bool(_tracing_v2_is_enabled())


@cache
def _is_on_in_environment() -> bool:
    """Read once, as LangSmith does."""
    return next(filter(None, map(os.environ.get, _SWITCHES)), None) == "true"


def _may_be_on() -> bool:
    """Its switches as LangSmith has read them, and those that a program sets in code."""
    helpers: Any = sys.modules.get("langchain_core") and sys.modules.get("langsmith.run_helpers")
    if not hasattr(helpers, "get_tracing_context"):  # another thread may still be importing it
        return False
    read = helpers.utils.get_env_var
    tracers = sys.modules.get("langchain_core.tracers.context")
    tracer = getattr(tracers, "tracing_v2_callback_var", None)
    return bool(
        read("TRACING_V2", default=read("TRACING", default="")) == "true"
        or (tracer and tracer.get())
        or (tracing := helpers.get_tracing_context())["enabled"]
        or tracing["parent"]
    )


def _load_langchain(program: Program) -> bool:
    if _has_conversation_of_dicts(program):
        _warn_once(
            "Tracing needs langchain_core, whose import would turn this graph's messages from "
            "dicts into objects. Import it first if that is fine."
        )
        return False
    try:
        import_module("langchain_core")
    except ImportError:
        _warn_once(needs_extra("Tracing", "langchain-core", "langchain"))
        return False
    return True


def _has_conversation_of_dicts(program: Program) -> bool:
    reducers = filter(None, program.channels.reducers.values())
    return any(holds_dicts(reducer.fn) for reducer in reducers) or any(
        map(_has_conversation_of_dicts, program.subgraphs.values())
    )


@cache
def _warn_once(reason: str) -> None:
    text = f"LangSmith's tracing is switched on, but the graph is not traced. {reason}"
    warnings.warn(text, GraphWarning, stacklevel=2)
