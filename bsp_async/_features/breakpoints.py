"""Stopping at a barrier: for `interrupt_before` and `interrupt_after`, or on request."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .._engine.outcome import WriteBuffer
from .._engine.program import Plan
from .._engine.run import Hook, RunState, Step
from .._types.control import Pause, Stop
from .._types.errors import NoCheckpointerError
from .saving import saving_of


class Breakpoints(Hook):
    """The last hook, so that a step is saved and reported before the run pauses after it."""

    def __init__(self, before: Collection[str], after: Collection[str]) -> None:
        self._before = before
        self._after = after

    def lie_between(self, ran: Iterable[str], planned: Iterable[str]) -> bool:
        return any(name in self._after for name in ran) or any(n in self._before for n in planned)

    async def open(self, run: RunState) -> None:
        if (saving := saving_of(run)) is None:
            raise NoCheckpointerError(
                f"Subgraph {run.program.name!r} has a breakpoint but is not saved, so it can't "
                "get past it. Give the outermost graph a saver, drop checkpointer=False, and in an "
                "async node use `await subgraph.ainvoke(...)`."
            )
        if (resumed := saving.resumed) is None:
            return
        if resumed.call_breakpoints:
            before, after = resumed.call_breakpoints
            self._before, self._after = {*self._before, *before}, {*self._after, *after}
        # A crash or a cancel between a barrier and its pause must not skip an approval.
        if resumed.breakpoints_due_after is not None:
            self._check(resumed.breakpoints_due_after, run.plan)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._check((outcome.task.node.name for outcome in buffer.routing_outcomes), step.run.plan)

    def _check(self, ran: Iterable[str], plan: Plan) -> None:
        if self.lie_between(ran, (task.node.name for task in plan.tasks)):
            raise Pause()


class Drain(Hook):
    """Once `is_requested` is set, the run and its subgraphs start no further step."""

    is_requested = False

    async def before(self, step: Step) -> None:
        if self.is_requested and not step.is_input:
            raise Stop

    def for_child(self) -> Hook:
        return self
