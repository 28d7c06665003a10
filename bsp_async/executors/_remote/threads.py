"""A call on the user's own thread pool. Nothing is pickled, and the rules are a sync node's."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from ..._aio.portal import run_sync
from ..._aio.scope import call_on
from ..._aio.threads import Job
from ..._engine.execute.call import Call, invoke, thread_result
from ..._features.node_call import NodeCall
from ..._features.once import Effect, LocalClaim, once_off_loop
from ..._features.retry import leave_if_cancelled
from ..._types.runtime import Action
from .._protocol import Executor


class _OffLoop(NodeCall):
    """An async node on another loop. The stream's buffer and the saver belong to the run's."""

    is_on_thread = True

    async def send(self, chunk: Any, mode: str = "custom") -> None:
        loop = self.attempt.step.run.family.loop
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(super().send(chunk, mode), loop))

    async def once(self, key: str, effect: Effect) -> Any:
        return await once_off_loop(LocalClaim(self.attempt, key), key, effect)


class _PoolJob(Job):
    _future: Future[Any] | None = None  # only while the pool has it, since the two form a cycle

    def __init__(self, pool: Executor, fn: Callable[[], Any], unwanted: Future[None]) -> None:
        self._pool, self._unwanted = pool, unwanted
        super().__init__(fn)

    def _submit(self) -> None:
        self.waits_for("executor")
        self._future = self._pool.submit(self._run_in_pool)
        self._future.add_done_callback(self._left_pool)

    def _run_in_pool(self) -> Any:
        """The pool's own future gets the result too, for a pool that watches its work."""
        self.run()
        if self._error is not None:
            raise self._error
        return self._value

    def _left_pool(self, future: Future[Any]) -> None:
        self._future = None
        self._error = CancelledError() if future.cancelled() else future.exception()
        self.report()

    def withdraw(self) -> bool:
        self._unwanted.cancel()
        if (future := self._future) is not None:
            future.cancel()
        return super().withdraw()


async def call_on_threads(pool: Executor, action: Action, call: NodeCall, state: Any) -> Any:
    unwanted: Future[None] = Future()
    if not action.is_async:
        call.is_on_thread = True
        work = partial(action.fn, state, **call.arguments(action.extras))
        result = await thread_result(call, _PoolJob(pool, work, unwanted))
        call.keeps_late_result = call.attempt.scope.cancelled
        return result
    start = partial(_until, unwanted, _OffLoop(call.attempt, call.role), action, state)
    try:
        return await thread_result(call, _PoolJob(pool, partial(run_sync, start), unwanted))
    finally:
        leave_if_cancelled(call.attempt)


async def _until(unwanted: Future[None], call: Call, action: Action, state: Any) -> Any:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    unwanted.add_done_callback(lambda _: call_on(loop, task.cancel))
    return await invoke(call, action, state)
