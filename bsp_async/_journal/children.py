"""Which saved child a node's call to a graph goes on with, when the node runs again.

- Calls that a node makes one after another keep their order.
- Calls from tasks or threads of its own, as under `gather`, start in any order, so each is known
  again by its input. Failing that, by its input without the ids that new messages are given.
- After a pause or a crash a child goes on whatever its input now is. A retry is another try, so
  there a child with a new input starts afresh.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any

from .._engine.execute.call import Call
from .._engine.run import Attempt
from .._features.gate import closed_gate, gate_of
from .._features.replay_log import ReplayLog, replay_log
from .._features.subgraphs.children import ChildRun, children_of, is_in_order
from .._state.isolation import attributes, copy_record
from .._state.messages import is_message_object
from .._types.errors import SerializationError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec
from .session import codec_for

_WHAT = "a subgraph's place"


def place_child(child: ChildRun, call: Call, given: Any, saver: BaseCheckpointSaver) -> None:
    """Set its `index` and its `generation`."""
    log, codec = replay_log(call.attempt.step.run), codec_for(child.program, saver)
    prefix = f"{call.attempt.task_id}>{call.role}>"
    if child.is_persistent:
        child.index = next(children_of(call).indexes)
    else:
        marks = [] if is_in_order(call) else _marks(codec, given)
        child.index = _index(call, log, prefix, marks)
    name = f"{prefix}{child.index}~"
    child.generation = log.effects.get(name, 0)
    if any(a.task.node.policies.retry for a in _lineage(call.attempt)):
        mark = _marks(codec, given)[-1:]
        child.generation += log.inputs.get(name, mark) != mark
        note = partial(_note_input, log, name, mark, child.generation)
        if (gate := closed_gate(gate_of(call.attempt))) is None:
            note()
        else:
            gate.defer(note)


def _index(call: Call, log: ReplayLog, prefix: str, marks: list[str]) -> int:
    children = children_of(call)
    children.inputs.update(marks)
    names = [f"{prefix}{mark}#{children.inputs[mark]}" for mark in marks]
    known = [log.effects.get(name) for name in names]
    index = next(
        (found for found in known if found is not None and found not in children.taken), None
    )
    if index is None:
        index = next(index for index in children.indexes if f"{prefix}{index}" not in log.effects)
        if names and log.saving and not closed_gate(gate_of(call.attempt), early=True):
            for key in (*names, f"{prefix}{index}"):
                log.saving.save_effect(key, index, _WHAT)
                log.effects[key] = index
    children.taken.add(index)
    return int(index)


def _note_input(log: ReplayLog, name: str, mark: list[str], generation: int) -> None:
    log.inputs[name] = mark
    if log.saving and generation != log.effects.get(name, 0):
        log.saving.save_effect(name, generation, _WHAT)
        log.effects[name] = generation


def _marks(codec: Codec, given: Any) -> list[str]:
    """A digest of the input, and if that differs, one that leaves out its messages' ids."""
    with suppress(SerializationError, RecursionError):
        encoded = [codec.identify(value, "the input") for value in (given, _without_ids(given))]
        return [blake2b(data, digest_size=16).hexdigest() for data in dict.fromkeys(encoded)]
    return []


def _without_ids(value: Any) -> Any:
    if is_message_object(value):
        return value.model_copy(update={"id": None})
    if type(value) is dict:
        is_message = "role" in value and "content" in value
        return {k: _without_ids(v) for k, v in value.items() if not (is_message and k == "id")}
    if type(value) in (list, tuple):
        return type(value)(map(_without_ids, value))
    fields = attributes(value)
    return value if fields is None else copy_record(value, fields, _without_ids)


def _lineage(attempt: Attempt | None) -> Iterator[Attempt]:
    while attempt is not None:
        yield attempt
        attempt = attempt.step.run.caller
