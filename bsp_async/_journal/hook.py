"""Saves a run as it goes: a checkpoint at each barrier, and a record for each task in between."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._engine.barrier import barrier
from .._engine.entry import Entry
from .._engine.program import Perform, Plan, Task
from .._engine.run import Attempt, Hook, Outcome, Run, Step, WriteBuffer
from .._features.gate import adopted
from .._features.once import Ledger
from .._types.control import BadAnswer, ParentCommand, Pause, Stop
from .._types.errors import InvalidGraphError, RunCancelledError, SerializationError
from . import format as fmt
from .body import Part, outline_after, outline_of
from .changes import note_changes
from .resume import Resumption, enter_child, enter_root
from .session import Row, Store
from .snapshots import checkpoint_event
from .write import Records, Writer


class Journal(Hook):
    def __init__(self, run: Run, store: Store, entry: Entry, checkpoint_id: str | None) -> None:
        self.run = run
        self.store = store
        self.writer = Writer(run, store, "|".join(run.ns))
        self.ledger = Ledger(self) if run.parent is None else run.tree.ledger or Ledger(None)
        self._entry = entry
        self._checkpoint_id = checkpoint_id
        self._on_exit = store.durability == "exit"
        self._is_sync = store.durability == "sync"
        self._kept: Records = {}  # with durability="exit": the records of the step in progress
        self.is_resumed = False
        self.unchecked: list[str] | None = None  # who ran last, if breakpoints are still untried
        self.recent: Sequence[dict[str, Any]] = ()  # the last barrier's, for a stream
        self._resumed: Resumption | None = None  # until its step begins
        self._undo: dict[str, Any] | None = None  # until a task finishes
        self._input: Step | None = None  # until its checkpoint is written
        self._last: Outcome | None = None  # completed the step, whose checkpoint is to come
        self._behind: Part | None = None  # with durability="exit": the outline not yet saved
        self._has_begun = False  # False while a failure would leave the thread as it was
        self._has_claim = False
        self._left = self._paused = 0

    async def open(self, run: Run) -> None:
        self._is_streamed = any(o.modes & {"checkpoints", "debug"} for o in run.outlets)
        if run.parent is None:
            run.tree.ledger = self.ledger
            await self.store.acquire(run)
            resumed = await enter_root(self.writer, self.ledger, self._entry, self._checkpoint_id)
        else:
            if run.is_persistent:
                await adopted(run.hold)  # an early attempt would find a state that is not final
                self._claim_namespace()
            resumed = await enter_child(self.writer, self.ledger)
        if resumed is not None:
            self._resumed, self.unchecked, self._undo = resumed, resumed.unchecked, resumed.undo
            self._has_begun = self.is_resumed = True
            self._announce(resumed.source, run.number, run.lap, run.values, run.plan)
            if self._is_sync:
                await self.store.flush()  # an answer is on record before any node acts on it

    def _claim_namespace(self) -> None:
        if self.writer.ns in self.store.persistent:
            raise InvalidGraphError(
                f"Subgraph {self.writer.ns!r} has checkpointer=True, so it has one state, but "
                "two tasks run it at once. Use checkpointer=None to give each its own."
            )
        self.store.persistent.add(self.writer.ns)
        self._has_claim = True

    async def before(self, step: Step) -> None:
        self._left, self._paused = len(step.plan.tasks), 0
        if self._resumed is not None:
            step.restored, step.parked = self._resumed.results, self._resumed.parked
            self._resumed = None
        elif not step.lap:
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
                # A quorum decides for itself whether its parked tasks are still needed.
                if task.key in step.parked and task.node.policies.quorum is None:
                    raise Pause(step.parked[task.key])
            try:
                outcome = await perform(attempt)
                for name in outcome.handed_back:
                    self.writer.changes[name] = None
                self._undo = None
                if self._left == 1:  # the checkpoint follows at once, and says the same
                    self._last = outcome
                    return outcome
                self.record(self.writer.result(outcome, step.values))
                self._left -= 1
            except Pause as pause:
                self._record_pause(step, task, pause)
                self._paused += task.node.policies.quorum is None
                if self._paused == self._left:
                    self._note_pausing()
                raise
            except Exception as error:
                self._record_failure(step, [task], error)
                raise
            if step.run.outlets and self._is_sync:
                await self.store.flush()  # a sibling that a reader has seen is not run again
            return outcome

        return saved

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run, store, writer = step.run, self.store, self.writer
        self.recent, self._behind = (), None
        if self._on_exit:
            self._input, self._kept = None, {}
        rows = [] if self._input is None else self._input_rows()
        note_changes(writer.changes, step, buffer, run.values)
        try:
            outline = outline_after(writer.codec, step, buffer)
            if self._on_exit and run.plan.tasks:
                self._behind = outline
            else:
                rows.append(writer.checkpoint("loop", run.number, run.lap, run.values, outline))
        except SerializationError as error:
            has_base = not (rows or self._on_exit)  # the step's own checkpoint is in the store
            raise self._refuse(step, buffer, error, has_base=has_base) from None
        self._last, self._has_begun = None, True
        if self._is_streamed and rows:
            self._announce("loop", run.number, run.lap, run.values, run.plan)
        try:
            if not (self._is_sync or store.is_settled):
                await store.flush()  # so at most one write is in flight
        finally:
            store.put(rows, run.hold)
        if self._is_sync and not store.is_settled:
            await store.flush()
        if run.parent is None:
            self.ledger.clear()

    async def close(self, run: Run, error: BaseException | None) -> None:
        status = _status(run, error)
        if isinstance(error, Pause):
            self._note_pausing()
        try:
            if error is not None and (self._has_begun or self._kept):
                self._save_ending(run, error)
        except Exception:
            status = "failed"
            raise
        finally:
            if self._has_claim:
                self.store.persistent.discard(self.writer.ns)
            if run.parent is None:
                await self.store.release(status if self._has_begun else None)
        if run.parent is None and isinstance(error, Pause) and self.ledger.rejected is not None:
            raise self.ledger.rejected from None

    def _note_pausing(self) -> None:
        """A reader that answers from inside its loop then waits for the thread's release."""
        if self.run.parent is None and self.run.outlets:
            self.store.is_pausing = True

    def record(self, records: Records) -> None:
        """Add to what is known of the step in progress. Callable from a node's thread."""
        if self._on_exit:
            self._kept.update(records)
        else:
            if self._input is not None:
                self.store.put(self._input_rows(), self.run.hold)
            self._has_begun = True
            self.store.put(self.writer.rows(records), self.run.hold)

    def record_effect(self, name: str, result: Any, what: str) -> None:
        self.record({fmt.EFFECT + name: self.writer.codec.encode(result, what)})

    def erase_answer(self, question: str) -> None:
        self.record({fmt.ANSWER + question: None})

    def _record_pause(self, step: Step, task: Task, pause: Pause) -> None:
        what = f"the interrupt() value of node {task.node.name!r}"
        try:
            data = self.writer.codec.encode(fmt.pack_interrupts(pause.interrupts), what)
        except SerializationError as error:
            self._record_failure(step, [task], error)
            raise error from None
        self.record({fmt.PAUSE + task.key: data, fmt.ERROR + task.key: None})

    def _record_failure(self, step: Step, tasks: list[Task], error: BaseException) -> None:
        """These tasks are to run again, and may be given a new answer for their last one."""
        records = self.writer.encode({fmt.ERROR + task.key: _describe(error) for task in tasks})
        with suppress(SerializationError):  # the input cannot be saved, and that is the lesser news
            self.record(records | {fmt.RESULT + task.key: None for task in tasks})
        root, taken = self.ledger.journal, self.ledger.last_answer
        if root is not None and taken:
            questions = filter(None, [taken.get(step.id_of(task)) for task in tasks])
            root.record(self.writer.encode({fmt.REOPENED + q: True for q in questions}))

    def _reject(self, step: Step, rejected: Sequence[Outcome], error: BaseException) -> None:
        """The step cannot commit. Keep the results of the tasks that are not to blame."""
        last, self._last = self._last, None
        tasks = [outcome.task for outcome in rejected]
        if last is not None and last not in rejected:
            try:
                self.record(self.writer.result(last, step.values))
            except SerializationError:
                tasks.append(last.task)
        self._record_failure(step, tasks, error)

    def _refuse(
        self, step: Step, buffer: WriteBuffer, error: SerializationError, *, has_base: bool
    ) -> SerializationError:
        """The new state cannot be saved, so the thread stays where it was."""
        rejected, last = buffer.outcomes, self._last
        try:
            if last is not None:
                rejected = [last]
                self.writer.result(last, step.values)
                rejected = buffer.outcomes
        except SerializationError as own:  # it names the node too
            error = own
        if has_base:
            self._reject(step, rejected, error)
        return error

    def _save_ending(self, run: Run, error: BaseException) -> None:
        step = run.step
        if step is not None and step.buffer is not None:  # its barrier failed
            self._reject(step, step.buffer.rejected or step.buffer.outcomes, error)
        elif step is not None and self._last is not None:
            with suppress(SerializationError):  # it runs again, and fails then
                self.record(self.writer.result(self._last, step.values))
        elif step is None and isinstance(error, Pause):
            self.record(self.writer.encode({fmt.BREAKPOINT: True}))
        if run.parent is None and isinstance(error, BadAnswer):
            self.erase_answer(error.interrupt_id)
        if self._undo and self.ledger.rejected is not None:
            self.record(self.writer.encode(self._undo))  # the corrected Command will bring it again
        if self._on_exit:
            rows = self._input_rows()
            if self._behind is not None:
                rows = [
                    self.writer.checkpoint("loop", run.number, run.lap, run.values, self._behind)
                ]
            self._has_begun = True
            self.store.put(rows + self.writer.rows(self._kept), run.hold)

    def _input_rows(self) -> list[Row]:
        """The input's checkpoint, which waits until the input is known to be valid."""
        if (step := self._input) is None:
            return []
        number = step.number - 1
        outline = outline_of(self.writer.codec, step.plan, fmt.Cause([], [], {}))
        row = self.writer.checkpoint("input", number, 0, step.values, outline)
        self._input = None
        self._announce("input", number, 0, step.values, step.plan)
        return [row]

    def _announce(self, source: str, number: int, lap: int, values: Any, plan: Plan) -> None:
        if self._is_streamed:
            event = checkpoint_event(self.writer, source, number, lap, values, plan)
            self.recent = [*self.recent, event]


def _describe(error: BaseException) -> str:
    try:
        return repr(error)
    except Exception:
        return type(error).__name__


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
