"""A replay or fork inside a subgraph is never dropped in silence.

Its copy waits for the calling task to make the same call again, and a function need not. So a
record names the copy's namespace until a subgraph goes on from there. A task that finishes with the
record still set fails, once: a caller who then continues the thread does without the copy.
"""

from __future__ import annotations

from .._engine.run import Attempt
from .._features.replay_log import ReplayLog
from .._types.errors import InvalidArgumentError


def awaited_name(task_id: str) -> str:
    return f"{task_id}>copy"


def note_arrival(log: ReplayLog, task_id: str, ns: str) -> None:
    if log.effects.get(awaited_name(task_id)) == ns:
        _stop_waiting(log, task_id)


def check_arrived(log: ReplayLog, attempt: Attempt) -> None:
    if log.effects and log.effects.get(awaited_name(attempt.task_id)):
        _stop_waiting(log, attempt.task_id)
        raise InvalidArgumentError(
            f"{attempt.task.node.label} finished without repeating the call to a subgraph that "
            "this run went back into, so that checkpoint and its edits were not used. The node "
            "must make the call again, and not be answered from a cache. One of several concurrent "
            "calls is known by its input, and a @task or a tool by its arguments, so keep clocks "
            "and random values out of those. To go on without the checkpoint, pass None and only "
            "the thread_id."
        )


def _stop_waiting(log: ReplayLog, task_id: str) -> None:
    assert log.saving is not None
    log.saving.save_effect(awaited_name(task_id), "", "a record")
    log.effects[awaited_name(task_id)] = ""
