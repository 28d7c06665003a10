"""`max_concurrency`, for a whole run and for one node.

A run's limit counts tasks. A node's limit guards whatever its function uses, so it also counts
a thread that was abandoned and runs on.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence

from .._engine.program import Node, Perform
from .._engine.run import Attempt, Hook, Outcome, Run
from .gate import Hold, adopted, holding

Turns = deque[asyncio.Future[None]]


class Permits:
    """A first-come semaphore, whose permits early attempts may only borrow."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = count
        self.borrowers: dict[Grant, Hold] = {}
        self.hopeful: Turns = deque()  # early attempts, which wait for a permit that nobody wants
        self._waiters: Turns = deque()

    async def acquire(self) -> None:
        if self.free:
            self.free -= 1
            return
        self._waiters.append(turn := asyncio.get_running_loop().create_future())
        self._call_in_a_loan()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():  # the permit and the cancel came together
                self.release()
            raise

    def _call_in_a_loan(self) -> None:
        while self.borrowers:
            early = holding(self.borrowers.popitem()[1], early=True)
            if early is not None and early.revoke is not None and not early.is_discarded:
                early.revoke()
                return

    def release(self) -> None:
        if not _wake_first(self._waiters):
            self.free += 1
            _wake_first(self.hopeful)


def _wake_first(turns: Turns) -> bool:
    while turns:
        if not (turn := turns.popleft()).done():
            turn.set_result(None)
            return True
    return False


class Grant:
    """One attempt's permits."""

    def __init__(
        self, pools: Sequence[Permits], attempt: Attempt, of_node: Grant | None = None
    ) -> None:
        self._pools = pools
        self._hold = attempt.hold
        self._node = attempt.task.node
        self._of_node = of_node
        self._held: list[Permits] = []
        self._children = 0
        self._keepers = 1

    async def take(self) -> None:
        early = await self._until_spare() if self._hold is not None and self._pools else None
        taken: list[Permits] = []
        try:
            for pool in self._pools:
                await pool.acquire()
                taken.append(pool)
                if early is not None:
                    pool.borrowers[self] = early
            if self._keepers and not (self._held or self._children):
                self._held, taken = taken, []
        finally:
            self._give_back(taken)

    async def _until_spare(self) -> Hold | None:
        """Wait until there are permits to borrow, or else until the attempt is a real one."""
        if not _can_yield(self._node):
            await adopted(self._hold)
        while (early := holding(self._hold, early=True)) is not None:
            if (busy := next((pool for pool in self._pools if not pool.free), None)) is None:
                break
            busy.hopeful.append(turn := asyncio.get_running_loop().create_future())
            try:
                await early.decision(turn)
            finally:
                turn.cancel()
        return early

    def lend(self) -> None:
        self._children += 1
        self._give_back(self._held)

    async def reclaim(self, *, wanted: bool) -> None:
        self._children -= 1
        if wanted and self._keepers and not self._children:
            await self.take()

    def keep(self) -> Callable[[], None]:
        """Keep the node's own permit past the attempt's end, until the result is called."""
        if self._of_node is None:
            return lambda: None
        self._of_node._keepers += 1
        return self._of_node.close

    def close(self) -> None:
        self._keepers -= 1
        if not self._keepers:
            self._give_back(self._held)

    def _give_back(self, pools: list[Permits]) -> None:
        while pools:
            pool = pools.pop()
            pool.borrowers.pop(self, None)
            pool.release()


def _node_pools(run: Run, node: Node) -> tuple[Permits, ...]:
    if (count := node.policies.max_concurrency) is None:
        return ()
    key = run.program, node.name, run.depth  # or a graph that calls itself would wait for itself
    if key not in run.tree.node_permits:
        run.tree.node_permits[key] = Permits(count)
    return (run.tree.node_permits[key],)


def _can_yield(node: Node) -> bool:
    """A thread could not give its permit back when a real task wants it."""
    return node.action is None or node.action.is_async


def can_borrow(run: Run, node: Node) -> bool:
    return _can_yield(node) or not (run.permits or node.policies.max_concurrency)


def has_room(run: Run, node: Node) -> bool:
    return all(pool.free for pool in (*_node_pools(run, node), *run.permits))


def with_permits(node: Node, perform: Perform) -> Perform:
    """For a call of the node: its own permit, and then the run's."""
    if node.policies.max_concurrency is None:
        return lambda attempt: under_run_limit(attempt, perform)

    async def permitted(attempt: Attempt) -> Outcome:
        own = Grant(_node_pools(attempt.step.run, node), attempt)
        try:
            await own.take()
            return await under_run_limit(attempt, perform, own)
        finally:
            own.close()

    return permitted


async def under_run_limit(attempt: Attempt, perform: Perform, own: Grant | None = None) -> Outcome:
    attempt.grant = grant = Grant(attempt.step.run.permits, attempt, own)
    try:
        await grant.take()
        return await perform(attempt)
    finally:
        grant.close()


class LendPermit(Hook):
    """On a child's run: the parent task gives up its permit, which the child's nodes need."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant

    async def open(self, run: Run) -> None:
        self._grant.lend()

    async def close(self, run: Run, error: BaseException | None) -> None:
        await self._grant.reclaim(wanted=not run.scope.cancelled)
