"""Makes one namespace's rows: its checkpoints, and the records that go with them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import proxy

from .._engine.outcome import Outcome
from .._engine.preview import settle_records
from .._engine.program import Task
from .._engine.run import RunState
from .._features.gate import gate_of
from .._features.subgraphs.children import MovedNamespaces
from .._features.subgraphs.parent_writes import ParentWrites
from .._state.isolation import shallow_copy, without
from .._types.control import MISSING, Overwrite
from .._types.errors import InvalidArgumentError, SerializationError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.chain import Appended, Chain, Change, pack_content
from ..checkpoint._internals import heads_of, load_newest
from ..checkpoint._rows import RecordRow
from . import format as fmt
from .body import Part, check_payloads, join, outline_of, part_of
from .deploy import layout_of
from .loading import load, refuse_newer
from .metadata import recorded_metadata
from .read import UPGRADED, Saved, check_address
from .renames import moved_namespaces
from .session import Row, ThreadSession, codec_for
from .stamps import Stamp
from .versions import NewerVersion

Records = dict[str, bytes | None]  # encoded, by key. None erases one.

_WHAT = {
    fmt.ANSWER: "the resume value",
    fmt.RESULT: "the update",
    fmt.VALUE: "field {!r}",
    fmt.ADDED: "a Send in the input's goto",
    fmt.ADDED + ":": "a Send in the input's goto",
}


class Writer:
    parent_writes: ParentWrites | None = None  # of a subgraph that is a node, saved as a field

    def __init__(self, run: RunState, session: ThreadSession, ns: str) -> None:
        self.run = run
        self.session = session
        self.ns = ns
        self.gate = gate_of(run.caller)
        self.codec = codec_for(run.program, session.saver)
        self.layout = layout_of(run.program, self.codec)
        self.untracked = self.layout.untracked
        self.chain = Chain(self.codec, ns)
        self.chain.new_stamp = self.layout.first_stamp
        self.changes: dict[str, Change] = {}  # since the last checkpoint
        self.is_head = True  # False while it stands on an older checkpoint
        self.parent_id: str | None = None  # of the checkpoint that it stands on
        self.labels: dict[str, Any] = {}  # the part of the body that is the same in every one
        if metadata := recorded_metadata(self.codec, run.config):
            self.labels["metadata"] = metadata
        self._labels: Part | None = None
        self._refitted: Records = {}  # the loaded records as they now read, until they are written
        self._lacked: dict[str, Any] = {}  # what records hold of fields that this graph lacks
        self._parent_rows = 0  # how many of them the last checkpoint has

    async def load(self, checkpoint_id: str | None) -> Saved | None:
        """Read a checkpoint, and go on from it."""
        saver, thread_id = self.session.saver, self.session.thread_id
        check_address("checkpoint_id", checkpoint_id)
        try:
            if checkpoint_id is None and self._keeps_head:
                lease = None if self.ns else self.session.lease
                stored, known = await load_newest(saver, thread_id, self.ns, lease)
            else:
                stored, known = await saver.load(thread_id, self.ns, checkpoint_id), None
        except Exception as error:
            if self.ns:  # or it would count as a failure of the node that called the subgraph
                self.session.fail(error)
            raise
        if stored is None:
            if checkpoint_id is not None:
                raise InvalidArgumentError(
                    f"Thread {thread_id!r} has no checkpoint {checkpoint_id!r}. Take a config from "
                    "get_state_history(), or leave checkpoint_id out to use the newest."
                )
            return None
        program = self.run.program
        try:
            saved, self.chain = load(program, self.codec, thread_id, stored, known)
        except NewerVersion as error:
            if self.ns:  # the thread is left stopped, for a newer replica to recover
                self.session.fail(error)
            raise
        if checkpoint_id is not None:
            [newest] = await saver.list_checkpoints(thread_id, self.ns, limit=1)
            self.is_head = newest.id == saved.id
            self.chain.follow(newest.id)
            if not self.is_head:  # a branch would take the thread back to this version
                with suppress(SerializationError):  # this is the way past a damaged one
                    refuse_newer(program, thread_id, await saver.load(thread_id, self.ns))
        if not self.ns:
            await self._find_moved(saved)
        self.changes = dict.fromkeys(saved.edited)
        # A field that this graph lacks keeps its bytes, for a version that has it.
        lacked = saved.values.keys() - program.channels.names
        self._lacked = {name: saved.edited[name] for name in lacked & saved.edited.keys()}
        if saved.replaced is not None:
            self._lacked = {name: saved.values[name] for name in lacked}
            self.changes |= dict.fromkeys([*saved.replaced, *saved.values])
        elif saved.is_refitted:
            names = [*self.chain.field_names, *saved.values]
            self.changes |= dict.fromkeys(name for name in names if name not in lacked)
        self.chain.new_stamp = saved.stamp
        for label in saved.body.keys() & ("parents", "caller", fmt.SUBTASK, fmt.LASTING):
            self.labels.setdefault(label, saved.body[label])
        self._parent_rows = len(saved.parent_writes or ())
        self.parent_id = saved.checkpoint.parent_id
        return saved

    @property
    def _keeps_head(self) -> bool:
        """Not of a subgraph that serves one task, nor of an edit's draft."""
        return ":" not in self.ns and isinstance(self.session.saver, BaseCheckpointSaver)

    def finish(self) -> None:
        """It makes no more checkpoints, so the thread's next run may go on from its chain."""
        if self._keeps_head:
            heads_of(self.session.saver).keep(self.session.thread_id, self.chain.head)
        self.run = proxy(self.run)  # in a cycle, the state would be in use until a collection

    async def _find_moved(self, saved: Saved) -> None:
        stamp = Stamp.read(saved.stamp or saved.checkpoint.stamp)
        moved, session = stamp.moved, self.session
        if saved.stamp is not None:  # another graph wrote it, whose nodes may have had other names
            moved = await moved_namespaces(
                self.run.program, session.saver, session.thread_id, stamp
            )
            saved.stamp = stamp._replace(moved=moved).stored()
        if moved:
            self.run.family.shared(MovedNamespaces).update(moved)

    def _as_upgraded(self, saved: Saved) -> bytes:
        values, body = saved.checkpoint.values, saved.checkpoint.body
        if self.untracked is not None:
            values, body = without(values, self.untracked.names), self.untracked.outline(body)
        return pack_content(self.codec, values, body, saved.stamp)

    def restore(self, saved: Saved, *, with_plan: bool = True) -> None:
        """Put the run where the checkpoint left it."""
        run, body = self.run, saved.body
        run.id, run.number, run.step_index = body["run"], body["step"], body["lap"]
        run.values = saved.known_values(run.program, for_input=not run.step_index)
        if self.untracked is not None:
            run.values |= self._given_again()
        if with_plan:
            if saved.is_refitted:
                self.layout.refit_payloads(saved)
                self._refitted = self.encode(self.layout.restamped(saved))
                if saved.is_upgraded:
                    self._refitted[UPGRADED] = self._as_upgraded(saved)
            if self.untracked is not None:
                self.untracked.fill_payloads(saved)
            run.plan = fmt.unpack_plan(body, run.program)
        if self.parent_writes is not None:
            rows = saved.parent_writes or []
            self.parent_writes.rows = self.untracked.writes(rows) if self.untracked else rows

    def _given_again(self) -> dict[str, Any]:
        """Of its new input, a subgraph that goes on takes only what could not be saved."""
        run = self.run
        writes = run.plan.tasks[0].arg if run.caller is not None and run.plan.tasks else ()
        return {
            name: shallow_copy(value.value if type(value) is Overwrite else value)
            for name, value in writes or ()
            if name in run.program.channels.untracked
        }

    def checkpoint(self, source: str, outline: Part) -> Row:
        """Of the run as it stands."""
        run = self.run
        return self.checkpoint_at(source, run.number, run.step_index, run.values, outline)

    def checkpoint_at(
        self, source: str, number: int, step_index: int, values: dict[str, Any], outline: Part
    ) -> Row:
        """The next row, which must then be written. If this raises, no row has been made."""
        run = self.run
        if self._labels is None or self.gate is not None:  # adoption corrects an early one's
            self._labels = part_of(self.codec, self.labels, "the config's metadata")
        # As stored, "step" counts over the whole thread, and "lap" from this run's input.
        head = self.chain.pack_small(
            {"source": source, "step": number, "run": run.id, "lap": step_index}
        )
        if self.parent_writes is not None:
            rows = self.parent_writes.rows
            if self.untracked is not None:
                rows = self.untracked.writes(rows)
            if run.program.channels.ephemeral:  # its row goes when it expires
                self.changes[fmt.PARENT_WRITES] = None
            values = {**values, fmt.PARENT_WRITES: rows}
            self.changes.setdefault(fmt.PARENT_WRITES, Appended(len(rows) - self._parent_rows))
            self._parent_rows = len(rows)
        if self._lacked:
            values = self._lacked | values
        if self.untracked is not None:
            values = without(values, self.untracked.names)
        body = join(head, self._labels, outline)
        # To settle is to delete the parent's records. Another branch's unfinished step keeps them.
        row = self.chain.add(values, self.changes, body, settles=self.is_head)
        self.changes, self._refitted, self._lacked, self.is_head = {}, {}, {}, True
        self.parent_id = row.parent_id
        return row

    def checkpoint_now(self, source: str, cause: fmt.Cause) -> Row:
        """One that no barrier led to, and that counts as a step itself."""
        self.run.number += 1
        return self.checkpoint(source, outline_of(self.codec, self.run.plan, cause))

    def result(self, outcome: Outcome, snapshot: dict[str, Any]) -> Records:
        """A finished task's record, and any field that it edited deep inside and handed back."""
        settle_records(self.run.program.channels, snapshot, outcome)
        record = fmt.pack_outcome(outcome)
        if self.untracked is not None:
            record = self.untracked.result(record)
        try:
            data = self.codec.encode(record, "a task's result")
        except SerializationError:
            for name, value, *_ in record["writes"] or ():
                self.codec.pack(value, f"field {name!r}, written by {outcome.task.node.name!r}")
            check_payloads(self.codec, record.get("next", ()))
            raise
        records: Records = {fmt.RESULT + outcome.task.key: data}
        for name in outcome.handed_back:
            if name in snapshot and not self.chain.holds(name, snapshot[name]):
                records |= self.encode({fmt.VALUE + name: snapshot[name]})
        return records

    def payload(self, task: Task) -> bytes:
        """A `Send`'s, as it would be saved."""
        name = task.node.name
        kept = without(task.arg, self.untracked.in_payload(name)) if self.untracked else task.arg
        return self.codec.pack(kept, f"the payload of a Send to {name!r}")

    def encode(self, records: Mapping[str, Any]) -> Records:
        """MISSING erases a record."""
        encoded: Records = {}
        if self.untracked is not None:
            records = self.untracked.records(records)
        for key, value in records.items():
            kind, colon, name = key.partition(":")
            what = _WHAT.get(kind + colon, "a record").format(name)
            encoded[key] = None if value is MISSING else self.codec.encode(value, what)
        return encoded

    def rows(self, records: Records) -> list[Row]:
        """Rows that must then be written. All under one checkpoint have one stamp."""
        head_id = self.chain.head_id or ""
        if self._refitted:
            records, self._refitted = self._refitted | records, {}
        return [RecordRow(self.ns, head_id, key, data) for key, data in records.items()]
