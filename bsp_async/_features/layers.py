"""The layers around a node's call. A node has only those that its options ask for.

From the outside in: quorum, error handler, retry, lookahead, permits, routers, hedge, the run's
hooks, timeout, the call.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from .._engine.execute.routing import with_routers
from .._engine.program import Node, Perform
from .._engine.run import Attempt, Outcome, Run
from .hedge import with_hedge
from .limits import with_permits
from .quorum import with_quorum
from .retry import with_handler, with_retries
from .timeout import with_timeout

if TYPE_CHECKING:
    from .lookahead.hook import Lookahead

Wrap = Callable[[Node, Perform], Perform]


def own_layers(node: Node) -> Perform:
    """The layers for a run that adds none, which all such runs share."""
    node.perform = node.perform or _PLAIN.task(node)
    return node.perform


def run_layers(run: Run, lookahead: Lookahead | None) -> Perform | None:
    """The way into every task of a run whose hooks or limits wrap them."""
    wraps = [hook.wrap_call for hook in run.hooks if hook.wrap_call is not None]
    perform: Perform = _shared
    if wraps or run.permits or lookahead:
        perform = _Layers(wraps, bool(run.permits), lookahead).private()
    for hook in run.hooks:
        perform = hook.wrap_task(perform)
    return None if perform is _shared else perform


def _shared(attempt: Attempt) -> Coroutine[Any, Any, Outcome]:
    node = attempt.task.node
    return (node.perform or own_layers(node))(attempt)


class _Layers:
    """Composes nodes for one run."""

    def __init__(self, wraps: Sequence[Wrap], is_limited: bool, lookahead: Lookahead | None):
        self._wraps = wraps
        self._is_limited = is_limited
        self._lookahead = lookahead
        if lookahead is not None:
            lookahead.call_of = cache(lambda node: self._permitted(node, self._call(node)))

    def private(self) -> Perform:
        composed: dict[Node, Perform] = {}

        def perform(attempt: Attempt) -> Coroutine[Any, Any, Outcome]:
            if (node := attempt.task.node) not in composed:
                composed[node] = self.task(node)
            return composed[node](attempt)

        return perform

    def task(self, node: Node) -> Perform:
        policies, call = node.policies, self._call(node)
        perform = self._permitted(node, with_routers(call) if node.routers else call)
        if policies.speculative and self._lookahead is not None:
            perform = self._lookahead.adopting(perform)
        if policies.retry:
            perform = with_retries(policies.retry, perform)
        if policies.handler is not None:
            perform = with_handler(perform, partial(self._hooked, node))
        if policies.quorum is not None:
            perform = with_quorum(policies.quorum, perform)
        return perform

    def _call(self, node: Node) -> Perform:
        """As much as can start early: all that lies inside the routers."""
        timeout, hedge = node.policies.timeout, node.policies.hedge
        call = self._hooked(node, with_timeout(timeout, node.call) if timeout else node.call)
        return with_hedge(node, hedge, call, self._permitted(node, call)) if hedge else call

    def _hooked(self, node: Node, perform: Perform) -> Perform:
        for wrap in self._wraps:
            perform = wrap(node, perform)
        return perform

    def _permitted(self, node: Node, perform: Perform) -> Perform:
        is_limited = self._is_limited or node.policies.max_concurrency
        return with_permits(node, perform) if is_limited else perform


_PLAIN = _Layers((), False, None)
