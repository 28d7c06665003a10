"""What each stream mode says about a run, and when."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from ..._engine.barrier import paused_values
from ..._engine.program import Perform, Task
from ..._engine.run import Attempt, Hook, Outcome, Run, Step, WriteBuffer
from ..._state.isolation import own_items
from ..._state.views import lend_value
from ..._types.control import INTERRUPT, Interrupt, Pause
from .buffer import Outlet


def output(run: Run, keys: str | tuple[str, ...] | None = None, *, typed: bool = False) -> Any:
    """The run's values for its caller. A paused step's finished tasks are included."""
    step = run.step
    values = paused_values(step, step.finished) if step and step.finished else run.values
    if keys is None:
        return run.program.output.show(values, typed=typed)
    shown = own_items({key: values[key] for key in values if key in _as_tuple(keys)})
    return shown.get(keys) if isinstance(keys, str) else shown


def _as_tuple(keys: str | tuple[str, ...]) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else keys


def with_interrupts(shown: Any, interrupts: Any) -> Any:
    return {**shown, INTERRUPT: interrupts} if isinstance(shown, dict) else {INTERRUPT: interrupts}


class Events(Hook):
    """Feeds one outlet from one run."""

    def __init__(self, outlet: Outlet, *, is_read_directly: bool = True) -> None:
        self.outlet = outlet
        self.modes = outlet.modes
        self._is_read_directly = is_read_directly
        self._keys = outlet.keys if is_read_directly else None
        self._shows_tasks = not self.modes.isdisjoint(("tasks", "debug"))

    def for_child(self, child: Run) -> Hook | None:
        outlet = self.outlet.for_child()
        return None if outlet is None else Events(outlet, is_read_directly=False)

    async def open(self, run: Run) -> None:
        if run.journal is not None and run.journal.is_resumed:
            await self._values(run)
            await self._checkpoints(run)

    async def before(self, step: Step) -> None:
        run = step.run
        if step.is_input:
            return
        outlet = self.outlet
        # A subgraph waits for the reader only over its own chunks, not over its siblings'.
        must_wait = self._is_read_directly or outlet.has_sent
        if must_wait and outlet.buffer.loop is run.tree.loop and not outlet.holding(run):
            outlet.has_sent = False
            await outlet.buffer.drained()
        for task in step.plan.tasks if self._shows_tasks else ():
            await self._detail(run, "tasks", "task", step.number, _task_start(step, task))
            await run.tree.pacer.breathe()

    def wrap_task(self, perform: Perform) -> Perform:
        async def reported(attempt: Attempt) -> Outcome:
            if attempt.step.is_input:
                return await perform(attempt)
            try:
                outcome = await perform(attempt)
            except Pause as pause:
                if pause.interrupts and "updates" in self.modes:
                    await self.outlet.send(
                        attempt.step.run, "updates", {INTERRUPT: pause.interrupts}
                    )
                await self._task_end(attempt, interrupts=[_as_dict(i) for i in pause.interrupts])
                raise
            except Exception as error:
                await self._task_end(attempt, error=error)
                raise
            if outcome.failure is not None:
                await self._task_end(attempt, error=outcome.failure)
            if "updates" in self.modes and not outcome.is_dropped:
                await self._update(attempt, outcome)
            if outcome.is_dropped:
                await self._task_end(attempt, dropped=True)
            elif self._shows_tasks and not outcome.is_restored:
                patch = outcome.patch(attempt.step.run.program)
                await self._task_end(
                    attempt, name=_author(outcome), result={} if patch is None else patch
                )
            return outcome

        return reported if self._shows_tasks or "updates" in self.modes else perform

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run = step.run
        if step.is_input:
            await self._checkpoints(run, source="input")
        if step.is_input or not buffer.writes.keys().isdisjoint(self._shown(run)):
            await self._values(run)
        await self._checkpoints(run, source="loop")

    async def close(self, run: Run, error: BaseException | None) -> None:
        if not isinstance(error, Pause):
            return
        if error.interrupts:
            await self._values(run, error.interrupts)
        elif "updates" in self.modes:
            await self.outlet.send(run, "updates", {INTERRUPT: ()})

    def _shown(self, run: Run) -> tuple[str, ...]:
        return run.program.output.names if self._keys is None else _as_tuple(self._keys)

    async def _values(self, run: Run, interrupts: tuple[Interrupt, ...] = ()) -> None:
        if "values" in self.modes:
            shown = output(run, self._keys, typed=self.outlet.is_v2)
            if interrupts and not self.outlet.is_v2:
                shown = with_interrupts(shown, interrupts)
            await self.outlet.send(run, "values", shown, extra={"interrupts": interrupts})

    async def _update(self, attempt: Attempt, outcome: Outcome) -> None:
        run = attempt.step.run
        patch = outcome.patch(run.program)
        if self._keys is not None and isinstance(patch, dict):
            keys = self._keys
            patch = (
                patch.get(keys)
                if isinstance(keys, str)
                else {k: patch[k] for k in keys if k in patch}
            )
        chunk = {_author(outcome): patch}
        if outcome.is_restored:
            chunk["__metadata__"] = {"cached": True}
        extra = self.outlet.origin(attempt, outcome.attempt)
        await self.outlet.send(run, "updates", chunk, extra=extra)

    async def _task_end(self, attempt: Attempt, **details: Any) -> None:
        if self._shows_tasks:
            ending = {"error": None, "result": {}, "interrupts": [], **details}
            payload = {"id": attempt.task_id, "name": attempt.task.node.name, **ending}
            step = attempt.step
            await self._detail(step.run, "tasks", "task_result", step.number, payload)

    async def _checkpoints(self, run: Run, source: str | None = None) -> None:
        for payload in run.journal.recent if run.journal else ():
            if source in (None, payload["metadata"]["source"]):
                number = payload["metadata"]["step"]
                await self._detail(run, "checkpoints", "checkpoint", number, payload)

    async def _detail(self, run: Run, mode: str, kind: str, number: int, payload: Any) -> None:
        if mode in self.modes:
            await self.outlet.send(run, mode, payload)
        if "debug" in self.modes:
            now = datetime.now(UTC).isoformat()
            event = {"step": number, "timestamp": now, "type": kind, "payload": payload}
            await self.outlet.send(run, "debug", event)


def _author(outcome: Outcome) -> str:
    node = outcome.task.node
    return node.policies.handler_name if outcome.is_handled else node.name


def _task_start(step: Step, task: Task) -> dict[str, Any]:
    node = task.node
    if task.origin:
        given = lend_value(task.arg)[0]
    else:
        given = node.view.lend(step.values, step.remaining, node.label)[0]
    start = {"id": step.id_of(task), "name": node.name, "input": given, "triggers": task.triggers}
    metadata = {**step.run.config.get("metadata", {}), **(node.metadata or {})}
    return {**start, "metadata": metadata} if metadata else start


def _as_dict(interrupt: Interrupt) -> dict[str, Any]:
    return {
        "value": interrupt.value,
        "id": interrupt.id,
        "response_schema": interrupt.response_schema,
    }
