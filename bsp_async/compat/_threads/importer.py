"""Decides whether a thread is to be imported, and does it.

- The import is one write under the thread's lease. So of two processes only one does it, and one
  that is killed leaves nothing.
- Each use asks LangGraph's store how far the thread has got there, in one small query. Nothing
  more is done if it has no such thread, or gives the answer that it gave last time.
- If LangGraph has written since, a copy that nothing has changed is made anew. Otherwise the
  thread has two endings. Ours holds, with a warning.
- LangGraph does not store which graph wrote a thread, and several may fit it. So the copy has no
  graph's name until one writes to it. Till then each graph that it fits sees it as its own.
"""

from __future__ import annotations

import asyncio
import logging
import warnings
from time import monotonic
from typing import Any, Literal

from ..._aio.scope import to_completion
from ..._graph.definition import Definition
from ..._journal.halt import halt_rows
from ..._journal.session import Row
from ..._types.errors import CheckpointError, GraphWarning, ThreadBusyError
from ...checkpoint import BaseCheckpointSaver, ThreadInfo
from ...checkpoint._codec.chain import read_body
from ...checkpoint._codec.codec import Codec
from ...checkpoint._leases.lease import rest_as
from ...checkpoint._rows import Stored
from .._savers import as_stored_by_langgraph
from .._savers.heads import Head, heads_of
from .._savers.tuples import as_our_id
from .places import imported_id
from .rows import IMPORTED, Translation, mark_of
from .steps import RETURN, CannotCarry, apart, names_in, unswitched

Standing = Literal[
    "new",  # only LangGraph has it
    "current",  # ours has all that LangGraph has
    "stale",  # LangGraph went on after the import, and we did not
    "split",  # both went on
]

_POLL = 0.02
_REMEMBERED = 10_000
_SETTLED = "_bsp_async_settled"  # an attribute of our saver: by thread, the mark last dealt with


def split_text(thread_id: str) -> str:
    return (
        f"LangGraph has written to thread {thread_id!r} since it moved to bsp_async, where it has "
        "gone on too. What LangGraph added is not in it. Stop the processes that still run "
        "LangGraph. To take its version instead: bsp-async import-threads --thread ID --replace."
    )


