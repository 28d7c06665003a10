"""What a run or a thread shows, from our classes and shapes to LangGraph's."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from langgraph import types
from langgraph.checkpoint.base import EXCLUDED_METADATA_KEYS

from .._engine.execute.call import Call
from .._features.streaming.buffer import Chunk
from .._features.streaming.subscription import StreamFormat
from .._graph.definition import Definition
from .._graph.history import Thread
from .._graph.stream import AsyncStream
from .._types.control import INTERRUPT, Overwrite
from ._callers import called_by
from ._errors import make_theirs, raising_theirs
from ._pauses import their_interrupts


def their_snapshot(snapshot: Any, root: Definition) -> types.StateSnapshot:
    """It lists Sends first, and then nodes as they were added."""
    graph = Thread(root, snapshot.config).graph if snapshot.tasks[1:] else None
    places = {name: place for place, name in enumerate(graph.program.nodes if graph else ())}
    tasks = sorted(
        (_their_task(task, root) for task in snapshot.tasks),
        key=lambda task: -1 if task.path[0] == "__pregel_push" else places.get(task.name, 0),
    )
    return types.StateSnapshot(
        *snapshot._replace(
            next=tuple(task.name for task in _unfinished(tasks, snapshot.next)),
            metadata=snapshot.metadata and _as_saved(_their_metadata(snapshot.metadata)),
            tasks=tuple(tasks),
            interrupts=tuple(question for task in tasks for question in task.interrupts),
        )[: len(types.StateSnapshot._fields)]
    )


def _their_task(task: Any, root: Definition) -> types.PregelTask:
    state = their_snapshot(task.state, root) if isinstance(task.state, tuple) else task.state
    asked, result = their_interrupts(task.interrupts), _their_patch(task.result)
    return types.PregelTask(*task._replace(interrupts=asked, state=state, result=result))


def _unfinished(tasks: list[Any], names: tuple[str, ...]) -> list[Any]:
    return (
        tasks
        if len(names) == len(tasks)
        else [t for t in tasks if t.result is None and t.name in names]
    )


def _their_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in EXCLUDED_METADATA_KEYS}


def _as_saved(metadata: dict[str, Any]) -> dict[str, Any]:
    """Of a caller's metadata, LangGraph's savers keep only text and numbers."""
    return {k: v for k, v in metadata.items() if k == "parents" or isinstance(v, str | int | float)}


def _their_patch(patch: Any) -> Any:
    if type(patch) is not dict:
        return patch
    return {k: types.Overwrite(v.value) if type(v) is Overwrite else v for k, v in patch.items()}


class TheirFormat(StreamFormat):
    """`mapper` makes the instance that a version 2 `values` chunk holds."""

    nested_modes = frozenset[str]()
    mapper: Any = None

    def shape(self, chunk: Chunk) -> Any:
        mode, data, details = chunk.mode, chunk.data, None
        if mode == "updates":
            # An entrypoint and its tasks give values, of which an empty dict is one.
            shown = _their_patch if self.keys is None and not chunk.ns else _their_update
            data = {
                key: their_interrupts(value) if key == INTERRUPT else shown(value)
                for key, value in data.items()
            }
        elif mode == "values":
            details = {"interrupts": their_interrupts((chunk.details or {}).get("interrupts", ()))}
            if type(data) is dict and INTERRUPT in data:
                data = {**data, INTERRUPT: their_interrupts(data[INTERRUPT])}
            elif self.is_v2 and self.mapper is not None and not chunk.ns:
                data = self.mapper(data)
        elif mode == "messages":
            data = data[0], {"ls_integration": "langgraph", **data[1]}
        elif mode in ("tasks", "checkpoints"):
            data = self._payload(data, chunk)
        elif mode == "debug":
            data = {**data, "payload": self._payload(data["payload"], chunk)}
        return super().shape(Chunk(mode, data, chunk.ns, details))

    def _payload(self, given: dict[str, Any], chunk: Chunk) -> dict[str, Any]:
        """Of a task or a checkpoint."""
        make_theirs(given.get("error"))
        shown = dict(given)
        if "result" in shown:
            shown["result"] = _their_patch(shown["result"])
        if metadata := _their_metadata(shown.pop("metadata", {})):
            shown["metadata"] = metadata
        if "next" in shown and self.is_v2 and self.mapper is not None and not chunk.ns:
            with suppress(Exception):  # the input is not in it yet
                shown["values"] = shown["values"] and self.mapper(shown["values"])
        return shown


def _their_update(patch: Any) -> Any:
    if type(patch) is list:
        return [_their_patch(one) for one in patch]
    return None if type(patch) is dict and not patch else _their_patch(patch)


class TheirStream(AsyncStream):
    caller: Call | None = None  # if only the config names it

    async def __anext__(self) -> Any:
        with called_by(self.caller), raising_theirs():
            return await super().__anext__()
