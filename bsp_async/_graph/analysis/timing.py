"""When each vertex can run, within one lap of whatever loops it is in."""

from __future__ import annotations

from ..._engine.flow import Dominators, Flow, cut_loops, reverse
from ..._types.topology import Topology

# Stand-ins for waits of unknown length. A loop can outlast any path, and a deferred node waits
# for every loop.
LOOP_STEPS = 10**9
_DEFER_STEPS = 10**18


class Timing:
    """A flow with its loops cut open, and bounds on the step in which each vertex runs.

    The loop-backs to one head lead to a vertex of their own, its run in the next lap, because
    parallel paths can meet there too. The bounds of a vertex, less those of one that dominates it,
    bound the steps between the two.
    """

    def __init__(self, topology: Topology) -> None:
        self.flow = flow = Flow(topology)
        self.order, self.successors, loop_backs = cut_loops(flow)
        self.names = dict(enumerate(flow.names))  # a list edge's vertex has none
        self.next_lap: dict[int, int] = {}  # by loop head
        for source, head in loop_backs:
            if head not in self.next_lap:
                self.next_lap[head] = again = len(self.successors)
                self.successors.append([])
                self.order.append(again)
                if head in self.names:
                    self.names[again] = self.names[head]
            self.successors[source].append(self.next_lap[head])
        self.predecessors = reverse(self.successors)
        self.dominator = Dominators(self.order, self.predecessors).parent
        self.waiting = {flow.number[name]: kind for name, kind in topology.waiting.items()}

        size = len(self.successors)
        self.earliest = [0] * size
        self.latest = [0] * size
        # (anchor, n): the vertex runs exactly n steps after the anchor, which dominates it.
        self.clock = [(vertex, 0) for vertex in range(size)]
        # Joins and list edges of unknown timing. No path through them counts as evidence.
        self.doubtful: set[int] = set()
        self._routes_passed = [0] * size
        self._waits: dict[tuple[int, int], tuple[int, int]] = {}
        for vertex in self.order:
            self._time(vertex)

    def steps(self, source: int, target: int) -> tuple[int, int]:
        """The fewest and the most steps from `source` to its successor `target`."""
        return self._waits.get((source, target), (1, 1))

    def arrival(self, source: int, target: int) -> tuple[int, int]:
        """The clock of `target` by way of `source`, unless it waits for others."""
        anchor, offset = self.clock[source]
        return anchor, offset + self.steps(source, target)[0]

    def arms(self, vertex: int) -> list[list[int]]:
        """The flow's arms, as they are with the loops cut."""
        if not self.successors[vertex]:
            return []
        kept = set(self.successors[vertex])
        redirected = (
            [target if target in kept else self.next_lap.get(target, -1) for target in arm]
            for arm in self.flow.arms[vertex]
        )
        return [[target for target in arm if target in kept] for arm in redirected]

    def _time(self, vertex: int) -> None:
        sources = self.predecessors[vertex]
        if not sources:
            if vertex != 0:  # only an undeclared route leads here, at a time that nobody knows
                self.latest[vertex] = LOOP_STEPS
                self._routes_passed[vertex] = 1
            return
        optional, passed = self.flow.optional, self._routes_passed
        passed[vertex] = max([passed[s] + ((s, vertex) in optional) for s in sources])

        waiting = self.waiting.get(vertex)
        if waiting == "defer":
            self._defer(vertex, sources)
        for source in sources:
            if source not in self.names:  # a list edge's vertex has already taken the step
                fewest, most = self.steps(source, vertex)
                self._waits[source, vertex] = (fewest - 1, most - 1)
        spans = [(source, *self.steps(source, vertex)) for source in sources]
        self.earliest[vertex] = min([self.earliest[s] + fewest for s, fewest, _ in spans])
        self.latest[vertex] = max([self.latest[s] + most for s, _, most in spans])
        if waiting == "all" or vertex not in self.names:
            self._gather(vertex, spans)
            spans = [(source, *self.steps(source, vertex)) for source in sources]

        if vertex in self.next_lap:
            self.latest[vertex] += LOOP_STEPS
        elif all(fewest == most for _, fewest, most in spans):
            clocks = {(self.clock[s][0], self.clock[s][1] + steps) for s, steps, _ in spans}
            if len(clocks) == 1:
                self.clock[vertex] = clocks.pop()

    def _defer(self, vertex: int, sources: list[int]) -> None:
        """Deferred nodes start together: here, on the next multiple of `_DEFER_STEPS`."""
        for source in sources:
            if self.earliest[source] == self.latest[source]:
                wait = _DEFER_STEPS - self.latest[source] % _DEFER_STEPS
                self._waits[source, vertex] = (wait, wait)
            else:
                self._waits[source, vertex] = (_DEFER_STEPS // 2, _DEFER_STEPS)

    def _gather(self, vertex: int, spans: list[tuple[int, int, int]]) -> None:
        """A join or a list edge makes each path wait for the slowest."""
        earliest, latest = self.earliest, self.latest
        top = self.dominator[vertex]
        is_list_edge = vertex not in self.names
        if self._routes_passed[vertex] > self._routes_passed[top]:
            if is_list_edge:
                self.doubtful.add(vertex)
        elif is_list_edge or latest[vertex] - latest[top] < _DEFER_STEPS // 4:
            # Every path is taken, and none is a deferred one, for which a join would not wait.
            earliest[vertex] = max([earliest[s] + fewest for s, fewest, _ in spans])
        spread = latest[top] - earliest[top]
        for source, fewest, most in spans:
            self._waits[source, vertex] = (
                max(fewest, earliest[vertex] - latest[source] + spread),
                max(most, latest[vertex] - earliest[source] - spread),
            )
