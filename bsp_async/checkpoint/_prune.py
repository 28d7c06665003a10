"""Chooses the rows that outlive a prune. It works on bytes, and needs no class of the user's."""

from __future__ import annotations

from bsp_async.checkpoint._base import BaseCheckpointSaver
from bsp_async.checkpoint._chain import open_row, refill, replay
from bsp_async.checkpoint._lease import Lease, lost
from bsp_async.checkpoint._rows import CheckpointRow


async def survivors(saver: BaseCheckpointSaver, lease: Lease, keep: int) -> list[CheckpointRow]:
    """The newest `keep` rows of each namespace that is still needed, able to stand alone."""
    thread_id = lease.thread_id
    root = await saver.list_checkpoints(thread_id, "", limit=keep)
    done = lease.previous is not None and lease.previous.status == "done"
    kept = await _cut_loose(saver, lease, root)
    for ns in await saver.list_namespaces(thread_id):
        if not ns:
            continue
        rows = await saver.list_checkpoints(thread_id, ns, limit=keep)
        # A namespace with a task's id in it serves that one task. Once the thread is done, only
        # history refers to it, so it goes when it is older than the history that stays.
        if done and root and ":" in ns and (keep == 1 or rows[0].id < root[-1].id):
            continue
        kept += await _cut_loose(saver, lease, rows)
    return kept


async def _cut_loose(
    saver: BaseCheckpointSaver, lease: Lease, newest_first: list[CheckpointRow]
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
