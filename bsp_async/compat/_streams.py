"""Which chunks a switched graph's stream has, and when. `_shapes.py` gives them their shape."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import convert_to_messages
from langgraph.config import get_config

from .._engine.ending import Ending, output, with_interrupts
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Perform, RunState, Step
from .._features.node_call import NodeCall
from .._features.reporting import Ended, reported
from .._features.streaming.buffer import Chunk, Printer
from .._features.streaming.modes import Streaming, subscriptions
from .._langchain.messages_mode import MessagesMode, with_tags
from .._state.schema import ROOT
from .._types.control import INTERRUPT, Pause, as_dict
from .._types.runtime import CURRENT
from ._callers import lost_caller
from ._node_config import CallersSettings
from ._pauses import is_handed_over


class TheirStreaming(Streaming):
    """`values` follows only a step that wrote, and each task that paused."""

    _is_silent = False

    async def open(self, run: RunState) -> None:
        """A subgraph shows the fields that its own caller gets."""
        settings = run.find(CallersSettings)
        if settings and not (self._is_read_directly or run.program.channels.is_root):
            self._keys = settings.streamed_keys or tuple(run.program.output.names)
        await super().open(run)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._is_silent = not self._has_news(step.run, buffer)
        await super().after(step, buffer)
        self._is_silent = False

    async def _values(self, run: RunState, interrupts: Any = ()) -> None:
        if not self._is_silent:
            await super()._values(run, interrupts)

    def wrap_task(self, perform: Perform) -> Perform:
        if "values" in self.modes:
            return reported(perform, self._task_ended)
        return super().wrap_task(perform)

    def _in_order(self, step: Step) -> Any:
        return sorted(step.plan.tasks, key=lambda task: not task.origin)

    async def _task_raised(self, attempt: Attempt, ending: Ending) -> None:
        run, asked = attempt.step.run, ending.interrupts
        if not asked:
            return await super()._task_raised(attempt, ending)
        if "updates" in self.modes:
            await self.subscription.send(run, "updates", {INTERRUPT: asked})
        if "values" in self.modes:
            shown = output(run, self._keys)
            shown = shown if self.subscription.format.is_v2 else with_interrupts(shown, asked)
            await self.subscription.send(run, "values", shown, details={"interrupts": asked})
        await self._task_result(
            attempt, interrupts=[{"value": q.value, **as_dict(q)} for q in asked]
        )

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if not isinstance(error, Pause) or run.caller is not None:
            return
        written = {name for o in (run.step.finished if run.step else ()) for name, _ in o.writes}
        if not written.isdisjoint(self._shown(run)):
            await self._values(run)
        if not error.interrupts:
            await super().close(run, error)

    async def _update(self, attempt: Attempt, outcome: Outcome) -> None:
        """A task that wrote a field twice shows a list, with a patch for each write."""
        shown = self._shown(attempt.step.run)
        writes = [w for w in getattr(outcome, "written", outcome.writes) if w[0] in shown]
        if len(dict(writes)) == len(writes) or ROOT in shown or isinstance(self._keys, str):
            return await super()._update(attempt, outcome)
        chunk: dict[str, Any] = {attempt.task.node.name: [dict([write]) for write in writes]}
        if outcome.source.is_restored:
            chunk["__metadata__"] = {"cached": True}
        await self.subscription.send(attempt.step.run, "updates", chunk)

    async def _detail(
        self, run: RunState, mode: str, kind: str, number: int, payload: Any, said_by: Any = None
    ) -> None:
        if kind == "checkpoint":
            own = {key: payload["metadata"][key] for key in ("source", "step", "parents")}
            payload = {**payload, "metadata": own}
            if len(payload["tasks"]) > 1:
                count = sum(not task.origin for task in run.plan.tasks)  # Sends go first
                payload |= {k: payload[k][count:] + payload[k][:count] for k in ("next", "tasks")}
        elif kind == "task" and (tags := run.config.get("tags")):
            payload = {**payload, "metadata": with_tags(payload.get("metadata", {}), tags)}
        await super()._detail(run, mode, kind, number, payload, said_by)

    def _result_of(self, run: RunState, outcome: Outcome) -> Any:
        by_field: dict[str, list[Any]] = {}
        for name, value in getattr(outcome, "written", outcome.writes):
            by_field.setdefault(name, []).append(value)
        if all(len(values) == 1 for values in by_field.values()) and ROOT not in by_field:
            return super()._result_of(run, outcome)
        return {name: {"$writes": v} if v[1:] else v[0] for name, v in by_field.items()}


class TheirMessages(MessagesMode):
    async def open(self, run: RunState) -> None:
        """A resumed subgraph's result has messages that an earlier stream showed."""
        if run.caller is not None and not self.keeps_out(run):
            self.note_state(run)
        await super().open(run)

    def keeps_out(self, run: RunState) -> bool:
        """A subgraph's tokens need `subgraphs=True`. Without it, its node shows whole messages."""
        is_read = any("messages" in reader.modes for reader in subscriptions(run))
        return not is_read or super().keeps_out(run)

    async def _show_new(self, event: Ended) -> None:
        if not is_handed_over(getattr(event.outcome, "returned", None)):
            await super()._show_new(event)


class TheirPrinter(Printer):
    def put(self, chunk: Chunk) -> None:
        where = f" \033[1;30;33m[graph={chunk.ns}]\033[0m" if chunk.ns else ""
        print(f"\033[1m[{chunk.mode}]\033[0m{where} {chunk.data}")


def push_message(given: Any, state_key: str | None) -> Any:
    """LangGraph's own looks for its engine's callback handler."""
    [message], config = convert_to_messages([given]), get_config()
    call = lost_caller() or CURRENT.get()
    if message.id is None:
        raise ValueError("Message ID is required. Give the pushed message an id.")
    if isinstance(call, NodeCall) and (mode := call.attempt.step.run.find(MessagesMode)):
        call.write((message, dict(config["metadata"])), "messages")
        if not mode.keeps_out(call.attempt.step.run):
            mode.note(message, call.attempt)
    if state_key:
        config["configurable"]["__pregel_send"]([(state_key, message)])
    return message
