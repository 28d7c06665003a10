"""After a failure: try again, and then let the error handler stand in."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable, Sequence
from functools import partial

from .._aio.pacer import inline
from .._engine.execute.call import Call
from .._engine.execute.node import call_node
from .._engine.execute.routing import route
from .._engine.outcome import Outcome, Source
from .._engine.run import Attempt, Perform
from .._types.control import NodeError
from .._types.errors import GraphWarning, LeaseLostError, MixedEnginesError
from .._types.policies import RetryPolicy
from .._types.runtime import Action
from .._types.transient import retry_after
from .attempts import next_attempt, share_numbering
from .limits import under_run_limit
from .node_call import NodeCall

# No retry, handler or quorum can mend these: a warning that `strict` raised, a lost thread, and a
# misuse of LangGraph's engine.
FINAL = (GraphWarning, LeaseLostError, MixedEnginesError)
_jitter = random.SystemRandom().uniform  # a seeded `random` would put replicas in step


def with_retries(policies: Sequence[RetryPolicy], perform: Perform) -> Perform:
    async def retried(attempt: Attempt) -> Outcome:
        share_numbering(attempt)
        failures = 0
        while True:
            try:
                outcome = await inline(perform(attempt), attempt.step.run.family.pacer)
            except Exception as error:
                failures += 1
                policy = next((policy for policy in policies if _covers(policy, error)), None)
                if policy is None or failures >= policy.max_attempts:
                    raise
                leave_if_cancelled(attempt)
                asked = min(retry_after(error), policy.max_interval)
            else:
                outcome.source = Source(attempt=attempt.number)
                return outcome
            await asyncio.sleep(max(backoff(policy, failures), asked))
            attempt = next_attempt(attempt, attempt.scope, "retry")

    return retried


def leave_if_cancelled(attempt: Attempt) -> None:
    """An error that a policy would have dealt with must not pass for the reason a run stopped."""
    if attempt.scope.cancelled:
        raise asyncio.CancelledError
    attempt.scope.forget_cancels()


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


def with_handler(
    handler: Action, hooked: Callable[[Perform], Perform], perform: Perform
) -> Perform:
    """`hooked` puts the handler's call inside the run's hooks, as a node's is."""

    async def handled(attempt: Attempt) -> Outcome:
        share_numbering(attempt)
        try:
            return await perform(attempt)
        except Exception as error:
            if isinstance(error, FINAL):
                raise
            leave_if_cancelled(attempt)
            last = next_attempt(attempt, attempt.scope, "handler")
            return await under_run_limit(last, partial(_stand_in, handler, hooked, error))

    return handled


def _handler_call(error: Exception, attempt: Attempt, role: str) -> Call:
    call = NodeCall(attempt, "handler")
    call.error = NodeError(attempt.task.node.name, error)
    return call


async def _stand_in(
    handler: Action, hooked: Callable[[Perform], Perform], error: Exception, attempt: Attempt
) -> Outcome:
    """Apart from `handled`, whose frame the error holds, and which so must not hold the error."""
    outcome = await hooked(partial(call_node, handler, partial(_handler_call, error)))(attempt)
    outcome.source = Source("handler", attempt.number, error)
    if outcome.has_goto:
        outcome.follows_edges = False
        return outcome
    return await route(NodeCall, attempt, outcome)
