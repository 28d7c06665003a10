"""`StateGraph`: collects nodes and edges, and checks what can be checked as each is added."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    Never,
    Protocol,
    Self,
    TypedDict,
    Unpack,
    cast,
    overload,
)

from typing_extensions import TypeVar

from ..._state.channels import gather_fields
from ..._state.schema import read_schema
from ..._types.errors import ArgumentTypeError, InvalidGraphError
from ..._types.policies import (
    CachePolicy,
    HedgePolicy,
    Quorum,
    RetryPolicy,
    TimeoutPolicy,
    one_of,
    positive_int,
)
from ..._types.topology import END, START, ListEdge
from ..compiled import CompiledStateGraph, Context, Input, Output, State
from ..definition import Definition, read_graph_name
from ..options import Names, read_names, read_observers, reject_unknown, renamed
from .actions import declared_routes, name_of, read_action
from .compiler import Blueprint, RouterSpec, build_program
from .nodes import check_name, read_node, read_policies
from .versioning import with_version

if TYPE_CHECKING:
    from ..._types.observer import Observer
    from ...checkpoint._base import BaseCheckpointSaver

Seen = TypeVar("Seen", contravariant=True)
Own = TypeVar("Own")


class _Runnable(Protocol):
    @property
    def ainvoke(self) -> Callable[..., Any]: ...


# The first form is there for lambdas, which a type checker cannot infer from the second.
_Node = Callable[[Seen], Any] | Callable[Concatenate[Seen, ...], Any] | _Runnable
_Timeout = float | timedelta | TimeoutPolicy | None
_Retry = RetryPolicy | Sequence[RetryPolicy] | None
_Paths = Mapping[Any, str] | Sequence[str] | None


class _NodeOptions(TypedDict, total=False):
    defer: bool
    destinations: Mapping[str, str] | Sequence[str] | None
    metadata: Mapping[str, Any] | None
    retry_policy: _Retry
    cache_policy: CachePolicy | None
    timeout: _Timeout
    error_handler: Callable[..., Any] | None
    join: Literal["all", "any"] | None
    max_concurrency: int | None
    hedge: HedgePolicy | None
    quorum: Quorum | None
    speculative: bool
    executor: Any


class StateGraph(Generic[State, Context, Input, Output]):
    """Declares a graph. Its methods chain, and `compile` gives the graph that runs."""

    def __init__(
        self,
        state_schema: type[State],
        context_schema: type[Context] | None = None,
        *,
        input_schema: type[Input] | None = None,
        output_schema: type[Output] | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            context_schema = renamed(unknown, "config_schema", "context_schema", context_schema)
            input_schema = renamed(unknown, "input", "input_schema", input_schema)
            output_schema = renamed(unknown, "output", "output_schema", output_schema)
            reject_unknown("StateGraph()", StateGraph.__init__, unknown)
        self.state_schema = state_schema
        self.context_schema = context_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        schemas = [read_schema(s) for s in (state_schema, self.input_schema, self.output_schema)]
        self._blueprint = Blueprint(schemas[0], schemas[1], schemas[2])
        if input_schema or output_schema:
            gather_fields(schemas)
        managed = [name for name, field in schemas[2].fields.items() if field.managed]
        if managed and self.output_schema is not state_schema:
            raise InvalidGraphError(
                f"{managed[0]!r} is filled in for each step and never stored, so it cannot be in "
                f"the output schema {schemas[2].name}. Remove it from there."
            )

    @overload
    def add_node(self, node: _Node[State], **options: Unpack[_NodeOptions]) -> Self: ...
    @overload
    def add_node(
        self, node: str, action: _Node[State], **options: Unpack[_NodeOptions]
    ) -> Self: ...
    @overload
    def add_node(
        self, node: _Node[Own], *, input_schema: type[Own], **options: Unpack[_NodeOptions]
    ) -> Self: ...
    @overload
    def add_node(
        self,
        node: str,
        action: _Node[Own],
        *,
        input_schema: type[Own],
        **options: Unpack[_NodeOptions],
    ) -> Self: ...
    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        input_schema: Any = None,
        defer: bool = False,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        retry_policy: _Retry = None,
        cache_policy: CachePolicy | None = None,
        timeout: _Timeout = None,
        error_handler: Callable[..., Any] | None = None,
        join: Literal["all", "any"] | None = None,
        max_concurrency: int | None = None,
        hedge: HedgePolicy | None = None,
        quorum: Quorum | None = None,
        speculative: bool = False,
        executor: Any = None,
        **unknown: Any,
    ) -> Self:
        """Add a function, a runnable or a compiled graph. Given alone, it brings its own name."""
        if unknown:
            retry_policy = renamed(unknown, "retry", "retry_policy", retry_policy)
            input_schema = renamed(unknown, "input", "input_schema", input_schema)
            reject_unknown("add_node()", StateGraph.add_node, unknown)
        if action is None and not isinstance(node, str):
            node, action = name_of(node), node
        check_name(node, action, self._blueprint.nodes)
        spec = read_node(node, action, input_schema, defer, join, destinations, metadata)
        own = hedge, quorum, speculative, max_concurrency, executor  # these have no defaults
        spec.policies = read_policies(
            node, retry_policy, timeout, error_handler, cache_policy, *own
        )
        self._blueprint.nodes[node] = spec
        return self

    def set_node_defaults(
        self,
        *,
        retry_policy: _Retry = None,
        cache_policy: CachePolicy | None = None,
        timeout: _Timeout = None,
        error_handler: Callable[..., Any] | None = None,
        **unknown: Never,
    ) -> Self:
        """Policies for every node of this graph that has none of its own, whenever it is added."""
        reject_unknown("set_node_defaults()", StateGraph.set_node_defaults, unknown)
        given = read_policies(None, retry_policy, timeout, error_handler, cache_policy)
        self._blueprint.defaults = given.over(self._blueprint.defaults)
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`; given a list, once all of them have finished."""
        _check_end("target", end_key, START)
        if not isinstance(start_key, list | tuple):
            _check_end("source", start_key, END)
            self._blueprint.edges[cast(str, start_key), end_key] = None
            return self
        if not start_key:
            raise InvalidGraphError(f"The list edge into {end_key!r} needs at least one source.")
        for source in start_key:
            _check_end("source", source, END)
            self._blueprint.require(source, f"The list edge into {end_key!r}")
        self._blueprint.edges[ListEdge(tuple(dict.fromkeys(start_key)), end_key)] = None
        return self

    def add_conditional_edges(self, source: str, path: _Node[Any], path_map: _Paths = None) -> Self:
        """After each task of `source`, `path` picks what runs next."""
        _check_end("source", source, END)
        action = read_action(path, f"The router of {source!r}")
        routers = self._blueprint.routers.setdefault(source, [])
        if action.name != "<lambda>" and any(r.action.name == action.name for r in routers):
            raise InvalidGraphError(f"{source!r} already has a router named {action.name!r}.")
        declared = declared_routes(action.returns) if path_map is None else path_map
        routers.append(RouterSpec(action, _read_paths(declared, source)))
        return self

    def add_sequence(self, nodes: Iterable[_Node[State] | tuple[str, _Node[State]]]) -> Self:
        """Add nodes, and an edge from each to the next."""
        if not isinstance(nodes, Iterable) or str in map(type, nodes := list(nodes)):
            raise ArgumentTypeError(
                "add_sequence takes a list of functions or of (name, function) pairs. To link "
                "nodes that are already added, use add_edge."
            )
        pairs = [node if isinstance(node, tuple) else (name_of(node), node) for node in nodes]
        if not pairs:
            raise InvalidGraphError("add_sequence needs at least one node.")
        for place, (name, action) in enumerate(pairs):
            self.add_node(name, action)
            if place:
                self.add_edge(pairs[place - 1][0], name)
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def set_conditional_entry_point(self, path: _Node[Any], path_map: _Paths = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def compile(
        self,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        *,
        store: Any = None,
        cache: Any = None,
        interrupt_before: Names = None,
        interrupt_after: Names = None,
        name: str | None = None,
        recursion_limit: int | None = None,
        merge_order: Literal["activation", "name"] = "activation",
        strict: bool = False,
        observers: Sequence[Observer] = (),
        debug: bool = False,
        version: int = 1,
        upgrades: Mapping[int, Callable[[Any], Any]] | None = None,
        renamed: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> CompiledStateGraph[State, Context, Input, Output]:
        """Check the graph and fix it in place. Later edits to the builder do not reach it.

        `recursion_limit` is 25 unless given, or in a subgraph its parent's. `upgrades[n]` turns
        the values of a thread that version n saved into version n + 1's, and `renamed` gives the
        new name of each node that had another.
        """
        reject_unknown("compile()", StateGraph.compile, unknown)
        one_of("merge_order", merge_order, ("activation", "name"))
        if recursion_limit is not None:
            positive_int("recursion_limit", recursion_limit)
        program, layers = build_program(
            self._blueprint, read_graph_name(name), merge_order == "name", strict
        )
        graph = Definition(
            with_version(program, version, upgrades, renamed),
            layers,
            subgraphs={n: spec.graph for n, spec in self._blueprint.nodes.items() if spec.graph},
            checkpointer=checkpointer,
            context_schema=self.context_schema,
            interrupt_before=read_names("interrupt_before", interrupt_before, program) or (),
            interrupt_after=read_names("interrupt_after", interrupt_after, program) or (),
            limit=recursion_limit,
            observers=read_observers(observers),
            debug=debug,
            config={},
            store=store,
            cache=cache,
            builder=self,
        )
        return CompiledStateGraph(graph.checked())


def node_names(builder: StateGraph[Any, Any, Any, Any]) -> list[str]:
    return list(builder._blueprint.nodes)  # noqa: SLF001


def _check_end(role: str, name: object, forbidden: str) -> None:
    if not isinstance(name, str):
        fix = "Add one edge for each." if isinstance(name, list | tuple) else "Pass its name."
        raise ArgumentTypeError(
            f"An edge's {role} must be a node's name, not a {type(name).__name__}. {fix}"
        )
    if name == forbidden:
        shown = "START" if forbidden == START else "END"
        raise InvalidGraphError(f"{shown} cannot be an edge's {role}. Are its two ends swapped?")


def _read_paths(declared: object, source: str) -> dict[Hashable, str] | None:
    if declared is None:
        return None
    if not isinstance(declared, Mapping | list | tuple | set):
        raise ArgumentTypeError(
            f"The path_map for {source!r} must be a dict or a list of names, not {declared!r}."
        )
    for target in declared.values() if isinstance(declared, Mapping) else declared:
        _check_end("target", target, START)
    return dict(declared) if isinstance(declared, Mapping) else {name: name for name in declared}
