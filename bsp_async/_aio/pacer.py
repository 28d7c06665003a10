"""Running without tasks, and yet sharing the event loop.

A task costs more than most nodes do, so work that has nothing beside it is awaited in place.
Such work may never suspend, so the pacer gives the loop a turn about once a millisecond.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, copy_context
from time import perf_counter
from types import coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

_SLICE = 0.001
WIDE = 1024  # about as many tasks as the engine can do any one thing to within a slice


class Pacer:
    __slots__ = ("deadline",)

    def __init__(self) -> None:
        self.deadline = perf_counter() + _SLICE

    def restart(self) -> None:
        self.deadline = perf_counter() + _SLICE

    async def yield_if_due(self) -> None:
        deadline = self.deadline
        if perf_counter() > deadline:
            await asyncio.sleep(0)
            if self.deadline == deadline:  # subgraphs that yield together share one new slice
                self.restart()

    async def free(self, *spent: Any) -> None:
        """Empty long lists bit by bit."""
        for items in spent:
            while items:
                await self.yield_if_due()
                del items[-WIDE:]


@coroutine
def inline(work: Coroutine[Any, Any, Result], pacer: Pacer) -> Generator[Any, Any, Result]:
    """Await `work` with no task of its own, in a copied context, as a task would have it."""
    context = copy_context()
    try:
        return (yield from resume_inline(work, context, context.run(work.send, None), pacer))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def resume_inline(
    work: Coroutine[Any, Any, Result], context: Context, awaited: Any, pacer: Pacer
) -> Generator[Any, Any, Result]:
    """The rest of `inline`, once `work` has suspended."""
    try:
        while True:
            resume: Callable[[Any], Any]
            try:
                resume, value = work.send, (yield awaited)
            except BaseException as error:
                resume, value = work.throw, error
            pacer.restart()
            awaited = context.run(resume, value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        awaited = value = None  # they may hold an error, whose traceback holds this frame
