"""Under `strict=True`, catch an async node that blocks the event loop."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from dataclasses import replace
from time import perf_counter
from types import coroutine
from typing import Any

from .._types.errors import BlockedLoopWarning
from .._types.runtime import Action

_TOO_LONG = 0.1


def watch_blocking(action: Action, label: str) -> Action:
    """What to call in place of the node's own action, which stays as the user gave it."""

    async def watched(*args: Any, **kwargs: Any) -> Any:
        result, longest = await _timed(action.fn(*args, **kwargs).__await__())
        if longest > _TOO_LONG:
            raise BlockedLoopWarning(
                f"{label} blocked the event loop for {longest:.2f} s, and every other task with "
                "it. Await the async form of the slow call, or make the node a plain `def`, "
                "which runs on a thread."
            )
        return result

    return replace(action, fn=watched)


@coroutine
def _timed(work: Coroutine[Any, Any, Any]) -> Generator[Any, Any, tuple[Any, float]]:
    """The result of `work`, and its longest stretch between two awaits."""
    longest, value = 0.0, None
    resume: Callable[[Any], Any] = work.send
    while True:
        started = perf_counter()
        try:
            awaited = resume(value)
        except StopIteration as end:
            return end.value, max(longest, perf_counter() - started)
        longest = max(longest, perf_counter() - started)
        try:
            resume, value = work.send, (yield awaited)
        except BaseException as error:
            resume, value = work.throw, error
