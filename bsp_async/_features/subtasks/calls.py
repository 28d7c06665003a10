"""A subtask: work that a running function starts, and that is not done again when that reruns.

A `@task` is one, and so is each call that a `ToolNode` makes. It is a task of its owner's step that
the plan does not list. Its id derives from its owner's and from a *slot*, which the starter makes
the same each time. So its questions, its `once` records and the graphs that it calls are its own,
and are found again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from ..._aio.scope import Scope
from ..._engine.execute.call import Call, invoke
from ..._engine.outcome import Outcome
from ..._engine.program import Node, Program
from ..._engine.run import Attempt, Perform, digest
from ..._types.control import MISSING, Pause
from ..._types.errors import SerializationError
from ..._types.policies import NodePolicies
from ..._types.runtime import Action
from ..attempts import Subtask, SubtaskNode, may_run_again, share_numbering
from ..gate import gate_of
from ..limits import Grant, under_run_limit
from ..node_call import Callbacks, NodeCall
from .group import Subtasks, subtasks_of
from .records import Record

_NO_POLICIES = NodePolicies()


class Returned(Outcome):
    """A subtask's outcome, which is any value and no patch."""

    def __init__(self, attempt: Attempt, value: Any) -> None:
        super().__init__(attempt.task, [("", value)])
        self.value = value

    def patch(self, program: Program) -> Any:
        return self.value


async def call_subtask(attempt: Attempt) -> Outcome:
    """The innermost layer. The action takes the task's `arg`."""
    action = attempt.task.node.action
    assert action is not None
    return Returned(attempt, await invoke(NodeCall(attempt), action, attempt.task.arg))


def within_owner(perform: Perform) -> Perform:
    """For each attempt: it stands behind its owner's gate, and under its callbacks."""

    async def inheriting(attempt: Attempt) -> Outcome:
        assert isinstance(attempt.task, Subtask)
        owner = attempt.task.owner
        for state in filter(None, (gate_of(owner), owner.find(Callbacks))):
            attempt.attach(state)
        return await perform(attempt)

    return inheriting


def recorded(perform: Perform, *, must_keep: bool) -> Perform:
    """Around all its attempts. Unless it `must_keep` it, a result that cannot be saved passes."""

    async def once(attempt: Attempt) -> Outcome:
        assert isinstance(attempt.task, Subtask)
        if not may_run_again(attempt.task.owner):
            return await perform(attempt)
        record = Record(attempt)
        if (value := record.result()) is not MISSING:
            restored = Returned(attempt, value)
            restored.source = restored.source._replace(is_restored=True)
            return restored
        try:
            outcome = await perform(attempt)
        except Pause as pause:
            record.keep_pause(pause)
            raise
        except Exception:
            record.hand_over(attempt.task.owner)
            raise
        with suppress(*(() if must_keep else (SerializationError,))):
            record.keep(outcome.patch(attempt.step.run.program))
        return outcome

    return once


def new_subtask(call: Call, node: Node, arg: Any, slot: str, name: str = "") -> Subtask:
    owner = call.attempt
    return Subtask(
        node, arg, digest(f"{owner.task.key}|{call.role}|{slot}"), owner, name or node.name
    )


async def run_subtask(task: Subtask, perform: Perform, scope: Scope, earlier_tries: int = 0) -> Any:
    owner = task.owner
    attempt = Attempt(owner.step, task, scope)
    # It counts on from its owner's attempt: only a first one is known to have left nothing behind.
    attempt.number = share_numbering(attempt).highest = owner.number + earlier_tries
    if (grant := owner.find(Grant)) is not None:
        grant.suspend()  # or its subtasks could wait for that very permit
    try:
        return (await within_owner(perform)(attempt)).patch(owner.step.run.program)
    finally:
        if grant is not None:
            await grant.resume(wanted=not scope.cancelled)


class Part(NamedTuple):
    name: str
    identity: str  # the same whenever the function runs again
    work: Callable[[], Any]  # a sync one runs on a thread


_perform_part = recorded(lambda attempt: under_run_limit(attempt, call_subtask), must_keep=False)


async def run_together(call: Call, parts: Sequence[Part]) -> list[Any]:
    """Their results, in order. They run in their node's name, and nothing else shows them.

    After a failure the function may give the same parts again, which go on where they were.
    """
    own, so_far, key = call.attempt.task.node, subtasks_of(call), object()
    group, futures = call.dependent(key, partial(Subtasks, call)), {}
    for name, identity, work in parts:
        action = Action(partial(_call, work), own.name, iscoroutinefunction(work))
        node = SubtaskNode(own.name, own.label, own.view, action, _NO_POLICIES, None, own.metadata)
        so_far.identities[identity] += 1
        slot = f"{identity}#{so_far.identities[identity]}"
        task = new_subtask(call, node, None, slot, name)
        task.saved_name = call.attempt.task.saved_name
        start = partial(run_subtask, task, _perform_part, earlier_tries=so_far.tries[slot])
        futures[slot] = so_far.spared.pop(slot) if slot in so_far.spared else group.start(start)
    try:
        await group.settle(None)
    except Pause as pause:
        raise call.note_pause(pause) from None
    except (Exception, asyncio.CancelledError):
        so_far.identities.subtract(part.identity for part in parts)
        so_far.tries.update(futures.keys())
        for slot, future in futures.items():
            if future.done() and not future.cancelled() and future.exception() is None:
                so_far.spared[slot] = future
        raise
    finally:
        del call.dependents[key]
    return [future.result() for future in futures.values()]


def _call(work: Callable[[], Any], arg: None) -> Any:
    return work()
