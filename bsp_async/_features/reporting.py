"""The one event behind streams, observers and LangChain's callbacks. Each shapes it its way."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from .._engine.ending import DONE, Ending, ending_of
from .._engine.outcome import Outcome
from .._engine.program import Task
from .._engine.run import Attempt, Hook, Perform, Step


class Ended(NamedTuple):
    """A task or an attempt is over. It has an outcome unless it raised."""

    attempt: Attempt
    ending: Ending
    outcome: Outcome | None = None


class Watching(Hook):
    """Marks a run that has observers, without loading their many event classes."""

    async def time_queue(self, step: Step, task: Task, wait: Awaitable[None]) -> None:
        """Await a task's wait for a permit."""
        raise NotImplementedError


class ShowsSubtasks(Hook):
    """Marks a hook that tells of each `@task` too."""

    def wrap_subtask(self, perform: Perform) -> Perform:
        """Around all its attempts, also when its result is on record already."""
        raise NotImplementedError


def reported(
    perform: Perform,
    on_end: Callable[[Ended], Awaitable[None]],
    on_start: Callable[[Attempt], Awaitable[Attempt]] | None = None,
) -> Perform:
    """`on_start` gives the attempt to go on with. The input step has nothing to report."""

    async def report(attempt: Attempt) -> Outcome:
        if attempt.step.is_input:
            return await perform(attempt)
        if on_start is not None:
            attempt = await on_start(attempt)
        try:
            outcome = await perform(attempt)
        except BaseException as raised:
            await on_end(Ended(attempt, ending_of(raised)))
            raise
        await on_end(Ended(attempt, DONE, outcome))
        return outcome

    return report
