"""Which earlier tasks caused each planned one. Only an observed run works this out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..._engine.outcome import Outcome, WriteBuffer
from ..._engine.program import ListJoin, Plan, Task
from ..._engine.run import Step
from ..._types.observer import Trigger


class Triggers:
    def __init__(self) -> None:
        self._pending: defaultdict[str, list[Trigger]] = defaultdict(list)  # by task key
        self._arrived: defaultdict[ListJoin, list[Trigger]] = defaultdict(list)

    def take(self, task: Task) -> tuple[Trigger, ...]:
        return tuple(self._pending.pop(task.key, ()))

    def note(
        self, step: Step, buffer: WriteBuffer, plan: Plan, id_of: Callable[[Task], str | None]
    ) -> None:
        """A task that is held back keeps collecting triggers until it is taken."""
        for outcome in buffer.outcomes:
            task = outcome.task
            self._follow(outcome, node=task.node.name, step=step.number, task_id=id_of(task))
        for join in [join for join in self._arrived if join not in plan.arrived]:
            self._pending[join.target.key] += self._arrived.pop(join)

    def _follow(self, outcome: Outcome, **source: Any) -> None:
        pending = self._pending
        for edge in outcome.task.node.edges if outcome.follows_edges else ():
            if isinstance(edge, Task):
                pending[edge.key].append(Trigger(kind="edge", **source))
            else:
                self._arrived[edge].append(Trigger(kind="list edge", **source))
        if outcome.goto:
            jumps = set(outcome.jumps)
            for task in dict.fromkeys(outcome.goto):
                pending[task.key].append(
                    Trigger(kind="goto" if task in jumps else "router", **source)
                )
        if outcome.sends:
            sent = Trigger(kind="send", **source)
            for task in outcome.sends:
                pending[task.key].append(sent)
