"""Under which schemas each value of a checkpoint, or of its records, was written."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..checkpoint._codec.shapes import Marks, marks_in


class Stamp(NamedTuple):
    own: bytes | None  # of the graph that wrote them
    # For each field that the graph lacked: the stamp of the last one that had it.
    carried: dict[str, bytes | None]
    renamed: dict[str, str]  # for each field that an alias has taken over, its new name

    @classmethod
    def read(cls, stored: Any) -> Stamp:
        return cls(*stored) if type(stored) is list else cls(stored, {}, {})

    def stored(self) -> Any:
        return list(self) if self.carried or self.renamed else self.own

    def of(self, name: str) -> bytes | None:
        return self.carried.get(name, self.own)

    def marks(self, name: str) -> Marks | None:
        return marks_in(self.of(name))
