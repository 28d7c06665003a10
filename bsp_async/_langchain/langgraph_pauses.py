"""Hears of a pause in a LangGraph graph that a node has called. Loaded only once LangGraph is.

`_features/mixed_engines.py` has the rules.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from traceback import walk_stack
from typing import Any

from langgraph.callbacks import GraphCallbackHandler

from .._features.mixed_engines import PausedGraphs, is_in_their_engine
from .._features.node_call import NodeCall
from .._types.runtime import CURRENT


class _Pauses(GraphCallbackHandler):
    run_inline = True  # in the node's context, and on the stack of its call
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True
    ignore_llm = ignore_chat_model = True

    def on_interrupt(self, event: Any) -> None:
        if (found := _unkept_run(event)) is not None:
            paused, saver, name = found
            paused.names[id(saver)] = name

    def on_resume(self, event: Any) -> None:
        if (found := _unkept_run(event)) is not None:
            paused, saver, _ = found
            paused.names.pop(id(saver), None)


PAUSES = _Pauses()


def _unkept_run(event: Any) -> tuple[PausedGraphs, Any, str] | None:
    """The node's list, and the graph's saver and name. None if it has a thread of its own."""
    call = CURRENT.get()
    if event.checkpoint_ns or not isinstance(call, NodeCall):  # a subgraph's pause rises
        return None
    graph, config = _streaming_graph()
    saver = getattr(graph, "checkpointer", None)
    thread_id = _thread_in(config) or _thread_in(getattr(graph, "config", None))
    if not isinstance(saver, bool | None) and thread_id not in (None, _thread_in(call.config)):
        return None
    paused = call.dependent(PausedGraphs, partial(PausedGraphs, call.attempt.task.node.label))
    return paused, saver, getattr(graph, "name", "LangGraph")


def _streaming_graph() -> tuple[Any, Any]:
    """The arguments of the `stream(self, input, config)` that tells of the event.

    The event names neither graph nor thread, and a run's metadata keeps its caller's thread_id.
    """
    for frame, _ in walk_stack(None):
        is_stream = frame.f_code.co_name in ("stream", "astream")
        if is_stream and is_in_their_engine(frame):
            return frame.f_locals.get("self"), frame.f_locals.get("config")
    return None, None


def _thread_in(config: Mapping[str, Any] | None) -> str | None:
    config = config or {}
    found = (config.get("configurable") or {}).get("thread_id", config.get("thread_id"))
    return None if found is None else str(found)
