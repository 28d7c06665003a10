"""Keeps a run that kills its process from taking down every process that recovers it.

- Before its first task, a recovered run adds its process to the step's record `recovered`. Progress
  or an orderly end erases that. So each other process on the record died with the step in hand.
- The more have died, the longer the run waits before it starts, and in the end it fails instead.
- Every run in a process that dies is suspected with the guilty one. Random delays part most of
  them, and the last try is made one run at a time, so that only the guilty one fails.
"""

from __future__ import annotations

import asyncio
import logging
import os
import random
from functools import cache

from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Hook, Perform, RunState, Step
from .._features.gate import closed_gate
from .._features.saving import resumption_of
from .._journal import format as fmt
from .._journal.hook import Journal
from .._types.control import MISSING
from .._types.errors import listed
from .errors import RunCrashedError

# Seconds, by how many recoveries have died. Each is stretched by up to a half.
DELAYS = (0, 2, 4, 8)
_LONGEST_TURN = 60  # a slow node must not hold up the other last tries for ever


@cache
def _name_of_process(pid: int) -> str:
    return os.urandom(8).hex()  # a container's pid is the same at each start


class Probation(Hook):
    """`last_tries` is shared by a runner's runs."""

    _has_turn = False
    _has_waited = False
    _is_marked = False  # the record names this process

    def __init__(self, last_tries: asyncio.Lock) -> None:
        self._last_tries = last_tries

    async def open(self, run: RunState) -> None:
        journal = run.find(Journal)
        assert journal is not None and journal.resumed is not None
        self._journal, self._finished = journal, len(journal.resumed.results)
        self._checkpoint_id = journal.checkpoint_id
        processes, finished = journal.resumed.recovered or ((), 0)
        # This process is on the record if it lost the store, and could not erase it.
        self._ours = _name_of_process(os.getpid())
        self._dead = sorted({*processes} - {self._ours}) if finished == self._finished else []

    async def before(self, step: Step) -> None:
        if self._has_waited or not self._dead:
            return
        self._has_waited, deaths = True, len(self._dead) + 1  # the first run's counts too
        thread = f"Thread {step.run.thread_id!r}"
        if len(self._dead) >= len(DELAYS):
            raise self._give_up(step, thread, deaths)
        delay = DELAYS[len(self._dead)] * random.uniform(1, 1.5)
        logging.getLogger("bsp_async").warning(
            "%s has lost its process %d times in one step. It goes on in %.0f s.",
            *(thread, deaths, delay),
        )
        await asyncio.sleep(delay)
        if len(self._dead) == len(DELAYS) - 1:
            self._has_turn = await self._last_tries.acquire()
            self._timer = step.run.family.loop.call_later(_LONGEST_TURN, self._end_turn)

    def _give_up(self, step: Step, thread: str, deaths: int) -> RunCrashedError:
        resumed = resumption_of(step)
        tasks = [t for t in step.plan.tasks if not (resumed and t.key in resumed.results)]
        names = listed(list(dict.fromkeys(task.node.name for task in tasks or step.plan.tasks)))
        error = RunCrashedError(
            f"{thread} lost its process {deaths} times in step {step.number}, while running "
            f"{names}, so it is not recovered again. Look there for a crash or for too much "
            "memory. Once that is mended, continue the thread with None as the input."
        )
        self._journal.record_failure(step, tasks or list(step.plan.tasks), error)
        return error

    def wrap_task(self, perform: Perform) -> Perform:
        is_on_record = False

        async def on_record(attempt: Attempt) -> Outcome:
            nonlocal is_on_record
            if not is_on_record:
                if not self._is_marked:
                    self._is_marked = True
                    self._write([[*self._dead, self._ours], self._finished])
                await self._journal.flush()
                is_on_record = True
            return await perform(attempt)

        return on_record

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if self._journal.checkpoint_id != self._checkpoint_id:  # which has erased the record
            self._end_turn()

    def for_child(self) -> Hook:
        return _ChildProgress(self)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        self.clear()

    def clear(self) -> None:
        if self._is_marked and self._journal.checkpoint_id == self._checkpoint_id:
            self._write(MISSING)
        self._is_marked = False
        self._end_turn()

    def _write(self, mark: object) -> None:
        """At once, whatever the run's durability."""
        writer = self._journal.writer
        self._journal.session.put(writer.rows(writer.encode({fmt.RECOVERED: mark})))

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._timer.cancel()
            self._last_tries.release()


class _ChildProgress(Hook):
    """A subgraph that goes on from its checkpoint and saves another has made progress too.

    One that starts afresh has not, since it might do so at every try.
    """

    def __init__(self, probation: Probation) -> None:
        self._probation = probation

    async def open(self, run: RunState) -> None:
        journal = run.find(Journal)
        self._journal = journal if journal and journal.resumed else None
        self._checkpoint_id = journal and journal.checkpoint_id

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if (journal := self._journal) and journal.checkpoint_id != self._checkpoint_id:
            if closed_gate(journal.writer.gate) is None:
                self._probation.clear()
            self._journal = None

    def for_child(self) -> Hook:
        return _ChildProgress(self._probation)
