"""One call of a user's function, on the loop or on a thread.

- A result that comes after a cancellation is refused: the node swallowed the cancellation.
- A thread cannot be stopped. Its run waits for it and keeps its result, unless it is abandoned.
- A pause ends the call even if the function catches it, or its question would reach nobody.
- Whatever the function started through the runtime, such as a child graph, ends with the call.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import partial
from inspect import isawaitable, iscoroutine
from typing import Any, Protocol, TypeVar

from ..._aio.threads import Job
from ..._types.control import ControlFlow, ParentCommand, Pause
from ..._types.errors import NodeCancelledError
from ..._types.runtime import CURRENT, Action, Running
from ..program import Task
from ..run import Attempt, Step

_USUAL = frozenset({dict, str, list, type(None)})  # results that need no slow `isawaitable`
_set_current = CURRENT.set  # Python would bind the method of an imported name anew at each call


class Dependents(Protocol):
    """Work that a call has started, and that must not outlive it."""

    def cancel(self) -> None: ...

    async def settle(self, ending: BaseException | None) -> None:
        """`ending` is what the call raised. This may raise another in its place."""


Kind = TypeVar("Kind", bound=Dependents)


class Call(Running):
    """The engine's part of a call. `_features/node_call.py` adds what the function can ask for."""

    is_on_thread = False
    keeps_late_result = False  # a thread outlasted the cancellation, and its work is worth saving
    pause: Pause | None = None  # that ended it
    raised: Sequence[Pause] = ()  # into the function, which may have caught them
    dependents: dict[object, Any] = {}  # shared, so `dependent` replaces it before it adds one

    def __init__(self, attempt: Attempt, role: str = "") -> None:
        self.attempt = attempt
        self.role = role  # tells apart the calls of one task. Empty for the node itself.
        self.is_over = False

    @property
    def is_wanted(self) -> bool:
        return not (self.is_over or self.attempt.scope.cancelled)

    def dependent(self, key: object, make: Callable[[], Kind]) -> Kind:
        """The call's one under that key, made on first use from any thread."""
        dependents = vars(self).setdefault("dependents", {})
        found: Kind = dependents.get(key) or dependents.setdefault(key, make())
        return found

    def note_pause(self, pause: Pause) -> Pause:
        self.raised = (*self.raised, pause)
        return pause

    def outlived_by(self, job: Job) -> None:
        """The call was cancelled, and its thread runs on."""

    def explain(self, ending: BaseException) -> None:
        """The call ends by raising this. May raise a clearer error in its place."""


NewCall = Callable[[Attempt, str], Call]


def running_call() -> Call | None:
    """The call that this code runs in, unless that is over or is on an executor."""
    call = CURRENT.get()
    return call if isinstance(call, Call) and not call.is_over else None


async def invoke(call: Call, action: Action, state: Any, on_loop: bool = False) -> Any:
    attempt = call.attempt
    has_returned = False
    _set_current(call)
    try:
        fn = partial(action.fn, **call.arguments(action.extras)) if action.extras else action.fn
        if action.is_async:
            result = await fn(state)
        else:
            call.is_on_thread = not on_loop
            if on_loop:
                result = fn(state)
            else:
                result = await thread_result(call, Job(partial(fn, state), attempt.scope))
            if not call.raised and (type(result) in _USUAL or not isawaitable(result)):
                has_returned = True
                return result
        while type(result) not in _USUAL and isawaitable(result):
            if attempt.scope.cancelled and iscoroutine(result):
                result.close()
                raise asyncio.CancelledError
            result = await result
        if attempt.scope.cancelled and not call.keeps_late_result:
            raise asyncio.CancelledError
        if call.raised:
            raise _caught(call)
        has_returned = True
        return result
    except asyncio.CancelledError as error:
        if attempt.scope.cancelled or _is_task_cancelling():
            raise
        raise stray_cancellation(attempt.step, attempt.task) from error
    except BaseExceptionGroup as group:  # a pause from inside the node's own task group
        if (ending := _only_control_flow(group)) is group:
            raise
        call.pause = ending if isinstance(ending, Pause) else None
        raise ending from None
    except Pause as pause:
        call.pause = pause
        raise
    except (Exception, ParentCommand):
        if not call.raised or attempt.scope.cancelled:
            raise
        raise _caught(call) from None  # the function went on without its answer
    finally:
        call.is_over = True
        if call.dependents or not has_returned:
            await _settle(call, None if has_returned else sys.exception())


def _is_task_cancelling() -> bool:
    current = asyncio.current_task()
    return current is not None and current.cancelling() > 0


async def _settle(call: Call, ending: BaseException | None) -> None:
    last = ending
    for dependents in list(call.dependents.values()):
        try:
            await dependents.settle(last)
        except BaseException as other:
            last = other
    if last is not None and not call.attempt.scope.cancelled:
        call.explain(last)
    for pause in filter(None, (call.pause, *call.raised)):
        pause.__traceback__ = None  # its frames hold the call, which would make a cycle
    if last is not None and last is not ending:
        raise last


async def thread_result(call: Call, job: Job) -> Any:
    scope = call.attempt.scope
    try:
        try:
            return await job.result()
        except asyncio.CancelledError:
            if job.withdraw() or not scope.cancelled:
                raise
            call.outlived_by(job)
            if scope.abandoned:
                raise
        for dependents in list(call.dependents.values()):
            dependents.cancel()
        scope.on_abandon(job.abandon)
        return await job.result()
    finally:
        job.let_go()


def _caught(call: Call) -> Pause:
    questions = {question.id: question for pause in call.raised for question in pause.interrupts}
    call.pause = Pause(tuple(questions.values()))
    return call.pause


def _only_control_flow(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """The pause or stop in a group that holds nothing else; otherwise the group's real failures."""
    control, failures = group.split(ControlFlow)
    if control is None:
        return group
    if failures is not None:
        return failures
    first: BaseException = control
    while isinstance(first, BaseExceptionGroup):
        first = first.exceptions[0]
    return first


def stray_cancellation(step: Step, task: Task) -> NodeCancelledError:
    return NodeCancelledError(
        f"{task.node.label} was cancelled in step {step.number}, but its run was not. If it awaits "
        "a task or future that something else cancels, catch CancelledError around that await."
    )
