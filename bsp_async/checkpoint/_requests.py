"""What the SQLite and Postgres savers ask of their stores. Text is as `_sql_text.py` gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

# The answers to a `Write`.
LOST, WRITTEN, SIGNALLED, ENTRY_GONE, RELEASED = range(5)
# The bits of the answer to a `Renew`.
IS_CANCELLED, HAS_SIGNALS = 1, 2


class Claim(NamedTuple):
    """Answer: `[granted, the thread's row before or None, the time, has_signals, is_current]`.

    `has_signals` is None if the thread is not in the schedule. `is_current` says that `known` is
    the root's newest checkpoint, and has no records.
    """

    thread: str
    token: str
    graph: str | None
    seconds: float
    thread_id: str
    owner: str | None
    holder: str
    replacing: str | None
    known: str | None  # a row's id, and then its checksum in lower-case hex


class Renew(NamedTuple):
    """Answer: its bits, or `None` if the lease is lost."""

    thread: str
    token: str
    seconds: float


class Release(NamedTuple):
    """With no `status`, the time and the graph stay, and `restored` is stored if there is one."""

    thread: str
    token: str
    graph: str | None
    status: str | None
    restored: str | None


class Cancel(NamedTuple):
    """Answer: whether the token is still stored."""

    thread: str
    token: str


class Write(NamedTuple):
    """Delete `settled` and `erased` records, then upsert, and obey the orders.

    With `is_last`, also release the thread unless a signal waits.
    """

    thread: str
    token: str
    graph: str | None
    status: str
    settled: list[tuple[str, str]]  # ns_key, checkpoint_id
    erased: list[tuple[str, str, str]]  # ns_key, checkpoint_id, record_key
    checkpoints: list[tuple[Any, ...]]  # ns_key, id, ns, parent_id, base_id, data
    records: list[tuple[Any, ...]]  # ns_key, checkpoint_id, record_key, name, data
    orders: list[tuple[Any, ...]]  # see `Order`
    is_last: bool


class Replace(NamedTuple):
    """Answer: whether the token is still stored."""

    thread: str
    token: str
    checkpoints: list[tuple[Any, ...]]


class Add(NamedTuple):
    """Answer: `[a verdict, a new room_until or None]`.

    Postgres has to count the backlog, which takes as long as that is. But each entry takes a
    number, so one count tells up to which number there must be room. Past `room_until` the verdict
    is None, and nothing was done. With 0 it counts.
    """

    thread: str
    id: str
    thread_id: str
    graph: str
    graph_key: str
    owner: str | None
    kind: str
    key: str | None
    delay: float
    most: int
    room_until: int
    payload: list[tuple[bytes]]


class Take(NamedTuple):
    """Answer: the threads."""

    thread: str  # none's: it only places the request among the others
    graph: str
    limit: int
    seconds: float
    skip: list[str]


class End(NamedTuple):
    """Answer: whether the entry was queued."""

    thread: str
    id: str
    state: str
    reason: str | None


class Expire(NamedTuple):
    """Answer: whether the thread was removed."""

    thread: str
    token: str


class Load(NamedTuple):
    """Answer: rows of `(id, parent_id, base_id, data)`; a record is `(name, None, None, data)`."""

    thread: str
    ns_key: str
    id: str | None
    since: str = ""  # rows before this id are left out, but for the checkpoint itself


class Query(NamedTuple):
    """Answer: the rows. Parameters are `$1`, `$2` and so on.

    `{now}` is the store's clock, and `{schema}` goes before the name of a table.
    """

    sql: str
    parameters: Sequence[Any]


Change = Claim | Release | Cancel | Write | Replace | Add | Take | End | Expire


def weight(request: object) -> int:
    """How many bytes of data the request carries."""
    parts = [getattr(request, name, ()) for name in ("checkpoints", "records", "payload")]
    return sum([len(row[-1]) for rows in parts for row in rows])
