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
from functools import partial
from hashlib import blake2b
from itertools import count, takewhile
from types import FunctionType
from typing import Any, NamedTuple

from .._engine.execute.call import Call
from .._engine.program import Node, Program
from .._features.attempts import may_retry
from .._features.gate import closed_gate, gate_of
from .._features.replay_log import ReplayLog, replay_log
from .._features.subgraphs.children import ChildRun, children_of, is_in_order
from .._state.isolation import attributes, contents, copy_nested, same, without
from .._state.messages import is_message_object, is_removal
from .._types.errors import SerializationError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec
from .session import codec_for

_WHAT = "a subgraph's place"


class ChildCall(NamedTuple):
    """What a node asked of a graph, as it was at the call."""

    mark: list[str]  # of the input. Empty if that cannot be saved.
    program: Program
    settings: Any

    def repeats(self, other: ChildCall) -> bool:
        if self.mark != other.mark or not same(self.settings, other.settings, contents):
            return False
        return self.program is other.program or same(_makeup(self.program), _makeup(other.program))


def marks_of(program: Program, given: Any, codec: Codec, *, every: bool) -> list[str]:
    """Digests of the input, from the most exact to the least. Unless `every`, only the last."""
    with suppress(SerializationError, RecursionError):
        encoded = [codec.identify(without_ids(given, program.channels.prepared), "the input")]
        if every:
            encoded.insert(0, codec.identify(given, "the input"))
            graph = ascii([program.name, *map(_origin, program.nodes.values())]).encode()
            encoded = [graph + data for data in encoded] + encoded
        return [blake2b(data, digest_size=16).hexdigest() for data in dict.fromkeys(encoded)]
    return []


def _makeup(program: Program) -> list[Any]:
    """The same for a graph that its node builds anew for each attempt."""
    parts: list[Any] = [program.topology.edges, list(map(_makeup, program.subgraphs.values()))]
    for node in (program.start, *program.nodes.values()):
        for action in filter(None, (node.action, *(router.action for router in node.routers))):
            fn = action.fn
            if type(fn) is FunctionType:
                with suppress(ValueError):  # a variable that is not bound yet
                    cells = [cell.cell_contents for cell in fn.__closure__ or ()]
                    parts.append((node.name, fn.__code__, fn.__defaults__, cells))
            else:
                parts.append((getattr(fn, "__self__", fn), action.name))
    return parts


def _origin(node: Node) -> tuple[Any, ...]:
    code = getattr(node.action and node.action.fn, "__code__", None)
    return node.name, code and code.co_qualname, code and code.co_firstlineno


def place_child(
    child: ChildRun, call: Call, given: Any, settings: Any, saver: BaseCheckpointSaver
) -> None:
    """Set its `index` and its `generation`. `settings` are the call's own config and context."""
    log, prefix = replay_log(call.attempt.step.run), f"{call.attempt.task_id}>{call.role}>"
    is_counted = child.is_persistent or is_in_order(call)
    if untracked := child.program.channels.untracked | call.attempt.task.node.view.untracked:
        given = without(given, untracked)
    marks = marks_of(child.program, given, codec_for(child.program, saver), every=not is_counted)
    kept = copy_nested(settings) if may_retry(call.attempt) else None
    made = ChildCall(marks[-1:], child.program, kept)
    if child.is_persistent:
        child.index = next(children_of(call).indexes)
    else:
        child.index = _index(call, log, prefix, [] if is_counted else marks)
    name = f"{prefix}{child.index}"
    child.generation = log.effects.get(f"{name}~", 0)
    if (last := log.calls.get(call.attempt.task_id, {}).get(name)) is not None:
        child.generation += not made.repeats(last)
    elif failed := log.effects.get(f"{name}="):
        child.generation += made.mark != failed
    note = partial(_note_call, log, call.attempt.task_id, name, made, child.generation)
    if (gate := closed_gate(gate_of(call.attempt))) is None:
        note()
    else:
        gate.defer(note)


def note_failure(log: ReplayLog, task_id: str) -> None:
    """Keep the inputs that a task gave its graphs, for the run that tries it again."""
    for name, made in list(log.calls.get(task_id, {}).items()):
        _save(log, f"{name}=", made.mark)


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


def without_ids(value: Any, conversations: Container[str], is_message: bool = False) -> Any:
    """Without the ids that a message is given as it is made, on itself and on its blocks."""
    if is_message_object(value):
        update = {"id": None, "content": without_ids(value.content, ())}
        return value if is_removal(value) else value.model_copy(update=update)
    if type(value) in (list, tuple):
        return type(value)(without_ids(item, (), is_message) for item in value)
    if type(value) is not dict:
        fields = attributes(value)
        return (
            value if fields is None else [type(value).__name__, without_ids(fields, conversations)]
        )
    key = value.get("id")
    is_new = (is_message and not is_removal(value)) or (type(key) is str and key.startswith("lc_"))
    return {
        name: without_ids(item, (), name in conversations)
        for name, item in value.items()
        if not (is_new and name == "id")
    }
