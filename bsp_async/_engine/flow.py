"""A topology as a numbered graph, and the classic algorithms on it. Nothing here recurses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._types.topology import END, START, Topology

Adjacency = Sequence[Sequence[int]]


class Flow:
    """Vertex 0 is START, then come the nodes, then one vertex per list edge. END is left out."""

    def __init__(self, topology: Topology) -> None:
        self.names = [START, *topology.nodes]
        self.number = number = {name: vertex for vertex, name in enumerate(self.names)}
        # The arms of a vertex all fire, each at one of its targets.
        self.arms: list[list[tuple[int, ...]]] = [[] for _ in self.names]
        # Edges that a router or a goto is free not to take.
        self.optional: set[tuple[int, int]] = set()
        # Vertices with a router that declares no targets.
        self.undeclared: list[int] = []

        for name, targets in topology.edges.items():
            self.arms[number[name]] = [(number[t],) for t in dict.fromkeys(targets) if t != END]
        for sources, target in topology.list_edges:
            if target != END:
                for name in dict.fromkeys(sources):
                    self.arms[number[name]].append((len(self.arms),))
                self.arms.append([(number[target],)])
        for name, choices in topology.choices.items():
            source = number[name]
            fixed = {arm[0] for arm in self.arms[source]}
            for choice in choices:
                if choice.targets is None:
                    self.undeclared.append(source)
                elif arm := tuple({number[t]: 0 for _, t in choice.targets if t != END}):
                    self.arms[source].append(arm)
                    self.optional.update((source, t) for t in arm if t not in fixed)
        self.successors = [list({t: 0 for arm in arms for t in arm}) for arms in self.arms]

    def is_list_edge(self, vertex: int) -> bool:
        return vertex >= len(self.names)


def reverse(successors: Adjacency) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for source, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(source)
    return predecessors


def postorder(successors: Adjacency, roots: Iterable[int]) -> list[int]:
    """The vertices that `roots` reach, in the order that a depth-first search finishes them."""
    return [vertex for tree in _search(successors, roots) for vertex in tree]


def components(successors: Adjacency) -> list[list[int]]:
    """Strongly connected components, upstream first (Kosaraju's algorithm)."""
    finished = postorder(successors, range(len(successors)))
    return _search(reverse(successors), reversed(finished))


def _search(successors: Adjacency, roots: Iterable[int]) -> list[list[int]]:
    seen = [False] * len(successors)
    trees = []
    for root in roots:
        if seen[root]:
            continue
        seen[root] = True
        finished = []
        stack = [(root, iter(successors[root]))]
        while stack:
            for target in stack[-1][1]:
                if not seen[target]:
                    seen[target] = True
                    stack.append((target, iter(successors[target])))
                    break
            else:
                finished.append(stack.pop()[0])
        trees.append(finished)
    return trees


class Dominators:
    """For each vertex of an acyclic graph, the nearest one that every path to it passes.

    A vertex with no predecessor hangs from vertex 0. Skew-binary jump pointers keep a query
    logarithmic where the tree is a long chain.
    """

    def __init__(self, order: Iterable[int], predecessors: Adjacency) -> None:
        self.parent = [0] * len(predecessors)
        self._jump = jump = [0] * len(predecessors)
        self._depth = depth = [0] * len(predecessors)
        for vertex in order:
            if vertex == 0:
                continue
            sources = predecessors[vertex]
            parent = sources[0] if sources else 0
            for source in sources[1:]:
                if self.parent[source] != parent:
                    parent = self.common(parent, source)
            self.parent[vertex] = parent
            depth[vertex] = depth[parent] + 1
            far = jump[parent]
            same_stride = depth[parent] - depth[far] == depth[far] - depth[jump[far]]
            jump[vertex] = jump[far] if same_stride else parent

    def common(self, a: int, b: int) -> int:
        """The nearest vertex that dominates both."""
        parent, jump, depth = self.parent, self._jump, self._depth
        if depth[a] < depth[b]:
            a, b = b, a
        while depth[a] > depth[b]:
            a = jump[a] if depth[jump[a]] >= depth[b] else parent[a]
        while a != b:
            a, b = (parent[a], parent[b]) if jump[a] == jump[b] else (jump[a], jump[b])
        return a


class Lap(NamedTuple):
    """A flow with its loops cut open."""

    order: list[int]  # upstream first
    successors: list[list[int]]
    loop_backs: list[tuple[int, int]]  # (source, head), for the loops that have one way in


def cut_loops(flow: Flow) -> Lap:
    """Remove the loop-backs: edges to a vertex that every path to their source has passed.

    A loop with several ways in, as when a router retries one branch of a fork, has no such edge.
    There the likeliest go first: routes to a way in, then any route, then whatever is left.
    """
    successors = list(flow.successors)
    loop_backs: list[tuple[int, int]] = []
    for only_routes, only_entries in ((True, True), (True, False), (False, False)):
        if (order := _cut_natural_loops(successors, loop_backs)) is not None:
            return Lap(order, successors, loop_backs)
        loop = {v: index for index, members in enumerate(components(successors)) for v in members}
        entries = {t for s, targets in enumerate(successors) for t in targets if loop[s] != loop[t]}
        for source, targets in enumerate(successors):
            successors[source] = [
                target
                for target in targets
                if loop[source] != loop[target]
                or (only_routes and (source, target) not in flow.optional)
                or (only_entries and target not in entries)
            ]
    return Lap(postorder(successors, range(len(successors)))[::-1], successors, loop_backs)


def _cut_natural_loops(
    successors: list[list[int]], loop_backs: list[tuple[int, int]]
) -> list[int] | None:
    """Move loop-backs out of `successors`. If no loop is left, return an upstream-first order."""
    vertices = range(len(successors))
    entered = {target for targets in successors for target in targets}
    roots = [*(vertex for vertex in vertices if vertex not in entered), *vertices]
    order = [0, *(vertex for vertex in reversed(postorder(successors, roots)) if vertex != 0)]
    rank = {vertex: place for place, vertex in enumerate(order)}
    backward = [(s, t) for s in vertices for t in successors[s] if rank[t] <= rank[s]]
    if not backward:
        return order

    successors[:] = [[t for t in successors[s] if rank[t] > rank[s]] for s in vertices]
    dominators = Dominators(order, reverse(successors))
    # A backward edge from outside can bypass what seemed a dominator. For each vertex, find the
    # least rank from which such an edge enters the vertices below it.
    origins = [rank[dominators.common(source, target)] for source, target in backward]
    entered_from = [len(order)] * len(order)
    for (_, target), origin in zip(backward, origins, strict=True):
        above = dominators.parent[target]
        entered_from[above] = min(entered_from[above], origin)
    for vertex in reversed(order):
        above = dominators.parent[vertex]
        entered_from[above] = min(entered_from[above], entered_from[vertex])

    acyclic = True
    for (source, target), origin in zip(backward, origins, strict=True):
        if origin == rank[target] <= entered_from[target]:
            loop_backs.append((source, target))
        else:
            successors[source].append(target)
            acyclic = False
    return order if acyclic else None
