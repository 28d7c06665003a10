"""Chooses the rows that outlive a prune. It works on bytes, and needs no class of the user's."""

from __future__ import annotations

from ._codec.chain import open_row, read_body, refill, replay
from ._codec.codec import Codec
from ._leases.lease import Lease, lost
from ._rows import CheckpointRow, RowSource


async def survivors(saver: RowSource, lease: Lease, keep: int) -> list[CheckpointRow]:
    """The newest `keep` rows of each namespace that is still needed, able to stand alone."""
    done = lease.previous is not None and lease.previous.status == "done"
    codec = Codec(opaque=True)
    kept: list[CheckpointRow] = []
    dropped: set[str] = set()
    first_laps: dict[str, int] = {}  # of each run that has a row among those kept
    for ns in sorted(await saver.list_namespaces(lease.thread_id), key=len):  # parents first
        rows = await saver.list_checkpoints(lease.thread_id, ns, limit=keep)
        bodies = [read_body(codec, row) for row in rows]
        if ":" in ns and rows:  # it serves one task, whose id that is, and goes with its step
            if caller := bodies[0].get("caller"):
                run, lap = caller
                is_needed = run in first_laps and lap >= first_laps[run]
            else:
                is_needed = not (done and keep == 1) and ns.rpartition("|")[0] not in dropped
            if not is_needed:
                dropped.add(ns)
                continue
        for body in bodies:
            if "run" in body:
                first_laps[body["run"]] = min(body["lap"], first_laps.get(body["run"], body["lap"]))
        kept += await _cut_loose(saver, lease, rows)
    return kept


async def _cut_loose(
    saver: RowSource, lease: Lease, newest_first: list[CheckpointRow]
) -> list[CheckpointRow]:
    """The same checkpoints, with a snapshot in place of each delta whose parent is not one."""
    kept: dict[str, CheckpointRow] = {}
    for row in reversed(newest_first):
        content, parent = open_row(row), kept.get(row.parent_id or "")
        is_delta = row.base_id != row.id
        if is_delta and parent is None:
            stored = await saver.load(lease.thread_id, row.ns, row.id)
            if stored is None:
                raise lost(lease.thread_id)  # only another holder can have removed it
            image = replay(stored.chain, [open_row(link) for link in stored.chain])
            content = content._replace(edits=image.snapshot())
        base_id = parent.base_id if parent and is_delta else row.id
        moved = row._replace(parent_id=parent.id if parent else None, base_id=base_id)
        kept[row.id] = refill(moved, content)
    return list(kept.values())
