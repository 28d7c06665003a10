"""What one reader wants of a run's stream, and the way from the run to that reader's buffer."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

from ..._aio.portal import running_loop
from ..._engine.ending import OutputKeys
from ..._engine.run import Attempt, RunState
from ..._types.errors import StreamOverflowError
from ..attempts import Subtask, outwards
from ..gate import EffectGate, closed_gate, gate_of, until_adopted
from .buffer import Buffer, Chunk


class StreamFormat(NamedTuple):
    modes: frozenset[str]
    names_mode: bool = True  # the caller gave a list of modes
    subgraphs: bool = False
    is_v2: bool = False
    keys: OutputKeys = None
    shows_subtasks: bool = True

    @property
    def nested_modes(self) -> frozenset[str]:
        """What a subgraph's nodes say on purpose reaches the reader even without `subgraphs`."""
        return self.modes & {"custom", "messages"}

    def shape(self, chunk: Chunk) -> Any:
        """As `astream` gives it."""
        if self.is_v2:
            return {"type": chunk.mode, "ns": chunk.ns, "data": chunk.data, **(chunk.details or {})}
        if not self.subgraphs:
            return (chunk.mode, chunk.data) if self.names_mode else chunk.data
        return (chunk.ns, chunk.mode, chunk.data) if self.names_mode else (chunk.ns, chunk.data)


class Subscription:
    def __init__(self, buffer: Buffer, format: StreamFormat) -> None:
        self.buffer = buffer
        self.format = format
        self.modes = format.modes
        self.readers_gate: EffectGate | None = None  # one that the reader is behind hides nothing
        self.has_sent = False  # since its run last waited for the reader

    def for_child(self) -> Subscription | None:
        child = copy.copy(self)
        child.modes = self.modes if self.format.subgraphs else self.format.nested_modes
        child.has_sent = False
        return child if child.modes else None

    def write(self, attempt: Attempt, mode: str, data: Any) -> None:
        """For code that cannot await."""
        run, buffer = attempt.step.run, self.buffer
        chunk = self._chunk(run, mode, data, self.origin(attempt, attempt.number))
        if (early := self.hidden_by(attempt)) is not None:
            if early.revoke is not None and len(early.effects) >= buffer.limit:
                run.family.loop.call_soon_threadsafe(early.revoke)  # rather than grow without bound
            self._forward(early, chunk)
        elif running_loop() is None and run.family.loop is buffer.loop:  # else we may block it
            buffer.put_blocking(chunk, attempt)
        elif buffer.is_full:
            raise StreamOverflowError(
                f"{attempt.task.node.label} wrote to a stream whose reader is {buffer.limit} "
                "chunks behind. Use `await writer.send(chunk)`, which waits for the reader, or "
                'raise config["stream_buffer"].'
            )
        else:
            buffer.put(chunk)

    def offer(self, attempt: Attempt, mode: str, data: Any) -> bool:
        """For an attempt that is behind no gate. False if the chunk must wait, in `send`."""
        if self.buffer.is_full:
            return False
        details = self.origin(attempt, attempt.number) if self.format.is_v2 else None
        self.buffer.put(self._chunk(attempt.step.run, mode, data, details))
        return True

    async def send(
        self,
        run: RunState,
        mode: str,
        data: Any,
        attempt: Attempt | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        """`attempt` is given for what a node itself says."""
        if attempt is not None:
            details = self.origin(attempt, attempt.number)
        if (early := self.hidden_by(attempt or run.caller)) is not None:
            if len(early.effects) < self.buffer.limit:
                return self._forward(early, self._chunk(run, mode, data, details))
            await until_adopted(early)
        if self.buffer.is_full and not run.scope.cancelled:
            await self.buffer.room()
        self.buffer.put(self._chunk(run, mode, data, details))

    def origin(self, attempt: Attempt, number: int) -> dict[str, Any] | None:
        """Tells apart the chunks of a task that may be attempted more than once."""
        if not self.format.is_v2:
            return None
        if _may_repeat(attempt):
            return {"task_id": attempt.task_id, "attempt": number}
        task = attempt.task
        return self.origin(task.owner, task.owner.number) if type(task) is Subtask else None

    def hidden_by(self, attempt: Attempt | None) -> EffectGate | None:
        """The gate of an early attempt, whose output this reader must not see yet."""
        if attempt is None or (gate := gate_of(attempt)) is None:
            return None
        return closed_gate(gate, early=True, within=self.readers_gate)

    def _chunk(self, run: RunState, mode: str, data: Any, details: dict[str, Any] | None) -> Chunk:
        self.has_sent = True
        if not (self.format.is_v2 or self.format.subgraphs):
            return Chunk(mode, data, (), None)
        if self.format.is_v2 and (outer := _outer_attempts(run)):
            details = {**(details or {}), "outer_attempts": outer}
        return Chunk(mode, data, run.ns, details)

    def _forward(self, gate: EffectGate | None, chunk: Chunk) -> None:
        if gate is None or not (early := closed_gate(gate, early=True, within=self.readers_gate)):
            self.buffer.put(chunk)
        else:
            early.defer(lambda: self._forward(early.parent, chunk))


def _may_repeat(attempt: Attempt) -> bool:
    policies = attempt.task.node.policies
    return bool(policies.retry or policies.hedge)


def _outer_attempts(run: RunState) -> dict[str, int]:
    """By task id, the attempts that a subgraph runs under, where there may be others."""
    return {outer.task_id: outer.number for outer in outwards(run.caller) if _may_repeat(outer)}
