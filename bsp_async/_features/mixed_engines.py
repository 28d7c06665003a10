"""A node that uses parts of LangGraph's engine fails wherever work would be lost or repeated.

- LangGraph's `interrupt`, `get_store` and the like look for a run of its own, and there is none.
- A LangGraph graph in a node is a run apart, so its pause comes back as an ordinary result. That
  is an error once the node ends, unless the node has resumed the graph or has itself paused.
- Our pause, on its way through a LangGraph graph, ends that graph as a crash would. The node's
  rerun would repeat what the graph had finished.

Nothing here imports LangGraph. `_langchain/langgraph_pauses.py` hears of its pauses.
"""

from __future__ import annotations

from collections.abc import Iterable
from traceback import walk_tb
from types import FrameType

from .._types.errors import MixedEnginesError

THE_SWITCH = (
    "To run LangGraph's code unchanged on this engine, start the program with "
    "`python -m bsp_async.compat app.py`."
)
_OURS_TOO = ("interrupt", "get_stream_writer", "get_store", "get_runtime")


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def foreign_function(label: str, name: str) -> MixedEnginesError:
    return MixedEnginesError(
        f"{label} called LangGraph's {name}(), which works only in LangGraph's own graphs. Import "
        f"{name} from bsp_async. {THE_SWITCH}"
    )


def refuse_foreign_function(label: str, error: BaseException) -> None:
    """Those functions fail with a bare KeyError, for a private key of the config."""
    if type(error) is KeyError and error.__traceback__ is not None:
        *_, (frame, _) = walk_tb(error.__traceback__)
        if module_of(frame).startswith("langgraph.") and frame.f_code.co_name in _OURS_TOO:
            raise foreign_function(label, frame.f_code.co_name) from error


def lost_pause(label: str, graph_name: str) -> MixedEnginesError:
    return MixedEnginesError(
        f"{label} called the LangGraph graph {graph_name!r}, which paused. That does not pause "
        "this run, so nobody would be asked. Build that graph with bsp_async's StateGraph and "
        "ToolNode. Or give it a checkpointer and a thread_id of its own, and resume it from the "
        f"node. {THE_SWITCH}"
    )


def refuse_passage(label: str, pauses: Iterable[BaseException]) -> None:
    for pause in pauses:
        frames = (frame for frame, _ in walk_tb(pause.__traceback__))
        if any(module_of(frame).startswith("langgraph.pregel") for frame in frames):
            raise MixedEnginesError(
                f"{label} called a LangGraph graph, inside which bsp_async's interrupt() was "
                "called. That graph is not saved with this run, so on resume it would repeat the "
                "tools and nodes that it has finished. Build it with bsp_async's StateGraph and "
                f"ToolNode, or ask before or after the call. {THE_SWITCH}"
            )
