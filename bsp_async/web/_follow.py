"""The events that a client is sent, from a run's buffer or else from saved checkpoints.

An event's id says where to go on from:

    <run id>:<number>          a chunk in this replica's buffer
    checkpoint:<id>            a saved checkpoint, which any replica can find
    end:<id>:<digest>          the end of a stream, and how the thread stood
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from .._runner import ReplayGapError
from .._types.control import StateSnapshot
from ._exposure import Exposure
from ._problems import Problem, log
from ._served import Served, end_id
from ._sse import frame, with_id
from ._threads import Thread

_POLL_SECONDS = 0.2
_PAGE = 50
_GAPS = {
    "buffer_exceeded": "Some events have left the server's buffer.",
    "not_on_this_replica": "This replica does not have the run's events.",
}


@dataclass(frozen=True, slots=True)
class Follower:
    exposure: Exposure
    recovers: bool  # whether a stopped thread will go on by itself
    is_closing: Callable[[], bool]

    async def attach(
        self, thread: Thread, find: Callable[[], Served | None], last_id: str
    ) -> AsyncIterator[bytes] | None:
        """The events after `last_id`. None if the client has had the last, and no more are due."""
        kind, _, place = last_id.partition(":")
        await thread.info()
        if (served := find()) and served.frames and kind == served.id:
            is_known = place.isdecimal() and len(place) < 20 and int(place) <= served.frames.last_id
            if is_known:
                return self.live(served, thread, int(place))
        if kind == "checkpoint":
            return self._saved(thread, place)
        state = await thread.state()
        now = _end_id(state)
        if last_id == now and not self._goes_on(state.status):
            return None
        seen = place.partition(":")[0] if kind == "end" else None
        served = find()
        if served is not None and (served.run is not None or served.end_id == now):
            is_next = seen and seen == served.first_checkpoint and served.end_id != last_id
            if is_next or not last_id:
                return self.live(served, thread)
        return self._saved(thread, seen, "not_on_this_replica")

    async def live(
        self, served: Served, thread: Thread | None, after: int = 0
    ) -> AsyncIterator[bytes]:
        assert served.frames is not None
        while True:
            try:
                async for batch in served.frames.batches(after):
                    yield b"".join([with_id(f"{served.id}:{n}", event) for n, event in batch])
                break
            except ReplayGapError as gap:
                after = gap.lost_until
            if thread is None or not served.is_kept:  # no checkpoints, so skip to what is left
                yield _gap("buffer_exceeded")
                continue
            async for event in self._saved(thread, None, "buffer_exceeded"):
                yield event
            return
        yield served.last_frame()

    def _goes_on(self, status: str | None) -> bool:
        return status == "running" or (status == "stopped" and self.recovers)

    async def _saved(
        self, thread: Thread, seen: str | None, gap: str | None = None
    ) -> AsyncIterator[bytes]:
        """Each checkpoint after `seen`, or from the newest on, until the thread comes to rest."""
        if gap is not None:
            yield _gap(gap)
        written_at = None
        try:
            while not self.is_closing():  # else end with no `end`, and the client reconnects
                info = await thread.info()
                state = None if self._goes_on(info.status) else await thread.state()
                # Every write sets the time, so a quiet thread costs one look at its row.
                if state is not None or info.updated_at != written_at:
                    written_at = info.updated_at
                    for seen in await _unseen(thread, seen):  # noqa: B020
                        shown = self.exposure.snapshot(await thread.at(seen))
                        yield with_id(f"checkpoint:{seen}", frame("checkpoint", shown))
                if state is not None and not self._goes_on(state.status):
                    yield self._last_frame(thread, state)
                    return
                await asyncio.sleep(_POLL_SECONDS)
        except Problem as problem:
            yield frame("error", problem.body)
        except Exception:
            log.exception("Thread %r could not be followed.", thread.id)
            yield frame("error", Problem("internal_error").body)

    def _last_frame(self, thread: Thread, state: StateSnapshot) -> bytes:
        if state.status == "failed":
            return with_id(_end_id(state), frame("error", Problem("run_failed").body))
        shown = self.exposure.snapshot(state)
        answer = {"thread_id": thread.id, "status": state.status}
        answer |= {"values": shown["values"], "interrupts": shown["interrupts"]}
        return with_id(_end_id(state), frame("end", answer))


async def _unseen(thread: Thread, seen: str | None) -> list[str]:
    """Oldest first. Ids sort in order of writing."""
    found = await thread.checkpoint_ids(1)
    if not seen:
        return found
    page = found
    while page and page[-1] > seen:
        page = await thread.checkpoint_ids(min(len(found), _PAGE), before=page[-1])
        found += page
    return [checkpoint_id for checkpoint_id in reversed(found) if checkpoint_id > seen]


def _end_id(state: StateSnapshot) -> str:
    return end_id(state.config["configurable"].get("checkpoint_id"), state.status, state.interrupts)


def _gap(reason: str) -> bytes:
    return frame("gap", {"reason": reason, "message": _GAPS[reason]})
