"""The ids of the questions that a task had asked on another engine, before its thread moved here.

Clients hold those ids, and its answers are kept under them. They were given out in order of
asking, and so they are here. The order is put on record, since a later run may skip a subtask.
"""

from __future__ import annotations

import threading

from .._engine.run import Attempt
from .attempts import planned
from .replay_log import ReplayLog

_lock = threading.Lock()


def inherited_key(task_id: str) -> str:
    return f"{task_id}?ids"


def inherited_id(log: ReplayLog, attempt: Attempt, own_id: str) -> str:
    """`own_id`, unless the question is one of those."""
    key = inherited_key(planned(attempt).task_id)
    if log.saving is None or not (ids := log.effects.get(key)):
        return own_id
    with _lock:
        asked = log.effects.get(f"{key}=", [])
        if own_id not in asked and len(asked) < len(ids):
            asked = log.effects[f"{key}="] = [*asked, own_id]
            log.saving.save_effect(f"{key}=", asked, "a question's id")
    return str(ids[asked.index(own_id)]) if own_id in asked else own_id
