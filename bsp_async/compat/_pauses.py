"""Pauses and handovers, which pass through a library's code as LangGraph's exceptions.

Ours are no `Exception`, but libraries catch LangGraph's, to tell callbacks or let them by. A call
notes each pause as it is raised, so the task pauses whatever becomes of the exception.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Never

from langgraph import errors, types

from .._engine.execute.call import Call
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Hook, Perform, RunState, Step, digest
from .._features.replay_log import replay_log
from .._types import runtime
from .._types.control import Command, Interrupt, ParentCommand, Pause, questions_in
from .._types.errors import MixedEnginesError
from ._callers import called_by, lost_caller
from ._values import as_list, own_send


def their_interrupt(question: Interrupt) -> types.Interrupt:
    if question.response_schema is None:
        return types.Interrupt(question.value, question.id)
    return types.Interrupt(question.value, question.id, response_schema=question.response_schema)


def their_interrupts(questions: Iterable[Interrupt]) -> tuple[types.Interrupt, ...]:
    return tuple(map(their_interrupt, questions_in(questions)))


def their_pause(pause: Pause) -> errors.GraphInterrupt:
    return errors.GraphInterrupt(their_interrupts(pause.interrupts))


class TaskPause(Pause, errors.GraphInterrupt):
    """In a task's future. Its holder may catch LangGraph's class, and our subtasks know ours."""

    def __init__(self, pause: Pause) -> None:
        self.interrupts, self.args = pause.interrupts, (their_interrupts(pause.interrupts),)


def interrupt(value: Any, response_schema: Any) -> Any:
    if (lost := lost_caller()) is not None:
        with called_by(lost):
            return interrupt(value, response_schema)
    call = runtime.CURRENT.get()
    is_shown = isinstance(response_schema, dict)  # to whoever answers, but never enforced
    try:
        if isinstance(call, Call) and replay_log(call.attempt.step.run).saving is None:
            _stop_unsaved(call, value)
        return runtime.interrupt(value, response_schema=None if is_shown else response_schema)
    except Pause as pause:
        if is_shown:
            pause.interrupts = tuple(
                replace(asked, response_schema=response_schema) for asked in pause.interrupts
            )
        raise their_pause(pause) from None


def _stop_unsaved(call: Call, value: Any) -> Never:
    """With no saver LangGraph still ends the run and shows the question."""
    question_id = digest(f"{call.attempt.task_id}|{call.role}|?{len(call.raised) + 1}")
    raise call.note_pause(Pause((Interrupt(value, question_id),)))


def pause_for(call: Call, raised: errors.GraphInterrupt) -> Never:
    """For one that user code made itself. It takes no answer, so it asks until none is left."""
    questions = raised.args[0] if raised.args and raised.args[0] else [types.Interrupt(None)]
    while True:
        for question in questions:
            interrupt(question.value, None)


class Handover(errors.ParentCommand):
    """On its way from a subgraph to the node that called it, which takes these as its result."""

    def __init__(self, commands: list[Command[Any]], namespace: str) -> None:
        first = commands[0]
        goto = [
            target if isinstance(target, str) else types.Send(target.node, target.arg)
            for target in as_list(first.goto)
        ]
        is_one = isinstance(first.goto, str)
        super().__init__(
            types.Command(graph=namespace, update=first.update, goto=goto[0] if is_one else goto)
        )
        self.commands = commands


Handover.__name__ = "ParentCommand"  # which traces show


def is_handed_over(result: Any) -> bool:
    """Whether a node's result is a subgraph's `Command.PARENT`, which LangGraph sees as raised."""
    return type(result) is list and bool(result) and type(result[0]) is Command


class SiblingsFinish(Hook):
    """A `Command.PARENT` ends its graph only when the other tasks of its step have ended."""

    async def before(self, step: Step) -> None:
        self._running, self._all_ended = len(step.plan.tasks), asyncio.Event()

    def wrap_task(self, perform: Perform) -> Perform:
        async def counted(attempt: Attempt) -> Outcome:
            try:
                try:
                    return await perform(attempt)
                finally:
                    self._running -= 1
                    if not self._running:
                        self._all_ended.set()
            except ParentCommand:
                if not attempt.scope.cancelled:
                    await self._all_ended.wait()
                raise

        return counted


class PauseApart(Hook):
    """On a run apart that has the thread_id of our own calling node, which expects it to rise."""

    def __init__(self, call: Call, saver: object) -> None:
        self._left = call.dependent((_LeftPaused, id(saver)), _LeftPaused)
        self._label = call.attempt.task.node.label

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if error is None:
            self._left.error = None
        elif isinstance(error, Pause):
            self._left.error = MixedEnginesError(
                f"{self._label} called the LangGraph graph {run.program.name!r}, which paused. It "
                "has a checkpointer of its own, so that does not pause this run, and nobody would "
                "be asked. Compile it with no checkpointer, or resume it from the node."
            )


class _LeftPaused:
    """Among a call's dependents. A node that has itself paused may be passing the question on."""

    error: Exception | None = None

    def cancel(self) -> None:
        pass

    async def settle(self, ending: BaseException | None) -> None:
        if self.error is not None and isinstance(ending, Exception | ParentCommand | None):
            raise self.error


def hand_over(call: Call, commands: list[Any]) -> Never:
    """Their updates stay as they are, for the parent to read."""
    if call.attempt.step.run.caller is None:
        raise errors.ParentCommand(commands[0])
    raise ParentCommand([Command(update=one.update, goto=_own_goto(one.goto)) for one in commands])


def _own_goto(goto: Any) -> Any:
    return goto if isinstance(goto, str) else [own_send(target) for target in as_list(goto or ())]
