"""Find the plain nodes at which parallel paths of unequal length meet.

The evidence is two paths that leave one node by different arms, share no node on the way, and
are sure to arrive in different steps. As they share no node, no router has to choose two ways at
once, and a node that is merely downstream of a meeting is not reported.

The search walks pairs of paths backwards. Two filters keep it off almost every pair: edges that
arrive on the same clock, and edges that no fork can fire together.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..._types.topology import Topology
from .timing import LOOP_STEPS, Timing

# The search stops after this many moves, so that no graph can make `compile` quadratic.
_MOVES_PER_GRAPH = 100_000
_MOVES_PER_EDGE = 10

_Position = tuple[int, int, int | None]


class Path(NamedTuple):
    names: list[str]  # from the fork to the meeting
    loops: list[str]  # the nodes on the way that can make it longer, by cause
    waits: list[str]
    deferred: list[str]


class Meeting(NamedTuple):
    early: Path
    late: Path


class _Pair(NamedTuple):
    """Two paths, walked back from the meeting as far as `late` and `early`."""

    late: int
    early: int
    gap: int  # by how many steps the walked part of the late path is surely longer
    after_late: int
    after_early: int


def uneven_meetings(topology: Topology) -> list[Meeting]:
    """At most one meeting per node, in the order that the nodes were added."""
    timing = Timing(topology)
    search = _Search(timing)
    found: dict[str, Meeting] = {}
    repeating: set[int] = set()
    for vertex in timing.order:
        name, sources = timing.names.get(vertex), timing.predecessors[vertex]
        if timing.waiting.get(vertex) == "any" or not repeating.isdisjoint(sources):
            repeating.add(vertex)
        if name is None or timing.waiting.get(vertex) == "all":
            if vertex in repeating:  # it may go by any one of a source's runs
                timing.doubtful.add(vertex)
        elif len(sources) > 1 and name not in topology.waiting and name not in found:
            meeting = search.meeting_at(vertex)
            if meeting is not None:
                found[name] = meeting
                repeating.add(vertex)
    return [found[name] for name in topology.nodes if name in found]


class _Search:
    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._rank = {vertex: rank for rank, vertex in enumerate(timing.order)}
        self._moves_left = _MOVES_PER_GRAPH + _MOVES_PER_EDGE * sum(map(len, timing.successors))
        self._dead_ends: dict[_Position, int] = {}  # the widest gap that led nowhere
        self._routing = {source for source, _ in timing.flow.optional}

    @cached_property
    def _parallel(self) -> _Parallel:
        return _Parallel(self._timing)

    def meeting_at(self, vertex: int) -> Meeting | None:
        trail: list[_Pair] = []
        untried = [self._last_edges(vertex)]
        while untried and self._moves_left > 0:
            self._moves_left -= 1
            pair = next(untried[-1], None)
            if pair is None:
                untried.pop()
                if trail:
                    spent = trail.pop()
                    self._dead_ends[self._position(spent)] = spent.gap
            elif pair.late == pair.early:
                if pair.gap > 0 and self._parallel.forks(pair.late, *pair[3:]):
                    return self._meeting([*trail, pair], vertex)
            elif self._is_promising(pair):
                trail.append(pair)
                untried.append(self._step_back(pair))
        return None

    def _last_edges(self, vertex: int) -> Iterator[_Pair]:
        timing = self._timing
        arrivals = {
            source: timing.arrival(source, vertex) for source in timing.predecessors[vertex]
        }
        if len(set(arrivals.values())) == 1:
            return
        sources = 0
        together: dict[tuple[int, int], int] = {}
        for source, clock in arrivals.items():
            sources |= 1 << source
            together[clock] = together.get(clock, 0) | 1 << source
        for one, clock in arrivals.items():
            others = self._parallel.beside_edge(one, vertex) & (sources ^ together[clock])
            while others:
                other = others.bit_length() - 1
                others ^= 1 << other
                gap = timing.steps(one, vertex)[0] - timing.steps(other, vertex)[0]
                yield _Pair(one, other, gap, vertex, vertex)
                yield _Pair(other, one, -gap, vertex, vertex)

    def _position(self, pair: _Pair) -> _Position:
        """The upstream end may be the fork. If it routes, the way that it was left matters."""
        late, early, _, after_late, after_early = pair
        upstream = self._rank[late] < self._rank[early]
        fork, after = (late, after_late) if upstream else (early, after_early)
        return late, early, after if fork in self._routing else None

    def _is_promising(self, pair: _Pair) -> bool:
        timing = self._timing
        late, early, gap, _, _ = pair
        if late in timing.doubtful or early in timing.doubtful:
            return False
        if gap <= self._dead_ends.get(self._position(pair), gap - 1):
            return False
        late_anchor, late_offset = timing.clock[late]
        early_anchor, early_offset = timing.clock[early]
        if late_anchor == early_anchor:
            return gap + late_offset - early_offset > 0
        return gap + timing.latest[late] - timing.earliest[early] > 0

    def _step_back(self, pair: _Pair) -> Iterator[_Pair]:
        """Move whichever end is further downstream, so the paths cannot cross unnoticed."""
        timing = self._timing
        late, early, gap, after_late, after_early = pair
        if self._rank[late] > self._rank[early]:
            if late in timing.next_lap:
                gap += LOOP_STEPS
            for source in timing.predecessors[late]:
                yield _Pair(source, early, gap + timing.steps(source, late)[0], late, after_early)
        else:
            for source in timing.predecessors[early]:
                yield _Pair(late, source, gap - timing.steps(source, early)[1], after_late, early)

    def _meeting(self, trail: list[_Pair], vertex: int) -> Meeting:
        early = [*dict.fromkeys(pair.early for pair in reversed(trail)), vertex]
        late = [*dict.fromkeys(pair.late for pair in reversed(trail)), vertex]
        return Meeting(self._path(early), self._path(late))

    def _path(self, vertices: list[int]) -> Path:
        timing = self._timing
        names = timing.names
        path = Path([names[vertex] for vertex in vertices if vertex in names], [], [], [])
        for vertex, following in pairwise(vertices[1:]):
            name = names[vertex if vertex in names else following]
            if vertex in timing.next_lap:
                path.loops.append(name)
            if timing.waiting.get(vertex) == "defer":
                path.deferred.append(name)
            elif timing.waiting.get(vertex) == "all" or vertex not in names:
                path.waits.append(name)
        return path


class _Parallel:
    """Which vertices may lie on a parallel branch, as bit sets. It errs only towards yes."""

    def __init__(self, timing: Timing) -> None:
        size = len(timing.successors)
        self._downstream = downstream = [0] * size  # the vertex itself included
        dominated = [0] * size
        for vertex in reversed(timing.order):
            downstream[vertex] = 1 << vertex
            for target in timing.successors[vertex]:
                downstream[vertex] |= downstream[target]
            dominated[vertex] |= 1 << vertex
            dominated[timing.dominator[vertex]] |= dominated[vertex]

        # By fork: the arms that lead to each successor, and what the other arms lead to.
        self._arms_to: dict[int, dict[int, list[int]]] = {}
        self._other_arms: dict[int, _OtherArms] = {}
        self._beside = [0] * size
        for vertex in timing.order:
            self._beside[vertex] &= ~dominated[vertex]
            if len(arms := timing.arms(vertex)) > 1:
                self._add_fork(vertex, arms)
            for target in timing.successors[vertex]:
                self._beside[target] |= self.beside_edge(vertex, target)

    def _add_fork(self, vertex: int, arms: list[list[int]]) -> None:
        arms_to = self._arms_to[vertex] = {}
        reached = []
        by_any = by_several = 0
        for index, arm in enumerate(arms):
            behind = self._downstream[arm[0]] if arm else 0
            for target in arm:
                arms_to.setdefault(target, []).append(index)
            for target in arm[1:]:
                behind |= self._downstream[target]
            reached.append(behind)
            by_several |= by_any & behind
            by_any |= behind
        self._other_arms[vertex] = _OtherArms(reached, by_any, by_several)

    def beside_edge(self, source: int, target: int) -> int:
        beside = self._beside[source]
        if source in self._arms_to:
            reached, by_any, by_several = self._other_arms[source]
            for arm in self._arms_to[source][target]:
                beside |= by_several | (by_any ^ reached[arm])
        return beside

    def forks(self, vertex: int, one: int, other: int) -> bool:
        """Whether `vertex` can trigger both of these successors at once."""
        arms_to = self._arms_to.get(vertex)
        return arms_to is not None and len({*arms_to[one], *arms_to[other]}) > 1


class _OtherArms(NamedTuple):
    reached: list[int]  # by arm
    by_any: int
    by_several: int
