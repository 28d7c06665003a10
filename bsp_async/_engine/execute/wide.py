"""Keeps a step of many thousands of tasks from holding up the event loop.

Plan and barrier cannot yield, so what would take them long is done here first, in slices.
"""

from __future__ import annotations

from functools import reduce
from operator import iadd
from typing import Any

from ..._aio.pacer import WIDE, Pacer
from ..outcome import Outcome, WriteBuffer
from ..program import Plan
from ..run import Step


class _WideBuffer(WriteBuffer):
    def __init__(self, outcomes: list[Outcome]) -> None:
        super().__init__(())
        self.outcomes = outcomes
        self.routing_outcomes: list[Outcome] = []
        self._joined: dict[str, list[Any] | None] = {}

    def joined(self, field: str) -> list[Any] | None:
        return self._joined[field]

    def gather(self, outcomes: list[Outcome]) -> None:
        for name, writes in WriteBuffer(outcomes).writes.items():
            self.writes.setdefault(name, []).extend(writes)
            items = self._joined.get(name, [])
            are_lists = items is not None and set(map(type, writes)) == {list}
            self._joined[name] = reduce(iadd, writes, items) if are_lists else None
        last = self.routing_outcomes[-1] if self.routing_outcomes else None
        for outcome in outcomes:
            # Of a thousand Sends to one node that all go the same way, the first says it all.
            if (
                last is None
                or outcome.sends
                or outcome.task.node is not last.task.node
                or outcome.goto != last.goto
                or outcome.jumps != last.jumps
                or outcome.follows_edges is not last.follows_edges
            ):
                self.routing_outcomes.append(last := outcome)


async def gather_in_slices(outcomes: list[Outcome], pacer: Pacer) -> WriteBuffer:
    buffer = _WideBuffer(outcomes)
    for start in range(0, len(outcomes), WIDE):
        buffer.gather(outcomes[start : start + WIDE])
        await pacer.yield_if_due()
    if len(outcomes) > WIDE:
        pacer.deadline = 0  # so that the loop yields after the barrier, however quick that is
    return buffer


async def yield_to_loop(step: Step, buffer: WriteBuffer) -> None:
    """Give the loop a turn. A wide step is freed in slices: that takes longer than merging did."""
    pacer = step.run.family.pacer
    await pacer.yield_if_due()
    if len(buffer.outcomes) > WIDE:
        step.plan = Plan()
        await pacer.free(buffer.outcomes, *buffer.writes.values())
