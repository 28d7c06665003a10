"""A saved thread under schemas that have changed since it was written.

- A checkpoint has the stamp of its graph's schemas. While that matches, nothing here runs.
- Otherwise each field whose mark differs is fitted to its schema, wherever it is: in the state, in
  a finished task's writes, or in a payload. This is done on every load, until the next checkpoint.
- Records may be added under an old checkpoint. So a run that goes on from one first writes its
  records again, with a stamp of their own.
- A pydantic state's writes are validated at the barrier. They are only tried here if the field has
  validators, which would otherwise run twice.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, get_args
from weakref import WeakKeyDictionary

from .._engine.program import Node, Program
from .._state.reducers import WriteRejected
from .._state.schema import ROOT, Field, Schema
from .._types.control import MISSING
from .._types.errors import SerializationError
from .._types.topology import START
from ..checkpoint._codec.codec import Codec
from ..checkpoint._codec.hints import bare, field_hints, filled_in, fits
from ..checkpoint._codec.refit import coerce, misfit, refit, renames, validate, warn_of
from ..checkpoint._codec.shapes import Marks, Shape, mark_of, marks_in, stamp_of
from . import format as fmt
from .read import Saved

Values = dict[str, Any]

_layouts: WeakKeyDictionary[Codec, Layout] = WeakKeyDictionary()  # a codec serves one program


def layout_of(program: Program, codec: Codec) -> Layout:
    return _layouts.get(codec) or _layouts.setdefault(codec, Layout(program, codec))


def _shape(schema: Schema, names: Iterable[str], scope: str = "") -> Shape:
    hints = {ROOT: schema.source} if schema.kind == "root" else field_hints(schema.source)
    hints = filled_in(hints, schema.source, schema.arguments)
    # `add_messages` decides whether its items are dicts or objects, whatever the annotation says.
    messages = {n: list for n, f in schema.fields.items() if f.reducer and f.reducer.prepare}
    return Shape(schema.source, {name: messages.get(name, hints[name]) for name in names}, scope)


def _stored(schema: Schema) -> list[str]:
    return [name for name, field in schema.fields.items() if not field.managed]


class Layout:
    """What a graph declares of its values. It holds no node, which would keep the graph alive."""

    def __init__(self, program: Program, codec: Codec | None) -> None:
        self._channels = channels = program.channels
        self._owners: dict[str, Shape] = {}  # by field: of the first schema that has it
        self._shapes: list[Shape] = []
        for schema in channels.schemas:
            names = [name for name in _stored(schema) if name not in self._owners]
            # Any other model validates its fields itself, each time that a node is handed one.
            if names and (schema is channels.state or schema.kind != "pydantic"):
                self._shapes.append(shape := _shape(schema, names))
                self._owners |= dict.fromkeys(names, shape)
        self._state = _shape(channels.state, _stored(channels.state))
        self._payloads = {
            name: payload
            for name, node in program.nodes.items()
            if (payload := _payload_shape(program, node)) is not None
        }
        marks = {mark for s in (*self._shapes, *self._payloads.values()) for mark in s.all_marks}
        # The names alone tell a field that was just lost from one that was lost long ago.
        marks.update(map(mark_of, channels.names))
        # One mark stands for all that is nested, so that a change in a subgraph shows here too.
        nested = {mark_of(Layout(child, None).stamp.hex()) for child in program.subgraphs.values()}
        nested |= codec.classes.marks() if codec and nested else set()
        self.stamp: bytes = stamp_of([*marks, mark_of(stamp_of(nested).hex())])

    def refit_state(self, saved: Saved) -> Saved:
        """The same with its values and writes fitted. Payloads matter only to `refit_payloads`."""
        checkpoint, records = saved.checkpoint, saved.records
        own, of_records = checkpoint.stamp, _records_stamp(saved)
        if own == of_records == self.stamp:
            return saved
        edited = saved.edited
        values = {name: value for name, value in checkpoint.values.items() if name not in edited}
        if own != self.stamp:
            is_whole = not edited and checkpoint.body["lap"] > 0
            values = self._values(values, marks_in(own), is_whole, newer=edited)
        if of_records != self.stamp:
            edited = self._values(edited, marks_in(of_records), False, newer=())
            records = {key: v for key, v in records.items() if not key.startswith(fmt.VALUE)}
            records |= {fmt.VALUE + name: MISSING for name in saved.edited}
            records |= {fmt.VALUE + name: value for name, value in edited.items()}
        kept = {key: value for key, value in records.items() if value is not MISSING}
        fitted = Saved(checkpoint._replace(values=values), kept)
        fitted.is_refitted, fitted.erased = True, records.keys() - kept.keys()
        inputs = [row[1] for row in checkpoint.body["tasks"] if row[0] == START and row[1:]]
        for_parent = [row for row in fitted.parent_writes or () if len(row) < 3]  # not its marks
        for rows in (*inputs, for_parent):
            self._writes(rows, own, fitted.values)
        for result in fitted.results.values():
            self._writes(result["writes"] or [], of_records, fitted.values)
            if "built" in result:  # the barrier builds those of a changed field anew
                result["built"] = [b for b in result["built"] if self._is_as(b[0][0], of_records)]
        return fitted

    def refit_payloads(self, saved: Saved) -> None:
        """Fit those of the Sends that are still to run, in place."""
        body = saved.checkpoint.body
        later = [row for result in saved.results.values() for row in result.get("next", ())]
        later += saved.records.get(fmt.ADDED_HELD, ())
        for rows, stamp in (
            ([*body["tasks"], *body.get("held", ())], saved.checkpoint.stamp),
            ([*saved.records.get(fmt.ADDED, ()), *later], _records_stamp(saved)),
        ):
            marks = marks_in(stamp)
            for row in rows if stamp != self.stamp else ():
                if len(row) > 2 and fmt.key_of(row) not in saved.results:
                    try:
                        row[1] = self._payload(row[0], row[1], marks)
                    except SerializationError as error:
                        text = f"Cannot load the payload of a Send to {row[0]!r}. {error}"
                        raise SerializationError(text) from error.__cause__

    def restamped(self, saved: Saved) -> Values:
        """The records to write again, once all of them have been fitted."""
        if _records_stamp(saved) == self.stamp:
            return {}
        kinds = (fmt.RESULT, fmt.VALUE, fmt.ADDED)
        records = {key: value for key, value in saved.records.items() if key.startswith(kinds)}
        return records | dict.fromkeys(saved.erased, MISSING) | {fmt.SCHEMA: self.stamp}

    def _is_as(self, name: str, stamp: bytes | None) -> bool:
        return name in self._owners and self._owners[name].marks[name] in (marks_in(stamp) or ())

    def _lost(self, name: str, marks: Marks | None) -> bool:
        """Whether this was a field when it was saved, and is none now."""
        return name not in self._channels.names and (marks is None or mark_of(name) in marks)

    def _values(
        self, values: Values, marks: Marks | None, is_whole: bool, newer: Collection[str]
    ) -> Values:
        """`newer` names the fields that a record has set since."""
        values = values.copy()
        for shape in self._shapes:
            saved = {n: v for n, v in values.items() if n in shape.hints or self._lost(n, marks)}
            for name, (old, *steps) in renames(shape, saved).items():
                if name in newer:
                    saved.pop(old, None)
                if not steps:
                    values.pop(old, None)
            fitted = refit(shape, saved, marks, is_whole=is_whole)
            values |= {name: value for name, value in fitted.items() if name in shape.hints}
        return values

    def _writes(self, rows: list[list[Any]], stamp: bytes | None, values: Values) -> None:
        """Fit `[field, value]` rows, in place."""
        if stamp == self.stamp:
            return
        marks = marks_in(stamp)
        for row in rows:
            for shape in self._shapes if self._lost(row[0], marks) else ():
                for name, path in renames(shape, row[:1]).items():
                    row[0] = name if len(path) == 1 else row[0]
            name, shape = row[0], self._owners.get(row[0], self._state)
            if len(row) > 1 and name in self._owners and shape.marks[name] not in (marks or ()):
                field = self._channels.fields[name]
                if field.reducer is None or len(row) > 2:
                    row[1] = _unvalidated(shape, name, row[1], marks, values)
                elif not field.reducer.prepare:  # messages are in their final form already
                    row[1] = _for_reducer(shape, field, row[1], marks, values.get(name, MISSING))

    def _payload(self, node: str, payload: Any, marks: Marks | None) -> Any:
        shape = self._payloads.get(node, self._state)
        if ROOT in shape.hints:
            return refit(shape, {ROOT: payload}, marks)[ROOT]
        if type(payload) is not dict:  # an instance has its own stamp
            return payload
        names = {old: name for name, (old, *steps) in renames(shape, payload).items() if not steps}
        payload = {names.get(key, key): value for key, value in payload.items()}
        for name in payload.keys() & shape.hints.keys():
            if shape.marks[name] not in (marks or ()):
                payload[name] = _unvalidated(shape, name, payload[name], marks, {})
        return payload


def _records_stamp(saved: Saved) -> bytes | None:
    stamp: bytes | None = saved.records.get(fmt.SCHEMA, saved.checkpoint.stamp)
    return stamp


def _payload_shape(program: Program, node: Node) -> Shape | None:
    """What a `Send` to the node holds. None for the state's own fields."""
    child, scope = program.subgraphs.get(node.name), f"{node.name}>"
    schema = child.channels.input if child else node.view.schema
    if child or schema is not program.channels.state:
        return _shape(schema, _stored(schema), scope)
    accepts = node.action and node.action.accepts
    if accepts is None or accepts is schema.source:
        return None
    return Shape(node.label, {ROOT: accepts}, scope)


