"""A subgraph that starts early names a parent checkpoint that is not the one it will follow.

Adoption tells which that is. What the subgraph has written by then is still held back, and is
put right before anyone sees it.
"""

from __future__ import annotations

from functools import partial

from .._features.gate import EffectGate, closed_gate
from ..checkpoint._codec.chain import open_row, refill
from ..checkpoint._codec.codec import pack_plain, unpack_plain
from ..checkpoint._rows import CheckpointRow, RecordRow

Rows = list[CheckpointRow | RecordRow]


def correct_on_adoption(parents: dict[str, str | None], gate: EffectGate | None) -> None:
    """Edits the dict in place, since held stream chunks share it."""

    def correct(early: EffectGate) -> None:
        parents.update(early.parents)

    while (early := closed_gate(gate, early=True)) is not None:
        early.defer(partial(correct, early))
        gate = early.parent


def corrected(rows: Rows, gate: EffectGate | None) -> Rows:
    """For rows made under `gate`, which may have been adopted at any time since."""
    parents: dict[str, str | None] = {}
    while gate is not None:
        parents.update(gate.parents)
        gate = gate.parent
    if not parents:
        return rows
    return [_corrected(row, parents) if isinstance(row, CheckpointRow) else row for row in rows]


def _corrected(row: CheckpointRow, parents: dict[str, str | None]) -> CheckpointRow:
    content = open_row(row)
    body = unpack_plain(content.body)
    if parents.items() <= body["parents"].items():
        return row
    body["parents"].update(parents)
    return refill(row, content._replace(body=pack_plain(body)))
