"""What a run or a thread shows, from our classes and shapes to LangGraph's."""

from __future__ import annotations

from typing import Any

from langgraph import types

from .._features.streaming.buffer import Chunk
from .._features.streaming.subscription import StreamFormat
from .._graph.stream import AsyncStream
from .._types.control import INTERRUPT, Overwrite, ParentCommand, Pause
from .._types.errors import GraphError
from ._errors import as_theirs, make_theirs
from ._pauses import their_interrupts


def their_snapshot(snapshot: Any) -> types.StateSnapshot:
    tasks = tuple(
        types.PregelTask(
            *task._replace(
                interrupts=their_interrupts(task.interrupts),
                state=their_snapshot(task.state) if isinstance(task.state, tuple) else task.state,
            )
        )
        for task in snapshot.tasks
    )
    shown = snapshot._replace(tasks=tasks, interrupts=their_interrupts(snapshot.interrupts))
    return types.StateSnapshot(*shown[: len(types.StateSnapshot._fields)])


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
        elif mode in ("tasks", "debug"):
            make_theirs(data.get("payload", data).get("error"))
        return super().shape(Chunk(mode, data, chunk.ns, details))


def _their_update(patch: Any) -> Any:
    return None if type(patch) is dict and not patch else _their_patch(patch)


class TheirStream(AsyncStream):
    async def __anext__(self) -> Any:
        try:
            return await super().__anext__()
        except (GraphError, Pause, ParentCommand) as raised:
            if (theirs := as_theirs(raised)) is raised:
                raise
            raise theirs from None
