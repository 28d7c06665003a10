"""Which saved child a node's call to a graph goes on with, when the node runs again.

- Calls that a node makes one after another keep their order.
- Calls from tasks or threads of its own, as under `gather`, start in any order, so each is known
  again by its graph and input. Failing that, by its input, and then without its messages' ids.
- After a pause or a crash a child goes on whatever its input now is. After a failure comes another
  try, so there a call that has changed starts its child afresh.
"""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from functools import cached_property, partial
from hashlib import blake2b
from itertools import count, takewhile
from typing import Any

from .._engine.execute.call import Call
from .._engine.program import Node, Program
from .._features.gate import closed_gate, gate_of
from .._features.replay_log import ReplayLog, replay_log
from .._features.subgraphs.children import ChildRun, children_of, is_in_order
from .._state.isolation import attributes, contents, same
from .._state.messages import is_message_object, is_removal
from .._types.errors import SerializationError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec
from .session import codec_for

_WHAT = "a subgraph's place"


class ChildCall:
    """What a node asked of a graph. It is encoded only if it has to be known again."""

    def __init__(self, program: Program, given: Any, settings: Any, codec: Codec) -> None:
        self._program, self._given, self._settings, self._codec = program, given, settings, codec

    @cached_property
    def marks(self) -> list[str]:
        """Digests, from the most exact to the least. None for an input that cannot be saved."""
        program, given = self._program, self._given
        graph = ascii([program.name, *map(_origin, program.nodes.values())]).encode()
        with suppress(SerializationError, RecursionError):
            values = given, _without_ids(given, program.channels.prepared)
            encoded = [self._codec.identify(value, "the input") for value in values]
            encoded = [graph + data for data in encoded] + encoded
            return [blake2b(data, digest_size=16).hexdigest() for data in dict.fromkeys(encoded)]
        return []

    def repeats(self, other: ChildCall) -> bool:
        is_alike = self._program is other._program and self.marks[-1:] == other.marks[-1:]
        return is_alike and same(self._settings, other._settings, contents)


def _origin(node: Node) -> tuple[Any, ...]:
    code = getattr(node.action and node.action.fn, "__code__", None)
    return node.name, code and code.co_qualname, code and code.co_firstlineno


def place_child(
    child: ChildRun, call: Call, given: Any, settings: Any, saver: BaseCheckpointSaver
) -> None:
    """Set its `index` and its `generation`. `settings` are the call's own config and context."""
    log, prefix = replay_log(call.attempt.step.run), f"{call.attempt.task_id}>{call.role}>"
    made = ChildCall(child.program, given, settings, codec_for(child.program, saver))
    if child.is_persistent:
        child.index = next(children_of(call).indexes)
    else:
        child.index = _index(call, log, prefix, [] if is_in_order(call) else made.marks)
    name = f"{prefix}{child.index}"
    child.generation = log.effects.get(f"{name}~", 0)
    if (last := log.calls.get(call.attempt.task_id, {}).get(name)) is not None:
        child.generation += not made.repeats(last)
    elif failed := log.effects.get(f"{name}="):
        child.generation += made.marks[-1:] != failed
    note = partial(_note_call, log, call.attempt.task_id, name, made, child.generation)
    if (gate := closed_gate(gate_of(call.attempt))) is None:
        note()
    else:
        gate.defer(note)


def note_failure(log: ReplayLog, task_id: str) -> None:
    """Keep the inputs that a task gave its graphs, for the run that tries it again."""
    for name, made in list(log.calls.get(task_id, {}).items()):
        _save(log, f"{name}=", made.marks[-1:])


def _note_call(log: ReplayLog, task_id: str, name: str, made: ChildCall, generation: int) -> None:
    log.calls.setdefault(task_id, {})[name] = made
    if generation != log.effects.get(f"{name}~", 0):
        _save(log, f"{name}~", generation)
    if log.effects.get(f"{name}="):
        _save(log, f"{name}=", [])


def _index(call: Call, log: ReplayLog, prefix: str, marks: list[str]) -> int:
    children = children_of(call)
    if marks and not children.inputs:  # the first of its kind
        children.earlier = {*takewhile(lambda index: f"{prefix}{index}" in log.effects, count())}
    children.inputs.update(marks)
    names = [f"{prefix}{mark}#{children.inputs[mark]}" for mark in marks]
    known = (log.effects[name] for name in names if name in log.effects)
    if (index := next((found for found in known if found not in children.taken), None)) is None:
        index = next(index for index in children.indexes if f"{prefix}{index}" not in log.effects)
        if names and not closed_gate(gate_of(call.attempt), early=True):
            for key in (*names, f"{prefix}{index}"):
                _save(log, key, index)
    children.taken.add(index)
    return int(index)


def _save(log: ReplayLog, key: str, value: Any) -> None:
    if log.saving is not None:
        log.saving.save_effect(key, value, _WHAT)
        log.effects[key] = value


def _without_ids(value: Any, conversations: Container[str], is_message: bool = False) -> Any:
    """Without the ids that a message is given as it is made, on itself and on its blocks."""
    if is_message_object(value):
        update = {"id": None, "content": _without_ids(value.content, ())}
        return value if is_removal(value) else value.model_copy(update=update)
    if type(value) in (list, tuple):
        return type(value)(_without_ids(item, (), is_message) for item in value)
    if type(value) is not dict:
        fields = attributes(value)
        return (
            value if fields is None else [type(value).__name__, _without_ids(fields, conversations)]
        )
    key = value.get("id")
    is_new = (is_message and not is_removal(value)) or (type(key) is str and key.startswith("lc_"))
    return {
        name: _without_ids(item, (), name in conversations)
        for name, item in value.items()
        if not (is_new and name == "id")
    }
