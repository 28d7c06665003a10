"""What LangGraph's `@entrypoint` makes under the switch, and its translation to a program."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langgraph import pregel
from langgraph.func import entrypoint

from .._engine.program import Program
from .._features.layers import Layers
from .._features.node_call import NodeCall
from .._functional.final import Final
from .._functional.program import InputView, function_program
from .._graph.build.nodes import read_policies
from .._graph.compiled import AnyGraph
from .._graph.compiled import CompiledStateGraph as OurGraph
from .._graph.definition import Definition
from .._state.schema import ROOT
from .._state.views import Values
from .._types.topology import START
from ._caches import own_cache_policy
from ._declaration import entrypoint_declaration
from ._graph import Switched
from ._nodes import Function
from ._pauses import Handover, is_handed_over
from ._policies import own_retries
from ._values import timeout_of


class Pregel(Switched, pregel.Pregel, OurGraph):  # type: ignore[misc,type-arg]
    """It has the name of LangGraph's class, which programs may print."""

    builder: Any = None

    def translate(self) -> tuple[Program, Layers]:
        [(name, node)] = self.nodes.items()
        retries = own_retries(node.retry_policy or self.retry_policy)
        cache = own_cache_policy(node.cache_policy or self.cache_policy, node, name)
        policies = read_policies(name, retries, timeout_of(node), None, cache)
        action = Function(node.bound, name).as_action(_read)
        program, layers = function_program(action.fn, name, policies)
        own = program.nodes[name]
        own.view = _SharedInput(own.view.schema, program.channels)
        return program, layers

    def _define(self, program: Program, layers: Layers) -> Definition:
        graph = super()._define(program, layers)
        [bound] = [cast(Any, node.bound) for node in self.nodes.values()]
        declare = partial(entrypoint_declaration, bound.func or bound.afunc, graph.declaration)
        return replace(graph, declare=declare)

    async def aget_state_history(self, config: Any, **options: Any) -> AsyncIterator[Any]:
        """LangGraph has no checkpoint between taking the input and calling the function."""
        left, is_filtered = options.pop("limit", None), bool(options.get("filter"))
        history: Any = super().aget_state_history(config, limit=left and 2 * left, **options)
        async with aclosing(history):
            async for snapshot in history:
                if left != 0 and (is_filtered or snapshot.next != (START,)):
                    left = left and left - 1
                    yield snapshot


class _SharedInput(InputView):
    """The caller's own object, as in LangGraph, since working programs edit it in place."""

    def copy_for_node(self, values: Values, remaining: int, reader: str) -> tuple[Any, Values]:
        return self.select(values).get(ROOT), {}


def switched_entrypoint(theirs: Any) -> AnyGraph:
    graph = Pregel.__new__(Pregel)
    graph.take_over(theirs)
    return graph


def _read(call: NodeCall, result: Any, sent: object) -> Any:
    if isinstance(result, entrypoint.final):
        return Final(value=result.value, save=result.save)
    if is_handed_over(result):
        return Handover(result, call.info.checkpoint_ns).args[0]
    return result
