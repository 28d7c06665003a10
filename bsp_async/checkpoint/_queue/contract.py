"""What a built-in store keeps beside its threads: queued runs, signals and timers.

- A run or a signal is an `Entry`. It is "queued" until a write of its thread's holder says
  otherwise with an `Order`. That is one transaction, so an entry takes effect exactly once.
- A run that has "started" stays so through pauses and crashes. It ends as its thread next does:
  at that release, or else at the next claim.
- A thread with a timer or an open entry has a row in the *schedule*, which says when a worker
  should look at it. Whatever changes the thread's status or entries works that row out anew, with
  the thread locked. So a worker asks one index, and work that has to wait costs it nothing.
- `take` only keeps other workers away for a moment. The lease decides who runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from ..._types.errors import CheckpointError
from .._rows import ThreadRow

# A "run" has a new input, and waits behind a pause. An "answer" goes on with the thread's work.
Kind = Literal["run", "answer", "signal"]
State = Literal["queued", "started", "done", "failed", "cancelled"]

PAUSED = ("interrupted", "sleeping")
ENDED = ("done", "failed", "cancelled")
HOLD_SECONDS = 2  # for which a thread that was taken is offered to no other worker
SPENT_SIGNAL_SECONDS = 24 * 3600  # a repeat of its request must find it until then


class Entry(NamedTuple):
    id: str
    kind: Kind
    state: State
    created_at: float
    due_at: float
    checkpoint_id: str | None  # that a run ended with
    reason: str | None  # why it failed


class Payload(NamedTuple):
    settings: bytes
    data: bytes  # the input or the patch, until a checkpoint has it


class NewEntry(NamedTuple):
    id: str
    thread_id: str
    graph: str
    owner: str | None
    kind: Kind
    key: str | None
    delay: float
    payload: Payload


class Direct(NamedTuple):
    """A run that was never queued. Its first write makes its entry, so that its key is taken."""

    id: str
    graph: str
    kind: Kind
    key: str


class Due(NamedTuple):
    """A thread that was taken: for its next run, or else for its timer."""

    thread: ThreadRow
    entry: Entry | None
    payload: Payload  # for a timer, the settings of the run that has started, if one has


class Order(NamedTuple):
    """Goes with a write.

    start      the entry has started. Unless it was still queued, the whole write is refused.
    enter      add `value` as started. If its key is taken, the whole write is refused.
    supersede  a new input has taken the place of the runs that started under other leases
    wake       the timer is now `value`. Any status but a paused one clears it too.
    explain    `value` is the reason for the runs that have started
    done       the signal is in the state
    failed     the entry is set aside, with `value` as its reason
    """

    verb: Literal["start", "enter", "supersede", "wake", "explain", "done", "failed"]
    id: str | None = None
    value: str | float | Direct | None = None


class EntryGone(CheckpointError):
    """The run was cancelled, or started elsewhere, since it was taken. Or its key is taken."""


# "foreign": the thread is another graph's or another owner's.
Verdict = Literal["added", "repeated", "full", "foreign"]


class Queue(Protocol):
    async def add(self, entry: NewEntry, most: int) -> Verdict:
        """Creates the thread as "queued" if need be. An id or a key is added only once.

        `most` bounds the graph's queued runs, or for a signal the thread's queued signals.
        """

    async def take(self, graph: str, limit: int, skip: Sequence[str]) -> list[Due]:
        """Threads that are due, the longest due first, but for the ids in `skip`."""

    async def end(self, thread_id: str, id: str, state: State, reason: str | None) -> bool:
        """End an entry that is still queued, and say whether it was."""

    async def find(
        self, graph: str, *, id: str | None = None, key: str | None = None
    ) -> tuple[Entry, ThreadRow] | None:
        """An entry and its thread, in one consistent read."""

    async def entries(
        self, thread_id: str, kinds: Sequence[Kind], states: Sequence[State]
    ) -> list[tuple[Entry, Payload]]:
        """In order of arrival."""

    async def finished(
        self, graph: str, *, idle: tuple[float, float], keep: int, after: str, limit: int
    ) -> list[ThreadRow]:
        """Done or cancelled threads with no queued entry, past the id `after` and in order of id.

        They were last written between those numbers of seconds ago, and unless `keep` is 0 their
        root has more checkpoints than that.
        """

    async def expire(self, thread_id: str, token: str) -> bool:
        """Remove a thread that has this token and no queued entry, and say whether it had."""
