"""What each task asked and raised, which stays with its checkpoint after the step has ended.

- A `pause:` or `error:` record says what is open now, so the next one replaces it. The task's
  `trail:` record gathers them all, and nothing that continues a run acts on it.
- The next checkpoint deletes the step's records, so the trail is written again right after it.
  That checkpoint is marked, and history looks for a trail only where there may be one.
- A question is kept as bytes. So one whose class is gone stops no run and no reading of history.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .._engine.run import Step
from .._types.control import Interrupt, questions_in
from .._types.errors import SerializationError
from ..checkpoint._codec.codec import Codec
from ..checkpoint._rows import CheckpointRow, RecordRow
from . import format as fmt
from .body import Part, part_of
from .read import Saved
from .session import Row
from .write import Records, Writer

_WHAT = "an interrupt() value"

Entries = dict[str, dict[str, Any]]  # by task key: "asked", by id, and its last "error"


class Past(NamedTuple):
    """Of one task."""

    interrupts: tuple[Interrupt, ...] = ()
    error: str | None = None


class Trail:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        # By run id and step index. With durability="exit", a later step can pause before the
        # checkpoint that ends the first is made.
        self._steps: dict[tuple[str, int], Entries] = {}

    def take_up(self, saved: Saved | None) -> None:
        """Its pauses and errors count too: an update carries those over, and 0.1 kept no trail."""
        if saved is None or not saved.records:
            return
        entries = saved.under(fmt.TRAIL)
        for key, rows in saved.under(fmt.PAUSE).items():
            with suppress(SerializationError):
                self._add_questions(entries, key, fmt.unpack_interrupts(rows))
        for key, error in saved.under(fmt.ERROR).items():
            entries.setdefault(key, {})["error"] = error
        if entries:
            self._steps[saved.body["run"], saved.body["lap"]] = entries

    def note_pause(self, step: Step, key: str, asked: Iterable[Interrupt]) -> Records:
        if not (asked := questions_in(asked)):  # a sleep, or a subgraph's breakpoint
            return {}
        entries = self._steps.setdefault((step.run.id, step.index), {})
        self._add_questions(entries, key, asked)
        return self._writer.encode({fmt.TRAIL + key: entries[key]})

    def note_error(self, step: Step, key: str, error: str) -> Records:
        entries = self._steps.setdefault((step.run.id, step.index), {})
        entries.setdefault(key, {})["error"] = error
        return self._writer.encode({fmt.TRAIL + key: entries[key]})

    def _add_questions(self, entries: Entries, key: str, asked: Iterable[Interrupt]) -> None:
        for row in fmt.pack_interrupts(questions_in(asked)):
            data = self._writer.codec.encode(row, _WHAT)
            entries.setdefault(key, {}).setdefault("asked", {})[row[1]] = data

    def checkpoint(self, source: str, outline: Part) -> list[Row]:
        """Of the run as it stands."""
        run = self._writer.run
        return self.checkpoint_at(source, run.number, run.step_index, run.values, outline)

    def checkpoint_at(
        self, source: str, number: int, step_index: int, values: dict[str, Any], outline: Part
    ) -> list[Row]:
        """The next checkpoint, and the trail of the step that it ends."""
        writer = self._writer
        ended = self._steps and [s for s in self._steps if s != (writer.run.id, step_index)]
        if not ended:
            return [writer.checkpoint_at(source, number, step_index, values, outline)]
        count, mark = part_of(writer.codec, {fmt.FOLLOWS_TRAIL: True}, "a mark")
        outline = outline[0] + count, outline[1] + mark
        row = writer.checkpoint_at(source, number, step_index, values, outline)
        return self._rows(row, ended)

    def checkpoint_now(self, source: str, cause: fmt.Cause) -> list[Row]:
        """An update or a fork, which needs no mark. It starts a trail of its own."""
        return self._rows(self._writer.checkpoint_now(source, cause), list(self._steps))

    def _rows(self, row: Row, ended: list[tuple[str, int]]) -> list[Row]:
        assert isinstance(row, CheckpointRow)
        kept = {
            fmt.TRAIL + k: entry for step in ended for k, entry in self._steps.pop(step).items()
        }
        if not (row.settles and row.parent_id):
            return [row]
        records = self._writer.encode(kept).items()
        return [row, *(RecordRow(row.ns, row.parent_id, key, data) for key, data in records)]


def rules_out_trail(body: dict[str, Any]) -> bool:
    """Whether a checkpoint with this body shows that its parent has no trail."""
    return body["source"] in ("loop", "input") and fmt.FOLLOWS_TRAIL not in body


def read_trail(codec: Codec, records: Mapping[str, bytes]) -> dict[str, Past]:
    """By task key. The step of a branch that was left still has its pauses and errors too."""
    asked: dict[str, dict[str, list[Any]]] = {}
    errors: dict[str, str] = {}
    for prefix in (fmt.TRAIL, fmt.PAUSE, fmt.ERROR):
        for name, data in records.items():
            if not name.startswith(prefix):
                continue
            key, value = name.removeprefix(prefix), _decode(codec, data)
            if prefix == fmt.TRAIL:
                asked[key] = {id: _decode(codec, row) for id, row in value.get("asked", {}).items()}
                errors |= {key: value["error"]} if "error" in value else {}
            elif prefix == fmt.PAUSE:
                asked.setdefault(key, {}).update({row[1]: row for row in value})
            else:
                errors[key] = value
    return {
        key: Past(questions_in(fmt.unpack_interrupts(asked.get(key, {}).values())), errors.get(key))
        for key in (*asked, *errors)
    }


def _decode(codec: Codec, data: bytes) -> Any:
    try:
        return codec.decode(data)
    except SerializationError:
        return Codec(opaque=True).decode(data)
