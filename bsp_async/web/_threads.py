"""Saved threads, as one caller may see and touch them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import anyio

from .._aio.scope import to_completion
from .._graph import history
from .._graph.definition import Definition
from .._graph.editing import withdraw
from .._journal import format as fmt
from .._journal.read import Saved
from .._runner.background import BackgroundRun
from .._runner.cancel import cancel_thread
from .._types.control import StateSnapshot
from .._types.errors import ThreadBusyError
from ..checkpoint import ThreadInfo
from ..checkpoint._internals import queue_of
from ..checkpoint._queue.contract import PAUSED, Entry, Kind, State
from ._problems import Problem

CANCEL_SECONDS = 5

_CANCEL_IT_FIRST = "A run holds the thread. Cancel it first."


def config_of(thread_id: str, **more: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread_id, **more}}


def error_class_in(entry: Entry) -> str | None:
    """The rest of its reason is the error's text, which may quote the state."""
    return entry.reason.partition(":")[0] if entry.reason else None


class Thread:
    """`owner` is None only where the router has no `owner=`: any caller then sees any thread."""

    def __init__(self, graph: Definition, thread_id: str, owner: str | None) -> None:
        if (saver := graph.saver) is None:
            raise Problem("no_threads")
        self._graph, self._saver = graph, saver
        self.id, self.owner = thread_id, owner
        self.key = owner, thread_id

    def check(self, info: ThreadInfo | None) -> ThreadInfo:
        """Another owner's or another graph's thread looks like one that does not exist."""
        if info is None or info.graph != self._graph.name or self.owner not in (None, info.owner):
            raise Problem("thread_not_found")
        return info

    async def info(self) -> ThreadInfo:
        return self.check(await self._saver.get_thread(self.id))

    async def check_if_exists(self) -> ThreadInfo | None:
        info = await self._saver.get_thread(self.id)
        return info and self.check(info)

    async def _confirm(self, before: ThreadInfo) -> None:
        """What was just read could be another's, if the id changed hands meanwhile."""
        if (await self.info()).created_at != before.created_at:
            raise Problem("thread_not_found")

    def _saved(self, **place: str) -> history.Thread:
        return history.Thread(self._graph, config_of(self.id, **place))

    async def state(self) -> StateSnapshot:
        info = await self.info()
        snapshot = await self._saved().state()
        await self._confirm(info)
        return snapshot if snapshot.status else snapshot._replace(status=info.status)

    async def newest(self, info: ThreadInfo) -> Saved | None:
        saved = await self._saved().saved()
        await self._confirm(info)
        return saved

    async def entries(self, kinds: Sequence[Kind], states: Sequence[State]) -> list[Entry]:
        info, queue = await self.info(), queue_of(self._saver)
        found = await queue.entries(self.id, kinds, states) if queue else []
        await self._confirm(info)
        return [entry for entry, _ in found]

    async def details(self, state: StateSnapshot) -> dict[str, Any]:
        """What there is to say only of a thread with that status."""
        if state.status == "sleeping":
            return {"wakes_at": (state.metadata or {}).get("wakes_at")}
        if state.status != "failed":
            return {}
        if (saved := await self.newest(await self.info())) is not None:
            return {"reason": saved.records.get(fmt.FAILURE)}
        refused = await self.entries(["run"], ["failed"])
        return {"reason": error_class_in(refused[-1]) if refused else None}

    async def history(self, before: str | None, limit: int) -> list[StateSnapshot]:
        info = await self.info()
        until = None if before is None else config_of(self.id, checkpoint_id=before)
        found = self._saved().history(None, until, limit)
        page = [snapshot async for snapshot in found]
        await self._confirm(info)
        # To a client, `interrupts` are questions to answer, and only the newest can have those.
        return [
            snapshot._replace(interrupts=()) if before or place else snapshot
            for place, snapshot in enumerate(page)
        ]

    async def checkpoint_ids(self, limit: int, before: str | None = None) -> list[str]:
        """Newest first. Nothing is decoded."""
        rows = await self._saver.list_checkpoints(self.id, before=before, limit=limit)
        return [row.id for row in rows]

    async def at(self, checkpoint_id: str) -> StateSnapshot:
        info = await self.info()
        snapshot = await self._saved(checkpoint_id=checkpoint_id).state()
        if snapshot.interrupts and await self.checkpoint_ids(1) != [checkpoint_id]:
            snapshot = snapshot._replace(interrupts=())
        await self._confirm(info)
        return snapshot

    async def delete(self) -> None:
        # First, so that a stranger neither learns that it is busy nor makes it so.
        await self.info()
        await to_completion(self._delete())

    async def _delete(self) -> None:
        try:
            lease = await self._saver.acquire(self.id)
        except ThreadBusyError:
            raise Problem("thread_busy", _CANCEL_IT_FIRST) from None
        try:
            self.check(lease.previous)
            await self._saver.replace_checkpoints(lease, ())
        finally:
            await self._saver.release(lease, None)

    async def withdraw(self) -> None:
        def admit(now: ThreadInfo | None) -> None:
            if self.check(now).status not in (*PAUSED, "cancelled"):
                raise Problem("nothing_to_withdraw")

        info = await self.info()
        if info.status == "cancelled" and not (await self.state()).next:  # as for a repeat
            return
        try:
            if info.status == "running":
                raise ThreadBusyError
            admit(info)
            await to_completion(withdraw(self._saved(), admit))
        except ThreadBusyError:
            raise Problem("thread_busy", _CANCEL_IT_FIRST) from None

    async def cancel(self, local: BackgroundRun | None) -> str:
        """Stop the thread's run wherever it is. The status is "running" if that takes a while.

        One on this replica is stopped with no word from the store, which may be out of reach.
        """
        if local is not None and local.cancel():
            with anyio.move_on_after(CANCEL_SECONDS):
                await local.wait()
            if local.ending is None:
                return "running"
            if not local.is_in_trouble:  # or else another replica may have the thread by now
                return local.ending.status
        return await cancel_thread(self._saver, self.info, CANCEL_SECONDS)
