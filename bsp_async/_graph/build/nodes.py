"""A node's options, read and checked as it is added."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from ..._state.schema import Schema, read_schema
from ..._types.control import INTERRUPT
from ..._types.errors import ArgumentTypeError, InvalidGraphError, MissingActionError
from ..._types.policies import (
    CachePolicy,
    HedgePolicy,
    NodePolicies,
    Quorum,
    RetryPolicy,
    as_timeout,
    one_of,
    positive_int,
)
from ..._types.runtime import Action
from ..._types.topology import END, START, Waiting
from ..definition import Defined, Definition, definition_of
from .actions import declared_gotos, read_action

NO_POLICIES = NodePolicies()


@dataclass(slots=True)
class NodeSpec:
    action: Action | None
    graph: Definition | None
    schema: Schema | None
    waiting: Waiting | None
    gotos: dict[str, str]  # declared targets, and their labels
    metadata: dict[str, Any] | None
    policies: NodePolicies = NO_POLICIES
    # Kept here so that each compile of the builder finds the same entries.
    cache_owner: tuple[CachePolicy, str] | None = None


def check_name(name: object, action: object, taken: Container[str]) -> None:
    if not isinstance(name, str):
        raise ArgumentTypeError(
            f"A node's name must be text, not a {type(name).__name__}: add_node('name', function)."
        )
    if action is None:
        raise MissingActionError(f"Node {name!r} needs a function: add_node({name!r}, function).")
    if name in taken:
        raise InvalidGraphError(
            f"There is already a node named {name!r}. Name this one: add_node(name, function)."
        )
    if name in (START, END, INTERRUPT, "__metadata__", "*", ""):
        raise InvalidGraphError(f"The name {name!r} is reserved. Choose another for this node.")
    if ":" in name or "|" in name:
        raise InvalidGraphError(
            f"Node name {name!r} has ':' or '|', which are kept for namespaces. Remove it."
        )


def read_node(
    name: str, fn: Any, input_schema: Any, defer: bool, join: Any, destinations: Any, metadata: Any
) -> NodeSpec:
    label = f"Node {name!r}"
    if join is not None:
        one_of(f"{label}'s join", join, ("all", "any"))
        if defer:
            raise InvalidGraphError(f"{label} has both defer=True and join={join!r}. Choose one.")
    graph = definition_of(fn) if isinstance(fn, Defined) else None
    if graph is not None and graph.builder is None:  # an entrypoint, whose result is the patch
        graph = None
    action = None if graph else read_action(fn, label)
    source = input_schema or (action and action.schema)
    gotos = _read_destinations(label, destinations)
    if action is not None and action.returns is not None:
        gotos = dict.fromkeys(declared_gotos(action.returns), "") | gotos
    if metadata is not None:
        metadata = dict(_expect(f"{label}'s metadata", metadata, Mapping, "a dict"))
    schema = read_schema(source) if source else None
    return NodeSpec(action, graph, schema, "defer" if defer else join, gotos, metadata)


def _read_destinations(label: str, given: Any) -> dict[str, str]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return dict(given)
    names = _expect(f"{label}'s destinations", given, list | tuple | set, "a tuple of node names")
    return dict.fromkeys(names, "")


def read_policies(
    name: str | None,
    retry: Any,
    timeout: Any,
    handler: Any,
    cache: Any,
    hedge: Any = None,
    quorum: Any = None,
    speculative: Any = False,
    max_concurrency: Any = None,
    executor: Any = None,
) -> NodePolicies:
    """`name` is None for a graph's defaults."""
    if (
        retry
        is timeout
        is handler
        is hedge
        is quorum
        is max_concurrency
        is executor
        is cache
        is None
        and speculative is False
    ):
        return NO_POLICIES
    whose = "The default" if name is None else f"Node {name!r}'s"
    is_list = isinstance(retry, list | tuple) and not isinstance(retry, RetryPolicy)
    retries = tuple(retry) if is_list else () if retry is None else (retry,)
    for policy in retries:
        _expect(
            f"{whose} retry_policy", policy, RetryPolicy, "a RetryPolicy(...) or a list of them"
        )
    if type(cache).__module__.startswith("langgraph."):
        raise ArgumentTypeError(
            f"{whose} cache_policy is LangGraph's. Import CachePolicy from bsp_async."
        )
    if max_concurrency is not None:
        positive_int(f"{whose} max_concurrency", max_concurrency)
    if handler is not None:
        handler = read_action(handler, f"{whose} error_handler", is_handler=True)
    return NodePolicies(
        retry=retries,
        timeout=None if timeout is None else as_timeout(f"{whose} timeout", timeout),
        handler=handler,
        handler_name="__default_error_handler__" if name is None else f"__error_handler__{name}",
        hedge=_expect(f"{whose} hedge", hedge, HedgePolicy | None, "a HedgePolicy(...)"),
        quorum=_expect(f"{whose} quorum", quorum, Quorum | None, "a Quorum(...)"),
        speculative=_expect(f"{whose} speculative", speculative, bool, "True or False"),
        max_concurrency=max_concurrency,
        executor=executor,
        cache=_expect(f"{whose} cache_policy", cache, CachePolicy | None, "a CachePolicy(...)"),
    )


def _expect(what: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{what} must be {wanted}, not {value!r}.")
    return value


def check_combination(
    name: str, spec: NodeSpec, policies: NodePolicies, *, runs_alone: bool
) -> None:
    """Refuse the pairs of options that make no sense together."""
    hedge, quorum = policies.hedge, policies.quorum
    limit: Any = policies.timeout and policies.timeout.run_timeout
    after: Any = hedge and hedge.after
    is_stateful = spec.graph is not None and spec.graph.checkpointer is True
    if quorum and policies.speculative:
        why = "a quorum and speculative=True, but a quorum counts the tasks of a real step"
    elif quorum and runs_alone and (quorum.count or 1) > 1:
        why = (
            f"Quorum({quorum.count}), but edges start only one task of it in a step, and Sends many"
        )
    elif hedge and policies.max_concurrency == 1:
        why = "a hedge and max_concurrency=1, so the second attempt could never start"
    elif after and limit and after >= limit:
        why = f"a hedge after {after:g} s, which its timeout of {limit:g} s never lets start"
    elif is_stateful and (hedge or policies.speculative):
        why = "a subgraph with checkpointer=True, whose one state cannot serve a second attempt"
    elif policies.cache and spec.graph is not None and spec.graph.keeps_state:
        why = "a cache_policy and a subgraph with checkpointer=True, whose state a hit would skip"
    else:
        return
    raise InvalidGraphError(f"Node {name!r} has {why}. Remove or change one of the two.")
