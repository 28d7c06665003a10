"""LangGraph's policies as ours."""

from __future__ import annotations

from functools import partial
from typing import Any

from langgraph.errors import GraphBubbleUp

from .._types.policies import RetryPolicy
from ._errors import make_theirs


def own_retries(given: Any) -> list[RetryPolicy]:
    policies = [given] if hasattr(given, "retry_on") else given or ()
    return [
        RetryPolicy(
            initial_interval=policy.initial_interval,
            backoff_factor=policy.backoff_factor,
            max_interval=policy.max_interval,
            max_attempts=max(policy.max_attempts, 1),
            jitter=policy.jitter,
            retry_on=partial(_covers, policy.retry_on),
        )
        for policy in policies
    ]


def _covers(wanted: Any, error: Exception) -> bool:
    if isinstance(make_theirs(error), GraphBubbleUp):
        return False
    if isinstance(wanted, type):
        return isinstance(error, wanted)
    return bool(wanted(error)) if callable(wanted) else isinstance(error, tuple(wanted))
