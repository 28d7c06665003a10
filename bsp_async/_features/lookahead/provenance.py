"""What lookahead can know of a step before it comes. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from ..._engine.program import Node, Plan, Program, Task
from ..._engine.run import Outcome
from ..._types.topology import END
from ..breakpoints import Breakpoints

Versions = dict[str, int]
Seen = tuple[int, ...]  # the versions of the fields that a task is shown

serials = count(1)  # for outcomes, and for versions


class Provenance:
    """Gives each field a version, which names the ordered writes that made it.

    Equal versions mean that the same writes went through the same reducers. Values are never
    compared: `1 == True`, and arrays do not compare at all.
    """

    def __init__(self, program: Program) -> None:
        self.committed: Versions = {}
        self._known: dict[int, dict[tuple[object, ...], int]] = {}  # by lap and by history
        validator = program.channels.validator
        self._sees_all = validator is not None and validator.links_fields

    def advance(self, versions: Versions, lap: int, outcomes: Sequence[Outcome]) -> Versions:
        writers: dict[str, list[int]] = {}
        for outcome in outcomes:
            for name, _ in outcome.writes:
                writers.setdefault(name, []).append(outcome.serial)
            for name in outcome.handed_back:
                writers.setdefault(name, []).append(outcome.serial)
        known, advanced = self._known.setdefault(lap, {}), dict(versions)
        for name, wrote in writers.items():
            history = name, versions.get(name, 0), *wrote
            advanced[name] = known.get(history) or known.setdefault(history, next(serials))
        return advanced

    def commit(self, lap: int, outcomes: Sequence[Outcome]) -> None:
        self.committed = self.advance(self.committed, lap, outcomes)
        del self._known[lap]

    def seen_by(self, task: Task, versions: Versions) -> Seen:
        if task.origin:
            return ()
        names = sorted(versions) if self._sees_all else task.node.view.names
        return tuple([versions.get(name, 0) for name in names])


class Unknowns:
    """The nodes that a guessed step may really hold too, since unfinished tasks lead to them."""

    def __init__(self, program: Program, breakpoints: Breakpoints | None) -> None:
        self._program = program
        self._breakpoints = breakpoints
        self._matters = breakpoints is not None or bool(program.topology.waiting)
        self._names: set[str] = set()

    def step(self, unfinished: Iterable[Task], known: Sequence[Outcome], plan: Plan) -> bool:
        """Move on to the step that `plan` guesses. False if a breakpoint may come first."""
        if not self._matters:
            return True
        nodes = self._program.nodes
        last = [nodes[name] for name in self._names.union(task.node.name for task in unfinished)]
        self._names = {name for node in last for name in self._after(node)} - {END}
        if self._breakpoints is None:
            return True
        return not self._breakpoints.stop(
            [*known, *(Outcome(node.task, ()) for node in last)],
            Plan([*plan.tasks, *(nodes[name].task for name in self._names)]),
        )

    def may_delay(self, node: Node) -> bool:
        """Whether a join or a deferred node is likely still waiting for one of them."""
        if not (node.waits and self._names):
            return False
        rule = self._program.join_rule
        if node.waiting == "defer" or node.name in self._names or rule is None:
            return True
        return not rule.release([node.name], self._names)

    def _after(self, node: Node) -> Iterator[str]:
        if node.waits or node.joins:  # it may as well run in any later step
            yield node.name
        for edge in node.edges:
            yield (edge if isinstance(edge, Task) else edge.target).node.name
        for choice in self._program.topology.choices.get(node.name, ()):
            if choice.targets is None:
                yield from self._program.nodes
            else:
                yield from (target for _, target in choice.targets)
