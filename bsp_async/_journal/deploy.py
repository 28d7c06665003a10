"""A saved thread under schemas that have changed since it was written.

- A checkpoint has the stamp of its graph's schemas. While that matches, nothing here runs.
- Otherwise each field whose mark differs is fitted to its schema, wherever it is: in the state, in
  a finished task's writes, or in a payload. This is done on every load, until the next checkpoint.
- Records may be added under an old checkpoint. So a run that goes on from one first writes its
  records again, with a stamp of their own.
- A field that the graph lacks is carried along with the stamp that it had, and a renamed one goes
  back to its old name in a graph that has that. So a rollback or a rolling deploy loses nothing.
- The type of an untracked field does not count. What was saved of it before it became one
  is dropped.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from .._engine.program import Node, Program
from .._state.isolation import without
from .._state.schema import ROOT, Schema
from .._types.control import MISSING
from .._types.errors import SerializationError
from .._types.topology import START
from ..checkpoint._codec.codec import Codec
from ..checkpoint._codec.hints import field_hints, filled_in, fits
from ..checkpoint._codec.refit import coerce, refit, refit_one, renames
from ..checkpoint._codec.shapes import Marks, Shape, mark_of, marks_in, stamp_of
from . import format as fmt
from .old_writes import for_reducer, whole_value
from .read import Saved
from .stamps import Stamp
from .untracked import Untracked

Values = dict[str, Any]

_UPGRADED = mark_of("upgraded")  # keeps a stamp from matching any graph's
_layouts: WeakKeyDictionary[Codec, Layout] = WeakKeyDictionary()  # a codec serves one program


def layout_of(program: Program, codec: Codec) -> Layout:
    return _layouts.get(codec) or _layouts.setdefault(codec, Layout(program, codec))


def untracked_by(codec: Codec) -> Untracked | None:
    """Of the program that a `Writer` uses this codec for."""
    return _layouts[codec].untracked


def _shape(
    schema: Schema, names: Iterable[str], untracked: Collection[str], scope: str = ""
) -> Shape:
    hints = {ROOT: schema.source} if schema.kind == "root" else field_hints(schema.source)
    hints = filled_in(hints, schema.source, schema.arguments)
    # `add_messages` decides whether its items are dicts or objects, whatever the annotation says.
    messages = {n: list for n, f in schema.fields.items() if f.reducer and f.reducer.prepare}
    hints = {name: Any if name in untracked else messages.get(name, hints[name]) for name in names}
    return Shape(schema.source, hints, scope, as_written=bool(scope) or schema.kind != "pydantic")


def _stored(schema: Schema) -> list[str]:
    return [name for name, field in schema.fields.items() if not field.managed]


class Layout:
    """What a graph declares of its values. It holds no node, which would keep the graph alive."""

    def __init__(self, program: Program, codec: Codec | None) -> None:
        self._channels = channels = program.channels
        untracked = Untracked(program)
        self.untracked = untracked or None
        self._owners: dict[str, Shape] = {}  # by field: of the first schema that has it
        self._shapes: list[Shape] = []
        for schema in channels.schemas:
            names = [name for name in _stored(schema) if name not in self._owners]
            # Any other model validates its fields itself, each time that a node is handed one.
            if names and (schema is channels.state or schema.kind != "pydantic"):
                self._shapes.append(shape := _shape(schema, names, untracked.names))
                self._owners |= dict.fromkeys(names, shape)
        self._state = _shape(channels.state, _stored(channels.state), untracked.names)
        self._payloads = {
            name: payload
            for name, node in program.nodes.items()
            if (payload := _payload_shape(program, node, untracked, name)) is not None
        }
        marks = {mark for s in (*self._shapes, *self._payloads.values()) for mark in s.all_marks}
        # The names alone tell a field that was just lost from one that was lost long ago.
        marks.update(map(mark_of, channels.names - untracked.names))
        # One mark stands for all that is nested, so that a change in a subgraph shows here too.
        inner = {name: Layout(child, None) for name, child in program.subgraphs.items()}
        nested = {mark_of(layout.stamp.hex()) for layout in inner.values()}
        nested |= codec.classes.marks() if codec and nested else set()
        self.versions: dict[str, int] = {"": program.version} if program.version > 1 else {}
        for name, layout in inner.items():
            self.versions |= {
                f"{name}|{path}".rstrip("|"): n for path, n in layout.versions.items()
            }
        marks.update(mark_of(f"version {n} of {path}") for path, n in self.versions.items())
        marks.update(mark_of(f"node {old} is {new}") for old, new in program.renamed.items())
        self.stamp: bytes = stamp_of([*marks, mark_of(stamp_of(nested).hex())])
        self.first_stamp = Stamp(self.stamp, {}, {}, self.versions).stored()
        self._renamed = program.renamed
        self._former_payloads = {
            old: _payload_shape(program, program.nodes[new], untracked, old)
            for old, new in program.renamed.items()
        }

    def refit_state(self, saved: Saved) -> Saved:
        """The same with its values and writes fitted. Payloads matter only to `refit_payloads`."""
        checkpoint, records = saved.checkpoint, saved.records
        own, of_records = Stamp.read(checkpoint.stamp), _records_stamp(saved)
        if own.own == of_records.own == self.stamp:
            return saved
        untracked = self._channels.untracked
        edited = without(saved.edited, untracked)
        values = without(checkpoint.values, untracked.union(edited)).copy()
        renamed = own.renamed | of_records.renamed
        if own.own != self.stamp:
            is_whole = not edited and checkpoint.body["lap"] > 0
            values = self._values(values, own, renamed, is_whole, newer=edited)
        if of_records.own != self.stamp:
            edited = self._values(edited, of_records, renamed, False, newer=())
            records = {key: v for key, v in records.items() if not key.startswith(fmt.VALUE)}
            records |= {fmt.VALUE + name: MISSING for name in saved.edited}
            records |= {fmt.VALUE + name: value for name, value in edited.items()}
        kept = {key: value for key, value in records.items() if value is not MISSING}
        fitted = Saved(checkpoint._replace(values=values), kept)
        fitted.is_refitted, fitted.erased = True, records.keys() - kept.keys()
        inputs = [row[1] for row in checkpoint.body["tasks"] if row[0] == START and row[1:]]
        for_parent = [row for row in fitted.parent_writes or () if len(row) < 3]  # not its marks
        for rows in (*inputs, for_parent):
            self._writes(rows, own, renamed, fitted.values)
        in_records = set(fitted.edited)
        for result in fitted.results.values():
            self._writes(result["writes"] or [], of_records, renamed, fitted.values)
            in_records.update(row[0] for row in result["writes"] or ())
            if "built" in result:  # the barrier builds those of a changed field anew
                result["built"] = [b for b in result["built"] if self._is_as(b[0][0], of_records)]
        names = self._channels.names
        renamed = {old: new for old, new in renamed.items() if old not in names}
        lacked = {name: of_records.of(name) for name in sorted(in_records) if name not in names}
        fitted.records_stamp = Stamp(self.stamp, lacked, renamed, self.versions).stored()
        held = (name for name in fitted.values if name not in names and name not in fitted.edited)
        lacked = lacked | {name: own.of(name) for name in held}
        fitted.stamp = Stamp(self.stamp, lacked, renamed, self.versions, own.moved).stored()
        return fitted

    def refit_payloads(self, saved: Saved) -> None:
        """Fit those of the Sends that are still to run, in place."""
        body = saved.checkpoint.body
        later = [row for result in saved.results.values() for row in result.get("next", ())]
        later += saved.records.get(fmt.ADDED_HELD, ())
        for rows, stamp in (
            ([*body["tasks"], *body.get("held", ())], Stamp.read(saved.checkpoint.stamp).own),
            ([*saved.records.get(fmt.ADDED, ()), *later], _records_stamp(saved).own),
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
        if _records_stamp(saved).own == self.stamp:
            return {}
        kinds = (fmt.RESULT, fmt.VALUE, fmt.ADDED)
        records = {key: value for key, value in saved.records.items() if key.startswith(kinds)}
        return records | dict.fromkeys(saved.erased, MISSING) | {fmt.SCHEMA: saved.records_stamp}

    def takes(self, name: str, value: Any, marks: Marks | None) -> bool:
        """Whether it will do as the field's value, or as one of its items."""
        shape = self._owners.get(name)
        if shape is None or (marks is not None and shape.still_holds(name, marks)):
            return True
        if fits(value, shape.hints[name]) or fits([value], shape.hints[name]):
            return True
        with suppress(SerializationError):
            coerce(shape, name, value)
            return True
        return False

    def doubting(self, stamp: Stamp, names: Collection[str]) -> Stamp:
        """The stamp under which these fields are fitted, whatever their types were."""
        marks = set(marks_in(self.stamp if stamp.own is None else stamp.own) or ())
        for shape in (*self._shapes, *self._payloads.values(), *self._former_payloads.values()):
            for name in shape.hints.keys() & names if shape else ():
                marks -= shape.marks_of(name) if shape else set()
        carried = {name: own for name, own in stamp.carried.items() if name not in names}
        return stamp._replace(own=stamp_of([*marks, _UPGRADED]), carried=carried)

    def refit_writes(self, rows: list[list[Any]], names: Collection[str]) -> None:
        """Fit the writes to these fields, in place, where there is no state to go with them."""
        self._writes(rows, self.doubting(Stamp(None, {}, {}), names), {}, {})

    def _is_as(self, name: str, stamp: Stamp) -> bool:
        return name in self._owners and self._owners[name].marks[name] in (stamp.marks(name) or ())

    def _lost(self, name: str, marks: Marks | None) -> bool:
        """Whether this was a field when it was saved, and is none now."""
        return name not in self._channels.names and (marks is None or mark_of(name) in marks)

    def _former_names(self, renamed: dict[str, str]) -> dict[str, str]:
        """For each field that a later graph has renamed, the name that it has in this one."""
        names = self._channels.names
        return {new: old for old, new in renamed.items() if old in names and new not in names}

    def _values(
        self,
        values: Values,
        stamp: Stamp,
        renamed: dict[str, str],
        is_whole: bool,
        newer: Collection[str],
    ) -> Values:
        """`newer` names the fields that a record has set since. Renames are added to `renamed`."""
        values, marks, former = values.copy(), marks_in(stamp.own), self._former_names(renamed)
        apart = {name: name for name in stamp.carried if name in self._channels.names} | former
        for saved_as, name in apart.items():
            if saved_as in values and name in newer:
                del values[saved_as]
            elif saved_as in values:
                values[name] = value = values.pop(saved_as)
                if (shape := self._owners.get(name)) is not None:
                    values[name] = refit_one(shape, name, value, stamp.marks(saved_as), saved_as)
                    marks = (marks or frozenset()) | {shape.marks[name]}
        for shape in self._shapes:
            saved = {n: v for n, v in values.items() if n in shape.hints or self._lost(n, marks)}
            carried = {name: values[name] for name in stamp.carried if name in values}
            for name, (old, *steps) in renames(shape, saved | carried).items():
                if name in newer:
                    saved.pop(old, None)
                elif old in carried:
                    saved[old] = carried[old]
                if not steps and old not in self._channels.names:
                    values.pop(old, None)
                    renamed[old] = name
            fitted = refit(shape, saved, marks, is_whole=is_whole)
            values |= {name: value for name, value in fitted.items() if name in shape.hints}
        return values

    def _writes(
        self, rows: list[list[Any]], stamp: Stamp, renamed: dict[str, str], values: Values
    ) -> None:
        """Fit `[field, value]` rows, in place."""
        if stamp.own == self.stamp:
            return
        former = self._former_names(renamed)
        for row in rows:
            marks = stamp.marks(row[0])
            row[0] = former.get(row[0], row[0])
            for shape in self._shapes if self._lost(row[0], marks) else ():
                for name, path in renames(shape, row[:1]).items():
                    if len(path) == 1:
                        renamed[path[0]] = row[0] = name
            name, shape = row[0], self._owners.get(row[0], self._state)
            if len(row) > 1 and name in self._owners and shape.marks[name] not in (marks or ()):
                field = self._channels.fields[name]
                if field.reducer is None or len(row) > 2:
                    row[1] = whole_value(shape, name, row[1], marks, values)
                elif not field.reducer.prepare:  # messages are in their final form already
                    row[1] = for_reducer(shape, field, row[1], marks, values.get(name, MISSING))

    def _payload(self, node: str, payload: Any, marks: Marks | None) -> Any:
        node = self._renamed.get(node, node)
        shape = self._payloads.get(node, self._state)
        for old, former in self._former_payloads.items():  # its marks have the node's name in them
            if former and self._renamed[old] == node and former.all_marks & (marks or set()):
                shape = former
        if ROOT in shape.hints:
            return refit(shape, {ROOT: payload}, marks)[ROOT]
        if type(payload) is not dict:  # an instance has its own stamp
            return payload
        names = {old: name for name, (old, *steps) in renames(shape, payload).items() if not steps}
        payload = {names.get(key, key): value for key, value in payload.items()}
        for name in payload.keys() & shape.hints.keys():
            if shape.marks[name] not in (marks or ()):
                payload[name] = whole_value(shape, name, payload[name], marks, {})
        return payload


def _records_stamp(saved: Saved) -> Stamp:
    return Stamp.read(saved.records.get(fmt.SCHEMA, saved.checkpoint.stamp))


def _payload_shape(program: Program, node: Node, untracked: Untracked, name: str) -> Shape | None:
    """What a `Send` to the node holds. None for the state's own fields."""
    child, scope = program.subgraphs.get(node.name), f"{name}>"
    schema = child.channels.input if child else node.view.schema
    if child or schema is not program.channels.state:
        return _shape(schema, _stored(schema), untracked.in_payload(node.name), scope)
    accepts = node.action and node.action.accepts
    if accepts is None or accepts is schema.source:
        return None
    return Shape(node.label, {ROOT: accepts}, scope)
