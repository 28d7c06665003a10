"""Copies of checkpoints, made on their bytes, so that no graph or class of the user's is needed."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.chain import Chain, open_row, refill, replay
from ..checkpoint._codec.codec import Codec, pack_plain, unpack_plain
from ..checkpoint._rows import CheckpointRow, RecordRow
from . import format as fmt
from .session import Row

_PAGE = 32


def body_of(row: CheckpointRow) -> dict[str, Any]:
    """With the user's values in it still encoded."""
    body: dict[str, Any] = unpack_plain(open_row(row).body)
    return body


async def newest_row(saver: BaseCheckpointSaver, thread_id: str, ns: str) -> CheckpointRow | None:
    return next(iter(await saver.list_checkpoints(thread_id, ns, limit=1)), None)


async def rows_before(
    saver: BaseCheckpointSaver, thread_id: str, ns: str, before: str | None = None
) -> AsyncIterator[CheckpointRow]:
    """Newest first."""
    while page := await saver.list_checkpoints(thread_id, ns, before=before, limit=_PAGE):
        for row in page:
            yield row
        before = page[-1].id


async def row_at(
    saver: BaseCheckpointSaver, thread_id: str, ns: str, checkpoint_id: str
) -> CheckpointRow | None:
    stored = await saver.load(thread_id, ns, checkpoint_id)
    return None if stored is None else stored.chain[-1]


def copy_of(
    rows: Sequence[CheckpointRow],
    ns: str,
    newest_id: str | None,
    body: dict[str, Any],
    records: Mapping[str, bytes],
) -> list[Row]:
    """A fork in `ns` with the state that `rows` lead to, and then its records."""
    chain = Chain(Codec(), ns)
    if newest_id is not None:
        chain.follow(newest_id)
    body = {key: value for key, value in body.items() if key != fmt.FOLLOWS_TRAIL}
    row = chain.add({}, {}, pack_plain(body | {"source": "fork"}), settles=False)
    if rows:
        state = replay(rows, [open_row(link) for link in rows]).snapshot()
        parent_id = rows[-1].id if rows[-1].ns == ns else None
        row = refill(row._replace(parent_id=parent_id), open_row(row)._replace(edits=state))
    return [row, *(RecordRow(ns, row.id, key, data) for key, data in records.items())]
