"""A node that uses parts of LangGraph's engine fails wherever work would be lost or repeated.

- LangGraph's `interrupt`, `get_store` and the like look for a run of its own, and there is none.
- A LangGraph graph in a node is a run apart, so its pause comes back as an ordinary result. That
  is an error once the node ends, unless the node has resumed the graph or has itself paused.
- Our pause, on its way through a LangGraph graph, ends that graph as a crash would. The node's
  rerun would repeat what the graph had finished.
- A LangGraph graph has no parent here, so its `Command.PARENT` reaches nobody.

Nothing here imports LangGraph. `_langchain/langgraph_pauses.py` hears of its pauses.
"""

from __future__ import annotations

from collections.abc import Iterable
from traceback import walk_tb
from types import FrameType

from .._types.control import ControlFlow, ParentCommand
from .._types.errors import MixedEnginesError

_THE_SWITCH = (
    "To run LangGraph's code unchanged on this engine, start the program with "
    "`python -m bsp_async.compat app.py`."
)
_OURS_TOO = ("interrupt", "get_stream_writer", "get_store", "get_runtime")


class _NoRunOfTheirs(MixedEnginesError, KeyError):
    """In place of the KeyError that a library catches if it can do without a run."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_in_their_engine(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("langgraph.pregel")


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in walk_tb(error.__traceback__)]


def refuse_foreign_function(label: str, frame: FrameType) -> None:
    """The frame's code has looked for something in a node's config, and has not found it."""
    if (name := frame.f_code.co_name) in _OURS_TOO and package_of(frame) == "langgraph":
        raise _NoRunOfTheirs(
            f"{label} called LangGraph's {name}(), which works only in LangGraph's own graphs. "
            f"Import {name} from bsp_async. {_THE_SWITCH}"
        )


def refuse_foreign_task(label: str, missing_key: object) -> None:
    if missing_key == "__pregel_call":
        raise _NoRunOfTheirs(
            f"{label} called a task of LangGraph's, which works only in LangGraph's own graphs. "
            f"Import task from bsp_async. {_THE_SWITCH}"
        )


def refuse_foreign_parent(name: str, configurable: Iterable[object]) -> None:
    """For a graph with a saver, whose config names a namespace."""
    if any(str(key).startswith("__pregel") for key in configurable):
        raise MixedEnginesError(
            f"Graph {name!r} has a checkpointer and was given the config of a LangGraph node, but "
            "it cannot be saved with that node's run. Compile it with no checkpointer, or call it "
            'with a config of its own: {"configurable": {"thread_id": ...}}. Or build the outer '
            "graph with bsp_async's StateGraph too."
        )


def explain_failure(label: str, error: BaseException) -> None:
    """For LangGraph's own errors, as when its functions find no config or a rebuilt one."""
    kind = type(error)
    is_handoff = (kind.__module__, kind.__name__) == ("langgraph.errors", "ParentCommand")
    if is_handoff and any(map(is_in_their_engine, _frames(error))):
        raise MixedEnginesError(
            f"{label} called a LangGraph graph that gave Command(graph=Command.PARENT), which "
            "cannot leave LangGraph's engine. Build that graph with bsp_async's StateGraph and "
            f"ToolNode, and import Command from bsp_async. {_THE_SWITCH}"
        ) from error
    if kind is KeyError and error.args:
        refuse_foreign_task(label, str(error.args[0]))
    if kind in (KeyError, RuntimeError):
        frames = _frames(error)
        for frame in () if any(map(is_in_their_engine, frames)) else frames[-2:]:
            refuse_foreign_function(label, frame)


def refuse_passage(label: str, pauses: Iterable[BaseException]) -> None:
    if any(is_in_their_engine(frame) for pause in pauses for frame in _frames(pause)):
        raise MixedEnginesError(
            f"{label} called a LangGraph graph, inside which bsp_async's interrupt() was called. "
            "That graph is not saved with this run, so on resume it would repeat the tools and "
            "nodes that it has finished. Build it with bsp_async's StateGraph and ToolNode, or "
            f"ask before or after the call. {_THE_SWITCH}"
        )


class Misuse:
    """An error that the function may have caught. It is among the call's dependents."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def cancel(self) -> None:
        pass

    async def settle(self, ending: BaseException | None) -> None:
        if isinstance(ending, Exception | ControlFlow | None):
            raise self._error


class PausedGraphs:
    """The LangGraph graphs that one call has left paused. It is among the call's dependents."""

    def __init__(self, label: str) -> None:
        self._label = label
        self.names: dict[int, str] = {}  # by the id of their savers

    def cancel(self) -> None:
        pass  # none of them is running

    async def settle(self, ending: BaseException | None) -> None:
        if self.names and isinstance(ending, Exception | ParentCommand | None):
            raise MixedEnginesError(
                f"{self._label} called the LangGraph graph {next(iter(self.names.values()))!r}, "
                "which paused. That does not pause this run, so nobody would be asked. Build that "
                "graph with bsp_async's StateGraph and ToolNode. Or give it a checkpointer and a "
                f"thread_id of its own, and resume it from the node. {_THE_SWITCH}"
            )
