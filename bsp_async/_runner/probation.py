"""Keeps a run that kills its process from taking down every process that recovers it.

- Before its first task, a recovered run adds its process to the step's record `recovered`. Progress
  or an orderly end erases that. So each other process on the record died with the step in hand.
- The more have died, the longer the run waits before it starts, and in the end it fails instead.
- Every run in a process that dies is suspected with the guilty one. So a run fails only once it has
  twice died with no other suspect beside it, which `quarantine.py` brings about.
"""

from __future__ import annotations

import logging
import os
from contextlib import AsyncExitStack
from functools import cache

from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Hook, Perform, RunState, Step
from .._features.gate import closed_gate
from .._features.saving import resumption_of
from .._journal import format as fmt
from .._journal.hook import Journal
from .._journal.session import Row
from .._types.control import MISSING
from .._types.errors import listed
from .errors import RunCrashedError
from .quarantine import quarantine

DELAYS = (2, 4, 8, 16)  # seconds, once 1, 2, 3 or more recoveries have died
_DEATHS_TO_FAIL = 5
_LONE_DEATHS_TO_FAIL = 2  # one may have been a new run's doing, which is no suspect yet


@cache
def _name_of_process(pid: int) -> str:
    return os.urandom(8).hex()  # a container's pid is the same at each start


class Probation(Hook):
    _has_waited = False
    _is_alone = False
    _is_marked = False  # the record names this process

    def __init__(self) -> None:
        self._turn = AsyncExitStack()

    async def open(self, run: RunState) -> None:
        journal = run.find(Journal)
        assert journal is not None and journal.resumed is not None
        self._journal, self._finished = journal, len(journal.resumed.results)
        self._checkpoint_id = journal.checkpoint_id
        tries, finished = journal.resumed.recovered or ({}, 0)
        # This process is on the record if it lost the store, and could not erase it.
        self._ours = _name_of_process(os.getpid())
        self._dead = {name: was_alone for name, was_alone in tries.items() if name != self._ours}
        if finished != self._finished:
            self._dead = {}

    async def before(self, step: Step) -> None:
        if self._has_waited or not self._dead:
            return
        self._has_waited, rank = True, len(self._dead)
        thread, deaths = f"Thread {step.run.thread_id!r}", rank + 1  # the first run's counts too
        if deaths >= _DEATHS_TO_FAIL and sum(self._dead.values()) >= _LONE_DEATHS_TO_FAIL:
            raise self._give_up(step, thread, deaths)
        delay = DELAYS[min(rank, len(DELAYS)) - 1]
        logging.getLogger("bsp_async").warning(
            "%s has lost its process %d times in one step. It waits at least %g s.",
            *(thread, deaths, delay),
        )
        self._is_alone = await self._turn.enter_async_context(quarantine().turn(rank, delay))

    def _give_up(self, step: Step, thread: str, deaths: int) -> RunCrashedError:
        resumed = resumption_of(step)
        tasks = [t for t in step.plan.tasks if not (resumed and t.key in resumed.results)]
        names = listed(list(dict.fromkeys(task.node.name for task in tasks or step.plan.tasks)))
        error = RunCrashedError(
            f"{thread} lost its process {deaths} times since step {step.number} began with "
            f"{names}, so it is not recovered again. Look for a crash or for too much "
            "memory. Once that is mended, continue the thread with None as the input."
        )
        self._journal.failures.note(step, tasks or list(step.plan.tasks), error)
        return error

    def wrap_task(self, perform: Perform) -> Perform:
        is_on_record = False

        async def on_record(attempt: Attempt) -> Outcome:
            nonlocal is_on_record
            if not is_on_record:
                if not self._is_marked:
                    self._mark()
                await self._journal.flush()
                is_on_record = True
            return await perform(attempt)

        return on_record

    def _mark(self) -> None:
        """At once, whatever the run's durability."""
        session, self._is_marked = self._journal.session, True
        session.put(self._rows([{**self._dead, self._ours: self._is_alone}, self._finished]))
        session.after_failure = self._rows(MISSING)  # or the store's trouble would be a death

    def _rows(self, mark: object) -> list[Row]:
        writer = self._journal.writer
        return writer.rows(writer.encode({fmt.RECOVERED: mark}))

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if self._journal.checkpoint_id != self._checkpoint_id:  # which erases the record
            if self._journal.session.is_settled:
                self._journal.session.after_failure = []
            await self._turn.aclose()

    def for_child(self) -> Hook:
        return _ChildProgress(self)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        await self.clear()

    async def clear(self) -> None:
        await self._turn.aclose()
        if self._is_marked and self._journal.checkpoint_id == self._checkpoint_id:
            self._journal.session.put(self._rows(MISSING))
        self._is_marked = False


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
                await self._probation.clear()
            self._journal = None

    def for_child(self) -> Hook:
        return _ChildProgress(self._probation)
