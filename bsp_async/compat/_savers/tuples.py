"""Checkpoints as LangGraph's savers show them.

A thread is ours once we hold a checkpoint of it. Until then it is answered from LangGraph's data.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Overwrite, Send

from ..._journal.read import Saved, read
from ..._journal.snapshots import metadata_of, snapshot, with_trail
from ..._journal.trail import read_trail
from ..._types.control import PregelTask
from ..._types.topology import START
from ...checkpoint import BaseCheckpointSaver
from ...checkpoint._codec.chain import read_body
from .._pauses import their_interrupts
from .kinds import kind_of
from .stores import ours_for
from .theirs import acall
from .values import AnyClassCodec

_PAGE = 256
_FORMAT = 4  # of LangGraph's checkpoints
_UUID_EPOCH = (datetime(1970, 1, 1, tzinfo=UTC) - datetime(1582, 10, 15, tzinfo=UTC)) // timedelta(
    microseconds=1
)


class Address(NamedTuple):
    thread_id: str
    ns: str
    checkpoint_id: str | None


async def get_tuple(saver: Any, config: Any) -> CheckpointTuple | None:
    ours, where = ours_for(saver), config["configurable"]
    thread_id, checkpoint_id = str(where["thread_id"]), where.get("checkpoint_id") or None
    found = await load(ours, Address(thread_id, where.get("checkpoint_ns") or "", checkpoint_id))
    # An id that LangGraph gave out still names its checkpoint after the thread has moved.
    if found is None and (checkpoint_id or not await ours.list_namespaces(thread_id)):
        found = await acall(saver, "get_tuple", config)
    return found


async def listing(
    saver: Any, config: Any, filter: Any, before: Any, limit: int | None
) -> list[Address | CheckpointTuple]:
    """In the saver's own order. Ours are left for `load`, since a caller may want only a few."""
    ours, where = ours_for(saver), config["configurable"] if config else {}
    if config:
        threads = [str(where["thread_id"])]
    else:
        oldest_first = sorted(await ours.alist_threads(), key=lambda thread: thread.created_at)
        threads = [thread.thread_id for thread in oldest_first]
    spaces = {thread: names for thread in threads if (names := await ours.list_namespaces(thread))}
    until = before and before["configurable"].get("checkpoint_id")
    found: list[Any] = []
    if not (config and spaces):
        cut = {"configurable": {"checkpoint_id": as_their_id(until)}} if until else None
        found += await _theirs(saver, config, spaces, limit, filter=filter, before=cut)
    for thread, names in spaces.items():
        for ns in names:
            if where.get("checkpoint_ns") in (None, ns):
                place = Address(thread, ns, where.get("checkpoint_id") or None)
                found += await _matching(ours, place, filter, until and as_our_id(until), limit)
    if kind_of(saver) != "memory":  # which goes thread by thread
        found.sort(key=_age, reverse=True)
    return found[:limit]


async def _theirs(
    saver: Any, config: Any, moved: Mapping[str, Any], limit: int | None, **options: Any
) -> list[CheckpointTuple]:
    size = limit
    while True:
        page = await acall(saver, "list", config, limit=size, **options)
        kept = [item for item in page if str(item.config["configurable"]["thread_id"]) not in moved]
        if not (size and limit) or len(page) < size or len(kept) >= limit:
            return kept
        size *= 4


async def _matching(
    ours: BaseCheckpointSaver, place: Address, filter: Any, until: str | None, limit: int | None
) -> list[Address]:
    codec, found = AnyClassCodec(ours.types), list[Address]()
    size = _PAGE if filter or place.checkpoint_id else min(limit or _PAGE, _PAGE)
    while limit is None or len(found) < limit:
        rows = await ours.list_checkpoints(place.thread_id, place.ns, before=until, limit=size)
        for row in rows:
            metadata = metadata_of(read_body(codec, row)) if filter else {}
            fits = all(metadata.get(key) == value for key, value in (filter or {}).items())
            if fits and place.checkpoint_id in (None, row.id):
                found.append(place._replace(checkpoint_id=row.id))
        if len(rows) < size:
            break
        until = rows[-1].id
    return found


# Both kinds of id start with the time, so a page of a listing can follow one of the other kind.


def as_our_id(checkpoint_id: str) -> str:
    if checkpoint_id.count("-") != 4:
        return checkpoint_id
    digits = UUID(checkpoint_id).hex
    return f"{max(int(digits[:12] + digits[13:16], 16) // 10 - _UUID_EPOCH, 0):014x}"


def as_their_id(checkpoint_id: str) -> str:
    if "-" in checkpoint_id:
        return checkpoint_id
    ticks = f"{(int(checkpoint_id[:14], 16) + _UUID_EPOCH) * 10:015x}"
    return str(UUID(f"{ticks[:12]}6{ticks[12:]}".ljust(32, "0")))


def _age(item: Any) -> str:
    return as_our_id(
        item.checkpoint["id"] if type(item) is not Address else str(item.checkpoint_id)
    )


async def load(
    ours: BaseCheckpointSaver, item: Address | CheckpointTuple
) -> CheckpointTuple | None:
    if not isinstance(item, Address):
        return item
    if (stored := await ours.load(*item)) is None:
        return None
    codec = AnyClassCodec(ours.types)
    saved, _ = read(codec, stored)
    shown: Any = snapshot(None, saved, None, item.thread_id, None)
    if trail := read_trail(codec, stored.records):  # LangGraph too keeps an answered question
        shown = with_trail(shown, saved, trail)
    values = saved.values | _planned(saved)
    checkpoint: Any = {
        "v": _FORMAT,
        "id": saved.id,
        "ts": shown.created_at,
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, saved.id),  # we count no versions
        "versions_seen": {},
        "updated_channels": None,
    }
    writes = [
        (task.id, channel, value)
        for key, task in zip(saved.tasks, shown.tasks, strict=True)
        for channel, value in _writes(task, saved.results.get(key))
    ]
    return CheckpointTuple(shown.config, checkpoint, shown.metadata, shown.parent_config, writes)


def _planned(saved: Saved) -> dict[str, Any]:
    """LangGraph keeps the next step's tasks among the values."""
    channels: dict[str, Any] = {}
    for node, *details in saved.tasks.values():
        if len(details) > 1:
            channels.setdefault("__pregel_tasks", []).append(Send(node, details[0]))
        elif node == START and saved.checkpoint.ns:  # a subgraph is handed values, not writes
            channels[START] = {name: value for name, value, *_ in details[0]}
        elif node == START:
            channels[START] = dict(_patch(details[0]))
        else:
            channels[f"branch:to:{node}"] = None
    return channels


def _patch(rows: list[list[Any]]) -> list[tuple[str, Any]]:
    return [(name, Overwrite(value) if replaces else value) for name, value, *replaces in rows]


def _writes(task: PregelTask, result: dict[str, Any] | None) -> list[tuple[str, Any]]:
    writes: list[tuple[str, Any]] = []
    if task.error is not None:
        writes.append(("__error__", task.error))
    if task.interrupts:
        writes.append(("__interrupt__", list(their_interrupts(task.interrupts))))
    if result is not None:
        writes += _patch(result["writes"] or []) or [("__no_writes__", None)]
    return writes
