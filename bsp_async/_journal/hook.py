"""Saves a run as it goes: a checkpoint at each barrier, and a record for each task in between.

- A checkpoint holds the values and the next plan. The records under it say how far that plan got:
  each task's result, pause or error. A resumed run calls only the tasks that have no result.
- The next checkpoint deletes them. It follows at once on the last task to return, so that one
  gets no record. A task that pauses or fails never returns, so all its siblings get one.
- The input's checkpoint waits until the input is known to be valid, so a bad one leaves no trace.
- When a barrier fails, only the tasks to blame lose their results.
- `durability` "sync" waits for each checkpoint, "async" has at most one in flight, and "exit"
  writes only the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from weakref import proxy

from .._engine.barrier import barrier, blame_for
from .._engine.ending import run_ending
from .._engine.entry import Entry
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.program import Plan, Program, Task
from .._engine.run import Attempt, Perform, RunState, Step
from .._features.breakpoints import Breakpoints
from .._features.gate import until_adopted
from .._features.replay_log import replay_log
from .._features.saving import Saving
from .._features.streaming.modes import subscriptions
from .._features.subgraphs.children import ChildRun
from .._features.subgraphs.parent_writes import ParentWrites
from .._types.control import Pause
from .._types.errors import CheckpointError, InvalidGraphError, SerializationError
from ..checkpoint._codec.codec import Codec
from ..checkpoint._internals import require_queue
from ..checkpoint._queue.contract import PAUSED, Order
from ..checkpoint._rows import ThreadStatus
from . import format as fmt
from .awaited import check_arrived
from .body import Outlines, Part, outline_of
from .changes import note_changes
from .deadlines import earliest
from .failures import Failures, class_name, describe, reason_for
from .halt import halt_row, halt_rows
from .resume import Start, enter_child, enter_root
from .session import Row, ThreadSession, codec_for
from .signals import as_checkpoints
from .snapshots import checkpoint_event
from .trail import Trail
from .write import Records, Writer


class Journal(Saving):
    def __init__(self, run: RunState, session: ThreadSession, entry: Entry) -> None:
        self.run = run
        self.session = session
        self.writer = Writer(run, session, "|".join(run.ns))
        self._trail = Trail(self.writer)
        self._log = replay_log(run)
        self._outlines = Outlines(self.writer.codec, run.program)
        self._entry = entry
        self._on_exit = session.durability == "exit"
        self._is_sync = session.durability == "sync"
        # With durability="exit": the records of the step in progress, and its checkpoint's outline.
        self._unsaved_records: Records = {}
        self._unsaved_outline: Part | None = None
        self._undo_command: dict[str, Any] | None = None  # see `Start`. Until a task finishes.
        self._input: Step | None = None  # until its checkpoint is written
        self._unrecorded: Outcome | None = None  # the step's last, until its checkpoint
        self._has_begun = False  # False while a failure would leave the thread as it was
        self._has_claim = self._is_closing = False
        self._without_result = self._paused = 0  # counts of the step's tasks

    @property
    def checkpoint_id(self) -> str | None:
        return self.writer.chain.head_id

    @property
    def failures(self) -> Failures:
        return Failures(self.writer, self._trail, self.record)

    async def open(self, run: RunState) -> None:
        self._modes = {mode for reader in subscriptions(run) for mode in reader.modes}
        self._is_streamed = not self._modes.isdisjoint(("checkpoints", "debug"))
        if isinstance(run, ChildRun):
            start = await self._open_child(run)
        else:
            self._log.saving = self
            await self.session.acquire(run, run.program.name)
            start = await enter_root(self.writer, self._trail, self._log, self._entry)
        if start is not None:
            self.resumed, self._undo_command, self._has_begun = start.resumed, start.undo, True
            self._announce(start.source, run.number, run.step_index, run.values, run.plan)
            if self._is_sync:
                await self.session.flush()  # an answer is on record before any node acts on it
            if start.resumed.is_held and not run.plan.tasks:  # after a subgraph's last node
                raise Pause()

    async def _open_child(self, run: ChildRun) -> Start | None:
        above = run.caller.step.run.find(Journal)
        assert above is not None
        self.writer.parent_writes = run.find(ParentWrites)
        if run.is_persistent:
            # An early attempt would find a state that is not final.
            await until_adopted(self.writer.gate)
            self._claim_namespace()
        try:
            return await enter_child(run, self.writer, self._trail, above.writer, self._log)
        except CheckpointError as error:
            if self.session.is_recovery:  # as at the root: other code may be able to continue it
                self.session.fail(error)
            raise

    def _claim_namespace(self) -> None:
        if self.writer.ns in self.session.persistent:
            raise InvalidGraphError(
                f"Subgraph {self.writer.ns!r} has checkpointer=True, so it has one state, but "
                "two tasks run it at once. Use checkpointer=None to give each its own."
            )
        self.session.persistent.add(self.writer.ns)
        self._has_claim = True

    async def before(self, step: Step) -> None:
        self._without_result, self._paused = len(step.plan.tasks), 0
        if self.resumed is not None:
            if self.resumed.is_held:
                raise Pause()
        elif step.is_input:
            program = step.run.program
            if program.start.routers:  # they may pause, which would save the input unchecked
                given = WriteBuffer([Outcome(task, task.arg) for task in step.plan.tasks])
                barrier(program.channels, step.values, given, step.number, is_input=True)
            self._input = step

    def wrap_task(self, perform: Perform) -> Perform:
        async def saved(attempt: Attempt) -> Outcome:
            step, task, resumed = attempt.step, attempt.task, self.resumed
            if resumed and (outcome := resumed.results.get(task.key)) is not None:
                self._without_result -= 1
                return outcome
            try:
                outcome = await perform(attempt)
                if resumed and outcome.source.failure is None:
                    check_arrived(self._log, attempt)
                for name in outcome.handed_back:
                    self.writer.changes[name] = None
                self._undo_command = None
                # A step that an error does not end has no checkpoint of its own under "exit".
                if (mended := outcome.source.failure) is not None and not self._on_exit:
                    self.record(self._trail.note_error(step, task.key, describe(mended)))
                if self._without_result == 1:
                    self._unrecorded = outcome
                    return outcome
                self.record(self.writer.result(outcome, step.values))
                self._without_result -= 1
            except Pause as pause:
                if not (resumed and pause.interrupts is resumed.parked.get(task.key)):
                    self._record_pause(step, task, pause)  # a parked task's is on record
                self._paused += 1
                if self._paused == self._without_result:
                    self._note_pausing()
                raise
            except Exception as error:
                self.failures.note(step, [task], error)
                raise
            if self._modes and self._is_sync:
                await self.session.flush()  # a sibling that a reader has seen is not run again
            return outcome

        return saved

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run, session, writer = step.run, self.session, self.writer
        self.announced, self._unsaved_outline, self.resumed = (), None, None
        is_root = run.caller is None
        if self._on_exit:
            self._input, self._unsaved_records = None, {}
        rows = [] if self._input is None else self._input_rows()
        note_changes(writer.changes, run.program.channels, step.values, buffer, run.values)
        try:
            outline = self._outlines.after(step, buffer)
            if self._on_exit and run.plan.tasks and not (is_root and session.mail.has_signals):
                self._unsaved_outline = outline
            else:
                rows += self._trail.checkpoint("loop", outline)
        except SerializationError as error:
            rejected, clearest = self.failures.unsavable(step, self._unrecorded, buffer, error)
            if not (rows or self._on_exit):  # the step's own checkpoint is in the store
                self._blame(step, rejected, clearest)
            raise clearest from None
        self._unrecorded, self._has_begun = None, True
        if self._is_streamed and rows:
            self._announce("loop", run.number, run.step_index, run.values, run.plan)
        try:
            if not (self._is_sync or session.is_settled):
                await session.flush()  # so at most one write is in flight
        finally:
            if is_root and rows and (step.is_input or self._on_exit or not run.plan.tasks):
                self._expect_progress()
            session.put(rows, writer.gate)
        is_last = is_root and not run.plan.tasks and _ends_the_run(step)
        if not session.is_settled and (self._is_sync or (is_last and not self._modes)):
            await (session.flush_last() if is_last else session.flush())
            run.family.pacer.restart()  # the loop has just had its turn
        if is_root:
            self._log.clear()
            self.signalled = ()
            if session.mail.has_signals and rows:
                await self._take_signals(outline)

    async def _take_signals(self, outline: Part) -> None:
        run, self.signalled = self.run, (signalled := set[str]())
        async for written in as_checkpoints(self.writer, self._trail, outline):
            signalled.update(written)
            self._announce("signal", run.number, run.step_index, run.values, run.plan)
        if self._is_sync:
            await self.session.flush()

    def _expect_progress(self) -> None:
        """Not before the input is saved. A subgraph that a router on START calls writes sooner,
        and so does any with "exit". That must not hand the thread's older work to recovery."""
        going_on: ThreadStatus = "cancelled" if self.session.is_cancelled else "stopped"
        self.session.expect(going_on if self.run.plan.tasks else "done")
        self.session.begin(is_new_input=True)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        status: ThreadStatus = run_ending(run, error).status
        due = None
        if isinstance(error, Pause):
            self._note_pausing()
            due = earliest(error.interrupts)
            if status == "sleeping" and run.caller is None and self.session.approvals.reached:
                status, error.interrupts = "interrupted", ()  # a subgraph waits at a breakpoint
        if self.session.is_cancelled and status == "stopped":
            status = "cancelled"
        self._is_closing = True
        try:
            if error is not None and (self._has_begun or self._unsaved_records):
                self._save_ending(run, error, status, due)
        except Exception:
            status = "failed"
            raise
        finally:
            self.writer.finish()
            self.run, self._log = self.writer.run, proxy(self._log)
            if self._has_claim:
                self.session.persistent.discard(self.writer.ns)
            if run.caller is None:
                await self.session.release(status if self._has_begun else self._unbegun_status())
        if run.caller is None and isinstance(error, Pause) and self._log.rejected is not None:
            raise self._log.rejected from None

    def _unbegun_status(self) -> ThreadStatus | None:
        """None leaves the thread as it was, which would undo the cancellation of a recovery."""
        session = self.session
        is_undone = session.is_recovery and session.is_cancelled and session.status == "stopped"
        return "cancelled" if is_undone else None

    def note_cancel(self) -> bool:
        session = self.session
        is_going_on = session.status == "stopped" and not (session.is_pausing or self._is_closing)
        session.is_cancelled = True
        if is_going_on and self._has_begun and self.checkpoint_id:
            session.expect("cancelled")
            session.put([halt_row(self.checkpoint_id, "cancelled")])
        return not session.is_left_stopped

    def _note_pausing(self) -> None:
        """A reader that answers from inside its loop then waits for the thread's release."""
        if self.run.caller is None and self._modes:
            self.session.is_pausing = True

    def record(self, records: Records) -> None:
        """Add to what is known of the step in progress. Callable from a node's thread."""
        if self._on_exit:
            self._unsaved_records.update(records)
        else:
            if self._input is not None:
                rows = self._input_rows()
                if self.run.caller is None:
                    self._expect_progress()
                self.session.put(rows, self.writer.gate)
            self._has_begun = True
            self.session.put(self.writer.rows(records), self.writer.gate)

    def now(self, what: str) -> float:
        require_queue(self.session.saver, what)
        return self.session.mail.now()

    def identify(self, value: Any, what: str, *, sorts_sets: bool = False) -> bytes:
        return self.writer.codec.identify(value, what, sorts_sets=sorts_sets)

    def codec_for(self, program: Program, classes: tuple[type, ...]) -> Codec:
        return codec_for(program, self.session.saver, classes)

    async def flush(self) -> None:
        await self.session.flush()

    def save_effect(self, name: str, result: Any, what: str) -> None:
        self.record({fmt.EFFECT + name: self.writer.codec.encode(result, what)})

    def erase_answer(self, question_id: str, why: Exception) -> None:
        if (entry_id := self.session.answered_by) is not None:
            self.session.order(Order("failed", entry_id, reason_for(why)))
        self.record({fmt.ANSWER + question_id: None})

    def reopen(self, question_id: str) -> None:
        self.record(self.writer.encode({fmt.REOPENED + question_id: True}))

    def _record_pause(self, step: Step, task: Task, pause: Pause) -> None:
        what = f"the interrupt() value of node {task.node.name!r}"
        try:
            data = self.writer.codec.encode(fmt.pack_interrupts(pause.interrupts), what)
        except SerializationError as error:
            self.failures.note(step, [task], error)
            raise error from None
        trail = self._trail.note_pause(step, task.key, pause.interrupts)
        self.record({fmt.PAUSE + task.key: data, fmt.ERROR + task.key: None, **trail})

    def _blame(self, step: Step, rejected: Sequence[Outcome], error: BaseException) -> None:
        last, self._unrecorded = self._unrecorded, None
        self.failures.blame(step, last, rejected, error)

    def _save_ending(
        self, run: RunState, error: BaseException, status: ThreadStatus, due: datetime | None
    ) -> None:
        step = run.step
        if step is not None and step.buffer is not None:  # its barrier failed
            outcomes, blamed = step.buffer.outcomes, blame_for(error).tasks
            to_blame = [outcome for outcome in outcomes if outcome.task.key in blamed]
            self._blame(step, to_blame or outcomes, error)
        elif step is not None and self._unrecorded is not None:
            with suppress(SerializationError):  # it runs again, and fails then
                self.record(self.writer.result(self._unrecorded, step.values))
        elif step is None and isinstance(error, Pause):
            self.record(self.writer.encode({fmt.BREAKPOINT: True}))
        if run.caller is None and self._has_shown_pauses(status):
            self.record(self.writer.encode(self.session.approvals.shown()))
        if self._undo_command and self._log.rejected is not None:
            # The corrected Command will bring its edits again.
            self.record(self.writer.encode(self._undo_command))
        rows: list[Row] = []
        if self._on_exit:
            rows = self._input_rows()
            if self._unsaved_outline is not None:
                rows = self._trail.checkpoint("loop", self._unsaved_outline)
            self._has_begun = True
            rows += self.writer.rows(self._unsaved_records)
        is_at_breakpoint = step is None or (self.resumed and self.resumed.is_held)
        if run.caller is not None and isinstance(error, Pause) and is_at_breakpoint:
            self.session.approvals.reached.add(str(self.checkpoint_id))  # "exit" has just made it
        if run.caller is None:
            rows += self._come_to_rest(error, status, due)
        self.session.put(rows, self.writer.gate)

    def _come_to_rest(
        self, error: BaseException, status: ThreadStatus, due: datetime | None
    ) -> list[Row]:
        session, rows = self.session, list[Row]()
        session.expect(status)
        session.begin(is_new_input=True)
        if status in PAUSED:
            session.wake_at(due)
        elif status == "failed" and self.checkpoint_id:
            rows = self.writer.rows(self.writer.encode({fmt.FAILURE: class_name(error)}))
            if session.mail.is_scheduled:
                session.order(Order("explain", None, reason_for(error)))
        return [*rows, *halt_rows(session.saver, self.checkpoint_id, status)]

    def _has_shown_pauses(self, status: ThreadStatus) -> bool:
        """A reader sees a subgraph's pause at once, and may leave before its siblings end."""
        is_read = any(
            reader.format.subgraphs and "updates" in reader.modes
            for reader in subscriptions(self.run)
        )
        is_shown = status == "interrupted" or (status == "cancelled" and is_read)
        return is_shown and bool(self.session.approvals.reached)

    def _input_rows(self) -> list[Row]:
        """The input's checkpoint, which waits until the input is known to be valid."""
        if (step := self._input) is None:
            return []
        number = step.number - 1
        outline = outline_of(self.writer.codec, step.plan, fmt.Cause([], [], {}))
        rows = self._trail.checkpoint_at("input", number, 0, step.values, outline)
        self._input = None
        self._announce("input", number, 0, step.values, step.plan)
        return rows

    def _announce(self, source: str, number: int, step_index: int, values: Any, plan: Plan) -> None:
        if self._is_streamed:
            event = checkpoint_event(self.writer, source, number, step_index, values, plan)
            self.announced = [*self.announced, event]


def _ends_the_run(step: Step) -> bool:
    """Of a step that planned no task: no later hook has a reason to pause the run or to fail it."""
    run = step.run
    may_stop = run.find(Breakpoints) is not None
    return run.remaining > 0 and not (step.is_input or run.plan.arrived or may_stop)
