"""When a triggered `join="all"` node may run.

- It waits while any other planned node or waiting join can still reach it, or it would run again
  when that branch arrives. A router that declares no targets can reach every node.
- Joins on one loop all reach each other, and would wait for ever. So once nothing else holds them,
  those that are upstream within one lap of the loop go first.

Reach is worked out once for the graph, as bit sets, so a step pays only a few integer operations.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._types.topology import Topology
from .flow import Flow, components, cut_loops


class _Reach(NamedTuple):
    """What one node can reach. Each field is a set of joins, with one bit per join."""

    itself: int  # empty unless the node is a join
    loop: int  # those that can also reach it, itself included
    beyond: int  # those that cannot
    this_lap: int  # those reached with no loop-back and no undeclared route


class JoinRule:
    """Shared by every run of a graph. It remembers nothing about any of them."""

    __slots__ = ("_reach", "_topology")

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._reach: dict[str, _Reach] | None = None

    def release(self, waiting: Sequence[str], active: Iterable[str]) -> list[str]:
        """The `waiting` joins that run in the next step beside the `active` nodes, in order."""
        reach = self._reach
        if reach is None:
            # Threads that race here build equal tables, so no lock is needed.
            reach = self._reach = _measure_reach(self._topology)

        held = 0
        for name in set(active):
            node = reach[name]
            held |= node.beyond | (node.loop ^ node.itself)
        held_by_active = held
        for name in waiting:
            join = reach[name]
            held |= join.beyond | join.this_lap
            if held_by_active & join.itself:
                held |= join.loop
        return [name for name in waiting if not held & reach[name].itself]


def _measure_reach(topology: Topology) -> dict[str, _Reach]:
    flow = Flow(topology)
    # One more vertex stands for wherever an undeclared router may go.
    anywhere = len(flow.successors)
    successors = [*(list(targets) for targets in flow.successors), list(range(1, len(flow.names)))]
    for vertex in flow.undeclared:
        successors[vertex].append(anywhere)

    itself = [0] * len(successors)
    joins = (name for name, waiting in topology.waiting.items() if waiting == "all")
    for bit, name in enumerate(joins):
        itself[flow.number[name]] = 1 << bit

    loop = [0] * len(successors)
    beyond = [0] * len(successors)
    for members in reversed(components(successors)):
        inside = outside = 0
        for vertex in members:
            inside |= itself[vertex]
            for target in successors[vertex]:
                outside |= loop[target] | beyond[target]  # still empty for a fellow member
        for vertex in members:
            loop[vertex], beyond[vertex] = inside, outside

    lap = cut_loops(flow)
    this_lap = [0] * len(successors)
    for vertex in reversed(lap.order):
        for target in lap.successors[vertex]:
            this_lap[vertex] |= itself[target] | this_lap[target]

    return {
        name: _Reach(itself[vertex], loop[vertex], beyond[vertex], this_lap[vertex])
        for name, vertex in flow.number.items()
    }
