"""`update_state`: write a checkpoint as if a node had just finished.

- If the node has a pending task, the update is that task's result, and its siblings still run.
- Otherwise the patch is committed at once, and `replan` works out what is pending now.
- Several updates are one step: they meet at one barrier, and all their successors are next.
- What is known of tasks that stay pending is carried over, so that none of them runs twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._aio.pacer import inline
from .._engine.barrier import barrier
from .._engine.execute.node import read_result
from .._engine.execute.routing import route
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.plan import plan
from .._engine.preview import settle_records
from .._engine.program import Node, Plan, Task
from .._engine.run import Attempt, Step
from .._features.node_call import NodeCall
from .._state.patches import Write
from .._types.control import Overwrite, StateUpdate
from .._types.errors import InvalidUpdateError, NoCheckpointerError, listed, nearest
from .._types.topology import END, START
from . import format as fmt
from .changes import note_changes
from .read import Saved
from .replan import Replan
from .session import Row
from .trail import Trail
from .write import Writer

_INPUT, COPY = "__input__", "__copy__"
_OF_A_TASK = (fmt.RESULT, fmt.PAUSE, fmt.ERROR)


class Update:
    """Works out the thread's next checkpoint on a run that never starts."""

    def __init__(self, writer: Writer, saved: Saved | None) -> None:
        self.writer, self.run, self.saved = writer, writer.run, saved
        self.trail = Trail(writer)
        self.trail.take_up(saved)
        self.source = "update"
        self.cause = saved.cause if saved else fmt.Cause([], [], {})
        # What is known of the pending step. An older checkpoint forks, so its tasks all run again.
        self.records = {
            key: value
            for key, value in (saved.records.items() if saved and writer.is_head else ())
            if not key.startswith(fmt.OF_ONE_CHECKPOINT)
        }

    async def apply(
        self, updates: Sequence[StateUpdate], following: Sequence[StateUpdate]
    ) -> list[Row]:
        """`following` are the updates of the next step, if the same call has one."""
        run, saved = self.run, self.saved
        patch, as_node, task_id = updates[0]
        if saved is None:
            run.values = run.program.channels.with_defaults({}, for_input=True)
        else:
            self.writer.restore(saved, with_plan=as_node not in (END, _INPUT))
        if len(updates) > 1:
            await self._together(updates)
            as_node = None
        elif as_node in (END, COPY) and patch is not None:
            raise InvalidUpdateError(f"as_node={as_node!r} writes nothing, so pass values=None.")
        elif as_node == END:
            try:
                self._commit(saved.finished(run.program) if saved and self.records else [])
            except InvalidUpdateError:  # a step whose writes clash can still be dropped
                self._commit([])
            self._begin_step(Plan(), fmt.Cause([END], [], {}))
        elif as_node == COPY:
            self.source = "fork"
        elif as_node == _INPUT:
            await self._as_input(patch, is_applied=all(u.as_node != START for u in following))
        elif pending := self._pending(as_node, task_id):
            as_node = pending[0].node.name
            await self._finish(pending, patch)
        else:
            await self._replan(updates)
        self._conclude_step()
        if as_node in self.cause.ran and len(self.cause.ran) > 1:
            self.cause = replace(self.cause, as_node=as_node)
        return self._rows()

    @property
    def withdrawn(self) -> set[str]:
        """After `apply`: the ids of the questions that are asked no longer."""
        return {
            question.id
            for key, asked in (self.saved.pauses.items() if self.saved else ())
            if fmt.PAUSE + key not in self.records or fmt.RESULT + key in self.records
            for question in asked
        }

    def _pending(self, as_node: str | None, task_id: str | None) -> list[Task]:
        """The tasks of the pending step that the update stands for."""
        tasks = [task for task in self.run.plan.tasks if as_node in (None, task.node.name)]
        if task_id is None:
            return [] if as_node in (None, START) else tasks
        step = self._step()
        if not (tasks := [task for task in tasks if step.id_of(task) == task_id]):
            of = f" of node {as_node!r}" if as_node else ""
            raise InvalidUpdateError(
                f"No pending task{of} has the id {task_id!r}. See get_state(config).tasks."
            )
        return tasks

    async def _together(self, updates: Sequence[StateUpdate]) -> None:
        for _, as_node, task_id in updates:
            if as_node in (END, COPY, _INPUT) or (as_node is None and task_id is None):
                raise InvalidUpdateError(
                    f"Each of several updates in one step must name a node, but one has as_node="
                    f"{as_node!r}. Name its node, or put it in a list of its own."
                )
        pending = [self._pending(as_node, task_id) for _, as_node, task_id in updates]
        patches = [update.values for update in updates]
        if all(pending):
            # Two writes to one field fail, as they would have if the tasks had run.
            first = [tasks[0] for tasks in pending]
            self._barrier(
                WriteBuffer([await self._parse(*pair) for pair in zip(first, patches, strict=True)])
            )
            for tasks, patch in zip(pending, patches, strict=True):
                await self._finish(tasks, patch)
            return
        named = [
            StateUpdate(update.values, tasks[0].node.name if tasks else update.as_node)
            for update, tasks in zip(updates, pending, strict=True)
        ]
        done = {task for tasks in pending for task in tasks if self._result(task) is None}
        left = [task for task in self.run.plan.tasks if task not in done]
        self.run.plan = replace(self.run.plan, tasks=left)
        for task in done:
            for kind in _OF_A_TASK:
                self.records.pop(kind + task.key, None)
        await self._replan(named, may_revise=not any(pending))

    async def _as_input(self, patch: Any, *, is_applied: bool) -> None:
        """Where an update as START follows to write it, the input is only noted, as in a run."""
        run = self.run
        start = run.program.start
        finished = self.saved.finished(run.program) if self.saved and self.records else []
        self._commit(finished)
        writes = (given := await self._read(start.task, patch)).writes
        if is_applied:
            self._commit([given])
            # Written again by the input's step, which would otherwise expire them.
            writes = [write for write in writes if write[0] in run.program.channels.ephemeral]
        elif self.saved is None:
            run.number -= 1
        self._begin_step(Plan([Task(start, writes)]), fmt.Cause([], [], {}))
        self.source, run.step_index = "input", 0
        self._renew_id()

    async def _finish(self, tasks: list[Task], patch: Any) -> None:
        """These count as finished without running. The patch is applied once, as the first's."""
        unfinished = [task for task in tasks if fmt.RESULT + task.key not in self.records]
        task, *others = unfinished or tasks
        outcome = await self._read(task, patch)
        if (earlier := self._result(task)) is not None:
            outcome.writes = [*earlier.writes, *outcome.writes]
            outcome.has_patch |= earlier.has_patch
            if not outcome.jumps:
                outcome.jumps = earlier.jumps
                outcome.goto = [jump for jump in earlier.jumps if not jump.origin]
                outcome.sends = [jump for jump in earlier.jumps if jump.origin]
        settle_records(self.run.program.channels, self.run.values, outcome)
        self.writer.result(await self._route(outcome), {})  # it names an unsaveable field
        self.records[fmt.RESULT + task.key] = fmt.pack_outcome(outcome)
        for other in others if unfinished else ():
            self.records[fmt.RESULT + other.key] = fmt.pack_outcome(Outcome(other, ()))
        # A bad value fails now, not at the barrier.
        self._barrier(WriteBuffer([outcome]))

    async def _replan(self, updates: Sequence[StateUpdate], *, may_revise: bool = True) -> None:
        run, cause = self.run, self.cause
        if not run.step_index:  # an input that was not applied yet gives way to this one
            run.plan, self.records = Plan(), {}
        nodes, outcomes = [self._node(update.as_node) for update in updates], []
        have_run = may_revise and all(node is None or node.name in cause.ran for node in nodes)
        for node, (patch, as_node, _) in zip(nodes, updates, strict=True):
            outcome = await self._read((node or run.program.start).task, patch)
            is_named = as_node is not None and "" not in cause.routed  # "": several tasks routed
            if node is not None and (is_named or not have_run or node.name in cause.routed):
                outcome = await self._route(outcome)
            else:
                outcome.follows_edges = False
            outcomes.append(outcome)
        self._commit(outcomes)
        run.step_index = run.step_index or 1
        finished = {t.key for t in run.plan.tasks if fmt.RESULT + t.key in self.records}
        if not have_run:
            run.plan, self.cause = Replan(run.program, run.plan, cause, finished).redirect(outcomes)
            return
        for outcome, update in zip(outcomes, updates, strict=True):
            run.plan, self.cause = Replan(run.program, run.plan, self.cause, finished).revise(
                outcome, self.writer.payload, follows_edges=bool(update.as_node)
            )

    def _node(self, as_node: str | None) -> Node | None:
        """The node that the update stands for. None if the last one to run is not there."""
        program = self.run.program
        ran = [self.cause.as_node] if self.cause.as_node else self.cause.ran
        if as_node is None:
            if len(ran) > 1:
                raise InvalidUpdateError(
                    f"Ambiguous update: {listed(ran)} ran together in the last step. Say which "
                    f"one it stands for: update_state(config, values, as_node={ran[0]!r})."
                )
            return program.node(ran[0] if ran else START)
        if not isinstance(as_node, str) or (node := program.node(as_node)) is None:
            raise InvalidUpdateError(
                f"as_node={as_node!r} is not a node. {nearest(as_node, program.nodes)}"
            )
        return node

    async def _parse(self, task: Task, patch: Any) -> Outcome:
        return await read_result(Attempt(self._step(), task, self.run.scope), patch)

    async def _read(self, task: Task, patch: Any) -> Outcome:
        outcome = await self._parse(task, patch)
        self._give_way_to(outcome.writes)
        return outcome

    async def _route(self, outcome: Outcome) -> Outcome:
        attempt = Attempt(self._step(), outcome.task, self.run.scope)
        try:
            return await inline(route(NodeCall, attempt, outcome), self.run.family.pacer)
        except NoCheckpointerError as error:
            raise InvalidUpdateError(
                f"A router of {attempt.task.node.name!r} called interrupt(), which update_state "
                "cannot pause for. Resume with Command(update=...), or use another as_node."
            ) from error

    def _step(self) -> Step:
        run = self.run
        return Step(run, run.number + 1, run.step_index, run.values, run.plan, run.remaining)

    def _result(self, task: Task) -> Outcome | None:
        record = self.records.get(fmt.RESULT + task.key)
        return None if record is None else fmt.unpack_outcome(record, task, self.run.program)

    def _give_way_to(self, writes: Sequence[Write]) -> None:
        """A finished task's older write must not undo the update at the barrier.

        It is dropped where the update replaces the field, and committed first where it could
        replace a part of the update: a message, a key, or with an `Overwrite` all of it.
        """
        fields = self.run.program.channels.fields
        finished = list(filter(None, map(self._result, self.run.plan.tasks)))
        overwritten = {n for done in finished for n, v in done.writes if type(v) is Overwrite}
        replaced, first = set(), set()
        for name, value in writes:
            if (reducer := fields[name].reducer) is None or type(value) is Overwrite:
                replaced.add(name)
            elif reducer.kind != "append" or name in overwritten:
                first.add(name)
        early = [Outcome(done.task, [w for w in done.writes if w[0] in first]) for done in finished]
        for outcome, done in zip(early, finished, strict=True):
            outcome.validated = done.validated
        self._commit([outcome for outcome in early if outcome.writes], ends_step=False)
        for done in finished:
            done.writes = [w for w in done.writes if w[0] not in replaced and w[0] not in first]
            self.records[fmt.RESULT + done.task.key] = fmt.pack_outcome(done)

    def _barrier(self, buffer: WriteBuffer, ends_step: bool = True) -> dict[str, Any]:
        run, channels = self.run, self.run.program.channels
        return barrier(channels, run.values, buffer, run.number + 1, not run.step_index, ends_step)

    def _commit(self, outcomes: list[Outcome], ends_step: bool = True) -> None:
        if outcomes:
            run, writer, buffer = self.run, self.writer, WriteBuffer(outcomes)
            old, run.values = run.values, self._barrier(buffer, ends_step)
            note_changes(writer.changes, run.program.channels, old, buffer, run.values)
            if writer.parent_writes is not None:
                writer.parent_writes.note(run.program, buffer)

    def _conclude_step(self) -> None:
        """With no task left to wait for, the pending step commits."""
        last = self.run.plan
        outcomes = list(filter(None, map(self._result, last.tasks)))
        if outcomes and len(outcomes) == len(last.tasks):
            self._commit(outcomes)
            self._begin_step(plan(self.run.program, last, outcomes), fmt.cause_of(outcomes, last))

    def _begin_step(self, planned: Plan, cause: fmt.Cause) -> None:
        self.run.plan, self.cause, self.records = planned, cause, {}
        self.run.step_index += 1

    def _renew_id(self) -> None:
        if not self.writer.ns:  # a subgraph's id ties it to its parent's task
            vars(self.run).pop("id", None)

    def _rows(self) -> list[Row]:
        run, writer = self.run, self.writer
        if not writer.is_head:
            self._renew_id()
        keys = {task.key for task in run.plan.tasks}
        self.records = {
            key: value
            for key, value in self.records.items()
            if keys and (not key.startswith(_OF_A_TASK) or key.partition(":")[2] in keys)
        }
        keys.update(task.key for task in run.plan.held)
        cause = replace(self.cause, goto=sorted(keys.intersection(self.cause.goto)))
        rows = self.trail.checkpoint_now(self.source, cause)
        return rows + writer.rows(writer.encode(self.records))
