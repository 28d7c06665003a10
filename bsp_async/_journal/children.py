"""Which saved child a node's call to a graph goes on with, when the node runs again.

Calls that a node makes one after another keep their order. Calls from tasks or threads of its
own, as under `gather`, start in any order, so each is known again by its input.
"""

from __future__ import annotations

from contextlib import suppress
from hashlib import blake2b
from typing import Any

from .._engine.execute.call import Call
from .._engine.program import Program
from .._features.gate import closed_gate, gate_of
from .._features.replay_log import replay_log
from .._features.subgraphs.children import children_of, is_in_order
from .._types.errors import SerializationError
from ..checkpoint._base import BaseCheckpointSaver
from .session import codec_for


def child_index(call: Call, program: Program, given: Any, saver: BaseCheckpointSaver) -> int:
    attempt, children = call.attempt, children_of(call)
    log = replay_log(attempt.step.run)
    prefix, name = f"{attempt.task_id}>{call.role}>", None
    if not is_in_order(call):
        with suppress(SerializationError):
            mark = blake2b(
                codec_for(program, saver).identify(given, "the input"), digest_size=16
            ).hexdigest()
            children.inputs[mark] += 1
            if (name := f"{prefix}{mark}#{children.inputs[mark]}") in log.effects:
                return int(log.effects[name])
    index = next(index for index in children.indexes if f"{prefix}{index}" not in log.effects)
    if name and log.saving and not closed_gate(gate_of(attempt), early=True):
        for key in (name, f"{prefix}{index}"):
            log.saving.save_effect(key, index, "a subgraph's place")
            log.effects[key] = index
    return index
