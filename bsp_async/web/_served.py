"""A run as the router keeps it: its events as ready frames, and how it ended."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from time import monotonic
from typing import Any
from weakref import ref

from pydantic import ValidationError

from .._engine.run import RunState, digest
from .._features.streaming.buffer import Chunk
from .._features.streaming.subscription import StreamFormat, Subscription
from .._runner.background import BackgroundRun
from .._runner.replay import Replay
from .._types.control import Interrupt
from ._exposure import Exposure, questions
from ._json import encode
from ._problems import Problem, from_validation, log
from ._sse import chunk_frame, frame, framed, with_id

_BYTES_PER_RUN = 4 << 20
_KEEP_SECONDS = 300
_KEEP_RUNS = 1000
_KEEP_BYTES = 64 << 20
_STOPPED_BY_STORE = "The run could not use its store, and has stopped. The server's log says why."


class RunValues:
    """A run's current values. Its frames outlive it, and must not keep it alive."""

    run: ref[RunState] | None = None

    def get(self) -> dict[str, Any]:
        run = self.run and self.run()
        return run.values if run else {}


class StateSubscription(Subscription):
    """For serializers that may look at fields other than those in a chunk."""

    def __init__(self, frames: Frames, format: StreamFormat, state: RunValues) -> None:
        super().__init__(frames, format)
        self._state = state

    async def send(self, run: RunState, *chunk: Any, **details: Any) -> None:
        self._state.run = ref(run.root)
        await super().send(run, *chunk, **details)


class Frames(Replay):
    """Filters and encodes each chunk once, as it is written, for all its readers."""

    def __init__(self, most: int, exposure: Exposure, subgraphs: bool, state: RunValues) -> None:
        super().__init__(most, partial(_frame, exposure, subgraphs, state))
        self.size = 0

    def _keep(self, chunk: bytes) -> None:
        kept = self._kept
        kept.append(chunk)
        self.size += len(chunk)
        while len(kept) > self._most or (self.size > _BYTES_PER_RUN and len(kept) > 1):
            self.size -= len(kept.popleft())


def _frame(exposure: Exposure, subgraphs: bool, state: RunValues, chunk: Chunk) -> bytes:
    def show() -> Any:
        shown = exposure.chunk(chunk.mode, chunk.data, state.get(), is_nested=bool(chunk.ns))
        return {"ns": chunk.ns, "data": shown} if subgraphs else shown

    return chunk_frame(chunk.mode, show)


def end_id(checkpoint_id: str | None, status: str | None, asked: Iterable[Interrupt]) -> str:
    """The id of a stream's last event. Any replica can tell from it if the thread has moved on."""
    ids = sorted(question.id for question in asked) if status == "interrupted" else []
    return f"end:{checkpoint_id or ''}:{digest(f'{status}{ids}', 4)}"


class Served:
    """It lets go of the run, and so of its state and context, when that ends."""

    first_checkpoint: str | None = None
    end_id = ""
    ended_at = 0.0
    problem: Problem | None = None
    answer = b""  # the JSON of `{thread_id, status, values, interrupts}`

    def __init__(self, run: BackgroundRun, frames: Frames | None, *, is_kept: bool) -> None:
        self.run: BackgroundRun | None = run
        self.id = run.id
        self.entry_id: str | None = getattr(run.driver.options.queued, "id", None)
        self.frames = frames
        self.thread_id = run.driver.run.thread_id
        self.is_kept = is_kept  # whether the thread outlives the run

    @property
    def size(self) -> int:
        return len(self.answer) + (self.frames.size if self.frames else 0)

    def end(self, exposure: Exposure) -> None:
        run, self.run = self.run, None
        assert run is not None and run.ending is not None
        status, error, interrupts = run.ending
        self.ended_at = monotonic()
        if not run.has_started:
            return
        if self.frames is not None:
            self.end_id = end_id(run.last_checkpoint, status, interrupts)
        if self.thread_id is not None and status in ("interrupted", "sleeping", "stopped"):
            self.is_kept = True
        if status == "interrupted" and isinstance(error, ValidationError):
            self.problem = from_validation(error, "resume")
        elif status == "stopped" and run.is_in_trouble:
            self.problem = Problem("internal_error", _STOPPED_BY_STORE)
            self.problem.body["thread_id"] = self.thread_id  # for the client to follow, not repeat
        elif status == "failed":
            self.problem = Problem("run_failed")
        elif status == "stopped" and self.thread_id is None:
            self.problem = Problem("shutting_down")
        else:
            try:
                self.answer = encode(
                    {
                        "thread_id": self.thread_id if self.is_kept else None,
                        "status": status,
                        "values": exposure.of_run(run.driver.run),
                        "interrupts": questions(interrupts),
                    }
                )
            except Exception:
                log.exception("%s ended with an output that has no JSON form.", run.label)
                self.problem = Problem("internal_error")

    def last_frame(self) -> bytes:
        if self.problem is not None:
            return with_id(self.end_id, frame("error", self.problem.body))
        return with_id(self.end_id, framed("end", self.answer))


Key = tuple[str | None, str]  # the owner too: another may take the id once a thread is deleted


class Recent:
    """Each thread's newest run on this replica. Ended ones are kept a while, within bounds."""

    def __init__(self) -> None:
        self._live: dict[Key, Served] = {}
        self._ended: dict[Key, Served] = {}  # oldest first
        self._size = 0

    def get(self, key: Key) -> Served | None:
        self._trim()
        return self._live.get(key) or self._ended.get(key)

    def began(self, key: Key, served: Served) -> None:
        self.forget(key)
        self._live[key] = served

    def ended(self, key: Key, served: Served) -> None:
        if self._live.get(key) is served:
            del self._live[key]
            if served.is_kept:
                self._ended[key] = served
                self._size += served.size
                self._trim()

    def forget(self, key: Key) -> None:
        if (served := self._ended.pop(key, None)) is not None:
            self._size -= served.size

    def _trim(self) -> None:
        oldest = monotonic() - _KEEP_SECONDS
        while self._ended:
            key, served = next(iter(self._ended.items()))
            is_over = len(self._ended) > _KEEP_RUNS or self._size > _KEEP_BYTES
            if served.ended_at > oldest and not is_over:
                return
            self.forget(key)
