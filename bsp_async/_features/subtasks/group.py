"""The subtasks that one function has started, and how they end with it.

- None outlives the call. If the function returns or pauses they get to finish, and if it fails or
  is cancelled so are they.
- A pause in any of them pauses the call, with the questions of them all.
- A failure outranks a pause. One that the function never looked at fails the call.
"""

from __future__ import annotations

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import InvalidStateError
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from ..._aio.portal import running_loop
from ..._aio.scope import Scope, call_on
from ..._aio.threads import free_place
from ..._engine.execute.call import Call
from ..._types.control import Pause
from .futures import LoopFuture, SubtaskFuture, ThreadFuture

Work = Callable[[Scope], Coroutine[Any, Any, Any]]


class Subtasks:
    def __init__(self, call: Call) -> None:
        self.identities: Counter[str] = Counter()  # how often each has been given
        self.tries: Counter[str] = Counter()  # by slot: the failed batches that it was in
        self.spared: dict[str, SubtaskFuture] = {}  # those of their parts that finished
        self._above = call.attempt.scope
        self._scopes: dict[SubtaskFuture, Scope] = {}  # of those that run
        self._raised: list[tuple[SubtaskFuture, BaseException]] = []
        self._order: dict[SubtaskFuture, int] = {}  # of those two kinds
        self._places = itertools.count()
        self._is_stopping = self._is_settling = self._is_cut_short = False
        self._late: list[BaseException] = []  # failures that came after the function's end

    def start(self, work: Work) -> SubtaskFuture:
        """From any thread."""
        loop, future = self._above.loop, _new_future(self._above.loop)
        if isinstance(future, LoopFuture):
            self._spawn(work, future, copy_context())
        else:
            take_back = free_place()  # it may wait in ways that we cannot see, as in `as_completed`
            future.add_done_callback(lambda _: take_back())
            loop.call_soon_threadsafe(self._spawn, work, future, copy_context())
        return future

    def _spawn(self, work: Work, future: SubtaskFuture, context: Context) -> None:
        if self._is_stopping or self._above.cancelled or future.cancelled():
            self._is_cut_short |= not future.cancelled()
            future.cancel()
            return
        scope = self._scopes[future] = Scope(self._above, self._finished)
        self._order[future] = next(self._places)
        scope.spawn(work(scope), future, context)
        future.add_done_callback(partial(_cancel_with, scope))

    def _finished(self, future: SubtaskFuture, done: asyncio.Task[Any]) -> None:
        del self._scopes[future]
        error = None if done.cancelled() else done.exception()
        if error is None or future.cancelled():
            del self._order[future]
        else:
            self._raised.append((future, error))
            if self._is_settling and not (self._is_stopping or isinstance(error, Pause)):
                self._late.append(error)
                self.cancel()
        with suppress(InvalidStateError, asyncio.InvalidStateError):  # its holder cancelled it
            future.end(done)

    def cancel(self) -> None:
        self._is_stopping = True
        for scope in self._scopes.values():
            self._is_cut_short = True
            scope.cancel()

    async def settle(self, ending: BaseException | None) -> None:
        """Wait for them all. Raises what the call is to end with, if that is not `ending`."""
        self._is_settling = True
        if isinstance(ending, Exception) and self._went_on_without_answer(ending):
            ending = None
        is_orderly = ending is None or isinstance(ending, Pause)
        unseen = [e for future, e in self._raised if not (future.is_seen or isinstance(e, Pause))]
        try:
            while is_orderly and self._scopes and not (unseen or self._above.cancelled):
                await next(iter(self._scopes.values())).join(self.cancel)
        finally:
            self.cancel()
            await Scope.join_all(list(self._scopes.values()))
        if not is_orderly:
            return
        if failures := unseen + self._late:
            raise failures[0]
        if self._is_cut_short:
            raise asyncio.CancelledError
        in_order = sorted(self._raised, key=lambda raised: self._order[raised[0]])
        if pauses := [e for e in (*(e for _, e in in_order), ending) if isinstance(e, Pause)]:
            raise Pause(tuple({q.id: q for pause in pauses for q in pause.interrupts}.values()))

    def _went_on_without_answer(self, failure: Exception) -> bool:
        """Whether the function caught a pause, and then failed for lack of a result."""
        return all(error is not failure for _, error in self._raised) and any(
            future.is_seen and isinstance(error, Pause) for future, error in self._raised
        )


def _new_future(loop: asyncio.AbstractEventLoop) -> SubtaskFuture:
    return LoopFuture(loop=loop) if running_loop() is loop else ThreadFuture()


def _cancel_with(scope: Scope, future: Any) -> None:
    if future.cancelled():
        call_on(scope.loop, scope.cancel)


def subtasks_of(call: Call) -> Subtasks:
    return call.dependent(Subtasks, partial(Subtasks, call))
