"""`@task`: a call starts a subtask, and gives its future."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from .._engine.execute.call import Call
from .._engine.execute.step import annotate
from .._engine.outcome import Outcome
from .._engine.program import Node
from .._engine.run import Attempt, Perform
from .._features.cache.core import KeyInput, cached, clear, new_owner
from .._features.cache.hook import Hit
from .._features.limits import under_run_limit
from .._features.replay_log import replay_log
from .._features.reporting import ShowsSubtasks
from .._features.retry import with_retries
from .._features.subtasks.calls import (
    Returned,
    call_subtask,
    new_subtask,
    recorded,
    run_subtask,
    within_owner,
)
from .._features.subtasks.futures import SubtaskFuture
from .._features.subtasks.group import subtasks_of
from .._features.subtasks.records import Record
from .._features.timeout import with_timeout
from .._graph.build.nodes import check_name
from .._graph.definition import check_cache
from .._graph.sync import wait_for
from .._types.errors import NotSupportedError, OutsideRunError
from .._types.policies import CachePolicy, NodePolicies
from .._types.runtime import CURRENT, Action
from ..cache import BaseCache
from ..checkpoint._codec.discover import classes_in
from .signatures import Signature
from .slots import Slots, slots_of


class TaskFunction:
    def __init__(self, fn: Callable[..., Any], name: str, policies: NodePolicies) -> None:
        self._signature = Signature(fn, "@task")
        check_name(name, fn, ())
        self.fn, self.name, self.policies = fn, name, policies
        self._owner = new_owner(name, policies.cache) if policies.cache else ""

    async def aclear_cache(self, cache: BaseCache) -> None:
        """Forget the results of this task."""
        check_cache(cache)
        await clear(cache, self._owner)

    def clear_cache(self, cache: BaseCache) -> None:
        wait_for(partial(self.aclear_cache, cache))

    @cached_property
    def _classes(self) -> tuple[type, ...]:
        """That its result may hold. Read at the first call, when the names are all defined."""
        return tuple(classes_in([self._signature.hint("return")]))

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SubtaskFuture:
        call = self._caller()
        given, supplied = self._signature.bind(args, kwargs)
        extras = tuple((name, name) for name in supplied)
        action = Action(self._apply, self.name, self._signature.is_async, extras)
        action.returns = self._classes
        own, slots = call.attempt.task.node, slots_of(call)
        node = Node(self.name, f"Task {self.name!r}", own.view, action, self.policies)
        task = new_subtask(call, node, (args, kwargs), slots.take(self.name, given))
        return subtasks_of(call).start(partial(run_subtask, task, self._layers(call, slots)))

    def _apply(self, arg: Any, /, **supplied: Any) -> Any:
        return self.fn(*arg[0], **arg[1], **supplied)

    def _caller(self) -> Call:
        call = CURRENT.get()
        if isinstance(call, Call):
            if call.is_wanted:
                return call
            if call.pause or call.attempt.scope.cancelled:  # left behind, as by `gather`
                raise asyncio.CancelledError
        elif call is not None:
            raise NotSupportedError(
                f"Task {self.name!r} was called in a node on an executor. Call its plain function "
                "there, or use runtime.once()."
            )
        raise OutsideRunError(
            f"Task {self.name!r} can be called only while an entrypoint, a node or another task "
            f"runs. To call the plain function, use {self.name}.__wrapped__(...)."
        )

    def _layers(self, call: Call, slots: Slots) -> Perform:
        """From the inside out, in the order of `_features/layers.py`."""
        perform: Perform = with_timeout(call_subtask) if self.policies.timeout else call_subtask
        perform = partial(under_run_limit, perform=perform)
        if self.policies.cache:
            perform = partial(self._cached, self.policies.cache, perform)
        if self.policies.retry:
            perform = with_retries(self.policies.retry, within_owner(perform))
        perform = partial(_settled, slots, recorded(perform, must_keep=True))
        for hook in call.attempt.step.run.hooks:
            if isinstance(hook, ShowsSubtasks):
                perform = hook.wrap_subtask(perform)
        return perform

    async def _cached(self, policy: CachePolicy, perform: Perform, attempt: Attempt) -> Outcome:
        async def compute() -> Any:
            return (await perform(attempt)).patch(attempt.step.run.program)

        given, asked = KeyInput(*attempt.task.arg), Record(attempt).may_have_paused
        value, is_hit = await cached(
            attempt, policy, self._owner, given, compute, may_have_asked=asked
        )
        return (_Remembered if is_hit else Returned)(attempt, value)


class _Remembered(Returned, Hit):
    pass


async def _settled(slots: Slots, perform: Perform, attempt: Attempt) -> Outcome:
    """Its result is on record before anybody sees it, as with `once`."""
    try:
        outcome = await perform(attempt)
    except Exception as error:
        slots.note_failure()
        annotate(error, attempt.step, attempt.task)
        raise
    if saving := replay_log(attempt.step.run).saving:
        await saving.flush()
    return outcome
