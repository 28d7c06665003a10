"""Where a task goes next: its routers, and the names and Sends that they or a `goto` give.

A router runs inside its task, so it sees the snapshot plus that task's writes, never a sibling's.

Whether a sync router blocks is a guess, since nothing declares it. A trip to a thread costs about
ten times a whole step, so it runs on the loop until it has once been seen to be slow.
Where a sync node would run on its caller's thread, so does the router.
"""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Mapping
from enum import Enum
from time import perf_counter
from typing import Any

from ..._aio.pacer import WIDE
from ..._aio.threads import WAITING
from ..._state.views import edited
from ..._types.control import Command, Send
from ..._types.errors import InvalidRouteError, StateMutationWarning, listed, nearest
from ..._types.not_offered import refuse_langgraph
from ..._types.policies import as_timeout
from ..._types.topology import END
from ..barrier import barrier
from ..outcome import Outcome, WriteBuffer
from ..preview import preview
from ..program import Task
from ..run import Attempt, Step, digest
from .call import NewCall, invoke

_BLOCKING = 0.005  # seconds


async def route(new_call: NewCall, attempt: Attempt, outcome: Outcome) -> Outcome:
    """Add what the node's routers choose to its outcome."""
    routers = attempt.task.node.routers
    if not routers:
        return outcome
    step = attempt.step
    values = _with_writes(step, outcome)
    for router in routers:
        state, original = router.view.copy_for_node(values, step.remaining, router.label)
        call = new_call(attempt, router.role)
        action = router.action
        if action.is_async:
            if attempt.scope.cancelled:
                raise asyncio.CancelledError  # the one cancellation is spent: none would stop it
            attempt.scope.forget_cancels()
            chosen = await invoke(call, action, state)
        elif router.is_slow or ((caller := WAITING.get()) and caller.serves(attempt.scope)):
            chosen = await invoke(call, action, state)
        else:
            started, counts = perf_counter(), gc.get_count()
            try:
                chosen = await invoke(call, action, state, on_loop=True)
            finally:
                # A full collection, which resets the last count, is not the router's doing.
                if perf_counter() - started > _BLOCKING and gc.get_count()[2] >= counts[2]:
                    router.is_slow = router.is_slow is not False  # which is declared, not guessed
        if changed := edited(state, original, router.view.deep):
            text = f"{router.label} changed {listed(changed)} in place, but a router cannot write."
            step.run.warn(StateMutationWarning(f"{text} Make the change in a node."))
        if type(chosen) is str and chosen in router.tasks:
            tasks = router.tasks[chosen]
            outcome.goto = (*outcome.goto, *tasks) if outcome.goto else tasks
        else:
            await follow(attempt, outcome, chosen, router.label, router.paths)
    return outcome


def _with_writes(step: Step, outcome: Outcome) -> dict[str, Any]:
    channels, buffer = step.run.program.channels, WriteBuffer((outcome,))
    if len(step.plan.tasks) != 1:
        return preview(channels, step.values, buffer, step.number, whole=False)
    # These are all the step's writes, so the loop need not merge them again.
    if channels.validator is None or step.is_input or not buffer.writes:
        buffer.merged = barrier(channels, step.values, buffer, step.number, step.is_input)
    else:
        buffer.merged = preview(channels, step.values, buffer, step.number, whole=True)
    step.previewed = buffer
    return buffer.merged


async def follow(
    attempt: Attempt,
    outcome: Outcome,
    chosen: Any,
    chooser: str,
    paths: Mapping[Any, str] | None = None,
) -> None:
    """Add the tasks for a name, a `Send`, or a list of them to the outcome."""
    step = attempt.step
    nodes = step.run.program.nodes
    goto, sends, origin = list(outcome.goto), list(outcome.sends), ""
    is_many = isinstance(chosen, list | tuple) and not (paths and _is_key(chosen, paths))
    for count, target in enumerate(chosen if is_many else (chosen,), 1):
        if isinstance(target, Send):
            node = nodes.get(target.node) if isinstance(target.node, str) else None
            if node is None:
                raise _unknown(attempt, f"{chooser} gave a Send to", target.node, nodes)
            origin = origin or digest(f"{step.index}|{attempt.task.key}", 8)
            task = Task(node, target.arg, origin, len(sends))
            if target.timeout is not None:
                task.timeout = as_timeout(f"The timeout of a Send to {node.name!r}", target.timeout)
            sends.append(task)
            if not count % WIDE:
                await step.run.family.pacer.yield_if_due()
            continue
        if paths is not None:
            if not _is_key(target, paths):
                raise _unknown(attempt, f"{chooser} gave", target, paths)
            target = paths[target]
        if isinstance(target, str) and (node := nodes.get(target)) is not None:
            goto.append(node.task)
        elif not (isinstance(target, str) and target == END):
            raise _unknown(attempt, f"{chooser} gave", target, [*nodes, END])
    outcome.goto, outcome.sends = tuple(goto), sends or ()


def _is_key(target: Any, paths: Mapping[Any, str]) -> bool:
    try:
        return target in paths
    except TypeError:
        return False


def _unknown(attempt: Attempt, gave: str, target: Any, valid: Any) -> InvalidRouteError:
    refuse_langgraph(target, gave)
    where = f"in step {attempt.step.number}"
    if isinstance(target, str | int | Enum):
        return InvalidRouteError(
            f"{gave} {target!r} {where}, which is not one of its possible targets. "
            f"{nearest(target, valid)}"
        )
    if target is None:
        fix = "To end this branch, return END."
    elif isinstance(target, Command):
        fix = "Only a node can return a Command. Return the name of the target."
    elif isinstance(target, set | frozenset):
        fix = "A set has no order. Return a list."
    else:
        fix = "Return a node's name, END, a Send, or a list of them."
    kind = "None" if target is None else f"a value of type {type(target).__name__}"
    return InvalidRouteError(f"{gave} {kind} {where}, which names no node. {fix}")
