"""Stopping at a barrier: for `interrupt_before` and `interrupt_after`, or on request."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._engine.program import Plan
from .._engine.run import Hook, Outcome, Run, Step, WriteBuffer
from .._types.control import Pause, Stop
from .._types.errors import NoCheckpointerError


class Breakpoints(Hook):
    def __init__(self, before: Collection[str], after: Collection[str]) -> None:
        self._before = before
        self._after = after

    def stop(self, finished: Sequence[Outcome], plan: Plan) -> bool:
        return self._stop([outcome.task.node.name for outcome in finished], plan)

    def _stop(self, ran: Sequence[str], plan: Plan) -> bool:
        return any(name in self._after for name in ran) or any(
            task.node.name in self._before for task in plan.tasks
        )

    async def open(self, run: Run) -> None:
        if run.journal is None:
            raise NoCheckpointerError(
                f"Subgraph {run.program.name!r} has a breakpoint but is not saved, so it can't "
                "get past it. Give the outermost graph a saver, drop checkpointer=False, and in an "
                "async node use `await subgraph.ainvoke(...)`."
            )
        # A crash or a cancel between a barrier and its pause must not skip an approval.
        ran = run.journal.unchecked
        if ran is not None and self._stop(ran, run.plan):
            raise Pause()

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if self.stop(buffer.movers, step.run.plan):
            raise Pause()


class Drain(Hook):
    """Once `is_requested` is set, the run and its subgraphs start no further step."""

    is_requested = False

    async def before(self, step: Step) -> None:
        if self.is_requested and not step.is_input:
            raise Stop

    def for_child(self, child: Run) -> Hook:
        return self
