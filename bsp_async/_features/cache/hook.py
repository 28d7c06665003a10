"""Hands a run's cache to all that it calls. This is all that a run with no cache loads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._engine.execute.call import running_call
from ..._engine.outcome import Outcome
from ..._engine.run import Attempt, Hook, RunState

if TYPE_CHECKING:
    from ...cache import BaseCache


class Hit(Outcome):
    """The outcome of a task whose node was not called."""


class Caching(Hook):
    def __init__(self, cache: BaseCache, caller: Attempt | None) -> None:
        self.cache = cache
        self.caller = caller  # that waits for this run, even if the run has a thread of its own


def cache_hook(own: BaseCache | None, run: RunState, *, inherits: bool) -> Caching | None:
    """The calling graph's cache comes first, as its store does."""
    caller = run.caller
    if caller is None and (call := running_call()) is not None:
        caller = call.attempt
    if inherits and caller and (inherited := caller.step.run.find(Caching)) is not None:
        return Caching(inherited.cache, caller)
    return None if own is None else Caching(own, caller)
