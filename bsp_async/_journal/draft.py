"""Rows that are not written yet, read as if they were. So several edits can be one write."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, cast

from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._rows import CheckpointRow, Stored
from .session import Row, ThreadSession


class Draft:
    """Stands in for the saver of one thread. Of its own checkpoints it loads the newest."""

    def __init__(self, session: ThreadSession) -> None:
        self.rows: list[Row] = []
        self._saver = session.saver
        self._loaded: dict[tuple[str, str | None], Stored] = {}
        self._newest: dict[str, Stored] = {}  # of the namespaces that have a drafted checkpoint
        self.session = copy.copy(session)  # for a `Writer` to read through
        self.session.saver = cast(BaseCheckpointSaver, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._saver, name)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.rows.append(row)
            if isinstance(row, CheckpointRow):
                earlier = [] if row.base_id == row.id else self._loaded[row.ns, row.parent_id].chain
                self._newest[row.ns] = Stored([*earlier, row], {})
            elif (newest := self._newest.get(row.ns)) and newest.chain[-1].id == row.checkpoint_id:
                if row.data is None:
                    newest.records.pop(row.key, None)
                else:
                    newest.records[row.key] = row.data

    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        stored = None if checkpoint_id else self._newest.get(ns)
        stored = stored or await self._saver.load(thread_id, ns, checkpoint_id)
        if stored is not None:
            self._loaded[ns, stored.chain[-1].id] = stored
        return stored
