"""The events that a client is sent, from a run's buffer or else from saved checkpoints.

An event's id says where to go on from:

    <run id>:<number>          a chunk in this replica's buffer
    checkpoint:<id>            a saved checkpoint, which any replica can find
    end:<id>:<digest>          the end of a stream, and how the thread stood
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass

from starlette.responses import Response

from .._runner import ReplayGapError
from .._runner.ticket import Standing
from .._types.control import StateSnapshot
from ..checkpoint import ThreadInfo
from ..checkpoint._queue.contract import Kind
from ._problems import Problem, problem_for
from ._saved_runs import SavedRun
from ._served import Served, end_id
from ._service import Service
from ._sse import FrameResponse, frame, with_id
from ._threads import Thread

_POLL_SECONDS = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_GROWTH = 0.01, 1.0, 1.3
_SHUTDOWN_MARGIN = 6  # a stream outlasts its run's deadline, to say how the run ended
_PAGE = 50
_GAPS = {
    "buffer_exceeded": "Some events have left the server's buffer.",
    "not_on_this_replica": "This replica does not have the run's events.",
}


@dataclass(frozen=True, slots=True)
class Follower:
    service: Service
    ping: float
    send_timeout: float

    def response(
        self,
        frames: AsyncIterator[bytes] | None,
        headers: dict[str, str] | None = None,
        on_close: Callable[[], object] | None = None,
    ) -> Response:
        if frames is None:
            return Response(status_code=204)
        return FrameResponse(
            frames,
            ping=self.ping,
            send_timeout=self.send_timeout,
            grace=self.service.pool.shutdown_timeout + _SHUTDOWN_MARGIN,
            on_close=on_close,
            headers=headers,
        )

    async def attach(self, thread: Thread, last_id: str) -> AsyncIterator[bytes] | None:
        """The events after `last_id`. None if the client has had the last, and no more are due."""
        found = await self._events_after(thread, last_id)
        if isinstance(found, ThreadInfo):
            return _reporting(thread, self._once_it_moves(thread, last_id, found))
        return found

    async def _events_after(
        self, thread: Thread, last_id: str
    ) -> AsyncIterator[bytes] | ThreadInfo | None:
        """If there are none yet but some will come, the thread as it stands."""
        kind, _, place = last_id.partition(":")
        info = await thread.info()
        if (served := await self.service.newest(thread)) and served.frames and kind == served.id:
            is_known = place.isdecimal() and len(place) < 20 and int(place) <= served.frames.last_id
            if is_known:
                return self.live(served, thread, int(place))
        if kind == "checkpoint":
            return self._saved(thread, place)
        state = await thread.state()
        now = _end_id(state)
        if state.status == "queued":
            return info
        if last_id == now and not self._goes_on(state.status):
            if await _is_due(thread, state):
                return info
            has_moved = await thread.info() != info  # as when a queued run has just started
            return await self._events_after(thread, last_id) if has_moved else None
        seen = place.partition(":")[0] if kind == "end" else None
        served = await self.service.newest(thread)
        if served is not None and (served.run is not None or served.end_id == now):
            is_next = seen and seen == served.first_checkpoint and served.end_id != last_id
            if is_next or not last_id:
                return self.live(served, thread)
        return self._saved(thread, seen, "not_on_this_replica")

    async def _once_it_moves(
        self, thread: Thread, last_id: str, info: ThreadInfo
    ) -> AsyncIterator[bytes]:
        found: AsyncIterator[bytes] | ThreadInfo | None = info
        for pause in _pauses():
            if self.service.pool.is_closed:
                return
            if await thread.info() != found:
                found = await self._events_after(thread, last_id)
            if not isinstance(found, ThreadInfo):
                break
            await asyncio.sleep(pause)
        if isinstance(found, AsyncIterator):
            async for event in found:
                yield event

    def of_run(self, run: SavedRun) -> AsyncIterator[bytes]:
        """From its first event, once it has started, and none of a later run's."""
        return _reporting(run.thread, self._of_run(run))

    async def _of_run(self, run: SavedRun) -> AsyncIterator[bytes]:
        thread, exposure = run.thread, self.service.exposure
        now = await self._until(run, lambda status: status != "queued")
        served = await self.service.newest(thread)
        if served is not None and served.entry_id == run.id:
            async for event in self.live(served, thread):
                yield event
            return
        seen = None
        if now.entry.state == "started" or now.entry.checkpoint_id:
            yield _gap("not_on_this_replica")
        while self._goes_on(now.status):
            unseen = await _unseen(thread, seen)
            if (now := await run.look()).entry.state == "started":  # so they are its own
                for seen in unseen:
                    yield await self._checkpoint(thread, seen)
                if self.service.pool.is_closed:
                    return
                await asyncio.sleep(_POLL_SECONDS)
        try:
            last = frame("end", await run.response(exposure))
        except Problem as problem:
            last = frame("error", problem.body)
        is_open = now.entry.state == "started"
        ended = end_id(now.entry.checkpoint_id, now.status, ())
        yield with_id(_end_id(await thread.state()) if is_open else ended, last)

    async def until_at_rest(self, run: SavedRun) -> None:
        await self._until(run, lambda status: not self._goes_on(status))

    async def _until(self, run: SavedRun, is_wanted: Callable[[str], bool]) -> Standing:
        waits = _pauses()
        while not is_wanted((now := await run.look()).status):
            if self.service.pool.is_closed:
                raise Problem("shutting_down")
            await asyncio.sleep(next(waits))
        return now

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
        recovers = self.service.watching.is_recovering
        return status in ("running", "queued") or (status == "stopped" and recovers)

    def _saved(
        self, thread: Thread, seen: str | None, gap: str | None = None
    ) -> AsyncIterator[bytes]:
        return _reporting(thread, self._checkpoints(thread, seen, gap))

    async def _checkpoints(
        self, thread: Thread, seen: str | None, gap: str | None
    ) -> AsyncIterator[bytes]:
        """Each checkpoint after `seen`, or from the newest on, until the thread comes to rest."""
        if gap is not None:
            yield _gap(gap)
        written_at = None
        while not self.service.pool.is_closed:  # else end with no `end`, and the client reconnects
            info = await thread.info()
            state = None if self._goes_on(info.status) else await thread.state()
            # Every write sets the time, so a quiet thread costs one look at its row.
            if state is not None or info.updated_at != written_at:
                written_at = info.updated_at
                for seen in await _unseen(thread, seen):  # noqa: B020
                    yield await self._checkpoint(thread, seen)
            if state is not None and not self._goes_on(state.status):
                yield self._last_frame(thread, state)
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _checkpoint(self, thread: Thread, checkpoint_id: str) -> bytes:
        shown = self.service.exposure.snapshot(await thread.at(checkpoint_id))
        return with_id(f"checkpoint:{checkpoint_id}", frame("checkpoint", shown))

    def _last_frame(self, thread: Thread, state: StateSnapshot) -> bytes:
        if state.status == "failed":
            return with_id(_end_id(state), frame("error", Problem("run_failed").body))
        shown = self.service.exposure.snapshot(state)
        answer = {"thread_id": thread.id, "status": state.status}
        answer |= {"values": shown["values"], "interrupts": shown["interrupts"]}
        return with_id(_end_id(state), frame("end", answer))


async def _reporting(thread: Thread, events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Once a stream has begun, an error can only be its last event."""
    try:
        async for event in events:
            yield event
    except Exception as error:
        yield frame("error", problem_for(error, f"Following thread {thread.id!r}").body)


async def _is_due(thread: Thread, state: StateSnapshot) -> bool:
    """Whether a thread at rest will go on with no request."""
    if state.status == "sleeping" or any(asked.expires_at for asked in state.interrupts):
        return True
    kinds: list[Kind] = ["answer"] if state.status == "interrupted" else ["answer", "run"]
    return bool(await thread.entries(kinds, ["queued"]))


def _pauses() -> Iterator[float]:
    """Between looks at work that may be a moment away, or days."""
    pause = _SHORTEST_PAUSE
    while True:
        yield pause
        pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)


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
