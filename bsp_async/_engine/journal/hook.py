"""Saves a run as it goes: a checkpoint at each barrier, and a record for each task in between."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from ..._control import BadAnswer, ParentCommand, Pause, Stop
from ..._errors import InvalidGraphError, RunCancelledError, SerializationError
from ..barrier import barrier
from ..entry import Entry
from ..ledger import Ledger
from ..program import Perform, Plan
from ..run import Attempt, Hook, Outcome, Run, Step, WriteBuffer
from . import records as r
from .resume import Resumption, enter_child, enter_root
from .snapshots import checkpoint_event
from .store import Row, Store
from .writer import Writer


class Journal(Hook):
    def __init__(self, run: Run, store: Store, entry: Entry, checkpoint_id: str | None) -> None:
        self.run = run
        self.store = store
        self.writer = Writer(run, store, "|".join(run.ns))
        self.ledger = Ledger(self) if run.parent is None else run.tree.ledger or Ledger(None)
        self.recent: list[dict[str, Any]] = []  # the last barrier's checkpoints, for a stream
        self.unchecked: list[str] | None = None  # who ran last, if breakpoints were not yet tried
        self._entry = entry
        self._checkpoint_id = checkpoint_id
        self._resumed: Resumption | None = None
        self._has_begun = False
        self._input: Step | None = None  # until its checkpoint is written
        self._unsaved: Outcome | None = None
        self._left = 0
        self._ran: list[str] = []
        self._jumps: list[str] = []
        self._on_exit = store.durability == "exit"
        self._is_behind = False  # with durability="exit": the run is past its last checkpoint
        self._kept: dict[str, bytes | None] = {}  # and the records that go with the next one

    async def open(self, run: Run) -> None:
        self._is_streamed = any(o.modes & {"checkpoints", "debug"} for o in run.outlets)
        if run.parent is None:
            run.tree.ledger = self.ledger
            await self.store.acquire(run)
            self._resumed = await enter_root(
                self.writer, self.ledger, self._entry, self._checkpoint_id
            )
        else:
            self._claim_namespace()
            self._resumed = await enter_child(self.writer, self.ledger)
        if self._resumed is not None:
            self._has_begun = True
            self.unchecked = self._resumed.unchecked
            self._announce(self._resumed.source, run.number, run.lap, run.values, run.plan, None)
            if self.store.durability == "sync":
                await self.store.flush()  # an answer is on record before any node acts on it

    def _claim_namespace(self) -> None:
        if self.run.is_persistent:
            if self.writer.ns in self.store.persistent:
                raise InvalidGraphError(
                    f"Subgraph {self.writer.ns!r} has checkpointer=True, so it has one state, but "
                    "two tasks run it at once. Use checkpointer=None to give each its own."
                )
            self.store.persistent.add(self.writer.ns)
            self._has_claim = True

    _has_claim = False

    async def before(self, step: Step) -> None:
        self._left = len(step.plan.tasks)
        if self._resumed is not None:
            step.restored, step.parked = self._resumed.results, self._resumed.parked
            self._resumed = None
        elif step.is_input:
            if step.run.program.start.routers:  # they may pause, which saves the input unchecked
                barrier(step, WriteBuffer([Outcome(task, task.arg) for task in step.plan.tasks]))
            self._input = step

    def wrap_task(self, perform: Perform) -> Perform:
        async def saved(attempt: Attempt) -> Outcome:
            step, task = attempt.step, attempt.task
            if step.restored is not None:
                if (outcome := step.restored.get(task.key)) is not None:
                    self._left -= 1
                    return outcome
                if task.key in step.parked:
                    raise Pause(step.parked[task.key])
            try:
                outcome = await perform(attempt)
                for name in outcome.handed_back:
                    self.writer.changes[name] = None
                self._left -= 1
                if not self._left:  # the checkpoint follows at once, and says the same
                    self._unsaved = outcome
                    return outcome
                self._record({r.RESULT + task.key: self.writer.encode_result(outcome)})
            except Pause as pause:
                what = f"the interrupt() value of node {task.node.name!r}"
                data = self.writer.encode(r.pack_interrupts(pause.interrupts), what)
                self._record({r.PAUSE + task.key: data, r.ERROR + task.key: None})
                raise
            except Exception as error:
                self._record_failure(attempt, error)
                raise
            if step.run.outlets and self.store.durability == "sync":
                await self.store.flush()  # what a reader has seen is not run again
            return outcome

        return saved

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run, store = step.run, self.store
        self.recent = []
        self._ran = list({outcome.task.node.name: None for outcome in buffer.movers})
        self._jumps = [task.key for outcome in buffer.movers for task in outcome.jumps]
        self._unsaved = None
        rows = self._input_rows()
        self.writer.note(step, buffer, run.values)
        if self._on_exit:
            self._is_behind = self._has_begun = True
            self._kept = {}
        else:
            parent_id = run.checkpoint_id
            rows.append(self._checkpoint())
            self._announce("loop", run.number, run.lap, run.values, run.plan, parent_id)
            try:
                if store.durability == "async":
                    await store.flush()  # so at most one write is in flight
            finally:
                store.put(rows, run.hold)
                self._has_begun = True
            if store.durability == "sync":
                await store.flush()
        if run.parent is None:
            self.ledger.clear()

    async def close(self, run: Run, error: BaseException | None) -> None:
        status = _status(run, error)
        try:
            if self._has_begun or self._kept:
                self._save_ending(run, error)
        except Exception:
            status = "failed"
            raise
        finally:
            if self._has_claim:
                self.store.persistent.discard(self.writer.ns)
            if run.parent is None:
                await self.store.release(status if self._has_begun else None)

    def record_effect(self, name: str, result: Any, what: str) -> None:
        self._record({r.EFFECT + name: self.writer.codec.encode(result, what)})

    def _save_ending(self, run: Run, error: BaseException | None) -> None:
        step, encode = run.step, self.writer.encode
        records: dict[str, bytes | None] = {}
        rejected = step.buffer.rejected if step and step.buffer else ()
        if (last := self._unsaved) is not None and last not in rejected:
            records[r.RESULT + last.task.key] = self.writer.encode_result(last)
        for outcome in rejected:
            records[r.RESULT + outcome.task.key] = None
            records[r.ERROR + outcome.task.key] = encode(repr(error), "an error")
        if isinstance(error, Pause) and step is None:
            records[r.BREAKPOINT] = encode(True, "a breakpoint")
        if isinstance(error, BadAnswer) and run.parent is None:
            records[r.ANSWER + error.interrupt_id] = None
        rows = self._input_rows()
        if self._is_behind:
            rows.append(self._checkpoint())
        rows += [self.writer.row(*item) for item in {**self._kept, **records}.items()]
        if rows:
            self._has_begun = True
            self.store.put(rows, run.hold)

    def _record(self, records: dict[str, bytes | None]) -> None:
        if self._on_exit:
            self._kept.update(records)
        else:
            rows = self._input_rows()
            rows += [self.writer.row(key, data) for key, data in records.items()]
            self._has_begun = True
            self.store.put(rows, self.run.hold)

    def _record_failure(self, attempt: Attempt, error: Exception) -> None:
        with suppress(SerializationError):  # the input cannot be saved, and that is the lesser news
            self._record({r.ERROR + attempt.task.key: self.writer.encode(repr(error), "an error")})
        ledger = self.ledger
        if ledger.journal and (question := ledger.last_answer.get(attempt.task_id)):
            ledger.journal._record({r.REOPENED + question: self.writer.encode(True, "a flag")})

    def _input_rows(self) -> list[Row]:
        """The input's checkpoint, which waits until the input is known to be valid."""
        step, self._input = self._input, None
        if step is None or (self._on_exit and self.run.lap):
            return []
        parent_id, number = self.run.checkpoint_id, step.number - 1
        row = self.writer.checkpoint(
            "input", number, 0, step.values, step.plan, settles=self.writer.is_head
        )
        self._announce("input", number, 0, step.values, step.plan, parent_id)
        return [row]

    def _checkpoint(self) -> Row:
        run = self.run
        return self.writer.checkpoint(
            "loop", run.number, run.lap, run.values, run.plan, ran=self._ran, jumps=self._jumps
        )

    def _announce(
        self, source: str, number: int, lap: int, values: Any, plan: Plan, parent_id: str | None
    ) -> None:
        if self._is_streamed:
            event = checkpoint_event(self.writer, source, number, lap, values, plan, parent_id)
            self.recent.append(event)


def _status(run: Run, error: BaseException | None) -> str:
    if error is None or isinstance(error, ParentCommand):
        return "done"
    if isinstance(error, Pause | BadAnswer):
        return "interrupted" if run.plan.tasks else "done"
    if isinstance(error, Stop):
        return "stopped"
    if not isinstance(error, asyncio.CancelledError):
        return "failed"
    if not run.plan.tasks:
        return "done"
    if run.stopped_by is None or isinstance(run.stopped_by, RunCancelledError):
        return "cancelled"
    return "stopped" if isinstance(run.stopped_by, Stop) else "failed"
