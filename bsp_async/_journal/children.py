"""Which saved child a node's call to a graph goes on with, when the node runs again.

Calls that a node makes one after another keep their order. Calls from tasks or threads of its
own, as under `gather`, start in any order, so each is known again by its input.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

from .._engine.execute.call import Call
from .._engine.program import Program
from .._features.gate import holding
from .._features.once import ledger_of
from .._types.errors import SerializationError
from .session import codec_for


def child_index(call: Call, program: Program, given: Any) -> int:
    attempt, ledger = call.attempt, ledger_of(call.attempt)
    if (journal := ledger.journal) is None:
        return call.next_child()
    prefix, name = f"{attempt.task_id}>{call.role}>", None
    if not call.is_calling_in_turn:
        try:
            data = codec_for(program, journal.store.saver).encode(given, "the input")
        except SerializationError:
            pass
        else:
            mark = blake2b(data, digest_size=16).hexdigest()
            inputs = call.inputs = call.inputs or {}
            inputs[mark] = inputs.get(mark, 0) + 1
            if (name := f"{prefix}{mark}#{inputs[mark]}") in ledger.effects:
                return int(ledger.effects[name])
    while f"{prefix}{(index := call.next_child())}" in ledger.effects:
        pass
    if name is not None and not holding(attempt.hold, early=True):
        for key in (name, f"{prefix}{index}"):
            journal.record_effect(key, index, "a subgraph's place")
            ledger.effects[key] = index
    return index
