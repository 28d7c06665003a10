"""Loops in which `join="all"` cannot tell one lap from the next, and so may skip or repeat a run.

- A lap can restart before the join's own branches end. The next lap's branches then hold it too.
- A loop's router declares no targets, so nothing says where its laps begin.

As in `meetings`, a router is taken to pick one of its targets.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from math import inf
from operator import and_

from ..._engine.flow import postorder, reverse
from ..._engine.reach import Reach, members, union
from ..._types.errors import listed
from ..._types.topology import Topology
from .timing import LOOP_STEPS, Timing


def unclear_laps(topology: Topology) -> Iterator[str]:
    timing = Timing(topology)
    if not (timing.next_lap or timing.flow.undeclared):
        return
    reach, names = Reach(topology), timing.names
    for head in timing.next_lap:
        for join in sorted(members(reach.bounds[head])):
            if (fork := _outrun_from(timing, reach, head, join)) is not None:
                yield (
                    f"The loop through {names.get(head, names[fork])!r} can start its next lap "
                    f"before the branches from {names[fork]!r} have reached {names[join]!r}. That "
                    'join="all" node then runs once for several laps. Add an edge from it to the '
                    'node that ends the lap, and give that node join="all" too.'
                )
    routers = [names[vertex] for vertex in dict.fromkeys(timing.flow.undeclared)]
    if routers and (misled := sorted(set(_misled(reach)))):
        yield (
            f'In a loop, join="all" cannot tell the laps of {listed([names[j] for j in misled])} '
            f"apart, because a router of {listed(routers)} declares no targets. Give it a "
            "path_map, or a Literal return type."
        )


def _waits_for(reach: Reach, vertex: int, join: int) -> bool:
    """Whether every way to the vertex passes the join, or a later join, which it holds."""
    return bool(reach.dominators[vertex] & (reach.ahead[join] | 1 << join))


def _outrun_from(timing: Timing, reach: Reach, head: int, join: int) -> int | None:
    """A fork with one arm that gets back to the head before another gets to the join."""
    again = timing.next_lap[head]
    sources = timing.predecessors[again]
    if all(_waits_for(reach, source, join) for source in sources):
        return None
    on_every_lap = reduce(and_, (reach.dominators[source] for source in sources))
    later = set(postorder(timing.successors, [join]))
    to_join: dict[int, float] = {join: 0}  # the most steps
    to_head: dict[int, float] = {again: 0}  # the fewest, by a way that does not wait for the join

    def most(vertex: int, target: int) -> float:
        looping = LOOP_STEPS if target in timing.next_lap and target != join else 0
        return to_join.get(target, -inf) + timing.steps(vertex, target)[1] + looping

    def fewest(vertex: int, target: int) -> float:
        return to_head.get(target, inf) + timing.steps(vertex, target)[0]

    for vertex in postorder(timing.successors, [head]):
        if vertex in (join, again) or not (arms := [arm for arm in timing.arms(vertex) if arm]):
            continue
        late = [max(most(vertex, target) for target in arm) for arm in arms]
        early = [min(fewest(vertex, target) for target in arm) for arm in arms]
        if reach.ahead[vertex] & on_every_lap:  # a join that waits for the slowest of these arms
            early = [max((steps for steps in early if steps < inf), default=inf)] * len(arms)
        longest, soonest = late.index(max(late)), early.index(min(early))
        if any(
            (arm != soonest and late[arm] > early[soonest])
            or (arm != longest and late[longest] > early[arm])
            for arm in range(len(arms))
        ):
            return vertex
        to_join[vertex] = late[longest]
        if vertex not in later or (vertex in timing.names and timing.waiting.get(vertex) != "all"):
            to_head[vertex] = early[soonest]
    return None


def _misled(reach: Reach) -> Iterator[int]:
    """The joins that undeclared routes can lead astray."""
    for source, head in reach.lap.loop_backs:  # a route from outside may enter this loop anywhere
        yield from (j for j in _beside(reach, source) if reach.holds[head] >> j & 1)
    origins = reach.origins
    for router in reach.flow.undeclared:  # it may be a loop-back
        for join in _beside(reach, router):
            # Unless it seems to lead on, by way of an orphan, to this join or one that follows.
            following = [join, *members(reach.ahead[join])]
            if not union(origins[vertex] for vertex in following) & ~origins[router]:
                yield join
        # The tie between a join of its loop and one outside could be broken the wrong way.
        before = union(1 << vertex for vertex in _before(reach, router))
        inside = union(1 << join for join in members(reach.joins & before) if origins[join])
        for join in members(reach.joins & ~before):
            if reach.holds[join] & inside and not _waits_for(reach, router, join):
                yield join


def _before(reach: Reach, vertex: int) -> list[int]:
    return postorder(reverse(reach.lap.successors), [vertex])


def _beside(reach: Reach, vertex: int) -> list[int]:
    """The joins on a parallel branch, which may still be waiting when the vertex runs."""
    before, joins = set(_before(reach, vertex)), 0
    for fork in before - {0}:  # no loop goes back to START
        arms = reach.flow.arms[fork]
        leading = [arm for arm in arms if not before.isdisjoint(arm)]
        for arm in arms:
            if leading not in ([], [arm]):
                joins |= union(reach.ahead[t] | (reach.joins & 1 << t) for t in arm)
    return [j for j in members(joins) if not (j in before or _waits_for(reach, vertex, j))]
