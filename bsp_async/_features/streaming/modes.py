"""What each stream mode says about a run, and when."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ..._engine.ending import Ending, output, with_interrupts
from ..._engine.outcome import Outcome, WriteBuffer
from ..._engine.program import Task
from ..._engine.run import Attempt, Hook, Perform, RunState, Step
from ..._state.views import copy_value
from ..._types.control import INTERRUPT, Interrupt, Pause, as_dict, questions_in
from ..cache.hook import Hit
from ..reporting import Ended, ShowsSubtasks, reported
from ..saving import saving_of
from .subscription import Subscription


class Streaming(ShowsSubtasks):
    """Feeds one subscription from one run."""

    def __init__(self, subscription: Subscription, *, is_read_directly: bool = True) -> None:
        self.subscription = subscription
        self.modes = subscription.modes
        self._is_read_directly = is_read_directly
        self._keys = subscription.format.keys if is_read_directly else None
        self._shows_tasks = not self.modes.isdisjoint(("tasks", "debug"))

    def for_child(self) -> Hook | None:
        subscription = self.subscription.for_child()
        return None if subscription is None else type(self)(subscription, is_read_directly=False)

    async def open(self, run: RunState) -> None:
        self._saving = saving_of(run)
        if self._saving is not None and self._saving.resumed:
            await self._values(run)
            await self._checkpoints(run)

    async def before(self, step: Step) -> None:
        run = step.run
        if step.is_input:
            return
        subscription = self.subscription
        # A subgraph waits for the reader only over its own chunks, not over its siblings'.
        must_wait = self._is_read_directly or subscription.has_sent
        if (
            must_wait
            and subscription.buffer.loop is run.family.loop
            and not subscription.hidden_by(run.caller)
        ):
            subscription.has_sent = False
            await subscription.buffer.drained()
        for task in self._in_order(step) if self._shows_tasks else ():
            await self._detail(run, "tasks", "task", step.number, _task_start(step, task))
            await run.family.pacer.yield_if_due()

    def _in_order(self, step: Step) -> Sequence[Task]:
        return step.plan.tasks

    def wrap_task(self, perform: Perform) -> Perform:
        is_read = self._shows_tasks or "updates" in self.modes
        return reported(perform, self._task_ended) if is_read else perform

    async def _task_ended(self, event: Ended) -> None:
        attempt, ending, outcome = event
        if outcome is None:
            return await self._task_raised(attempt, ending)
        source = outcome.source
        if source.failure is not None:
            await self._task_result(attempt, error=source.failure)
        if source.kind == "dropped":
            return await self._task_result(attempt, dropped=True)
        if "updates" in self.modes:
            await self._update(attempt, outcome)
        if self._shows_tasks and not source.is_restored:
            result = self._result_of(attempt.step.run, outcome)
            await self._task_result(attempt, name=_author(outcome), result=result)

    def _result_of(self, run: RunState, outcome: Outcome) -> Any:
        patch = outcome.patch(run.program)
        return {} if patch is None else patch

    def wrap_subtask(self, perform: Perform) -> Perform:
        is_read = self._shows_tasks or "updates" in self.modes
        if not (is_read and self.subscription.format.shows_subtasks):
            return perform
        return reported(perform, self._subtask_ended, self._subtask_started)

    async def _subtask_started(self, attempt: Attempt) -> Attempt:
        if self._shows_tasks:
            step = attempt.step
            start = _task_start(step, attempt.task)
            await self._detail(step.run, "tasks", "task", step.number, start, attempt)
        return attempt

    async def _subtask_ended(self, event: Ended) -> None:
        """Its questions are shown once, as its owner's."""
        attempt, ending, outcome = event
        run, name = attempt.step.run, attempt.task.node.name
        if outcome is None:
            if isinstance(ending.error, Exception) or ending.interrupts:
                asked = list(map(as_dict, ending.interrupts))
                await self._task_result(attempt, attempt, error=ending.error, interrupts=asked)
            return
        result = copy_value(outcome.patch(run.program))[0]
        if "updates" in self.modes and not outcome.source.is_restored:
            chunk = {name: result}
            if isinstance(outcome, Hit):
                chunk["__metadata__"] = {"cached": True}
            await self.subscription.send(run, "updates", chunk, attempt)
        await self._task_result(attempt, attempt, result={"__return__": result})

    async def _task_raised(self, attempt: Attempt, ending: Ending) -> None:
        if isinstance(ending.error, Exception):
            await self._task_result(attempt, error=ending.error)
        elif ending.status == "interrupted":
            if ending.interrupts and "updates" in self.modes:
                chunk = {INTERRUPT: ending.interrupts}
                await self.subscription.send(attempt.step.run, "updates", chunk)
            # `value` goes first: the order shows in printed and served output.
            asked = [{"value": item.value, **as_dict(item)} for item in ending.interrupts]
            await self._task_result(attempt, interrupts=asked)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        run = step.run
        is_announced = self._saving is not None and self._saving.announced
        if step.is_input and is_announced:
            await self._checkpoints(run, of_input=True)
        if "values" in self.modes and (step.is_input or self._has_news(run, buffer)):
            await self._values(run)
        if is_announced:
            await self._checkpoints(run, of_input=False)

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if not isinstance(error, Pause):
            return
        if asked := questions_in(error.interrupts):
            await self._values(run, asked)
        elif "updates" in self.modes and not error.interrupts:
            await self.subscription.send(run, "updates", {INTERRUPT: ()})

    def _has_news(self, run: RunState, buffer: WriteBuffer) -> bool:
        shown, signalled = self._shown(run), self._saving.signalled if self._saving else ()
        return not buffer.writes.keys().isdisjoint(shown) or any(n in shown for n in signalled)

    def _shown(self, run: RunState) -> tuple[str, ...]:
        keys = run.program.output.names if self._keys is None else self._keys
        return (keys,) if isinstance(keys, str) else keys

    async def _values(self, run: RunState, interrupts: tuple[Interrupt, ...] = ()) -> None:
        if "values" in self.modes and (interrupts or run.program.output.is_ready(run.values)):
            shown = output(run, self._keys, typed=self.subscription.format.is_v2)
            if interrupts and not self.subscription.format.is_v2:
                shown = with_interrupts(shown, interrupts)
            await self.subscription.send(run, "values", shown, details={"interrupts": interrupts})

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
        if outcome.source.is_restored or isinstance(outcome, Hit):
            chunk["__metadata__"] = {"cached": True}
        origin = self.subscription.origin(attempt, outcome.source.attempt)
        await self.subscription.send(run, "updates", chunk, details=origin)

    async def _task_result(
        self, attempt: Attempt, said_by: Attempt | None = None, **details: Any
    ) -> None:
        if self._shows_tasks:
            ending = {"error": None, "result": {}, "interrupts": [], **details}
            payload = {"id": attempt.task_id, "name": attempt.task.node.name, **ending}
            step = attempt.step
            await self._detail(step.run, "tasks", "task_result", step.number, payload, said_by)

    async def _checkpoints(self, run: RunState, of_input: bool | None = None) -> None:
        for payload in self._saving.announced if self._saving else ():
            if of_input in (None, payload["metadata"]["source"] == "input"):
                number = payload["metadata"]["step"]
                await self._detail(run, "checkpoints", "checkpoint", number, payload)

    async def _detail(
        self,
        run: RunState,
        mode: str,
        kind: str,
        number: int,
        payload: Any,
        said_by: Attempt | None = None,
    ) -> None:
        if mode in self.modes:
            await self.subscription.send(run, mode, payload, said_by)
        if "debug" in self.modes:
            now = datetime.now(UTC).isoformat()
            event = {"step": number, "timestamp": now, "type": kind, "payload": payload}
            await self.subscription.send(run, "debug", event, said_by)


def subscriptions(run: RunState) -> list[Subscription]:
    return [hook.subscription for hook in run.hooks if isinstance(hook, Streaming)]


def _author(outcome: Outcome) -> str:
    node = outcome.task.node
    return node.policies.handler_name if outcome.source.kind == "handler" else node.name


def _task_start(step: Step, task: Task) -> dict[str, Any]:
    node = task.node
    if task.origin:
        given = copy_value(task.arg)[0]
    else:
        given = node.view.copy_for_node(step.values, step.remaining, node.label)[0]
    start = {"id": step.id_of(task), "name": node.name, "input": given, "triggers": task.triggers}
    metadata = {**step.run.config.get("metadata", {}), **(node.metadata or {})}
    return {**start, "metadata": metadata} if metadata else start
