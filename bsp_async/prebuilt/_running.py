"""Runs the calls of one model message side by side."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from inspect import iscoroutinefunction
from typing import Any

from .._aio.scope import Scope, to_completion
from .._aio.threads import Job
from .._features.node_call import NodeCall
from .._features.subtasks.calls import Part, run_together
from .._types.runtime import CURRENT


async def run_calls(parts: Sequence[Part]) -> list[Any]:
    call = CURRENT.get()
    if call is None or (isinstance(call, NodeCall) and call.is_over):
        return await _with_no_graph(parts)
    if isinstance(call, NodeCall) and call.attempt.scope.loop is asyncio.get_running_loop():
        return await run_together(call, parts)
    # On an executor, or blocking the node's loop. Here the calls share the node's questions, which
    # are known by their order, so in a race one tool could get the answer meant for another.
    return [await _run(part.work) for part in parts]


async def _with_no_graph(parts: Sequence[Part]) -> list[Any]:
    failures: list[BaseException] = []

    def stop_at_failure(_: Any, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            failures.append(error)
            scope.cancel()

    scope = Scope(on_done=stop_at_failure)
    tasks = [scope.spawn(_run(part.work)) for part in parts]
    await scope.join()
    if failures:
        raise failures[0]
    return [task.result() for task in tasks]


async def _run(work: Callable[[], Any]) -> Any:
    # A thread cannot be stopped, so it is waited for.
    return await (work() if iscoroutinefunction(work) else to_completion(Job(work).result()))
