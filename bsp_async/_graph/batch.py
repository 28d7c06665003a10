"""Many runs of one graph at once."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from contextlib import aclosing
from typing import Any

from .._aio.scope import Scope, waiter, wake
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .config import merge_configs, read_config

_SPAWN_BATCH = 32


async def as_completed(
    run: Callable[[Any, Any], Coroutine[Any, Any, Any]],
    graph_config: dict[str, Any],
    inputs: Iterable[Any],
    config: Any,
    return_exceptions: bool,
) -> AsyncGenerator[tuple[int, Any], None]:
    """`max_concurrency` bounds the number of runs, and each run's tasks."""
    if isinstance(inputs, Mapping | str) or not isinstance(inputs, Iterable):
        raise ArgumentTypeError("A batch takes a list of inputs. For one input, use invoke().")
    inputs = list(inputs)
    configs = list(config) if isinstance(config, list | tuple) else [config] * len(inputs)
    if len(configs) != len(inputs):
        raise InvalidArgumentError(
            f"The batch has {len(inputs)} inputs and {len(configs)} configs. Pass one config for "
            "each input, or a single one for all."
        )
    first = merge_configs(graph_config, read_config(configs[0] if configs else None))
    limit = first.get("max_concurrency", len(inputs))
    ended: deque[tuple[int, asyncio.Task[Any]]] = deque()
    waiters: list[asyncio.Future[None]] = []

    def on_done(index: int, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # after the first failure nobody reads the others
        ended.append((index, task))
        wake(waiters)

    scope, started = Scope(None, on_done), 0
    try:
        for finished in range(len(inputs)):
            while started < min(finished + limit, len(inputs)):
                scope.spawn(run(inputs[started], configs[started]), started)
                if not (started := started + 1) % _SPAWN_BATCH:
                    await asyncio.sleep(0)
            while not ended:
                await waiter(waiters)
            index, task = ended.popleft()
            is_returned = return_exceptions and isinstance(task.exception(), Exception)
            yield index, task.exception() if is_returned else task.result()
    finally:
        await scope.stop()


async def in_order(results: AsyncGenerator[tuple[int, Any], None]) -> list[Any]:
    async with aclosing(results):
        by_index = {index: result async for index, result in results}
    return [by_index[index] for index in range(len(by_index))]
