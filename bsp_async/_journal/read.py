"""A checkpoint as loaded, with what is known of the unfinished step that follows it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._engine.barrier import paused_values
from .._engine.outcome import Outcome
from .._engine.program import Program, Task
from .._types.control import Interrupt, questions_in
from .._types.errors import ArgumentTypeError, SerializationError
from ..checkpoint._codec.chain import Chain, Checkpoint, Packed, decode, open_chain
from ..checkpoint._codec.codec import Codec, pack_plain, unpack_plain, unseal
from ..checkpoint._rows import Stored
from . import format as fmt

UPGRADED = fmt.SCHEMA + ":upgraded"  # the record that stands in for its checkpoint. See `upgraded`.


class Saved:
    """Reading this needs no plan, so a thread stays readable after its nodes have changed."""

    is_refitted = False  # whether a class or a schema has changed since, so that its bytes are old
    stamp: Any = None  # for the next checkpoint, if it needs another than this one's
    records_stamp: Any = None  # the same for the records, if they are written again
    erased: Collection[str] = ()  # the keys of records that were renamed then
    is_upgraded = False  # whether it was upgraded in this very load
    replaced: Collection[str] | None = None  # the fields in its row, if it is an upgraded one

    def __init__(self, checkpoint: Checkpoint, records: dict[str, Any]) -> None:
        self.id = checkpoint.id
        self.checkpoint = checkpoint
        self.records = records
        self.edited = self.under(fmt.VALUE)
        self.values = {**checkpoint.values, **self.edited}
        self.parent_writes: list[list[Any]] | None = self.values.pop(fmt.PARENT_WRITES, None)
        body, added = checkpoint.body, records.get(fmt.ADDED, [])
        self.body = {**body, "tasks": body["tasks"] + added}
        if held := records.get(fmt.ADDED_HELD, []):
            self.body["held"] = body.get("held", []) + held
        goto = [*body.get("goto", ()), *map(fmt.key_of, added + held)]
        self.cause = fmt.Cause(body["ran"], goto, body.get("routed", {}), body.get("as_node"))
        self.tasks: dict[str, fmt.TaskRow] = {fmt.key_of(row): row for row in self.body["tasks"]}
        self.results = self.under(fmt.RESULT)
        self.answers = self.under(fmt.ANSWER)
        self.pauses = {
            key: fmt.unpack_interrupts(rows)
            for key, rows in self.under(fmt.PAUSE).items()
            if key in self.tasks and key not in self.results
        }

    def under(self, prefix: str) -> dict[str, Any]:
        cut = len(prefix)
        return {key[cut:]: value for key, value in self.records.items() if key.startswith(prefix)}

    def unanswered(self, key: str) -> tuple[Interrupt, ...]:
        return questions_in(
            item for item in self.pauses.get(key, ()) if item.id not in self.answers
        )

    @property
    def open_questions(self) -> list[Interrupt]:
        return [item for key in self.tasks for item in self.unanswered(key)]

    def known_values(self, program: Program, *, for_input: bool) -> dict[str, Any]:
        """A field added since gets its default. One that is gone stays in the store, unseen."""
        names = program.channels.names
        values = {name: value for name, value in self.values.items() if name in names}
        return program.channels.with_defaults(values, for_input=for_input)

    def finished(self, program: Program) -> list[Outcome]:
        """The finished tasks' writes, in plan order. Their nodes need not exist any more."""
        return [
            fmt.unpack_patch(
                self.results[key], Task(program.node(row[0]) or program.start), program
            )
            for key, row in self.tasks.items()
            if key in self.results
        ]

    def with_finished(self, program: Program, values: dict[str, Any]) -> dict[str, Any]:
        """`values` with the finished tasks merged in."""
        if not self.results:
            return values
        return paused_values(program.channels, values, self.finished(program))


def check_address(key: str, value: Any) -> str | None:
    if not isinstance(value, str | None):
        raise ArgumentTypeError(
            f"{key} must be text, not {type(value).__name__}. Take it from a snapshot's config."
        )
    return value


def read(codec: Codec, stored: Stored) -> tuple[Saved, Chain]:
    """As it was saved, for those who have no graph. The others use `loading`."""
    packed, chain = open_chain(codec, stored.chain)
    return decoded(codec, as_upgraded(packed, stored.records), stored.records), chain


def as_upgraded(packed: Packed, records: Mapping[str, bytes]) -> Packed:
    return packed.with_content(records[UPGRADED]) if UPGRADED in records else packed


def decoded(codec: Codec, packed: Packed, records: Mapping[str, bytes]) -> Saved:
    last_refit = codec.classes.last_refit
    checkpoint = decode(codec, packed)
    saved = Saved(
        checkpoint,
        {key: decode_record(codec, key, data) for key, data in records.items() if key != UPGRADED},
    )
    saved.is_refitted = codec.classes.last_refit is not last_refit
    return saved


def decode_record(codec: Codec, key: str, data: bytes) -> Any:
    try:
        return codec.decode(data)
    except SerializationError as error:
        kind, colon, name = key.partition(":")
        what = f"field {name!r}" if kind + colon == fmt.VALUE else f"the record {key!r}"
        if kind + colon == fmt.RESULT:
            for field, value, *_ in unpack_plain(unseal(data))["writes"] or ():
                try:
                    codec.unpack(pack_plain(value))
                except SerializationError:
                    what = f"field {field!r}, written by {name.partition(':')[0]!r}"
                    break
        raise SerializationError(f"Cannot load {what}. {error}") from error.__cause__
