"""`Run`: the handle on one of a runner's runs."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._types.control import Status
from .._types.errors import ArgumentTypeError, InvalidArgumentError

if TYPE_CHECKING:
    from .background import BackgroundRun


class RunEvent(NamedTuple):
    """A chunk as `astream` would give it. Ids count from 1 in each run."""

    id: int
    data: Any


class Run:
    """Made by `Runner.start`. The run goes on whatever happens to those who wait for it."""

    def __init__(self, run: BackgroundRun) -> None:
        self.id = run.id
        self._run = run

    @property
    def thread_id(self) -> str | None:
        return self._run.driver.run.thread_id

    @property
    def status(self) -> Status | Literal["queued"]:
        """It is "queued" until it has both its thread and one of the `max_runs` places."""
        if self._run.ending is not None:
            return self._run.ending.status
        return "running" if self._run.place.is_taken else "queued"

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._run.driver.run.program.name!r}: {self.status}>"

    async def started(self) -> None:
        """Wait until the run has its thread and its input is saved, or raise what prevented that.

        That is where `ThreadBusyError`, `InvalidResumeError` and a bad input show.
        """
        await self._run.started()

    async def wait(self) -> Status:
        """Wait for the run to end, and say how it did. Raises none of its errors."""
        return (await self._run.wait()).status

    async def result(self) -> Any:
        """What `ainvoke` would return or raise, or `RunCancelledError` or `RunStoppedError`."""
        return await self._run.result()

    def cancel(self) -> bool:
        """Cancel the run's nodes. `wait` waits for their cleanup. False if it had already ended."""
        return self._run.cancel()

    async def events(self, after: int | None = None) -> AsyncIterator[RunEvent]:
        """The run's chunks, from the first or from just past the id `after`, until it ends.

        Raises `ReplayGapError` rather than skip any. The run's own error is for `result` to raise.
        """
        replay = self._run.replay
        if replay is None:
            raise InvalidArgumentError("This run keeps no events. Give watch() a stream_mode.")
        if after is not None and type(after) is not int:
            raise ArgumentTypeError(f"after takes an event's id, a whole number, not {after!r}.")
        if after is not None and not 0 <= after <= replay.last_id:
            raise InvalidArgumentError(
                f"This run has no event {after}: its newest is {replay.last_id}. Ids count "
                "from 1 in each run, so pass one that this run gave."
            )
        async for batch in replay.batches(after or 0):
            for event in batch:
                yield RunEvent(*event)
