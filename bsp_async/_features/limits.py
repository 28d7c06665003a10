"""`max_concurrency`, for a whole run and for one node. Each call holds a permit from each limit.

- A run's limit covers its subgraphs too. So a task gives its permit up while it waits for a child
  graph, whose nodes could otherwise wait for that very permit.
- A node's limit guards whatever its function uses, so it also counts a thread that was abandoned
  and runs on. A run's limit does not.
- An early attempt (see `lookahead`) must never delay a real one. It only borrows a permit that
  nobody wants, and is revoked when somebody does. A thread cannot be revoked, so it borrows none.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from .._engine.outcome import Outcome
from .._engine.program import Node
from .._engine.run import Attempt, Hook, Perform, RunState
from .gate import EffectGate, closed_gate, gate_of, until_adopted
from .reporting import Watching

_Queue = deque[asyncio.Future[None]]


class Permits:
    """A first-come semaphore, whose permits early attempts may only borrow."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = count
        self.borrowers: dict[Grant, EffectGate] = {}
        self.early_waiters: _Queue = deque()
        self._waiters: _Queue = deque()

    async def acquire(self) -> None:
        if self.free:
            self.free -= 1
            return
        self._waiters.append(turn := asyncio.get_running_loop().create_future())
        self._revoke_a_borrower()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():  # the permit and the cancel came together
                self.release()
            raise

    def _revoke_a_borrower(self) -> None:
        while self.borrowers:
            early = closed_gate(self.borrowers.popitem()[1], early=True)
            if early is not None and early.revoke is not None and not early.is_discarded:
                early.revoke()
                return

    def release(self) -> None:
        if not _wake_first(self._waiters):
            self.free += 1
            _wake_first(self.early_waiters)


def _wake_first(turns: _Queue) -> bool:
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
        self._gate = gate_of(attempt)
        self._step, self._task = attempt.step, attempt.task  # the attempt would make a cycle
        self._of_node = of_node
        self._held: list[Permits] = []
        self._children = 0  # child graphs that it is waiting for
        self.users = 1  # the attempt, and each thread that outlives it

    async def take(self) -> None:
        early = await self._until_spare() if self._gate is not None and self._pools else None
        taken: list[Permits] = []
        try:
            for pool in self._pools:
                await (pool.acquire() if pool.free else self._watched(pool.acquire()))
                taken.append(pool)
                if early is not None:
                    pool.borrowers[self] = early
            if self.users and not (self._held or self._children):
                self._held, taken = taken, []
        finally:
            self._give_back(taken)

    def _watched(self, wait: Awaitable[None]) -> Awaitable[None]:
        watching = self._step.run.find(Watching)
        return wait if watching is None else watching.time_queue(self._step, self._task, wait)

    async def _until_spare(self) -> EffectGate | None:
        """Wait until there are permits to borrow, or else until the attempt is a real one."""
        if not _is_revocable(self._task.node):
            await until_adopted(self._gate)
        while (early := closed_gate(self._gate, early=True)) is not None:
            if (busy := next((pool for pool in self._pools if not pool.free), None)) is None:
                break
            busy.early_waiters.append(turn := asyncio.get_running_loop().create_future())
            try:
                await self._watched(early.decision(turn))
            finally:
                turn.cancel()
        return early

    def suspend(self) -> None:
        self._children += 1
        self._give_back(self._held)

    async def resume(self, *, wanted: bool) -> None:
        self._children -= 1
        if wanted and self.users and not self._children:
            await self.take()

    def keep(self) -> Callable[[], None]:
        """Keep the node's own permit past the attempt's end, until the result is called."""
        if self._of_node is not None:
            self._of_node.users += 1
        return self._of_node.close if self._of_node else lambda: None

    def close(self) -> None:
        self.users -= 1
        if not self.users:
            self._give_back(self._held)

    def _give_back(self, pools: list[Permits]) -> None:
        while pools:
            pool = pools.pop()
            pool.borrowers.pop(self, None)
            pool.release()


class RunLimit(Hook):
    """The permits of a run and of the runs above it. `callers` are those of the parent's task."""

    def __init__(self, pools: tuple[Permits, ...], callers: Grant | None) -> None:
        self.pools = pools
        self._callers = callers

    async def open(self, run: RunState) -> None:
        if self._callers is not None:
            self._callers.suspend()

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if self._callers is not None:
            await self._callers.resume(wanted=not run.scope.cancelled)


def run_limit(count: int | None, caller: Attempt | None) -> RunLimit | None:
    """For a run with a limit of `count`, or with one that it shares with its caller."""
    inherited = _run_pools(caller.step.run) if caller else ()
    pools = (Permits(count), *inherited) if count else inherited
    return RunLimit(pools, caller.find(Grant) if caller else None) if pools else None


def _run_pools(run: RunState) -> tuple[Permits, ...]:
    limit = run.find(RunLimit)
    return () if limit is None else limit.pools


class _NodePools(dict[tuple[Node, int], Permits]):
    """By node and depth of nesting, or a graph that calls itself would wait for itself."""


def _node_pools(run: RunState, node: Node) -> tuple[Permits, ...]:
    if (count := node.policies.max_concurrency) is None:
        return ()
    pools, key = run.family.shared(_NodePools), (node, run.depth)
    return (pools.get(key) or pools.setdefault(key, Permits(count)),)


def _is_revocable(node: Node) -> bool:
    return node.action is None or node.action.is_async or node.policies.executor is not None


def can_borrow(run: RunState, node: Node) -> bool:
    return _is_revocable(node) or not (_run_pools(run) or node.policies.max_concurrency)


def has_room(run: RunState, node: Node) -> bool:
    return all(pool.free for pool in (*_node_pools(run, node), *_run_pools(run)))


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
    grant = attempt.attach(Grant(_run_pools(attempt.step.run), attempt, own))
    try:
        await grant.take()
        return await perform(attempt)
    finally:
        grant.close()