class Importer:
    """From LangGraph's `graph` and `saver`, to the graph `into` and the saver `ours`."""

    def __init__(self, graph: Any, saver: Any, into: Definition, ours: BaseCheckpointSaver) -> None:
        self.graph, self.saver, self.into, self.ours = graph, saver, into, ours
        self.owner_key: str | None = None  # the entry of a thread's metadata that names its owner
        self.gives_name = False  # whether the threads are known to be this graph's

    async def on_use(self, thread_id: str) -> bool:
        """Whether LangGraph has the thread. If so we have it now, unless it is being made anew."""
        heads = await heads_of(self.saver, thread_id)
        if "" not in heads:
            return False
        settled, mark = vars(self.ours).setdefault(_SETTLED, {}), mark_of(heads)
        if settled.get(thread_id) == mark:
            row = await self.ours.read_thread(thread_id)
            if row is not None and row.status is not None:
                return True
        try:
            standing = await self.bring(thread_id, heads)
        except ThreadBusyError:
            if await self.standing(thread_id, heads) != "new":
                return True  # a run is going on from the earlier copy, and the next use will say so
            standing = await self.bring(thread_id, heads)  # the holder was importing it anew
        if standing == "split":
            logging.getLogger("bsp_async").warning(split_text(thread_id))
            warnings.warn(split_text(thread_id), GraphWarning, stacklevel=1)
        if len(settled) >= _REMEMBERED:
            settled.clear()
        settled[thread_id] = mark
        return True

    async def standing(self, thread_id: str, heads: dict[str, Head]) -> Standing:
        if (newest := await self.ours.load(thread_id)) is None:
            return "new"
        copy = await self.ours.load(thread_id, "", imported_id(heads[""].id))
        if copy and _marks(copy)[0] == mark_of(heads):
            return "current"
        if _marks(newest)[1] == mark_of(newest.records):
            return "stale"
        # The copy may have been pruned. Then only the times can tell.
        written = max(int(as_our_id(head.id), 16) for head in heads.values()) / 1e6
        thread = await self.ours.read_thread(thread_id)
        return "split" if copy or (thread and written > thread.created_at) else "current"

    async def bring(
        self, thread_id: str, heads: dict[str, Head], *, replace: bool = False
    ) -> Standing:
        """Import it if that is due, and say how it stood."""
        deadline = monotonic() + 2 * self.ours.lease_seconds  # time for a dead importer's to lapse
        while True:
            standing = await self.standing(thread_id, heads)
            if standing in ("current", "split") and not replace:
                return standing
            translation, rows = await self.translate(thread_id, heads)
            if heads != (now := await heads_of(self.saver, thread_id)):
                if "" not in now:
                    return "current"  # it has just been deleted
                if monotonic() > deadline:
                    raise ThreadBusyError(
                        f"LangGraph is still running thread {thread_id!r}. Try again later."
                    )
                heads = now
                continue
            while await self.standing(thread_id, heads) == standing:
                try:
                    work = self._write(thread_id, heads, standing, translation, rows)
                    if await to_completion(work):
                        return standing
                except ThreadBusyError:  # waiting for the lease could be waiting for a whole run
                    is_held = standing != "new" and await self.ours.list_namespaces(thread_id)
                    if is_held or monotonic() > deadline:
                        raise
                    await asyncio.sleep(_POLL)

    async def translate(
        self, thread_id: str, heads: dict[str, Head]
    ) -> tuple[Translation, list[Row]]:
        view = as_stored_by_langgraph(self.saver)
        translation = Translation(view, self.graph, self.into, thread_id, heads)
        try:
            await translation.read()
            rows = translation.rows(self.ours)
        except CannotCarry as reason:
            raise CheckpointError(
                f"Thread {thread_id!r}, which LangGraph stored, cannot be imported: {reason}. "
                "Finish its run on LangGraph, with the graph that began it, or delete the thread."
            ) from None
        except CheckpointError as error:
            raise CheckpointError(
                f"Thread {thread_id!r}, which LangGraph stored, cannot be imported. {error}"
            ) from error
        return translation, [*rows, *halt_rows(self.ours, translation.root.id, translation.status)]

    async def has_written(self, stored: Any) -> bool:
        """Whether the graph may have. Other graphs may share the saver, and a node's name."""
        nodes, channels = names_in(stored)
        if not self._has(nodes, channels):
            return False
        if nodes or not stored.pending_writes:
            return True
        # An entrypoint's first call leaves no name, but its task's id depends on one.
        reader = unswitched(self.graph, as_stored_by_langgraph(self.saver))
        shown = await apart(reader.aget_state(stored.config))
        writers = {task_id for task_id, channel, _ in stored.pending_writes if channel != RETURN}
        return not writers or any(task.id in writers for task in shown.tasks)

    def _has(self, nodes: list[str], channels: list[str]) -> bool:
        return set(nodes).issubset(self.graph.nodes) and set(channels).issubset(self.graph.channels)

    async def as_seen(self, info: ThreadInfo | None) -> ThreadInfo | None:
        """An imported thread that no graph has taken yet is this one's, if it fits."""
        if info is None or info.graph is not None:
            return info
        stored = await self.ours.load(info.thread_id)
        names = _marks(stored)[2:] if stored else None
        return info._replace(graph=self.into.name) if names and self._has(*names) else info

    async def _write(
        self,
        thread_id: str,
        heads: dict[str, Head],
        standing: Standing,
        translation: Translation,
        rows: list[Row],
    ) -> bool:
        """False if the thread has changed meanwhile."""
        stored = translation.root.step.stored
        name = self.into.name if self.gives_name else None
        found = stored.metadata.get(self.owner_key)
        owner = None if found is None else str(found)
        if standing != "new":  # killed after this, it is new again
            lease = await self.ours.acquire(thread_id)
            try:
                if await self.standing(thread_id, heads) != standing:
                    return False
                await self.ours.replace_checkpoints(lease, ())
            finally:
                await self.ours.release(lease, None)
            if lease.previous:
                name, owner = name or lease.previous.graph, owner or lease.previous.owner
        lease, status = await self.ours.acquire(thread_id, graph=name, owner=owner), None
        try:
            if await self.ours.list_checkpoints(thread_id, limit=1):
                return standing != "new"  # another process has just done the rest
            rest_as(lease, translation.status)
            await self.ours.write(lease, rows)
            status = translation.status
        finally:
            await self.ours.release(lease, status)
        return True


def _marks(stored: Stored) -> list[Any]:
    marks: list[Any] = read_body(Codec(opaque=True), stored.chain[-1]).get(IMPORTED, ["", ""])
    return marks
