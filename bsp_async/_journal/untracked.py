"""Keeps untracked fields out of all that is saved.

- They are taken out of the stored format's plain rows just before those are encoded. So the run
  keeps its values, and the codec never meets them.
- A `Send`'s payload loses the keys that name one, in this graph or in the subgraph that it goes to.
- An instance cannot lack a field. It is saved with None there, and gets its default when loaded.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._engine.program import Program
from .._state.defaults import read_default
from .._state.isolation import attributes, without
from .._types.control import MISSING
from .._types.topology import START
from . import format as fmt
from .read import Saved


class Untracked:
    """It holds no node, which would keep the graph alive."""

    def __init__(self, program: Program) -> None:
        self.names = program.channels.untracked
        self._of_subgraphs = {
            node: self.names | child.channels.untracked
            for node, child in program.subgraphs.items()
            if child.channels.untracked
        }
        self._renamed = program.renamed

    def __bool__(self) -> bool:
        return bool(self.names or self._of_subgraphs)

    def in_payload(self, node: str) -> frozenset[str]:
        return self._of_subgraphs.get(self._renamed.get(node, node), self.names)

    def writes(self, rows: list[list[Any]]) -> list[list[Any]]:
        return [row for row in rows if row[0] not in self.names]

    def tasks(self, rows: list[fmt.TaskRow]) -> list[fmt.TaskRow]:
        return [row if len(row) == 1 else self._task(*row) for row in rows]

    def _task(self, node: str, given: Any, *rest: Any) -> fmt.TaskRow:
        kept = self.writes(given) if node == START else without(given, self.in_payload(node))
        return [node, kept, *rest]

    def outline(self, body: dict[str, Any]) -> dict[str, Any]:
        return body | {key: self.tasks(body[key]) for key in ("tasks", "held") if key in body}

    def result(self, record: dict[str, Any]) -> dict[str, Any]:
        kept = record.copy()
        if record["writes"]:
            kept["writes"] = self.writes(record["writes"])
        if "next" in record:
            kept["next"] = self.tasks(record["next"])
        if "built" in record:
            kept["built"] = [row for row in record["built"] if row[0][0] not in self.names]
        return kept

    def records(self, records: Mapping[str, Any]) -> dict[str, Any]:
        kept = dict(records)
        for key, record in records.items():
            if record is MISSING:
                continue
            if key.startswith(fmt.RESULT):
                kept[key] = self.result(record)
            elif key.startswith(fmt.ADDED):
                kept[key] = self.tasks(record)
            elif key.startswith(fmt.VALUE) and key.removeprefix(fmt.VALUE) in self.names:
                del kept[key]
        return kept

    def fill_payloads(self, saved: Saved) -> None:
        """Give the instances that were loaded their defaults, in place."""
        later = [row for result in saved.results.values() for row in result.get("next", ())]
        for row in (*saved.body["tasks"], *saved.body.get("held", ()), *later):
            fields = attributes(row[1]) if len(row) > 2 else None
            for name in self.in_payload(row[0]).intersection(fields or ()):
                if default := read_default(type(row[1]), name, None)[0]:
                    object.__setattr__(row[1], name, default())
