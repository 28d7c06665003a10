"""A checkpoint as loaded, with what is known of the unfinished step that follows it."""

from __future__ import annotations

from typing import Any

from ..._control import Interrupt
from ...checkpoint import BaseCheckpointSaver
from ...checkpoint._chain import Chain, Checkpoint, restore
from ...checkpoint._codec import Codec
from . import records as r


class Saved:
    """Reading this needs no graph, so a thread stays readable after its nodes have changed."""

    def __init__(self, checkpoint: Checkpoint, records: dict[str, Any]) -> None:
        self.id = checkpoint.id
        self.checkpoint = checkpoint
        self.records = records
        self.edit: dict[str, Any] = records.get(r.EDIT) or {"values": {}, "tasks": []}
        self.values = {**checkpoint.values, **self.edit["values"]}
        self.has_wrote = r.WROTE in self.values
        self.wrote: list[list[Any]] = self.values.pop(r.WROTE, [])
        self.body = {**checkpoint.body, "tasks": checkpoint.body["tasks"] + self.edit["tasks"]}
        self.tasks: dict[str, r.TaskRow] = {r.key_of(row): row for row in self.body["tasks"]}
        self.results = self.under(r.RESULT)
        self.answers = self.under(r.ANSWER)
        self.pauses = {
            key: r.unpack_interrupts(rows)
            for key, rows in self.under(r.PAUSE).items()
            if key in self.tasks and key not in self.results
        }

    def under(self, prefix: str) -> dict[str, Any]:
        cut = len(prefix)
        return {key[cut:]: value for key, value in self.records.items() if key.startswith(prefix)}

    def unanswered(self, key: str) -> tuple[Interrupt, ...]:
        return tuple(item for item in self.pauses.get(key, ()) if item.id not in self.answers)

    @property
    def open_questions(self) -> list[Interrupt]:
        return [item for key in self.tasks for item in self.unanswered(key)]


async def load(
    saver: BaseCheckpointSaver, codec: Codec, thread_id: str, ns: str, checkpoint_id: str | None
) -> tuple[Saved, Chain] | None:
    stored = await saver.load(thread_id, ns, checkpoint_id)
    if stored is None:
        return None
    checkpoint, chain = restore(codec, stored.chain)
    return Saved(
        checkpoint, {key: codec.decode(data) for key, data in stored.records.items()}
    ), chain
