"""Under which schemas and versions each value of a checkpoint, or of its records, was written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..checkpoint._codec.shapes import Marks, marks_in


class Stamp(NamedTuple):
    own: bytes | None  # of the graph that wrote them
    # For each field that the graph lacked: the stamp of the last one that had it.
    carried: dict[str, bytes | None]
    renamed: dict[str, str]  # for each field that an alias has taken over, its new name
    # Those above 1: the graph's under "", and each subgraph's under its path of nodes.
    versions: Mapping[str, int] = {}
    moved: Mapping[str, str] = {}  # see `renames`

    @classmethod
    def read(cls, stored: Any) -> Stamp:
        return cls(*stored) if type(stored) is list else cls(stored, {}, {})

    def stored(self) -> Any:
        if self.versions or self.moved:
            return list(self)
        return list(self[:3]) if self.carried or self.renamed else self.own

    def of(self, name: str) -> bytes | None:
        return self.carried.get(name, self.own)

    def marks(self, name: str) -> Marks | None:
        return marks_in(self.of(name))
