"""What LangGraph's `StateGraph` compiles to under the switch, and its translation to a program."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from langgraph.graph import state

from .._engine.execute.node import call_start
from .._engine.program import Program, Task
from .._engine.run import Perform
from .._features.layers import Layers
from .._graph.build.compiler import Blueprint, RouterSpec, build_program
from .._graph.build.nodes import NodeSpec, read_policies
from .._graph.compiled import AnyGraph
from .._graph.compiled import CompiledStateGraph as OurGraph
from .._graph.definition import Definition
from .._state.schema import Field
from .._types.runtime import Action
from .._types.topology import START, ListEdge
from ._caches import own_cache_policy
from ._callbacks import own_trace_policy
from ._channels import expires, part_of_state, read_field, whole_state
from ._declaration import declaration_of
from ._graph import Switched
from ._nodes import Function, SharedView, call_node, read_handled
from ._policies import own_retries
from ._routers import is_slow, router_action
from ._values import timeout_of


class CompiledStateGraph(Switched, state.CompiledStateGraph, OurGraph):  # type: ignore[misc,type-arg]
    """It has the name of LangGraph's class, which programs may print."""

    builder: Any = None
    _declared: Any  # the builder as it was compiled, since later edits must not reach the graph

    def translate(self) -> tuple[Program, Layers]:
        return _Translation(self, self._declared).result()

    def _define(self, program: Program, layers: Layers) -> Definition:
        declare = cache(partial(declaration_of, self._declared, program))
        return replace(super()._define(program, layers), declare=declare)


def switched(compiled: Any) -> AnyGraph:
    graph = CompiledStateGraph.__new__(CompiledStateGraph)
    declared = copy.copy(compiled.builder)
    for name in ("nodes", "edges", "waiting_edges", "schemas", "channels"):
        setattr(declared, name, copy.copy(getattr(declared, name)))
    declared.branches = {source: dict(routers) for source, routers in declared.branches.items()}
    graph.take_over(compiled, _declared=declared)
    return graph


def _hold_deferred(
    program: Program, held: Sequence[Task], tasks: list[Task], sends: list[Task]
) -> tuple[list[Task], list[Task], list[Task]]:
    """A `Send` to a deferred node does not wait, and such a node waits for no `Send`."""
    waiting = list(dict.fromkeys([*held, *(task for task in tasks if task.node.waits)]))
    going = [task for task in tasks if not task.node.waits]
    return (going, sends, waiting) if going else (waiting, sends, [])


class _Translation:
    def __init__(self, graph: Any, builder: Any) -> None:
        self.graph, self.builder = graph, builder
        self.fields: dict[str, Field] = {
            name: read_field(name, channel) for name, channel in builder.channels.items()
        }
        self.functions = {
            name: Function(graph.nodes[name].bound, name)
            for name, spec in builder.nodes.items()
            if not getattr(spec, "is_error_handler", False)
        }

    def result(self) -> tuple[Program, Layers]:
        builder = self.builder
        program, _ = build_program(self._blueprint(), self.graph.name, by_name=True, strict=False)
        program.channels.ephemeral += tuple(n for n, c in builder.channels.items() if expires(c))
        program.hold_rule = _hold_deferred
        for name, node in (*program.nodes.items(), (START, program.start)):
            schema = builder.state_schema if name == START else builder.nodes[name].input_schema
            node.view = self._view(program, schema)
            branches = builder.branches.get(name, {}).values()
            for router, branch in zip(node.routers, branches, strict=True):
                router.view = self._view(program, branch.input_schema or schema)
                router.is_slow = is_slow(branch.path)
        calls: dict[str, Perform] = {n: partial(call_node, f) for n, f in self.functions.items()}
        return program, Layers({START: call_start, **calls})

    def _blueprint(self) -> Blueprint:
        builder = self.builder
        given, shown = (
            part_of_state(schema, builder.schemas[schema], self.fields)
            for schema in (builder.input_schema, builder.output_schema)
        )
        blueprint = Blueprint(whole_state(self.fields), given, shown)
        blueprint.nodes = {name: self._node(name) for name in self.functions}
        blueprint.edges = dict.fromkeys(sorted(builder.edges))
        for sources, target in sorted(builder.waiting_edges):
            blueprint.edges[ListEdge(tuple(dict.fromkeys(sources)), target)] = None
        for source, branches in builder.branches.items():
            blueprint.routers[source] = [
                RouterSpec(
                    router_action(branch, name, f"Router {name!r} of {source!r}"),
                    None,
                )
                for name, branch in branches.items()
            ]
        return blueprint

    def _node(self, name: str) -> NodeSpec:
        spec, node = self.builder.nodes[name], self.graph.nodes[name]
        retries = own_retries(node.retry_policy or self.graph.retry_policy)
        cache = own_cache_policy(node.cache_policy or self.graph.cache_policy, node, name)
        policies = read_policies(name, retries, timeout_of(node), None, cache)
        policies = replace(policies, traced=own_trace_policy(getattr(node, "trace_policy", None)))
        if handler := getattr(node, "error_handler_node", None):
            action = Function(self.graph.nodes[handler].bound, handler).as_action(read_handled)
            policies = replace(policies, handler=action, handler_name=handler)
        gotos = (
            dict(spec.ends) if isinstance(spec.ends, dict) else dict.fromkeys(spec.ends or (), "")
        )
        # For those who show the node's function. `call_node` picks the method to call.
        shown = Action(getattr(node.bound, "func", None) or node.bound.invoke, name, False)
        waiting: Any = "defer" if spec.defer else "any"  # which gives no warning of an uneven join
        return NodeSpec(shown, None, None, waiting, gotos, node.metadata, policies)

    def _view(self, program: Program, schema: Any) -> SharedView:
        declared = self.builder.schemas[schema]
        return SharedView(
            part_of_state(program.channels.state.source, declared, self.fields),
            program.channels,
            {name: kind for name, kind in declared.items() if name not in self.fields},
            self.graph.schema_to_mapper.get(schema),
        )
