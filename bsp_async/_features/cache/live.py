"""The live objects in untracked fields, which a cache must neither read nor keep.

- One counts in a key by its identity. To leave it out would give one client's result to another.
- A result that holds one is not kept, under whatever name: each hit would get a copy of it.
- Plain data in such a field, such as a user's token, counts by its value like any other.
"""

from __future__ import annotations

import gc
import os
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

from ..._engine.program import Program
from ..._engine.run import Attempt
from ..._state.isolation import SCALARS
from ..._state.views import fields_of
from .keys import Unkeyable, identity_of, key_of


def untracked_names(program: Program) -> frozenset[str]:
    """A subgraph's count too, since their values pass through this graph."""
    inner = (child.channels.untracked for child in program.subgraphs.values())
    return program.channels.untracked.union(*inner)


def live_marks(attempt: Attempt) -> dict[int, str]:
    """What stands for each live object in a key, by the object's `id`."""
    step, task = attempt.step, attempt.task
    if not (names := untracked_names(step.run.program)):
        return {}
    sources = step.values, fields_of(task.arg) if task.origin else {}
    pending = [fields[name] for fields in sources for name in names if name in fields]
    marks, seen = {}, set()
    while pending:
        if type(value := pending.pop()) in SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        # Containers are copied on their way to a node, so only what is in them has an identity.
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset | deque):
            pending += value
        else:
            marks[id(value)] = _mark(value)
    return marks


def _mark(value: Any) -> str:
    try:
        return identity_of(value)
    except TypeError:  # with no weak reference, a later object at its address would pass for it
        try:
            return key_of(value, {})
        except Unkeyable:
            return os.urandom(16).hex()


def holds_any(value: Any, marks: dict[int, str]) -> bool:
    """Whether a deep copy of the value would reach one of these objects."""
    pending, seen = [value] if marks else [], set()
    while pending:
        if id(value := pending.pop()) in marks:
            return True
        if id(value) not in seen and not isinstance(value, type | FunctionType | ModuleType):
            seen.add(id(value))
            pending += gc.get_referents(value)
    return False
