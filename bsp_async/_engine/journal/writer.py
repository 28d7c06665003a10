"""Writes one namespace's checkpoints and records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import is_
from typing import Any

from ..._control import MISSING
from ..._errors import InvalidArgumentError, SerializationError
from ...checkpoint import RecordRow
from ...checkpoint._chain import Appended, Chain, Change, Merged
from ..program import Plan
from ..run import Outcome, Run, Step, WriteBuffer
from . import records as r
from .saved import Saved, load
from .store import Row, Store, codec_for

_SCALARS = (str, int, float, bool)
_ADDRESS = ("thread_id", "checkpoint_id", "checkpoint_ns")


class Writer:
    def __init__(self, run: Run, store: Store, ns: str) -> None:
        self.run = run
        self.store = store
        self.ns = ns
        self.codec = codec_for(run.program, store.saver)
        self.chain = Chain(self.codec, ns)
        self.changes: dict[str, Change] = {}  # since the last checkpoint
        self.metadata = _metadata(run.config)
        self.parents: dict[str, str | None] = {}
        self.is_head = True
        self._wrote = 0

    async def load(self, checkpoint_id: str | None) -> Saved | None:
        """Read a checkpoint, and go on from it."""
        saver, thread_id = self.store.saver, self.store.thread_id
        loaded = await load(saver, self.codec, thread_id, self.ns, checkpoint_id)
        if loaded is None:
            if checkpoint_id is not None:
                raise InvalidArgumentError(
                    f"Thread {thread_id!r} has no checkpoint {checkpoint_id!r}. Take a config from "
                    "get_state_history(), or leave checkpoint_id out to use the newest."
                )
            return None
        saved, self.chain = loaded
        if checkpoint_id is not None:
            [newest] = await saver.list_checkpoints(thread_id, self.ns, limit=1)
            self.is_head = newest.id == saved.id
            self.chain.follow(newest.id)
        self.changes = dict.fromkeys(saved.edit["values"])
        self.parents = self.parents or saved.body.get("parents", {})
        self._wrote = len(saved.wrote)
        self.run.checkpoint_id = saved.id
        return saved

    def known_values(self, saved: Saved) -> dict[str, Any]:
        """A field that the graph no longer has is left in the store, and out of the run."""
        names = self.run.program.channels.names
        return {name: value for name, value in saved.values.items() if name in names}

    def note(self, step: Step, buffer: WriteBuffer, values: Mapping[str, Any]) -> None:
        """Remember what a barrier changed, so that only that is encoded."""
        channels, old, changes = self.run.program.channels, step.values, self.changes
        for name, writes in buffer.writes.items():
            reducer, before = channels.fields[name].reducer, old.get(name, MISSING)
            if name in changes or reducer is None or not reducer.is_bulk(before, writes):
                changes[name] = None
            elif type(before) is list:
                after = values[name]
                is_intact = channels.validator is None or all(map(is_, before, after))
                grown = len(after) - len(before)
                changes[name] = Appended(grown) if is_intact and grown >= 0 else None
            elif type(before) is dict and channels.validator is None:
                changes[name] = Merged({key for write in writes for key in write})
            else:
                changes[name] = None
        if channels.validator is not None:  # a model's validators may set any field
            for name, value in values.items():
                if value is not old.get(name, MISSING):
                    changes.setdefault(name, None)

    def checkpoint(
        self,
        source: str,
        number: int,
        lap: int,
        values: dict[str, Any],
        plan: Plan,
        *,
        ran: Sequence[str] = (),
        jumps: Iterable[str] = (),
        settles: bool = True,
    ) -> Row:
        body = {"source": source, "step": number, "run": self.run.id, "lap": lap, "ran": list(ran)}
        r.pack_plan(plan, body)
        if jumps:
            body["goto"] = list(jumps)
        if self.metadata:
            body["metadata"] = self.metadata
        if self.parents:
            body["parents"] = self.parents
        if (wrote := self.run.wrote) is not None:
            values = {**values, r.WROTE: wrote}
            self.changes.setdefault(r.WROTE, Appended(len(wrote) - self._wrote))
        row = self.chain.add(values, self.changes, body, settles=settles)
        self.changes, self._wrote = {}, len(wrote or ())
        self.run.checkpoint_id = row.id
        return row

    def encode(self, value: Any, what: str) -> bytes | None:
        return None if value is MISSING else self.codec.encode(value, what)

    def encode_result(self, outcome: Outcome) -> bytes:
        node = outcome.task.node
        try:
            return self.codec.encode(r.pack_outcome(outcome), "a Send")
        except SerializationError:
            for name, value, *_ in r.pack_writes(outcome.writes):  # to name the field
                self.codec.encode(value, f"field {name!r}, written by {node.name!r}")
            raise

    def row(self, key: str, data: bytes | None) -> Row:
        assert self.chain.head_id is not None
        return RecordRow(self.ns, self.chain.head_id, key, data)


def _metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's metadata and scalar configurable keys, for finding a checkpoint later."""
    configurable = {
        key: value
        for key, value in config.get("configurable", {}).items()
        # By convention a key that starts with two underscores holds a secret.
        if type(value) in _SCALARS and key not in _ADDRESS and not str(key).startswith("__")
    }
    return {**config.get("metadata", {}), **configurable}
