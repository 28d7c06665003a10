"""When a triggered `join="all"` node may run.

- It waits while a planned node or another waiting join can still reach it in this lap, or it would
  run again when that branch arrives. `reach` says who holds whom.
- Joins that hold each other would wait for ever. So once nothing else holds them, those go first
  that are upstream when loop-backs and undeclared routes are left out.
- Among those still tied, one that follows a node with no declared way in goes later. Only an
  undeclared route leads to that node, and it may be the route of the other join.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from .._types.topology import Topology
from .reach import Reach, members, union


class JoinRule:
    """Shared by every run of a graph. It remembers nothing about any of them."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    @cached_property
    def reach(self) -> Reach:
        return Reach(self._topology)

    def release(self, waiting: Sequence[str], active: Iterable[str]) -> list[str]:
        """The `waiting` joins that run in the next step beside the `active` nodes, in order."""
        holds, number = self.reach.holds, self.reach.flow.number
        joins = by_tasks = by_joins = 0
        for name in active:
            by_tasks |= holds[number[name]]
        for name in waiting:
            joins |= 1 << number[name]
            by_joins |= holds[number[name]]
        going = joins & ~by_tasks & ~by_joins
        if joins & by_joins & ~by_tasks:
            going |= self._untie(joins & ~self._behind(going | by_tasks, joins))
        return [name for name in waiting if going >> number[name] & 1]

    def _behind(self, first: int, among: int) -> int:
        """Those of `first` and all that they hold, directly or not, `among` these joins."""
        found = new = first & among
        while new and found != among:
            new = union(self.reach.holds[join] for join in members(new)) & among & ~found
            found |= new
        return found

    def _untie(self, tied: int) -> int:
        reach = self.reach
        downstream = union(reach.ahead[join] & reach.holds[join] for join in members(tied))
        going, unseen = 0, tied & ~downstream
        while unseen:
            join = 1 << next(members(unseen))
            behind = self._behind(join, tied)
            # All that it holds either hold it in turn, or else wait for it.
            circle = union(
                1 << j for j in members(behind & unseen) if self._behind(1 << j, tied) & join
            )
            unseen &= ~behind
            if not self._behind(tied & ~behind, tied) & join:
                going |= self._best_declared(circle)
        return going

    def _best_declared(self, joins: int) -> int:
        origins = self.reach.origins
        known = {origins[join] for join in members(joins)}
        least = {own for own in known if not any(own != other == own & other for other in known)}
        return union(1 << join for join in members(joins) if origins[join] in least)
