"""The `messages` stream mode: each message once, as a model's tokens or else from a patch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._engine.run import Attempt, Perform, RunState
from .._features.attempts import Subtask
from .._features.gate import EffectGate, closed_gate, gate_of
from .._features.node_call import NodeCall
from .._features.reporting import Ended, ShowsSubtasks, reported
from .._features.subgraphs.parent_writes import ParentWrites
from .._state.messages import holds_dicts, id_of, is_message_object, is_shorthand
from .._state.schema import ROOT
from .._state.views import fields_of
from .._types.control import Overwrite

NO_STREAM = frozenset({"nostream", "langsmith:nostream"})
_HIDDEN = "langsmith:hidden"


class MessagesMode(ShowsSubtasks):
    """One serves a run and all its subgraphs, so that no level repeats another."""

    tokens: Any = None  # the callback handler, once there is a LangChain to call it

    def __init__(self, run: RunState) -> None:
        self._depth = run.depth
        # The message is kept for those known only by their address, which must stay theirs.
        self._shown: dict[Any, tuple[EffectGate | None, Any]] = {}

    async def open(self, run: RunState) -> None:
        """A resumed subgraph's patch has what it wrote before, which an earlier stream showed."""
        earlier = run.find(ParentWrites)
        for name, *write in earlier.rows if earlier else ():
            for message in _messages_in(
                run, name, write[0] if len(write) == 1 else run.values.get(name)
            ):
                self._shown[id_of(message) or id(message)] = None, message

    def note_state(self, run: RunState) -> None:
        for name, value in run.values.items():
            for message in _messages_in(run, name, value):
                self._shown[id_of(message) or id(message)] = None, message

    def keeps_out(self, run: RunState) -> bool:
        """Whether this is a subgraph that was called with the tag for that, or is inside one."""
        return run.depth > self._depth and not NO_STREAM.isdisjoint(run.config.get("tags", ()))

    def note(self, message: Any, attempt: Attempt) -> None:
        key = id_of(message)
        self._shown[key or id(message)] = gate_of(attempt), None if key else message
        if not key and isinstance(attempt.task, Subtask):
            self._shown[_origin(message)] = gate_of(attempt), message

    def is_shown(self, message: Any) -> bool:
        entry = self._shown.get(id_of(message) or id(message)) or self._shown.get(_origin(message))
        if entry is None:
            return False
        early = closed_gate(entry[0], early=True)
        return early is None or not early.is_discarded

    def wrap_task(self, perform: Perform) -> Perform:
        return reported(perform, self._show_new)

    wrap_subtask = wrap_task

    async def _show_new(self, event: Ended) -> None:
        attempt, _, outcome = event
        run = attempt.step.run
        if outcome is None or outcome.source.is_restored:
            return
        written = [m for name, value in outcome.writes for m in _messages_in(run, name, value)]
        written = [message for message in written if not is_shorthand(message)]
        if self.keeps_out(run):
            for message in written if run.find(ParentWrites) else ():  # or its node would show them
                self.note(message, attempt)
            return
        if all(map(self.is_shown, written)) or _HIDDEN in run.config.get("tags", ()):
            return
        given = {id_of(message) or id(message) for message in _given(attempt)}
        call = NodeCall(attempt)
        for message in written:
            if not (self.is_shown(message) or (id_of(message) or id(message)) in given):
                self.note(message, attempt)
                metadata = with_tags(call.config["metadata"], call.config["tags"])
                shown = message.copy() if isinstance(message, dict) else message
                await call.send((shown, metadata), "messages")


def _origin(message: Any) -> int:
    """The address of a part that a message shares with the copy that gives it an id."""
    return id(getattr(message, "additional_kwargs", message))


def with_tags(metadata: dict[str, Any], tags: list[str]) -> dict[str, Any]:
    chosen = [tag for tag in tags if not tag.startswith("seq:step:")]
    return {**metadata, "tags": chosen} if chosen else dict(metadata)


def _given(attempt: Attempt) -> Iterator[Any]:
    step, task = attempt.step, attempt.task
    # An entrypoint's input is only in its view.
    given = [*step.values.items(), (ROOT, task.node.view.select(step.values).get(ROOT))]
    if isinstance(task, Subtask):
        yield from _given(task.owner)
        args, named = task.arg or ((), {})  # a tool's call has none
        given = [("", value) for value in (*args, *named.values())]
    elif task.origin:
        given += [*fields_of(task.arg).items(), ("", task.arg)]
    for name, value in given:
        yield from _messages_in(step.run, name, value)


def _messages_in(run: RunState, name: str, value: Any) -> list[Any]:
    """Message objects in any field, and dicts in a conversation that is made of them."""
    if type(value) is Overwrite:
        value = value.value
    values = [value]
    if name in ("", ROOT) and isinstance(value, dict):  # a whole state, or a task's result
        values += value.values()
    items = [item for v in values for item in (v if isinstance(v, list | tuple) else (v,))]
    field = run.program.channels.fields.get(name)
    takes_dicts = bool(field and field.reducer and holds_dicts(field.reducer.fn))
    return [m for m in items if is_message_object(m) or (takes_dicts and isinstance(m, dict))]
