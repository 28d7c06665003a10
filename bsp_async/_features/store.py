"""Hands the user's store to all that a run calls. It is any object, and only passes through."""

from __future__ import annotations

from typing import Any

from .._engine.execute.call import running_call
from .._engine.run import Hook, RunState


class Store(Hook):
    def __init__(self, value: Any) -> None:
        self.value = value


def store_of(run: RunState) -> Any:
    hook = run.find(Store)
    return None if hook is None else hook.value


def store_hook(own: Any, above: RunState | None) -> Store | None:
    """The calling graph's store comes first, also for a graph that runs on a thread of its own."""
    if above is None and (call := running_call()) is not None:
        above = call.attempt.step.run
    inherited = above.find(Store) if above else None
    return inherited or (None if own is None else Store(own))
