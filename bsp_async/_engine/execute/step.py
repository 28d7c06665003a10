"""Execute: run one step's tasks at once, and gather their outcomes in plan order."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from contextvars import copy_context
from types import coroutine
from typing import Any

from ..._aio.pacer import resume_inline
from ..._aio.scope import Scope, log_unraised
from ..._types.control import ControlFlow, Pause, Stop
from ..outcome import Outcome, WriteBuffer
from ..program import Task
from ..run import Attempt, Step
from .call import stray_cancellation
from .wide import gather_in_slices

# Tasks that start together all run in one turn of the loop, so this bounds the turn. What 64 of
# them allocate would be enough to set off a garbage collection in every turn.
_SPAWN_BATCH = 32
_ENDED = object()


@coroutine
def execute(step: Step) -> Generator[Any, Any, WriteBuffer]:
    if len(step.plan.tasks) > 1:
        step.buffer = yield from _TaskGroup(step).execute().__await__()
        return step.buffer
    # Nothing runs beside a step's only task, so it needs no asyncio task of its own. This is
    # `pacer.inline`, less the `StopIteration` that would end the many nodes that never suspend.
    work, context = _only_task(step), copy_context()
    if (awaited := context.run(next, work, _ENDED)) is not _ENDED:
        rest = resume_inline(work, context, awaited, step.run.family.pacer)
        del awaited  # it may come to hold an error, whose traceback holds this frame
        yield from rest
        step.run.scope.forget_cancels()
    assert step.buffer is not None
    return step.buffer


@coroutine
def _only_task(step: Step) -> Generator[Any, Any, None]:
    run, task = step.run, step.plan.tasks[0]
    try:
        outcome = yield from run.perform(Attempt(step, task, run.scope))
    except Exception as error:
        annotate(error, step, task)
        raise
    if step.previewed is not None and step.previewed.outcomes[0] is outcome:
        step.buffer = step.previewed
    else:
        step.buffer = WriteBuffer((outcome,))


class _TaskGroup:
    """A step of several tasks. A failure cancels the others; a pause lets them finish."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.outcomes: list[Any] = [None] * len(step.plan.tasks)
        self.failures: dict[int, BaseException] = {}
        self.cleanup_failures: set[int] = set()  # of tasks that we cancelled
        self.pauses: dict[int, Pause | Stop] = {}

    async def execute(self) -> WriteBuffer:
        step, run = self.step, self.step.run
        scope = self.scope = Scope(run.scope, self._finished)
        try:
            for index, task in enumerate(step.plan.tasks):
                if index and not index % _SPAWN_BATCH:
                    await asyncio.sleep(0)
                    if scope.cancelled:
                        break
                scope.spawn(run.perform(Attempt(step, task, scope)), index)
        except BaseException:
            await scope.stop()
            raise
        try:
            await scope.join()
        except asyncio.CancelledError:
            log_unraised(self._first_failure() if self.failures else None)
            raise
        else:
            if self.failures:
                raise self._first_failure()
            if self.pauses:
                raise self._pause()
        finally:
            # All three lead back to us, and a cycle would wait for the collector.
            del self.scope, self.failures, self.pauses
        run.family.pacer.restart()
        if len(self.outcomes) < 16:
            return WriteBuffer(self.outcomes)
        return await gather_in_slices(self.outcomes, run.family.pacer)

    def _finished(self, index: int, done: asyncio.Task[Outcome]) -> None:
        if done.cancelled():
            if not self.scope.cancelled:
                self._fail(index, stray_cancellation(self.step, self.step.plan.tasks[index]))
        elif (error := done.exception()) is None:
            self.outcomes[index] = done.result()
        elif isinstance(error, Pause | Stop):
            self.pauses[index] = error.with_traceback(None)  # its call has it: that is a cycle
        else:
            if done.cancelling() and isinstance(error.__context__, asyncio.CancelledError):
                self.cleanup_failures.add(index)
            self._fail(index, error)

    def _fail(self, index: int, error: BaseException) -> None:
        self.failures[index] = error
        self.scope.cancel()

    def _first_failure(self) -> BaseException:
        def rank(index: int) -> tuple[bool, bool, int]:
            is_control_flow = isinstance(self.failures[index], ControlFlow)
            return index in self.cleanup_failures, is_control_flow, index

        first, *others = sorted(self.failures, key=rank)
        error, tasks = self.failures[first], self.step.plan.tasks
        if isinstance(error, Exception):
            annotate(error, self.step, tasks[first])
            for index in others[:10]:
                other = self.failures[index]
                _note(
                    error, f"{tasks[index].node.label} also failed: {type(other).__name__}: {other}"
                )
            if others[10:]:
                _note(error, f"{len(others) - 10} more tasks also failed.")
        return error

    def _pause(self) -> Pause | Stop:
        self.step.finished = [outcome for outcome in self.outcomes if outcome is not None]
        pauses = [self.pauses[index] for index in sorted(self.pauses)]
        if any(isinstance(pause, Stop) for pause in pauses):
            return Stop()
        return Pause(tuple(i for p in pauses if isinstance(p, Pause) for i in p.interrupts))


def annotate(error: Exception, step: Step, task: Task) -> None:
    where = f"in step {step.number} of graph {step.run.program.name!r}"
    _note(error, f"{task.node.label} failed {where}.")


def _note(error: Exception, note: str) -> None:
    # A node may raise one exception object again and again, and a frozen one takes no notes.
    if note not in getattr(error, "__notes__", ()):
        vars(error).setdefault("__notes__", []).append(note)
