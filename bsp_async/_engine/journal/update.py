"""`update_state`: write a checkpoint as if a node had just finished."""

from __future__ import annotations

from typing import Any

from ..._control import Overwrite
from ..._errors import InvalidUpdateError, listed, nearest
from ..._state.isolation import same
from ..._topology import END, START
from ..barrier import barrier, preview
from ..execute.node import read_result
from ..execute.routing import route
from ..plan import plan_after
from ..program import Plan, Task
from ..run import Attempt, Outcome, Step, WriteBuffer, task_id
from ..wrote import note_writes
from . import records as r
from .resume import finished_writes, restore
from .saved import Saved
from .writer import Writer

_INPUT, _COPY = "__input__", "__copy__"


class Update:
    """Works out the thread's next checkpoint on a run that never starts."""

    def __init__(self, writer: Writer, saved: Saved | None, patch: Any) -> None:
        self.writer, self.run, self.saved, self.patch = writer, writer.run, saved, patch
        self.source = "update"
        self.ran: list[str] = saved.body["ran"] if saved else []
        self.jumps: set[str] = set(saved.body.get("goto", ())) if saved else set()
        # An old checkpoint forks: its tasks all run again.
        self.records = dict(saved.records) if saved and writer.is_head else {}
        self.records.pop(r.EDIT, None)

    async def apply(self, as_node: str | None, wanted_task: str | None) -> None:
        run, saved = self.run, self.saved
        if saved is None:
            run.values = run.program.channels.with_defaults({}, for_input=True)
        else:
            restore(self.writer, saved, with_plan=as_node != END)
            self.jumps.update(map(r.key_of, saved.edit["tasks"]))
        if as_node in (END, _COPY) and self.patch is not None:
            raise InvalidUpdateError(f"as_node={as_node!r} writes nothing, so pass values=None.")
        if as_node == END:
            self._commit(finished_writes(run.program, saved) if saved else [])
            run.plan, self.records = Plan(), {}
        elif as_node == _COPY:
            self.source = "fork"
        elif as_node == _INPUT:
            await self._as_input()
        elif (pending := self._pending(as_node, wanted_task)) is not None:
            await self._finish(pending)
        else:
            await self._replan(self._infer() if as_node is None else as_node)
        self._save()

    def _pending(self, as_node: str | None, wanted: str | None) -> Task | None:
        run = self.run
        if as_node == START and wanted is None:
            return None
        for task in run.plan.tasks:
            if r.RESULT + task.key in self.records or as_node not in (None, task.node.name):
                continue
            if wanted == task_id(run.id, run.lap, task.key) or (as_node and wanted is None):
                return task
        if wanted is not None:
            raise InvalidUpdateError(
                f"No unfinished task has the id {wanted!r}. Take one from get_state(config).tasks."
            )
        return None

    def _infer(self) -> str:
        if len(self.ran) > 1:
            raise InvalidUpdateError(
                f"Ambiguous update: {listed(self.ran)} ran together in the last step. Say which "
                f"one it stands for: update_state(config, values, as_node={self.ran[0]!r})."
            )
        return self.ran[0] if self.ran else START

    def _step(self, lap: int) -> Step:
        run = self.run
        return Step(run, run.number + 1, lap, run.values, Plan(), run.remaining)

    async def _outcome(self, step: Step, task: Task, kept: list[Task]) -> Outcome:
        attempt = Attempt(step, task, self.run.scope)
        outcome = await read_result(attempt, self.patch)
        outcome.goto = [*(t for t in kept if not t.origin), *outcome.goto]
        outcome.sends = [*(t for t in kept if t.origin), *outcome.sends]
        for index, sent in enumerate(outcome.sends):
            if sent not in kept:
                sent.index = index
        self.jumps.update(task.key for task in outcome.jumps)
        return await route(attempt, outcome)

    def _commit(self, outcomes: list[Outcome]) -> None:
        run, step, buffer = self.run, self._step(self.run.lap), WriteBuffer(outcomes)
        run.values = barrier(step, buffer)
        self.writer.note(step, buffer, run.values)
        if run.wrote is not None:
            note_writes(run, buffer)

    async def _as_input(self) -> None:
        run = self.run
        attempt = Attempt(self._step(run.lap), run.program.start.task, run.scope)
        self._commit([await read_result(attempt, self.patch)])
        run.plan, run.lap = Plan([Task(run.program.start, [])]), 0
        self.source, self.ran, self.records = "input", [], {}
        self._renew_id()

    async def _finish(self, task: Task) -> None:
        """A pending task counts as finished. Its step commits if no other is left."""
        run = self.run
        step = self._step(run.lap)
        outcome = await self._outcome(step, task, [])
        self._give_way_to(outcome)
        self.records[r.RESULT + task.key] = r.pack_outcome(outcome)
        outcomes = [
            r.unpack_outcome(self.records[r.RESULT + other.key], other, run.program)
            for other in run.plan.tasks
            if r.RESULT + other.key in self.records
        ]
        if len(outcomes) < len(run.plan.tasks):
            preview(step, outcomes)  # a bad value fails now, not at the barrier
            return
        self._commit(outcomes)
        run.plan = plan_after(run.program, run.plan, outcomes)
        run.lap += 1
        self.ran, self.records = [task.node.name], {}
        self.jumps = {jump.key for done in outcomes for jump in done.jumps}

    async def _replan(self, name: str) -> None:
        """The node's edges and routers decide again what is next. Other pending work stays."""
        run, program, old = self.run, self.run.program, self.run.plan
        node = program.node(name)
        if node is None:
            raise InvalidUpdateError(
                f"as_node={name!r} is not a node of this graph. {nearest(name, program.nodes)}"
            )
        if not run.lap:  # an input that was not applied yet gives way to this one
            old, self.records = Plan(), {}
        kept = [task for task in old.tasks if task.key in self.jumps]
        # The lap before, so that a router's Sends come out with the keys that they had.
        outcome = await self._outcome(self._step(max(run.lap - 1, 0)), node.task, kept)
        self._give_way_to(outcome)
        self._commit([outcome])
        run.lap = run.lap or 1
        new = plan_after(program, old, [outcome])
        fired = [join for join in program.list_joins.values() if join.target in old.tasks]
        released = [t for t in old.tasks if t.node.waits]
        tasks = {task.key: task for task in new.tasks}
        for task in old.tasks:
            if (twin := tasks.get(task.key)) is not None and not same(twin.arg, task.arg):
                self._forget(task.key)
            is_finished = r.RESULT + task.key in self.records
            if is_finished or task in released or any(join.target is task for join in fired):
                tasks.setdefault(task.key, task)
        # Tasks that stay keep their order, which is the order of their writes.
        order = {task.key: place for place, task in enumerate(old.tasks)}
        planned = list(tasks.values())
        if tasks.keys() <= order.keys():
            planned.sort(key=lambda task: order[task.key])
        arrived = {j: seen for j, seen in new.arrived.items() if j not in fired or j in old.arrived}
        run.plan = Plan(planned, [t for t in new.held if t.key not in tasks], arrived)
        self.ran = [name]

    def _give_way_to(self, outcome: Outcome) -> None:
        """A finished sibling's older write must not undo the update at the barrier."""
        fields = self.run.program.channels.fields
        replaced = {n for n, v in outcome.writes if not fields[n].reducer or type(v) is Overwrite}
        for key, record in self.records.items():
            if key.startswith(r.RESULT) and record["writes"]:
                kept = [row for row in record["writes"] if row[0] not in replaced]
                self.records[key] = {**record, "writes": kept}

    def _forget(self, key: str) -> None:
        for prefix in (r.RESULT, r.PAUSE, r.ERROR):
            self.records.pop(prefix + key, None)

    def _renew_id(self) -> None:
        if not self.writer.ns:  # a subgraph's id ties it to its parent's task
            vars(self.run).pop("id", None)

    def _save(self) -> None:
        run, writer = self.run, self.writer
        if not writer.is_head:
            self._renew_id()
        run.number += 1
        keys = {task.key for task in run.plan.tasks}
        row = writer.checkpoint(
            self.source, run.number, run.lap, run.values, run.plan,
            ran=self.ran, jumps=sorted(self.jumps & keys), settles=writer.is_head,
        )  # fmt: skip
        carried = [
            writer.row(key, writer.encode(value, "the update"))
            for key, value in self.records.items()
            if keys
            and (not key.startswith((r.RESULT, r.PAUSE, r.ERROR)) or key.split(":", 1)[1] in keys)
        ]
        writer.store.put([row, *carried])
