"""What callback handlers are told of a switched graph.

A node's chain takes what the node was given and gives what it returned. It holds the chains of the
node's routers, so it ends only with them. A pause is the error of each chain but the outermost.
A handover is the error of each chain that it leaves, and of the node that takes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._engine.ending import DONE, Ending, ending_of, output
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Perform, RunState
from .._features.node_call import Callbacks
from .._features.reporting import Ended
from .._features.streaming.buffer import Buffer
from .._langchain.chains import Chains, chain_of
from .._types.control import ParentCommand, Pause
from ._errors import make_theirs
from ._node_config import CallersSettings, input_of
from ._pauses import Handover, is_handed_over, their_pause


class TheirChains(Chains):
    def __init__(self, given: Any, buffers: Sequence[Buffer]) -> None:
        super().__init__(given, buffers)
        self._routing: dict[str, Ended] = {}  # by task key: attempts whose routers are running

    def wrap_call(self, perform: Perform) -> Perform:
        async def chained(attempt: Attempt) -> Outcome:
            if attempt.step.is_input and not attempt.task.node.routers:
                return await perform(attempt)
            await self._routed(attempt, DONE)  # an earlier attempt, whose router failed
            inner = await self._attempt_started(attempt)
            try:
                outcome = await perform(inner)
            except BaseException as raised:
                await self._attempt_ended(Ended(inner, _as_error(raised)))
                raise
            self._routing[attempt.task.key] = Ended(inner, DONE, outcome)
            returned: Any = getattr(outcome, "returned", None)
            if is_handed_over(returned):
                await self._routed(attempt, _as_error(ParentCommand(returned)))
            elif attempt.task.node.routers:
                attempt.attach(Callbacks(chain_of(inner).get_child("seq:step:3")))
            else:
                await self._routed(attempt, DONE)
            return outcome

        return chained

    def wrap_task(self, perform: Perform) -> Perform:
        async def with_routers(attempt: Attempt) -> Outcome:
            try:
                outcome = await perform(attempt)
            except BaseException as raised:
                await self._routed(attempt, _as_error(raised))
                raise
            await self._routed(attempt, DONE)
            return outcome

        return with_routers

    async def _routed(self, attempt: Attempt, ending: Ending) -> None:
        if (event := self._routing.pop(attempt.task.key, None)) is not None:
            await self._attempt_ended(event if ending is DONE else Ended(event.attempt, ending))

    def input_of(self, attempt: Attempt) -> Any:
        step, task = attempt.step, attempt.task
        if step.is_input:
            return self._given
        if not task.origin:
            with suppress(Exception):  # a state that fits no model is for the node to report
                return input_of(attempt)
        return super().input_of(attempt)

    def output_of(self, attempt: Attempt, outcome: Outcome) -> Any:
        if attempt.step.is_input:
            return self._given
        if hasattr(outcome, "returned"):
            return outcome.returned
        return super().output_of(attempt, outcome)

    def result_of(self, run: RunState) -> Any:
        settings = run.find(CallersSettings)
        return output(run, settings.streamed_keys if settings else None)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if isinstance(error, Pause):
            error = None if run.caller is None else their_pause(error)
        elif isinstance(error, ParentCommand):
            error = Handover(error.commands, "")
        await super().close(run, make_theirs(error))


def _as_error(raised: BaseException) -> Ending:
    if isinstance(raised, ParentCommand):
        return ending_of(Handover(raised.commands, ""))
    return ending_of(their_pause(raised) if isinstance(raised, Pause) else make_theirs(raised))
