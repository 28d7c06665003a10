"""The layers around a node's call, in their order. A node has only those that it needs.

From the outside in:

    hooks' wrap_task   once for the task, however many attempts it takes
    error handler      stands in when the retries are used up
    retry
    lookahead          takes over an attempt that started early, in place of a new one
    limits             inside retry, so that a task holds no permit while it backs off
    routers            inside retry, so that a router's failure counts as its node's
    hedge
    hooks' wrap_call   once for each attempt
    timeout
    the call           a function, here or on an executor, or a subgraph

A node with a cache has its routers, then the cache, then its limits. So a hit is routed afresh, and
a call holds no permit while it waits for an equal one. Its routers take the run's permit apart.
"""

from __future__ import annotations

from collections.abc import Coroutine, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from .._engine.execute.routing import route
from .._engine.outcome import Outcome
from .._engine.program import Node
from .._engine.run import Attempt, Hook, Perform
from .limits import RunLimit, under_run_limit, with_permits
from .node_call import NodeCall
from .retry import with_handler, with_retries
from .timeout import with_timeout

if TYPE_CHECKING:
    from .lookahead.hook import Lookahead


class Layers:
    """Composes each node on its first use. A graph has one, for the runs that add no layer."""

    def __init__(
        self,
        calls: Mapping[str, Perform],
        hooks: Sequence[Hook] = (),
        limit: RunLimit | None = None,
        lookahead: Lookahead | None = None,
    ) -> None:
        self._calls = calls  # by node
        self._wraps = [hook.wrap_call for hook in hooks if hook.wrap_call is not None]
        self._limit, self._lookahead = limit, lookahead
        self._composed: dict[Node, Perform] = {}
        self._timed: dict[Node, Perform] = {}  # for a `Send` that brings its own timeout
        if lookahead is not None:
            lookahead.early_call = cache(self._unrouted)

    def with_hooks(
        self, hooks: Sequence[Hook], limit: RunLimit | None, lookahead: Lookahead | None
    ) -> Perform:
        """The way into every task of a run."""
        perform: Perform = self.perform
        if limit or lookahead or any(hook.wrap_call for hook in hooks):
            perform = Layers(self._calls, hooks, limit, lookahead).perform
        for hook in hooks:
            perform = hook.wrap_task(perform)
        return perform

    def perform(self, attempt: Attempt) -> Coroutine[Any, Any, Outcome]:
        task = attempt.task
        composed = self._composed if task.timeout is None else self._timed
        try:
            perform = composed[task.node]
        except KeyError:
            perform = composed[task.node] = self._task(task.node, task.timeout is not None)
        return perform(attempt)

    def _task(self, node: Node, is_timed: bool) -> Perform:
        policies = node.policies
        if not node.routers:
            perform = self._unrouted(node, is_timed)
        elif policies.cache:
            perform = _with_routers_apart(self._unrouted(node, is_timed))
        else:
            perform = self._limited(node, _with_routers(self._call(node, is_timed)))
        if policies.speculative and self._lookahead is not None:
            perform = self._lookahead.adopting(perform)
        if policies.retry:
            perform = with_retries(policies.retry, perform)
        if policies.handler is not None:
            perform = with_handler(policies.handler, self._hooked, perform)
        return perform

    def _call(self, node: Node, is_timed: bool) -> Perform:
        """All that lies inside the routers and the limits."""
        policies, perform = node.policies, self._calls[node.name]
        if is_timed or policies.timeout:
            perform = with_timeout(perform)
        perform = self._hooked(perform)
        if policies.hedge:  # the second attempt needs permits of its own
            from .hedge import with_hedge

            perform = with_hedge(node, policies.hedge, perform, self._limited(node, perform))
        return perform

    def _unrouted(self, node: Node, is_timed: bool) -> Perform:
        policies, perform = node.policies, self._limited(node, self._call(node, is_timed))
        if policies.cache:
            from .cache.layer import with_cache

            perform = with_cache(policies.cache, policies.cache_owner, perform)
        return perform

    def _hooked(self, perform: Perform) -> Perform:
        for wrap in self._wraps:
            perform = wrap(perform)
        return perform

    def _limited(self, node: Node, perform: Perform) -> Perform:
        is_limited = self._limit or node.policies.max_concurrency
        return with_permits(node, perform) if is_limited else perform


def _with_routers(perform: Perform) -> Perform:
    async def routed(attempt: Attempt) -> Outcome:
        return await route(NodeCall, attempt, await perform(attempt))

    return routed


def _with_routers_apart(perform: Perform) -> Perform:
    async def routed(attempt: Attempt) -> Outcome:
        outcome = await perform(attempt)
        return await under_run_limit(attempt, partial(route, NodeCall, outcome=outcome))

    return routed
