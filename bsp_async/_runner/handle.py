"""`Run`: the handle on one of a runner's runs."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._aio.scope import waiter, wake
from .._engine import run as engine
from .._features.streaming.modes import output, with_interrupts
from .._types.control import BadAnswer, GraphOutput, Interrupt, Pause, Status, Stop
from .._types.errors import ArgumentTypeError, InvalidArgumentError, RunCancelledError
from .errors import RunStoppedError
from .replay import Replay
from .slots import Slots

if TYPE_CHECKING:
    from .._graph.driver import Driver


class RunEvent(NamedTuple):
    """A chunk as `astream` would give it. Ids count from 1 in each run."""

    id: int
    data: Any


class Run:
    """Made by `Runner.start`. The run goes on whatever happens to those who wait for it."""

    _driver: Driver
    _ending: Status | None = None
    _error: BaseException | None = None
    _interrupts: tuple[Interrupt, ...] = ()
    _pause: tuple[Interrupt, ...] | None = None  # known before the thread is released
    _has_thread = False  # its lease is held, and a resume has been accepted
    _has_started = False
    _is_bad_answer = False
    _first_checkpoint: str | None = None  # the one that it went on from
    _askers = 0  # callers that will be handed its error
    _on_start: Callable[[], None] | None = None
    _on_end: Callable[[], None] | None = None

    def __init__(self, slots: Slots, replay: Replay | None) -> None:
        self.id = os.urandom(8).hex()
        self._slots = slots
        self._replay = replay
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def thread_id(self) -> str | None:
        return self._driver.run.thread_id

    @property
    def status(self) -> Status | Literal["queued"]:
        """It is "queued" until it has both its thread and one of the `max_runs` places."""
        return self._ending or ("running" if self in self._slots else "queued")

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._driver.run.program.name!r}: {self.status}>"

    async def started(self) -> None:
        """Wait until the run has its thread and its input is saved, or raise what prevented that.

        That is where `ThreadBusyError`, `InvalidResumeError` and a bad input show.
        """
        self._askers += 1
        try:
            while not (self._has_started or self._ending):
                await self._change()
        finally:
            self._askers -= 1
        if not self._has_started and self._error is not None:
            raise self._error

    async def wait(self) -> Status:
        """Wait for the run to end, and say how it did. Raises none of its errors."""
        while self._ending is None:
            await self._change()
        return self._ending

    async def result(self) -> Any:
        """What `ainvoke` would return or raise, or `RunCancelledError` or `RunStoppedError`."""
        self._askers += 1
        try:
            await self.wait()
        finally:
            self._askers -= 1
        if self._error is not None:
            raise self._error
        run, options = self._driver.run, self._driver.options
        shown = output(run, options.output_keys, typed=options.is_v2)
        if options.is_v2:
            return GraphOutput(shown, self._interrupts)
        return with_interrupts(shown, list(self._interrupts)) if self._interrupts else shown

    def cancel(self) -> bool:
        """Cancel the run's nodes. `wait` waits for their cleanup. False if it had already ended."""
        if self._driver.task.done():
            return False
        self._stop(RunCancelledError(f"{self._label} was cancelled."))
        return True

    async def events(self, after: int | None = None) -> AsyncIterator[RunEvent]:
        """The run's chunks, from the first or from just past the id `after`, until it ends.

        Raises `ReplayGapError` rather than skip any. The run's own error is for `result` to raise.
        """
        assert self._replay is not None
        if after is not None and type(after) is not int:
            raise ArgumentTypeError(f"after takes an event's id, a whole number, not {after!r}.")
        if after is not None and not 0 <= after <= self._replay.last_id:
            raise InvalidArgumentError(
                f"This run has no event {after}: its newest is {self._replay.last_id}. Ids count "
                "from 1 in each run, so pass one that this run gave."
            )
        async for batch in self._replay.batches(after or 0):
            for event in batch:
                yield RunEvent(*event)

    @property
    def _label(self) -> str:
        thread = "" if self.thread_id is None else f" on thread {self.thread_id!r}"
        return f"The run of graph {self._driver.run.program.name!r}{thread}"

    async def _change(self) -> None:
        change = waiter(self._waiters)
        try:
            await change
        except asyncio.CancelledError:
            with suppress(ValueError):
                self._waiters.remove(change)
            raise

    def _stop(self, reason: BaseException) -> None:
        self._driver.run.stop(reason)

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            if self._on_start is not None:
                self._on_start()
            wake(self._waiters)

    def _finish(self) -> None:
        self._ending = self._read_ending()
        if self._error is None:
            self._start()  # a router on START can pause a run before its first step
        elif self._ending == "failed" and not self._askers:
            import logging

            logging.getLogger("bsp_async").error("%s failed.", self._label, exc_info=self._error)
        if self._replay is not None:
            self._replay.close()
        wake(self._waiters)
        on_end, self._on_start, self._on_end = self._on_end, None, None
        self._driver.options.hooks = self._driver.run.hooks = ()  # they would keep us in a cycle
        if on_end is not None:
            on_end()

    def _read_ending(self) -> Status:
        task, run = self._driver.task, self._driver.run
        raised = None if task.cancelled() else task.exception()
        if task.cancelled() and isinstance(run.stopped_by, RunCancelledError | Stop):
            # A cancellation that came as the run was ending changed nothing in its thread.
            if self._has_started and not run.plan.tasks:
                return "done"
            if self._pause is not None:
                self._interrupts = self._pause
                return "interrupted"
        try:
            self._interrupts = self._driver.ending()
        except Stop:
            advice = "Runner.recover, or None as the input, continues it from its last barrier."
            if run.journal is None or not self._has_started:
                advice = "Nothing of it was saved, so start it again."
            self._error = RunStoppedError(f"{self._label} was stopped by a shutdown. {advice}")
            return "stopped"
        except BaseException as error:
            self._error = error
            if isinstance(raised, BadAnswer):
                self._is_bad_answer = True
                return "interrupted"
            is_cancelled = task.cancelled() and isinstance(error, RunCancelledError)
            return "cancelled" if is_cancelled else "failed"
        return "interrupted" if isinstance(raised, Pause) and run.plan.tasks else "done"


class Gate(engine.Hook):
    """Holds a run between its input and its first node until it has a place.

    So a queued run has its thread and is saved: it can be cancelled from any replica, and a
    shutdown or a crash does not lose it.
    """

    def __init__(self, handle: Run) -> None:
        self._handle = handle
        self._has_slot = False

    async def open(self, run: engine.Run) -> None:
        self._handle._has_thread = True
        self._handle._first_checkpoint = run.checkpoint_id

    async def before(self, step: engine.Step) -> None:
        if not (self._has_slot or step.is_input):
            self._handle._start()
            await self._handle._slots.take(self._handle)
            self._has_slot = True

    async def close(self, run: engine.Run, error: BaseException | None) -> None:
        if isinstance(error, Pause):
            self._handle._pause = error.interrupts
