"""How a pending plan changes when a node that is not in it counts as just finished."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from .._engine.outcome import Outcome
from .._engine.plan import plan
from .._engine.program import ListJoin, Plan, Program, Task
from . import format as fmt


class Replan:
    """`finished` holds the keys of the tasks in `plan` that have a result."""

    def __init__(
        self, program: Program, plan: Plan, cause: fmt.Cause, finished: Collection[str]
    ) -> None:
        self.program, self.plan, self.cause, self.finished = program, plan, cause, finished
        self.jumps = set(cause.goto)

    def revise(
        self, outcome: Outcome, payload: Callable[[Task], bytes], *, follows_edges: bool
    ) -> tuple[Plan, fmt.Cause]:
        """The node ran in the last step. Its routers decide again, and other branches go on."""
        name, cause = outcome.task.node.name, self.cause
        chosen = self._chosen_only_by(name)
        replaced = self._reuse_sends(outcome, [t for t in chosen if t.origin], payload)
        dropped = {t for t in chosen if t.key not in self.finished or t in replaced}
        dropped.difference_update([*outcome.goto, *outcome.sends])
        own = fmt.cause_of([outcome], Plan(held=[t for t in self.plan.held if t not in chosen]))
        if follows_edges:  # which the graph may have gained since. A list edge has had its turn.
            edges = [edge for edge in outcome.task.node.edges if isinstance(edge, Task)]
            outcome.goto = [*edges, *outcome.goto]
        outcome.follows_edges = False
        revised = self._plan([t for t in self.plan.tasks if t not in dropped], dropped, outcome)
        return revised, replace(cause, goto=cause.goto + own.goto, routed=cause.routed | own.routed)

    def redirect(self, outcomes: Sequence[Outcome]) -> tuple[Plan, fmt.Cause]:
        """The run goes on from other nodes. Only finished tasks and `goto` targets stay."""
        for outcome in outcomes:
            _renew_origin(outcome.sends)
        own = fmt.cause_of(outcomes, self.plan)
        kept = [t for t in self.plan.tasks if t.key in self.jumps or t.key in self.finished]
        return self._plan(kept, (), *outcomes), replace(own, goto=self.cause.goto + own.goto)

    def _chosen_only_by(self, name: str) -> list[Task]:
        mine = set(self.cause.routed.get(name, ()))
        for other, chosen in self.cause.routed.items():
            if other != name:
                mine.difference_update(chosen)
        for node in filter(None, map(self.program.node, self.cause.ran)):
            for edge in node.edges:
                if edge not in self.plan.arrived:
                    mine.discard((edge.target if isinstance(edge, ListJoin) else edge).key)
        return [
            task
            for task in (*self.plan.tasks, *self.plan.held)
            if (task.origin or task.node.name) in mine and task.key not in self.jumps
        ]

    def _reuse_sends(
        self, outcome: Outcome, old: Sequence[Task], payload: Callable[[Task], bytes]
    ) -> set[Task]:
        """An equal Send is the same task, with its result and answers. Returns those replaced."""
        spare: dict[tuple[str, bytes], list[Task]] = {}
        for task in reversed(old):
            spare.setdefault((task.node.name, payload(task)), []).append(task)
        sends, jumps = [], set(outcome.jumps)
        _renew_origin(outcome.sends)
        for task in outcome.sends:
            twins = None if task in jumps else spare.get((task.node.name, payload(task)))
            sends.append(twins.pop() if twins else task)
        new = {task.node.name for task in set(sends).difference(old)}
        outcome.sends = sends
        return {task for twins in spare.values() for task in twins if task.node.name in new}

    def _plan(
        self, kept: list[Task], dropped: Collection[Task], outcome: Outcome, *others: Outcome
    ) -> Plan:
        """Tasks that stay keep their order, which is the order of their writes."""
        done = [task for task in kept if task.node.waits and task.key in self.finished]
        stays = Outcome(outcome.task, ())
        stays.follows_edges = False
        stays.goto = [task for task in kept if not task.origin]
        resent = set(outcome.sends)
        if [task for task in kept if task in resent] == outcome.sends:
            outcome.sends, resent = [], set()
        stays.sends = [task for task in kept if task.origin and task not in resent]
        held = [task for task in self.plan.held if task not in dropped]
        planned = plan(self.program, replace(self.plan, held=held), [stays, outcome, *others])
        # A join that has run cannot be made to wait again.
        tasks = [*planned.tasks, *(task for task in done if task not in planned.tasks)]
        return Plan(tasks, [task for task in planned.held if task not in done], planned.arrived)


def _renew_origin(sends: Sequence[Task]) -> None:
    """Keep an update's Sends from taking the keys, and so the results, of earlier ones."""
    origin = os.urandom(8).hex()
    for task in sends:
        task.origin = origin
