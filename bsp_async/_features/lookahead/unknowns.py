"""What a guessed step may hold besides, since tasks that have not finished lead there. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..._engine.outcome import Outcome
from ..._engine.program import Node, Plan, Program, Task
from ..._types.topology import END
from ..breakpoints import Breakpoints


class Unknowns:
    def __init__(self, program: Program, breakpoints: Breakpoints | None) -> None:
        self._program = program
        self._breakpoints = breakpoints
        self._matters = breakpoints is not None or bool(program.topology.waiting)
        self._names: set[str] = set()

    def advance(self, unfinished: Iterable[Task], known: Sequence[Outcome], plan: Plan) -> bool:
        """Move on to the step that `plan` guesses. False if a breakpoint may come first."""
        if not self._matters:
            return True
        nodes = self._program.nodes
        last = [nodes[name] for name in self._names.union(task.node.name for task in unfinished)]
        self._names = {name for node in last for name in self._after(node)} - {END}
        if self._breakpoints is None:
            return True
        ran = [node.name for node in last] + [outcome.task.node.name for outcome in known]
        planned = [*self._names, *(task.node.name for task in plan.tasks)]
        return not self._breakpoints.lie_between(ran, planned)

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
        yield from self._program.topology.handler_gotos.get(node.name, ())
        for choice in self._program.topology.choices.get(node.name, ()):
            if choice.targets is None:
                yield from self._program.nodes
            else:
                yield from (target for _, target in choice.targets)
