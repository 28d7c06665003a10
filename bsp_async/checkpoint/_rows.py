"""What passes between the engine and a saver. A saver never looks inside `data`."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Protocol

from .._types.errors import CheckpointError

ThreadStatus = Literal[
    "running", "interrupted", "failed", "cancelled", "stopped", "done", "sleeping", "queued"
]


class CheckpointRow(NamedTuple):
    """One checkpoint. Ids sort in order of writing within a thread and namespace.

    `base_id` names the full snapshot that its chain of deltas starts from. `settles` is an order
    to `write`, and is not stored: delete the parent's records in the same transaction.
    """

    ns: str
    id: str
    parent_id: str | None
    base_id: str
    data: bytes
    settles: bool = False


class RecordRow(NamedTuple):
    """A fact about the step that follows a checkpoint. Replaces its key; `None` deletes it."""

    ns: str
    checkpoint_id: str
    key: str
    data: bytes | None


class Stored(NamedTuple):
    """A checkpoint as loaded: the rows from its base up to itself, and its records by key."""

    chain: list[CheckpointRow]
    records: dict[str, bytes]

    @classmethod
    def assemble(
        cls, head: CheckpointRow, rows: Iterable[CheckpointRow], records: dict[str, bytes]
    ) -> Stored:
        """Follow the parents of `head` to its base through `rows`, which may hold others too."""
        by_id = {row.id: row for row in rows}
        chain = [head]
        while chain[-1].id != head.base_id:
            parent = by_id.pop(chain[-1].parent_id or "", None)
            if parent is None:
                raise CheckpointError(
                    f"Checkpoint {head.id!r} builds on an earlier one that is gone from the store. "
                    "Restore a backup, and remove old checkpoints only with saver.prune()."
                )
            chain.append(parent)
        chain.reverse()
        return cls(chain, records)


class RowSource(Protocol):
    """The part of a saver that history and pruning read from."""

    async def load(self, thread_id: str, ns: str, checkpoint_id: str) -> Stored | None: ...

    async def list_checkpoints(
        self, thread_id: str, ns: str, *, before: str | None = None, limit: int
    ) -> list[CheckpointRow]: ...

    async def list_namespaces(self, thread_id: str) -> list[str]: ...


class ThreadInfo(NamedTuple):
    """What a saver knows of a thread, apart from its checkpoints."""

    thread_id: str
    graph: str | None
    owner: str | None
    status: ThreadStatus
    cancel_requested: bool
    created_at: datetime
    updated_at: datetime


class ThreadRow(NamedTuple):
    """A thread as stored. Times are seconds since the epoch, by the store's clock.

    `status` says how the last run ended, and is `None` until a new thread's first write.
    `token` and `holder` are those of the lease on it, if any; `lapsed` says that its time is up.
    """

    thread_id: str
    graph: str | None
    owner: str | None
    status: ThreadStatus | None
    cancel_requested: bool
    created_at: float
    updated_at: float
    token: str | None
    holder: str | None
    lapsed: bool


def describe(row: ThreadRow, status: ThreadStatus) -> ThreadInfo:
    created = datetime.fromtimestamp(row.created_at, UTC)
    updated = datetime.fromtimestamp(row.updated_at, UTC)
    return ThreadInfo(
        row.thread_id, row.graph, row.owner, status, row.cancel_requested, created, updated
    )
