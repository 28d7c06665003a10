"""`max_concurrency`, for a whole run and for one node."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence

from .hold import Hold, adopted, holding
from .program import Node, Perform
from .run import Attempt, Hook, Outcome, Run


class Permits:
    """A first-come semaphore, whose permits early attempts may only borrow."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = count
        self.borrowers: dict[Grant, Hold] = {}
        self._waiters: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> None:
        if self.free:
            self.free -= 1
            return
        self._waiters.append(turn := asyncio.get_running_loop().create_future())
        self._call_in_a_loan()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the permit and the cancellation came together
                self.release()
            raise

    def _call_in_a_loan(self) -> None:
        while self.borrowers:
            _, hold = self.borrowers.popitem()
            if hold.revoke is not None and not hold.decided.done():
                hold.revoke()
                return

    def release(self) -> None:
        while self._waiters:
            if not (turn := self._waiters.popleft()).done():
                turn.set_result(None)
                return
        self.free += 1


class Grant:
    """One attempt's permits."""

    def __init__(self, pools: Sequence[Permits], hold: Hold | None) -> None:
        self._pools = pools
        self._hold = hold
        self._held: list[Permits] = []
        self._children = 0
        self._is_closed = False

    async def take(self) -> None:
        early = holding(self._hold, early=True)
        if early is not None and not all(pool.free for pool in self._pools):
            await adopted(early)
            early = None
        taken: list[Permits] = []
        try:
            for pool in self._pools:
                await pool.acquire()
                taken.append(pool)
                if early is not None:
                    pool.borrowers[self] = early
            if not (self._held or self._children or self._is_closed):
                self._held, taken = taken, []
        finally:
            self._give_back(taken)

    def lend(self) -> None:
        self._children += 1
        self._give_back(self._held)

    async def reclaim(self, *, wanted: bool) -> None:
        self._children -= 1
        if wanted and not self._children:
            await self.take()

    def close(self) -> None:
        self._is_closed = True
        self._give_back(self._held)

    def _give_back(self, pools: list[Permits]) -> None:
        while pools:
            pool = pools.pop()
            pool.borrowers.pop(self, None)
            pool.release()


def node_pools(run: Run, node: Node) -> tuple[Permits, ...]:
    if (count := node.policies.max_concurrency) is None:
        return ()
    key = (
        run.program,
        node.name,
        run.depth,
    )  # by depth, or a graph that calls itself would wait for itself
    if key not in run.tree.node_permits:
        run.tree.node_permits[key] = Permits(count)
    return (run.tree.node_permits[key],)


def with_permits(node: Node, perform: Perform) -> Perform:
    async def permitted(attempt: Attempt) -> Outcome:
        run = attempt.step.run
        own = Grant(node_pools(run, node), attempt.hold)
        attempt.grant = shared = Grant(run.permits, attempt.hold)
        try:
            await own.take()
            await shared.take()
            return await perform(attempt)
        finally:
            shared.close()
            own.close()

    return permitted


class LendPermit(Hook):
    """On a child's run: the parent task gives up its permit, which the child's nodes need."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant

    async def open(self, run: Run) -> None:
        self._grant.lend()
        await adopted(run.hold)  # the permits of a whole subgraph could not be called in

    async def close(self, run: Run, error: BaseException | None) -> None:
        await self._grant.reclaim(wanted=not run.scope.cancelled)
