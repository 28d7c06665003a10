"""A checkpoint that an earlier version of its graph saved, with all that it holds upgraded.

- That is its state, its input, its finished tasks' writes, and its payloads' fields. An answer or
  the result of `once` is no part of the state, and stays as it is.
- A checkpoint is never rewritten. So a run that adds records to an old one first saves the upgraded
  one as a record too, which then stands in for it. No function runs on it again, so a default such
  as a fresh id stays what the run saw.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._engine.program import Program
from .._state.schema import ROOT
from .._types.control import MISSING
from .._types.topology import START
from ..checkpoint._codec.chain import Packed, decode
from ..checkpoint._codec.codec import Codec, pack_plain, unpack_plain, unseal
from ..checkpoint._codec.delta import Image
from ..checkpoint._codec.plain import Encoded, class_saved_as, fields_of
from ..checkpoint._codec.shapes import mark_of, marks_in
from . import format as fmt
from .deploy import layout_of
from .read import UPGRADED, Saved, decode_record
from .stamps import Stamp
from .upgrade import Upgrade, UpgradeFailed


def upgraded(
    program: Program,
    codec: Codec,
    thread_id: str,
    packed: Packed,
    stored: Mapping[str, bytes],
    stamp: Stamp,
    of_records: Stamp,
) -> Saved:
    """Its stamps vouch for no field that was touched, so the `Layout` goes on to fit those."""
    state = {name: unpack_plain(bytes(packed.image.fields[name])) for name in packed.field_names}
    for_parent, carried = state.pop(fmt.PARENT_WRITES, None), dict(stamp.carried)
    for key in filter(lambda key: key.startswith(fmt.VALUE), stored):
        state[name := key.removeprefix(fmt.VALUE)] = unpack_plain(unseal(stored[key]))
        if of_records.of(name) != stamp.of(name):
            carried[name] = of_records.of(name)
    parts, body = _Parts(program, codec, thread_id, stamp, state), unpack_plain(packed.content.body)
    values = parts.values(body["tasks"])
    if for_parent is not None:
        values[fmt.PARENT_WRITES] = parts.for_parent(for_parent)
    planned = {key: parts.tasks(body[key]) for key in ("tasks", "held") if key in body}
    records = {
        key: parts.record(key, data)
        for key, data in stored.items()
        if key != UPGRADED and not key.startswith(fmt.VALUE)
    }
    layout, touched = layout_of(program, codec), parts.upgrade.touched
    records[fmt.SCHEMA] = layout.doubting(of_records, touched).stored()
    bare = packed.content._replace(body=pack_plain(body | dict.fromkeys(planned)))
    checkpoint = decode(codec, Packed(packed.row, bare, Image()))
    own = layout.doubting(stamp._replace(carried=carried), touched).stored()
    return Saved(
        checkpoint._replace(values=values, body=checkpoint.body | planned, stamp=own), records
    )


class _Parts:
    """Upgrades each kind of thing that a checkpoint holds. `state` is as it was saved."""

    def __init__(
        self, program: Program, codec: Codec, thread_id: str, stamp: Stamp, state: dict[str, Any]
    ) -> None:
        self._program, self._codec, self._thread_id, self._state = program, codec, thread_id, state
        self._marks = marks_in(stamp.own)
        self.upgrade = Upgrade(program, codec, stamp.versions.get("", 1), self._marks)

    @contextmanager
    def _naming(self, what: str) -> Iterator[None]:
        try:
            yield
        except UpgradeFailed as error:
            text = f"Cannot upgrade {what} of thread {self._thread_id!r}: {error}"
            raise UpgradeFailed(text) from error.__cause__
        self.upgrade.reader.forget()

    def values(self, tasks: list[Encoded]) -> dict[str, Any]:
        inputs = [row[1] for row in tasks if row[0] == START and row[1:]]
        with self._naming("the state"):
            return self.upgrade.state(self._state, {w[0]: w[1] for rows in inputs for w in rows})

    def for_parent(self, rows: list[Encoded]) -> list[list[Any]]:
        """See `ParentWrites`. A row with no write stands for its field's final value."""
        result: list[list[Any]] = []
        with self._naming("a subgraph's writes"):
            for row in rows:
                if len(row) == 2:
                    result += self.upgrade.writes([row], self._state)
                else:
                    result += [[n, *row[1:]] for n in self.upgrade.names_of(row[0], self._state)]
        return result

    def record(self, key: str, data: bytes) -> Any:
        if key.startswith(fmt.ADDED):
            return self.tasks(unpack_plain(unseal(data)))
        if key.startswith(fmt.PAUSE):  # a question is only shown, so it can do without its class
            return self._exact_or_plain(unpack_plain(unseal(data)))
        if not key.startswith(fmt.RESULT):
            return decode_record(self._codec, key, data)
        result = unpack_plain(unseal(data))
        if result["writes"]:
            with self._naming(f"what {key.split(':')[1]!r} wrote in the open step"):
                result["writes"] = self.upgrade.writes(result["writes"], self._state)
        if "next" in result:
            result["next"] = self.tasks(result["next"])
        if "built" in result:
            built = map(self.upgrade.reader.exact, result["built"])
            result["built"] = [row for row in built if row is not MISSING]
        return result

    def tasks(self, rows: list[Encoded]) -> list[fmt.TaskRow]:
        return [row if len(row) == 1 else self._task(*row) for row in rows]

    def _task(self, node: str, given: Encoded, *rest: Any) -> fmt.TaskRow:
        if node == START:
            with self._naming("the input"):
                return [node, self.upgrade.writes(given, self._state)]
        with self._naming(f"the payload of a Send to {node!r}"):
            return [node, self._payload(given), *rest]

    def _payload(self, given: Encoded) -> Any:
        upgrade, reader = self.upgrade, self.upgrade.reader
        state_class = getattr(self._program.channels.state.source, "__qualname__", "")
        if class_saved_as(given) == state_class:
            values, instance = upgrade.state(fields_of(given), {}), reader.exact(given)
            is_same = instance is not MISSING and reader.alike(
                values, reader.exact(fields_of(given))
            )
            return instance if is_same else values
        if type(given) is not dict:
            if (value := reader.exact(given)) is MISSING:
                upgrade.touched.add(ROOT)  # so it is fitted to what its node takes
            return reader.plain(given) if value is MISSING else value
        fields = {name: value for name, value in given.items() if self._was_field(name)}
        others = {n: self._exact_or_plain(v) for n, v in given.items() if n not in fields}
        if not fields:
            return others
        if self._state.keys() <= fields.keys():  # a copy of the state, so it gains defaults too
            return upgrade.state(fields, {}) | others
        return upgrade.patch(fields, self._state) | others

    def _was_field(self, name: Any) -> bool:
        return name in self._state or (type(name) is str and mark_of(name) in (self._marks or ()))

    def _exact_or_plain(self, encoded: Encoded) -> Any:
        value = self.upgrade.reader.exact(encoded)
        return self.upgrade.reader.plain(encoded) if value is MISSING else value
