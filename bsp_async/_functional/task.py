"""`@task`: a call starts a subtask, and gives its future."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from .._aio.scope import Scope
from .._engine.execute.call import Call
from .._engine.execute.step import annotate
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Perform
from .._features.attempts import SubtaskNode
from .._features.cache.core import KeyInput, cached, clear, may_find_records, new_owner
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
from .._types.control import MISSING, Pause
from .._types.errors import NotSupportedError, OutsideRunError
from .._types.policies import CachePolicy, NodePolicies
from .._types.runtime import CURRENT, Action
from ..cache import BaseCache
from ..checkpoint._codec.discover import classes_in
from .marks import Mark, Reader, joined, only_exact
from .signatures import Signature
from .slots import Claim, slots_of


class TaskFunction:
    def __init__(self, fn: Callable[..., Any], name: str, policies: NodePolicies) -> None:
        self._signature = Signature(fn, "@task")
        check_name(name, fn, ())
        self.fn, self.name, self.policies = fn, name, policies
        # One that was made before the run may have been made anew since, around other clients.
        self._is_made_in_run = CURRENT.get() is not None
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

    @cached_property
    def _identity(self) -> tuple[Mark, list[Any]]:
        """Its mark and its clients, which tell it from others of its name, as a factory makes."""
        mark = (reader := Reader()).read(self.fn)
        return mark if self._is_made_in_run else only_exact(mark), reader.clients

    def _mark(self, arguments: Any) -> tuple[Mark, list[Any]]:
        (own, clients), reader = self._identity, Reader()
        return joined("call", [own, reader.read(arguments)]), clients + reader.clients

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SubtaskFuture:
        call = self._caller()
        given, supplied = self._signature.bind(args, kwargs)
        extras = tuple((name, name) for name in supplied)
        action = Action(self._apply, self.name, self._signature.is_async, extras)
        action.returns = self._classes
        own, slots = call.attempt.task.node, slots_of(call)
        node = SubtaskNode(self.name, f"Task {self.name!r}", own.view, action, self.policies)
        mark, clients = self._mark(given) if slots.is_matched else (Mark(b"", b""), [])
        claim = slots.take(node, mark, clients)
        return subtasks_of(call).start(partial(self._run, call, claim, (args, kwargs)))

    async def _run(self, call: Call, claim: Claim, arg: Any, scope: Scope) -> Any:
        slots, perform = slots_of(call), self._layers(call, claim)
        while True:
            task = new_subtask(call, claim.node, arg, claim.slot)
            try:
                return await run_subtask(task, perform, scope)
            except Pause as pause:
                if not slots.borrow_answer(claim, pause):
                    raise
            except Exception:
                slots.note_failure(claim)
                raise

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

    def _layers(self, call: Call, claim: Claim) -> Perform:
        """From the inside out, in the order of `_features/layers.py`."""
        perform: Perform = with_timeout(call_subtask) if self.policies.timeout else call_subtask
        perform = partial(under_run_limit, perform=perform)
        if self.policies.cache:
            perform = partial(self._cached, self.policies.cache, claim, perform)
        if self.policies.retry:
            perform = with_retries(self.policies.retry, within_owner(perform))
        perform = partial(_settled, recorded(perform, must_keep=True))
        for hook in call.attempt.step.run.hooks:
            if isinstance(hook, ShowsSubtasks):
                perform = hook.wrap_subtask(perform)
        return perform

    async def _cached(
        self, policy: CachePolicy, claim: Claim, perform: Perform, attempt: Attempt
    ) -> Outcome:
        outcome: Outcome | None = None

        async def compute() -> Any:
            nonlocal outcome
            is_kept = claim.is_new or not may_find_records(attempt)
            outcome = await perform(attempt)
            return outcome.patch(attempt.step.run.program) if is_kept else MISSING

        given, asked = KeyInput(*attempt.task.arg), Record(attempt).may_have_paused
        value, _ = await cached(attempt, policy, self._owner, given, compute, may_have_asked=asked)
        return outcome or _Remembered(attempt, value)


class _Remembered(Returned, Hit):
    pass


async def _settled(perform: Perform, attempt: Attempt) -> Outcome:
    """Its result is on record before anybody sees it, as with `once`."""
    try:
        outcome = await perform(attempt)
    except Exception as error:
        annotate(error, attempt.step, attempt.task)
        raise
    if saving := replay_log(attempt.step.run).saving:
        await saving.flush()
    return outcome
