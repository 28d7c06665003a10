"""One of a runner's runs. `Run` is its public face."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable
from typing import Any

import anyio

from .._engine.ending import DONE, Ending, run_ending
from .._engine.run import Hook, RunState, Step
from .._features.replay_log import replay_log
from .._features.saving import checkpoint_id_of, saving_of
from .._graph.driver import Driver
from .._types.control import Pause, Stop
from .._types.errors import RunCancelledError
from .errors import RunStoppedError
from .replay import Replay


class Place(Hook):
    """Holds a run between its input and its first node until there is a place for it.

    So a queued run has its thread and is saved: it can be cancelled from any replica, and a
    shutdown or a crash does not lose it.
    """

    is_taken = False

    def __init__(self, places: anyio.CapacityLimiter) -> None:
        self._places = places

    async def before(self, step: Step) -> None:
        if not (self.is_taken or step.is_input):
            try:
                self._places.acquire_on_behalf_of_nowait(self)  # which spares a turn of the loop
            except anyio.WouldBlock:
                await self._places.acquire_on_behalf_of(self)
            self.is_taken = True

    def give_up(self) -> None:
        if self.is_taken:
            self._places.release_on_behalf_of(self)


class BackgroundRun(Hook):
    driver: Driver
    ending: Ending | None = None
    has_thread = False  # its lease is held, and a resume has been accepted
    has_started = False  # and its input is saved
    is_in_trouble = False  # it was stopped by a fault around it, such as the loss of its store
    first_checkpoint: str | None = None  # the one that it went on from
    last_checkpoint: str | None = None
    on_start: Callable[[], None] | None = None
    on_end: Callable[[], None] | None = None
    _pause: Pause | None = None  # known before the thread is released
    _cancellation: RunCancelledError | None = None
    _askers = 0  # callers that will be handed its error

    def __init__(self, places: anyio.CapacityLimiter, replay: Replay | None) -> None:
        self.id = os.urandom(8).hex()
        self.replay = replay
        self.place = Place(places)
        self._started, self._ended = asyncio.Event(), asyncio.Event()

    @property
    def label(self) -> str:
        run = self.driver.run
        thread = "" if run.thread_id is None else f" on thread {run.thread_id!r}"
        return f"The run of graph {run.program.name!r}{thread}"

    async def open(self, run: RunState) -> None:
        self.has_thread, self.first_checkpoint = True, checkpoint_id_of(run)

    async def before(self, step: Step) -> None:
        if not (self.has_started or step.is_input):
            self._start()

    async def close(self, run: RunState, error: BaseException | None) -> None:
        self._pause = error if isinstance(error, Pause) else None

    async def started(self) -> None:
        await self._ask(self._started)
        if not self.has_started and self.ending and self.ending.error is not None:
            raise self.ending.error

    async def result(self) -> Any:
        await self._ask(self._ended)
        return self.driver.result_of(await self.wait())

    async def wait(self) -> Ending:
        while self.ending is None:
            await self._ended.wait()
        return self.ending

    async def _ask(self, event: asyncio.Event) -> None:
        self._askers += 1
        try:
            await event.wait()
        finally:
            self._askers -= 1

    def cancel(self) -> bool:
        reason = RunCancelledError(f"{self.label} was cancelled.")
        if self.driver.task.done() or not self.driver.cancel(reason):
            return False
        self._cancellation = reason
        return True

    def _start(self) -> None:
        if not self.has_started:
            self.has_started = True
            if self.on_start is not None:
                self.on_start()
            self._started.set()

    def finish(self) -> None:
        """Once the driver's task is done."""
        self.place.give_up()
        ending = self.ending = self._read_ending()
        self.last_checkpoint = checkpoint_id_of(self.driver.run)
        if ending.error is None:
            self._start()  # a router on START can pause a run before its first step
        elif (ending.status == "failed" or self.is_in_trouble) and not self._askers:
            log = logging.getLogger("bsp_async")
            trouble = self.driver.run.stopped_by if self.is_in_trouble else None
            what = "failed" if trouble is None else f"could not go on, and is {ending.status}"
            log.error("%s %s.", self.label, what, exc_info=trouble or ending.error)
        if self.replay is not None:
            self.replay.close()
        self._started.set()
        self._ended.set()
        on_end, self.on_start, self.on_end = self.on_end, None, None
        self._break_cycles()
        if on_end is not None:
            on_end()

    def _break_cycles(self) -> None:
        """Or a busy worker would spend a quarter of its time in the garbage collector."""
        run = self.driver.run
        self.driver.options.hooks = run.hooks = ()
        replay_log(run).saving = None
        del run.perform

    def _read_ending(self) -> Ending:
        run, ending = self.driver.run, self.driver.ending()
        if self.driver.task.cancelled() and isinstance(run.stopped_by, RunCancelledError | Stop):
            # A cancellation that came as the run was ending changed nothing in its thread.
            if self.has_started and not run.plan.tasks:
                return DONE
            if self._pause is not None:
                return run_ending(run, self._pause)
        if ending.status != "stopped":
            return ending
        self.is_in_trouble = ending.error is not None
        if self._cancellation is not None:
            return Ending("cancelled", self._cancellation)
        if self.is_in_trouble:
            return ending
        advice = "Runner.recover, or None as the input, continues it from its last barrier."
        if saving_of(run) is None or not self.has_started:
            advice = "Nothing of it was saved, so start it again."
        return Ending(
            "stopped", RunStoppedError(f"{self.label} was stopped by a shutdown. {advice}")
        )
