"""After a failure: try again, and then let the error handler stand in."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable, Sequence
from functools import partial

from .._aio.scope import inline
from .._engine.execute.call import Call
from .._engine.execute.node import call_node
from .._engine.execute.routing import route
from .._engine.program import Perform
from .._engine.run import Attempt, Outcome
from .._types.control import NodeError
from .._types.errors import GraphWarning, LeaseLostError
from .._types.policies import RetryPolicy
from .limits import under_run_limit

# No retry, handler or quorum can mend these: a warning that `strict` raised, and a lost thread.
FINAL = (GraphWarning, LeaseLostError)
_jitter = random.SystemRandom().uniform  # a seeded `random` would put replicas in step


def with_retries(policies: Sequence[RetryPolicy], perform: Perform) -> Perform:
    async def retried(attempt: Attempt) -> Outcome:
        attempt.numbers = attempt.numbers or [1]
        failures = 0
        while True:
            try:
                outcome = await inline(perform(attempt), attempt.step.run.tree.pacer)
            except Exception as error:
                failures += 1
                policy = next((policy for policy in policies if _covers(policy, error)), None)
                if policy is None or failures >= policy.max_attempts:
                    raise
                leave_if_cancelled(attempt)
            else:
                outcome.attempt = max(outcome.attempt, attempt.number)
                return outcome
            await asyncio.sleep(backoff(policy, failures))
            attempt = attempt.another(attempt.scope)
            attempt.kind = "retry"

    return retried


def leave_if_cancelled(attempt: Attempt) -> None:
    """An error that a policy would have dealt with must not pass for the reason a run stopped."""
    if attempt.scope.cancelled:
        raise asyncio.CancelledError


def backoff(policy: RetryPolicy, failures: int) -> float:
    try:
        wait = policy.initial_interval * float(policy.backoff_factor) ** (failures - 1)
    except OverflowError:
        wait = policy.max_interval if policy.initial_interval else 0
    wait = min(wait, policy.max_interval)
    return wait * _jitter(0.5, 1.0) if policy.jitter else wait


def _covers(policy: RetryPolicy, error: Exception) -> bool:
    wanted = policy.retry_on
    if isinstance(error, FINAL):
        return False
    if isinstance(wanted, type):
        return isinstance(error, wanted)
    return bool(wanted(error)) if callable(wanted) else isinstance(error, tuple(wanted))


def with_handler(perform: Perform, hooked: Callable[[Perform], Perform]) -> Perform:
    async def handled(attempt: Attempt) -> Outcome:
        attempt.numbers = attempt.numbers or [1]
        try:
            return await perform(attempt)
        except Exception as error:
            if isinstance(error, FINAL):
                raise
            leave_if_cancelled(attempt)
            last = attempt.another(attempt.scope)
            last.kind = "handler"
            handler = hooked(partial(_call_handler, NodeError(attempt.task.node.name, error)))
            outcome = await under_run_limit(last, partial(_stand_in, handler))
            outcome.failure = error
            return outcome

    return handled


async def _call_handler(failure: NodeError, attempt: Attempt) -> Outcome:
    call = Call(attempt, "handler")
    call.error = failure
    return await call_node(attempt, call)


async def _stand_in(handler: Perform, attempt: Attempt) -> Outcome:
    outcome = await handler(attempt)
    outcome.is_handled = True
    outcome.attempt = attempt.number
    if outcome.has_goto:
        outcome.follows_edges = False
        return outcome
    return await route(attempt, outcome)
