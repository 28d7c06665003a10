"""Plan: which tasks the last step's edges activated. Pure.

The order of the tasks is the order in which their writes will merge. For each finished task in
turn: its edges as declared, then its `goto`, then its routers. A node counts where it first
appears. Released joins follow, then Sends.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .._types.errors import UnfinishedJoinWarning, listed
from .outcome import Outcome
from .program import ListJoin, Plan, Program, Task


def plan(program: Program, last: Plan, outcomes: Sequence[Outcome]) -> Plan:
    """The plan that follows `last`, whose tasks ended in these outcomes."""
    if len(outcomes) == 1 and not (last.held or last.arrived):  # often one made at compile time
        only = outcomes[0]
        follow, goto = only.task.node.follow, only.goto
        if follow is not None and only.follows_edges and not only.sends:
            if not goto:
                return follow
            if len(goto) == 1 and not follow.tasks and not goto[0].node.waits:
                return goto[0].node.alone
    return _follow_edges(program, last, outcomes)


def _follow_edges(program: Program, last: Plan, outcomes: Sequence[Outcome]) -> Plan:
    activated: dict[Task, None] = {}
    sends: list[Task] = []
    arrivals = _Arrivals(last) if program.list_joins else None
    for outcome in outcomes:
        if outcome.follows_edges:
            node = outcome.task.node
            for edge in node.edges:
                if isinstance(edge, Task):
                    activated[edge] = None
                elif arrivals is not None and arrivals.completes(edge, node.name):
                    activated[edge.target] = None
        for task in outcome.goto:
            activated[task] = None
        sends += outcome.sends
    tasks = list(activated)
    held: Sequence[Task] = ()
    if program.topology.waiting:
        hold = program.hold_rule or _hold_and_release
        tasks, sends, held = hold(program, last.held, tasks, sends)
    if program.by_name:
        tasks.sort(key=lambda task: task.node.name)
    return Plan(tasks + sends, held, arrivals.partial() if arrivals else last.arrived)


class _Arrivals:
    """Which sources of each list edge have finished."""

    def __init__(self, last: Plan) -> None:
        self._before = last.arrived
        self._now: dict[ListJoin, set[str]] = {}

    def completes(self, join: ListJoin, source: str) -> bool:
        if join not in self._now:
            self._now[join] = set(self._before.get(join, ()))
        self._now[join].add(source)
        return len(self._now[join]) == len(join.sources)

    def partial(self) -> Mapping[ListJoin, frozenset[str]]:
        arrived = {**self._before, **{join: frozenset(seen) for join, seen in self._now.items()}}
        return {join: seen for join, seen in arrived.items() if len(seen) < len(join.sources)}


def _hold_and_release(
    program: Program, held: Sequence[Task], tasks: list[Task], sends: list[Task]
) -> tuple[list[Task], list[Task], list[Task]]:
    """Keep back the tasks that wait, and let go of those whose wait is over."""
    waiting = list(dict.fromkeys([*held, *filter(_waits, tasks), *filter(_waits, sends)]))
    if not waiting:
        return tasks, sends, waiting
    tasks = [task for task in tasks if not _waits(task)]
    sends = [task for task in sends if not _waits(task)]
    joins = _names(task for task in waiting if task.node.waiting == "all")
    released = _released(program, joins, _names([*tasks, *sends]), _names(waiting))
    going = [task for task in waiting if task.node.name in released]
    return (
        tasks + [task for task in going if not task.origin],
        [task for task in going if task.origin] + sends,
        [task for task in waiting if task.node.name not in released],
    )


def with_tasks(program: Program, planned: Plan, added: Sequence[Task]) -> Plan:
    """A plan that has not run yet, with more tasks. Those that wait do so here too."""
    added = [task for task in added if task not in planned.tasks and task not in planned.held]
    active = _names([*planned.tasks, *(task for task in added if not _waits(task))])
    joins = _names(task for task in (*planned.held, *added) if task.node.waiting == "all")
    released = _released(program, joins, active, _names(added))
    held = [task for task in added if _waits(task) and task.node.name not in released]
    going = [task for task in added if task not in held] if held else added
    return Plan([*planned.tasks, *going], [*planned.held, *held], planned.arrived)


def _released(
    program: Program, joins: list[str], active: list[str], waiting: list[str]
) -> set[str]:
    if joins and program.join_rule is not None:
        return set(program.join_rule.release(joins, active))
    return set() if active else set(waiting)


def _waits(task: Task) -> bool:
    return task.node.waits


def _names(tasks: Iterable[Task]) -> list[str]:
    return list(dict.fromkeys(task.node.name for task in tasks))


def unfinished_joins(last: Plan) -> UnfinishedJoinWarning:
    waits = "; ".join(
        f"{join.target.node.name!r} was still waiting for {listed(sorted(join.sources - seen))}"
        for join, seen in last.arrived.items()
    )
    return UnfinishedJoinWarning(
        f"The run ended while {waits}. If a router may skip a source of a list edge, use plain "
        'edges and add_node(..., join="all").'
    )
