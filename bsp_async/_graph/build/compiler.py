"""Turns a builder's declarations into a program, once they have passed every check."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ..._engine.execute.node import call_node, call_start
from ..._engine.program import ListJoin, Node, Plan, Program, Router, Task
from ..._engine.run import Perform
from ..._features.blocking import watch_blocking
from ..._features.layers import Layers
from ..._features.node_call import NodeCall
from ..._state.channels import Channels
from ..._state.messages import share_format
from ..._state.schema import Schema, read_schema
from ..._state.views import View
from ..._types.errors import InvalidGraphError, UnevenJoinWarning, nearest
from ..._types.policies import CachePolicy, NodePolicies
from ..._types.runtime import Action
from ..._types.topology import END, START, Choice, ListEdge, Topology
from ..analysis.uneven import doubtful_joins, uneven_joins
from ..definition import Definition
from ..subgraph import subgraph_call
from .actions import declared_gotos
from .nodes import NO_POLICIES, NodeSpec, check_combination


class RouterSpec(NamedTuple):
    action: Action
    paths: dict[Hashable, str] | None


@dataclass(slots=True)
class Blueprint:
    state: Schema
    input: Schema
    output: Schema
    nodes: dict[str, NodeSpec] = field(default_factory=dict)
    edges: dict[tuple[str, str] | ListEdge, None] = field(default_factory=dict)  # as declared
    routers: dict[str, list[RouterSpec]] = field(default_factory=dict)
    defaults: NodePolicies = NO_POLICIES

    def require(self, name: str, named_by: str, besides: str | None = None) -> None:
        if name not in self.nodes and name != besides:
            advice = nearest(name, [*self.nodes, besides] if besides else self.nodes)
            raise InvalidGraphError(f"{named_by} names {name!r}, which is not a node. {advice}")


def build_program(
    blueprint: Blueprint, name: str, by_name: bool, strict: bool
) -> tuple[Program, Layers]:
    topology = _topology(blueprint)
    compiler = _Compiler(blueprint, topology, strict)
    for message in uneven_joins(topology):
        if strict:
            raise UnevenJoinWarning(message)
        warnings.warn(message, UnevenJoinWarning, stacklevel=3)
    for message in doubtful_joins(topology):  # they rest on routes that may never be taken
        warnings.warn(message, UnevenJoinWarning, stacklevel=3)
    nodes = {key: compiler.node(key, spec) for key, spec in blueprint.nodes.items()}
    start = Node(START, "The input", compiler.view(None), None, NO_POLICIES)
    list_joins = compiler.connect({**nodes, START: start}, by_name)
    channels, state = compiler.channels, blueprint.state
    public = {**state.fields, **blueprint.input.fields, **blueprint.output.fields}
    join_rule = None
    if "all" in topology.waiting.values():
        from ..._engine.joins import JoinRule

        join_rule = JoinRule(topology)
    program = Program(
        name=name,
        topology=topology,
        channels=channels,
        nodes=nodes,
        start=start,
        public=View(state._replace(fields=public), channels),
        output=View(blueprint.output, channels),
        list_joins=list_joins,
        join_rule=join_rule,
        by_name=by_name,
        strict=strict,
        types=list(_types(blueprint, channels)),
        subgraphs={key: s.graph.program for key, s in blueprint.nodes.items() if s.graph},
    )
    return program, Layers(compiler.calls)


def _topology(blueprint: Blueprint) -> Topology:
    edges: dict[str, list[str]] = {}
    list_edges: list[ListEdge] = []
    choices: dict[str, list[Choice]] = {}
    nodes = blueprint.nodes
    for edge in blueprint.edges:
        source, target = edge
        if target not in nodes:
            blueprint.require(target, f"The edge from {source!r}", END)
        if isinstance(edge, ListEdge):
            list_edges.append(edge)
            continue
        if source not in nodes:
            blueprint.require(edge[0], f"The edge into {target!r}", START)
        edges.setdefault(edge[0], []).append(target)
    for name, spec in nodes.items():
        for target in spec.gotos:
            blueprint.require(target, f"Node {name!r}'s destinations or return annotation", END)
        if spec.gotos:
            targets = tuple((label or target, target) for target, label in spec.gotos.items())
            choices[name] = [Choice("goto", name, targets)]
    for source, routers in blueprint.routers.items():
        blueprint.require(source, "add_conditional_edges", START)
        for action, paths in routers:
            for target in (paths or {}).values():
                blueprint.require(target, f"The path map of {source!r}", END)
            routes = None if paths is None else tuple((str(k), v) for k, v in paths.items())
            choices.setdefault(source, []).append(Choice("router", action.name, routes))
    if START not in edges and START not in choices:
        first = next(iter(nodes), "node")
        raise InvalidGraphError(
            f"The graph has no entry point. Add one: add_edge(START, {first!r})."
        )
    waiting = {name: spec.waiting for name, spec in nodes.items() if spec.waiting}
    return Topology(list(nodes), edges, list_edges, choices, waiting, _handler_gotos(blueprint))


def _handler_gotos(blueprint: Blueprint) -> dict[str, list[str]]:
    """A handler may serve several graphs, so a name that this one lacks is passed over."""
    gotos = {}
    for name, spec in blueprint.nodes.items():
        if (handler := spec.policies.handler or blueprint.defaults.handler) is not None:
            gotos[name] = [n for n in declared_gotos(handler.returns) if n in blueprint.nodes]
    return gotos


class _Compiler:
    def __init__(self, blueprint: Blueprint, topology: Topology, strict: bool) -> None:
        self.blueprint = blueprint
        self.topology = topology
        self.strict = strict
        self.calls: dict[str, Perform] = {START: call_start}  # by node
        self._views: dict[int, View] = {}
        others = [blueprint.output]
        if blueprint.state.kind != "root":  # a single value has no fields for a node to select
            others += [spec.schema for spec in blueprint.nodes.values() if spec.schema]
            for routers in blueprint.routers.values():
                others += [read_schema(r.action.schema) for r in routers if r.action.schema]
        distinct = {id(schema): schema for schema in others if schema.kind != "root"}
        self.channels = Channels(blueprint.state, blueprint.input, distinct.values())

    def view(self, schema: Schema | None) -> View:
        if schema is None or schema.kind == "root" or self.channels.is_root:
            schema = self.blueprint.state
        if id(schema) not in self._views:
            self._views[id(schema)] = View(schema, self.channels, deep=self.strict)
        return self._views[id(schema)]

    def node(self, name: str, spec: NodeSpec) -> Node:
        view, policies = self.view(spec.schema), spec.policies.over(self.blueprint.defaults)
        if policies.cache and spec.graph is not None and spec.graph.keeps_state:
            policies = replace(policies, cache=spec.policies.cache)  # a default passes over it
        if policies is not NO_POLICIES:
            alone = policies.quorum is not None and self._only_edges_reach(name)
            check_combination(name, spec, policies, runs_alone=alone)
        if policies.cache is not None:
            policies = replace(policies, cache_owner=_cache_owner(name, spec, policies.cache))
        if spec.graph is not None:
            policies = replace(policies, checkpointer=spec.graph.checkpointer)
            child = spec.graph.program.channels
            if not (child.is_root or self.channels.is_root):
                shared = {n: view.schema.fields[n] for n in view.names if n in child.input.fields}
                view = View(Schema(dict, "dict", shared), self.channels)
                for key in shared:
                    if (own := self.channels.reducers[key]) and (inner := child.reducers.get(key)):
                        share_format(own.fn, inner.fn)
        node = Node(
            name, f"Node {name!r}", view, spec.action, policies, spec.waiting, spec.metadata
        )
        self.calls[name] = self._call(node, spec.graph)
        return node

    def _call(self, node: Node, subgraph: Definition | None) -> Perform:
        """The innermost layer. What it calls may wrap `node.action`, which stays the user's."""
        action = node.action
        if node.policies.executor is not None:
            from ...executors._remote.layer import remote_action

            action = remote_action(node.name, action, node.policies.executor)
        elif action is None:
            assert subgraph is not None
            return subgraph_call(subgraph)
        elif self.strict and action.is_async:
            action = watch_blocking(action, node.label)
        return partial(call_node, action, NodeCall)

    def _only_edges_reach(self, name: str) -> bool:
        topology = self.topology
        has_edge = any(name in targets for targets in topology.edges.values())
        return (has_edge or any(edge.target == name for edge in topology.list_edges)) and not any(
            choice.targets is None or any(target == name for _, target in choice.targets)
            for choices in topology.choices.values()
            for choice in choices
        )

    def connect(self, nodes: dict[str, Node], by_name: bool) -> dict[str, ListJoin]:
        list_joins: dict[str, ListJoin] = {}
        for edge in self.blueprint.edges:
            if edge[1] == END:
                continue
            target = nodes[edge[1]]
            if not isinstance(edge, ListEdge):
                nodes[edge[0]].edges.append(target.task)
                continue
            name = f"join:{'+'.join(edge.sources)}:{target.name}"
            join = list_joins[name] = ListJoin(name, frozenset(edge.sources), target.task)
            target.joins += (name,)
            for source in edge.sources:
                nodes[source].edges.append(join)
        by_target: dict[Any, tuple[Task, ...]] = {END: ()}
        if self.blueprint.routers:
            by_target |= {name: (nodes[name].task,) for name in self.blueprint.nodes}
        for source, routers in self.blueprint.routers.items():
            node = nodes[source]
            for place, (action, paths) in enumerate(routers):
                view = self.view(read_schema(action.schema)) if action.schema else node.view
                if not action.schema and node.action is None:  # a subgraph sees only a part
                    view = self.view(None)
                label = f"Router {action.name!r} of {'START' if source == START else repr(source)}"
                starts = by_target if paths is None else {k: by_target[v] for k, v in paths.items()}
                node.routers.append(Router(action, view, paths, label, f"router{place}.", starts))
        for node in nodes.values():
            tasks = [e for e in node.edges if isinstance(e, Task) and not e.node.waits]
            if len(tasks) == len(node.edges):
                node.follow = Plan(sorted(tasks, key=lambda t: t.node.name) if by_name else tasks)
        return list_joins


def _cache_owner(name: str, spec: NodeSpec, policy: CachePolicy) -> str:
    from ..._features.cache.core import new_owner

    if spec.cache_owner is None or spec.cache_owner[0] != policy:  # a default can be set again
        spec.cache_owner = policy, new_owner(name, policy)
    return spec.cache_owner[1]


def _types(blueprint: Blueprint, channels: Channels) -> Iterator[Any]:
    for schema in channels.schemas:
        yield schema.source
    for spec in blueprint.nodes.values():
        if spec.graph is not None:
            yield from spec.graph.program.types
        elif spec.action is not None and spec.action.accepts is not None:
            yield spec.action.accepts  # the payload of a Send
