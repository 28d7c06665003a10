"""Walks a namespace's checkpoints, and rebuilds the state of only those that are wanted."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from .._rows import CheckpointRow, RowSource
from .chain import Checkpoint, Content, Packed, decode, open_row, read_body, replay
from .codec import Codec

_FIRST_PAGE, _LARGEST_PAGE = 16, 256


async def history(
    saver: RowSource, codec: Codec, thread_id: str, ns: str, **options: Any
) -> AsyncIterator[Checkpoint]:
    """`packed_history`, decoded."""
    async with aclosing(packed_history(saver, codec, thread_id, ns, **options)) as found:
        async for packed in found:
            yield decode(codec, packed)


async def packed_history(
    saver: RowSource,
    codec: Codec,
    thread_id: str,
    ns: str,
    *,
    before: str | None = None,
    where: Callable[[dict[str, Any]], bool] | None = None,
    expected: int | None = None,
) -> AsyncGenerator[Packed, None]:
    """Those of every branch whose body passes `where`, newest first. Each chain is loaded once.

    `expected` is how many the caller means to take.
    """
    rows: list[CheckpointRow] = []
    contents: list[Content] = []
    size = min(expected or _FIRST_PAGE, _FIRST_PAGE)
    while True:
        page = await saver.list_checkpoints(thread_id, ns, before=before, limit=size)
        for row in page:
            if where is not None and not where(read_body(codec, row)):
                continue
            while rows and rows[-1].id > row.id:
                del rows[-1], contents[-1]
            if not rows or rows[-1].id != row.id:
                stored = await saver.load(thread_id, ns, row.id)
                if stored is None:
                    continue  # pruned since the page was read
                rows, contents = list(stored.chain), [open_row(link) for link in stored.chain]
            yield Packed(row, contents[-1], replay(rows, contents))
        if len(page) < size:
            return
        before, size = page[-1].id, min(2 * size, _LARGEST_PAGE)
