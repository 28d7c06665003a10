"""A call on the user's own thread pool. Nothing is pickled, and the rules are a sync node's."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from ..._aio.portal import run_sync
from ..._aio.threads import Job
from ..._engine.execute.call import Call, invoke
from ..._engine.program import Action
from .._protocol import Executor
from .caller import ended, when_ended


class _OffLoop(Call):
    """An async node on another loop. The stream's buffer and the saver belong to the run's."""

    is_on_thread = True

    async def send(self, chunk: Any, mode: str = "custom") -> None:
        await _on(self.attempt.step.run.tree.loop, super().send(chunk, mode))

    async def once(self, key: str, effect: Callable[[], Any]) -> Any:
        loop = asyncio.get_running_loop()

        async def here() -> Any:
            result = effect() if iscoroutinefunction(effect) else await Job(effect).result()
            return await result if isawaitable(result) else result

        def perform() -> Any:
            return asyncio.run_coroutine_threadsafe(here(), loop).result()

        return await Job(partial(self.once_sync, key, perform)).result()


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any]) -> Any:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def call_on_threads(pool: Executor, action: Action, call: Call, state: Any) -> Any:
    unwanted: Future[None] = Future()
    if action.is_async:
        off_loop = _OffLoop(call.attempt, call.role)
        work = partial(run_sync, partial(_until, unwanted, off_loop, action, state))
    else:
        call.is_on_thread = True
        work = partial(action.fn, state, **call.arguments(action))
    future = pool.submit(copy_context().run, work)
    try:
        await ended(future)
    except asyncio.CancelledError:
        unwanted.set_result(None)
        scope, grant = call.attempt.scope, call.attempt.grant
        if future.cancel() or not scope.cancelled:
            raise
        if grant is not None:  # the thread counts against `max_concurrency` until it ends
            when_ended(future, grant.keep())
        if not scope.abandoned:
            # A thread cannot be stopped, and must end before the run does.
            call.cancel_children()
            over: Future[None] = Future()
            future.add_done_callback(lambda _: over.cancel())
            scope.on_abandon(over.cancel)
            await ended(over)
            if future.done() and not action.is_async:
                call.has_outlasted = True
                return future.result()
        raise
    return future.result()


async def _until(unwanted: Future[None], call: Call, action: Action, state: Any) -> Any:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None

    def cancel(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(task.cancel)

    unwanted.add_done_callback(cancel)
    return await invoke(call, action, state)
