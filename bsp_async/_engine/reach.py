"""Which joins each node holds back. Worked out once for a graph, as sets of bits. Pure.

A node holds a join if it reaches the join by a path with no *lap boundary* of that join on it,
counting the node itself. What passes a boundary belongs to the next lap. The head of a loop is a
boundary of a join when all of these are true:

- It is not the join, and every path from START to the join passes it.
- No source of a loop-back into it can reach the join without passing it. Otherwise the loop is
  part of a branch that the join waits for. The head itself does not count as such a source, nor
  does a node that runs only after the join, nor the join.

A router that declares no targets reaches every node, but none of those routes is a loop-back.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import and_, or_

from .._types.topology import Topology
from .flow import Adjacency, Flow, cut_loops, postorder, reverse


class Reach:
    """Each list is by vertex, and each of its items is a set of vertices, with one bit for each."""

    def __init__(self, topology: Topology) -> None:
        self.flow = flow = Flow(topology.with_handler_gotos())
        self.joins = union(
            1 << flow.number[name] for name, kind in topology.waiting.items() if kind == "all"
        )
        # One more vertex stands for wherever an undeclared router may go.
        anywhere = len(flow.successors)
        successors = [*map(list, flow.successors), list(range(1, len(flow.names)))]
        for vertex in flow.undeclared:
            successors[vertex].append(anywhere)

        entered = {target for targets in flow.successors for target in targets}
        orphans = set(range(1, anywhere)) - entered  # with no declared way in
        self.dominators = _dominators(successors, orphans)
        self.bounds = self._bounds(successors)  # the joins that it is a lap boundary of
        self.holds = self._holds(successors)

        self.lap = lap = cut_loops(flow)
        # With loop-backs and undeclared routes left out: the joins after it, and the orphans that
        # lead to it.
        self.ahead = [0] * anywhere
        self.origins = [1 << v if v in orphans else 0 for v in range(anywhere)]
        for vertex in reversed(lap.order):
            for target in lap.successors[vertex]:
                self.ahead[vertex] |= self.ahead[target] | (self.joins & 1 << target)
        for vertex in lap.order:
            for target in lap.successors[vertex]:
                self.origins[target] |= self.origins[vertex]

    def _bounds(self, successors: Adjacency) -> list[int]:
        dominators, bounds = self.dominators, [0] * len(successors)
        for head, sources in enumerate(reverse(self.flow.successors)):
            if not (looping := [s for s in sources if dominators[s] >> head & 1]):
                continue
            bounded = union(1 << j for j in members(self.joins) if dominators[j] >> head & 1)
            cut = [*successors[:head], (), *successors[head + 1 :]]
            for source in looping:
                if source != head and bounded & ~dominators[source]:
                    reached = union(1 << vertex for vertex in postorder(cut, [source]))
                    bounded &= ~reached | dominators[source]
            bounds[head] = bounded & ~(1 << head)
        return bounds

    def _holds(self, successors: Adjacency) -> list[int]:
        reached = [self.joins & 1 << vertex for vertex in range(len(successors))]
        order, is_growing = postorder(successors, range(len(successors))), True
        while is_growing:
            is_growing = False
            for vertex in order:
                found = union(reached[target] for target in successors[vertex])
                if new := found & ~self.bounds[vertex] & ~reached[vertex]:
                    reached[vertex] |= new
                    is_growing = True
        return [joins & ~(1 << vertex) for vertex, joins in enumerate(reached)]


def _dominators(successors: Adjacency, orphans: set[int]) -> list[int]:
    """The vertices that every path from START to each one passes, itself included."""
    # Nothing is known of the way to a node that only an undeclared `goto` leads to.
    lost = set(range(len(successors) - 1)).difference(postorder(successors, [0]))
    entries = {0} | (lost & orphans)
    entries |= lost.difference(postorder(successors, entries))
    order, predecessors = postorder(successors, entries)[::-1], reverse(successors)
    dominators, is_shrinking = [-1] * len(successors), True
    while is_shrinking:
        is_shrinking = False
        for vertex in order:
            above = (dominators[source] for source in predecessors[vertex])
            found = (1 if vertex in entries else reduce(and_, above)) | 1 << vertex
            is_shrinking |= found != dominators[vertex]
            dominators[vertex] = found
    return dominators


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def members(bits: int) -> Iterator[int]:
    while bits:
        vertex = bits.bit_length() - 1
        bits ^= 1 << vertex
        yield vertex
