"""The layers around a node's call. A node has only those that its options ask for.

From the outside in: quorum, error handler, retry, lookahead, permits, routers, hedge, the run's
hooks, timeout, the call.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from ..permits import with_permits
from ..program import Node, Perform
from ..run import Attempt, Outcome, Run
from .hedge import with_hedge
from .quorum import with_quorum
from .retry import with_handler, with_retries
from .routing import with_routers
from .timeout import with_timeout

if TYPE_CHECKING:
    from .lookahead import Lookahead

Wrap = Callable[[Node, Perform], Perform]


def own_layers(node: Node) -> Perform:
    """The layers for a run that adds none, which all such runs share."""
    node.perform = node.perform or _compose(node, (), False, None)
    return node.perform


def run_layers(run: Run, lookahead: Lookahead | None) -> Perform | None:
    """The way into every task of a run whose hooks or limits wrap them."""
    wraps = [hook.wrap_call for hook in run.hooks if hook.wrap_call is not None]
    is_limited = bool(run.permits)
    composed: dict[Node, Perform] = {}

    def shared(attempt: Attempt) -> Coroutine[Any, Any, Outcome]:
        return own_layers(attempt.task.node)(attempt)

    def private(attempt: Attempt) -> Coroutine[Any, Any, Outcome]:
        node = attempt.task.node
        if node not in composed:
            composed[node] = _compose(node, wraps, is_limited, lookahead)
        return composed[node](attempt)

    perform: Perform = private if wraps or is_limited or lookahead else shared
    if lookahead is not None:
        lookahead.call_of = lambda node: _attempt(node, wraps, is_limited)
    for hook in run.hooks:
        perform = hook.wrap_task(perform)
    return None if perform is shared else perform


def _attempt(node: Node, wraps: Sequence[Wrap], is_limited: bool) -> tuple[Perform, Wrap]:
    """The node's call up to its hedge, and the layer that takes its permits."""
    policies = node.policies
    permit: Wrap = with_permits if is_limited or policies.max_concurrency else lambda _, same: same
    perform = node.call
    if policies.timeout is not None:
        perform = with_timeout(policies.timeout, perform)
    for wrap in wraps:
        perform = wrap(node, perform)
    if policies.hedge is not None:
        perform = with_hedge(node, policies.hedge, perform, permit(node, perform))
    return perform, permit


def _compose(
    node: Node, wraps: Sequence[Wrap], is_limited: bool, lookahead: Lookahead | None
) -> Perform:
    policies = node.policies
    call, permit = _attempt(node, wraps, is_limited)
    perform = permit(node, with_routers(call) if node.routers else call)
    if policies.speculative and lookahead is not None:
        perform = lookahead.adopting(node, perform, permit)
    if policies.retry:
        perform = with_retries(policies.retry, perform)
    if policies.handler is not None:
        perform = with_handler(perform, lambda handle: permit(node, handle))
    if policies.quorum is not None:
        perform = with_quorum(policies.quorum, perform)
    return perform
