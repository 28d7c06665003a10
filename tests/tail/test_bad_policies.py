from datetime import timedelta
from math import inf, nan

import pytest

from bsp_async import (
    START,
    ArgumentTypeError,
    HedgePolicy,
    InvalidArgumentError,
    InvalidGraphError,
    Quorum,
    RetryPolicy,
    Send,
    StateGraph,
    TimeoutPolicy,
)
from tests.engine.kit import logs

from .kit import State, alone, fanned

work = logs("work")


@pytest.fixture
def nothing_leaks():
    """These need no event loop."""


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: RetryPolicy(initial_interval=-1), "initial_interval .* 0 or more, not -1"),
        (lambda: RetryPolicy(max_interval=nan), "max_interval .* not nan"),
        (lambda: RetryPolicy(backoff_factor=0), "backoff_factor .* above 0"),
        (lambda: RetryPolicy(max_attempts=0), "max_attempts .* 1 or more"),
        (lambda: RetryPolicy()._replace(max_attempts=0), "max_attempts .* 1 or more"),
        (lambda: TimeoutPolicy(), "needs a run_timeout or an idle_timeout"),
        (lambda: TimeoutPolicy(idle_timeout=0), "idle_timeout .* above 0"),
        (lambda: TimeoutPolicy(run_timeout=1, refresh_on="beat"), "Did you mean 'heartbeat'"),
        (lambda: HedgePolicy(after=-0.1), "after .* 0 or more"),
        (lambda: HedgePolicy(quantile=2), "quantile .* between 0 and 1, not 2"),
        (lambda: HedgePolicy(quantile=1), "quantile .* between 0 and 1"),
        (lambda: HedgePolicy(budget=0), "budget .* above 0 and at most 1"),
        (lambda: HedgePolicy(budget=10), "budget .* above 0 and at most 1"),
        (lambda: Quorum(), "either a count or a share"),
        (lambda: Quorum(2, share=0.5), "either a count or a share"),
        (lambda: Quorum(0), "count .* 1 or more"),
        (lambda: Quorum(share=80), "share .* at most 1"),
        (lambda: Quorum(2, grace=-1), "grace .* 0 or more"),
        (lambda: alone(work, timeout=-1), "'work'.* timeout .* above 0, not -1"),
        (lambda: alone(work, timeout=inf), "timeout .* not inf"),
        (lambda: alone(work, timeout=timedelta(0)), "timeout .* above 0"),
        (lambda: alone(work, max_concurrency=0), "max_concurrency .* 1 or more"),
        (lambda: StateGraph(State).set_node_defaults(timeout=0), "default timeout .* above 0"),
    ],
)
def test_a_bad_value_is_named(make, says):
    with pytest.raises(InvalidArgumentError, match=says):
        make()


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: RetryPolicy(max_attempts=2.5), "max_attempts must be a whole number"),
        (lambda: RetryPolicy(jitter=0.5), "jitter must be True or False"),
        (lambda: RetryPolicy(retry_on=ValueError()), "retry_on must be an exception class"),
        (lambda: RetryPolicy(retry_on=KeyboardInterrupt), "retry_on must be an exception class"),
        (lambda: Quorum(0.8), "count must be a whole number"),
        (lambda: Quorum(True), "count must be a whole number"),
        (lambda: HedgePolicy(after="1s"), "after must be a number of seconds"),
        (lambda: alone(work, timeout="5"), "timeout must be a number of seconds"),
        (lambda: alone(work, retry_policy=3), r"must be a RetryPolicy\(...\)"),
        (lambda: alone(work, retry_policy=RetryPolicy), r"must be a RetryPolicy\(...\)"),
        (lambda: alone(work, hedge=True), r"must be a HedgePolicy\(...\)"),
        (lambda: alone(work, quorum=8), r"must be a Quorum\(...\)"),
        (lambda: alone(work, speculative="yes"), "must be True or False"),
        (lambda: alone(work, error_handler="fallback"), "error_handler"),
        (lambda: StateGraph(State).set_node_defaults(hedge=HedgePolicy()), "hedge"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(make, says):
    with pytest.raises(ArgumentTypeError, match=says):
        make()


def stateful():
    return alone(work).compile(checkpointer=True)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: fanned(3, work, quorum=Quorum(2), speculative=True), "quorum and speculative"),
        (lambda: alone(work, quorum=Quorum(2)), "only one task of it"),
        (lambda: alone(work, hedge=HedgePolicy(), max_concurrency=1), "could never start"),
        (lambda: alone(work, hedge=HedgePolicy(after=2), timeout=1), "never lets start"),
        (
            lambda: alone(work, hedge=HedgePolicy(after=2)).set_node_defaults(timeout=1),
            "never lets start",
        ),
        (lambda: alone(stateful(), hedge=HedgePolicy()), "checkpointer=True"),
        (lambda: alone(stateful(), speculative=True), "checkpointer=True"),
    ],
)
def test_compile_refuses_a_pair_that_makes_no_sense(make, says):
    builder = make()
    with pytest.raises(InvalidGraphError, match=f"Node 'work' has .*{says}"):
        builder.compile()


def test_a_quorum_above_the_number_of_tasks_fails_before_any_of_them_runs():
    calls = []
    with pytest.raises(InvalidArgumentError, match="quorum of 4, but only 3 of its tasks"):
        fanned(3, calls.append, quorum=Quorum(4)).compile().invoke({})
    assert calls == []


def test_a_send_with_a_bad_timeout_is_named():
    builder = StateGraph(State).add_node("work", work)
    builder.add_conditional_edges(START, lambda _: Send("work", 1, timeout=-1))
    with pytest.raises(InvalidArgumentError, match="timeout of a Send to 'work'"):
        builder.compile().invoke({})