def _unvalidated(shape: Shape, name: str, value: Any, marks: Marks | None, others: Values) -> Any:
    """A whole value for a field, which no model has validated yet."""
    if marks is None:
        if not (shape.is_validated or fits(value, shape.hints[name])):
            warn_of(shape, name)
        return value
    if not (shape.is_validated and name in shape.with_validators):
        return coerce(shape, name, value)
    validate(shape, others | {name: value}, {name}, whole=False)
    return value


def _for_reducer(shape: Shape, field: Field, write: Any, marks: Marks | None, current: Any) -> Any:
    """A reducer may take another type than its field has, so a write is judged by its result."""
    name, hint = field.name, shape.hints[field.name]
    if current is MISSING and field.start:
        current = field.start()

    def merges(candidate: Any) -> bool:
        assert field.reducer is not None
        try:
            merged = field.reducer.fold(current, [candidate])
        except WriteRejected:
            return False
        if shape.is_validated and name in shape.with_validators:
            with suppress(SerializationError):
                return bool(validate(shape, {name: merged}, {name}, whole=False))
        return fits(merged, hint)

    if (marks is None and shape.is_validated) or merges(write):
        return write
    if marks is None:
        warn_of(shape, name)
        return write
    for kind in (bare(hint), *get_args(bare(hint))):  # the field's type, or that of its items
        with suppress(SerializationError):
            if merges(coerced := coerce(shape, name, write, kind)):
                return coerced
    raise misfit(shape, name, "its reducer makes another type from a finished task's write")
