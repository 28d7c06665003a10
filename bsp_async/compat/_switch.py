"""All that the switch changes in LangGraph.

Its builder, its checks and its compiled objects stay, so a graph keeps every attribute that
programs read or set. Only the methods that run a graph or read its threads become ours.

Programs import functions such as `interrupt` by name, perhaps before the switch is on. So a
function is changed in place, by giving it other code.
"""

from __future__ import annotations

from functools import wraps
from typing import Any, Never

import langgraph.config
import langgraph.graph.message
import langgraph.runtime
import langgraph.types
from langgraph.func import entrypoint
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from .._types.errors import NotSupportedError
from ._entrypoints import switched_entrypoint
from ._savers import Replace, switch_savers
from ._state_graph import switched
from ._tasks import switch_tasks


def switch(replace: Replace) -> None:
    theirs = StateGraph.compile

    @wraps(theirs)
    def compile(self: Any, /, *args: Any, **options: Any) -> Any:
        return switched(theirs(self, *args, **options))

    replace(StateGraph, "compile", compile)
    decorate = entrypoint.__call__
    replace(entrypoint, "__call__", lambda self, func: switched_entrypoint(decorate(self, func)))
    switch_tasks(replace)
    for name in ("stream", "astream"):  # every other way to run goes through these
        replace(Pregel, name, _refuse)
    switch_savers(replace)
    replace(langgraph.types.interrupt, "__code__", _interrupt.__code__)
    replace(langgraph.types.interrupt, "__kwdefaults__", _interrupt.__kwdefaults__)
    replace(langgraph.runtime.get_runtime, "__code__", _get_runtime.__code__)
    replace(langgraph.config.get_store, "__code__", _get_store.__code__)
    replace(langgraph.config.get_stream_writer, "__code__", _get_stream_writer.__code__)
    replace(langgraph.graph.message.push_message, "__code__", _push_message.__code__)


def _refuse(graph: Any, /, *args: Any, **options: Any) -> Never:
    raise NotSupportedError(
        f"The graph {graph.name!r} would run on LangGraph's engine, which is switched off. Build "
        "it with StateGraph or @entrypoint, not with Pregel(...), and after install()."
    )


def _interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """It runs among the globals of LangGraph's module."""
    from bsp_async.compat._pauses import interrupt

    return interrupt(value, response_schema)


def _get_runtime(context_schema: Any = None) -> Any:
    from bsp_async.compat._node_config import current_runtime

    return current_runtime()


def _get_store() -> Any:
    from bsp_async.compat._node_config import current_runtime

    return current_runtime().store


def _get_stream_writer() -> Any:
    from bsp_async.compat._node_config import current_runtime

    return current_runtime().stream_writer


def _push_message(message: Any, *, state_key: str | None = "messages") -> Any:
    from bsp_async.compat._streams import push_message

    return push_message(message, state_key)
