"""An entrypoint as a graph of one node, whose state is a single value: its last result.

Two fields that no caller sees lie beside it. Each is a list that is empty or has one item, since
the item may be anything. Their names are part of the stored format.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import Parameter
from typing import Any

from .._engine.execute.call import invoke
from .._engine.outcome import Outcome
from .._engine.program import Program
from .._engine.run import Attempt
from .._features.layers import Layers
from .._features.node_call import NodeCall
from .._features.subtasks.records import CONTROL_TYPES
from .._graph.build.compiler import Blueprint, build_program
from .._graph.build.nodes import NodeSpec, check_name
from .._state.isolation import copy_nested, shallow_copy
from .._state.schema import ROOT, Field, Schema
from .._state.views import Values, View
from .._types.control import Overwrite
from .._types.errors import InvalidGraphError, nearest
from .._types.policies import NodePolicies
from .._types.runtime import Action
from .._types.topology import START
from .final import Final, returned_hint
from .signatures import Signature

_INPUT = "__input__"  # until the function has returned
_SAVED = "__saved__"  # for `previous`, if that is not to be the result


def call_in(values: Values) -> Values | None:
    """The input or the result that a checkpoint holds. None if it is no entrypoint's."""
    if _INPUT not in values:
        return None
    if values[_INPUT]:
        return {"input": values[_INPUT][0]}
    saved = values.get(_SAVED)
    return {"result": values.get(ROOT), **({"saved": saved[0]} if saved else {})}


def _field(name: str, hint: Any) -> Field:
    return Field(name, hint, None, None, None, None)


def _single(hint: Any) -> Schema:
    return Schema(hint or Any, "root", {ROOT: _field(ROOT, hint or Any)})


def function_program(
    fn: Callable[..., Any], name: str, policies: NodePolicies
) -> tuple[Program, Layers]:
    signature = Signature(fn, "@entrypoint()")
    check_name(name, fn, ())
    action = Action(fn, name, signature.is_async, _extras(signature, name))
    hints = [signature.hint(key) for key in (*signature.parameters, "return")]
    blueprint = Blueprint(_single(Any), _single(hints[0]), _single(returned_hint(hints[-1])))
    blueprint.nodes[name] = NodeSpec(action, None, None, None, {}, None, policies)
    blueprint.edges[START, name] = None
    program, _ = build_program(blueprint, name, by_name=False, strict=False)
    channels, node = program.channels, program.nodes[name]
    for hidden in (_INPUT, _SAVED):
        channels.fields[hidden], channels.reducers[hidden] = _field(hidden, list), None
    channels.names = frozenset(channels.fields)
    view = (
        InputView if {"previous", "runtime"}.isdisjoint(signature.parameters) else _InputAndPrevious
    )
    node.view, node.label = view(channels.state, channels), f"Entrypoint {name!r}"
    if "previous" in signature.parameters:
        program.types.append(signature.hint("previous"))
    program = replace(
        program,
        public=View(channels.state, channels),
        output=_Result(blueprint.output, channels),
        types=[*program.types, hints[-1], *CONTROL_TYPES],
    )
    return program, Layers({START: _take_input, name: partial(_call, action)})


def _extras(signature: Signature, name: str) -> tuple[tuple[str, str], ...]:
    parameters = list(signature.parameters.values())
    if not parameters or parameters[0].kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
        raise InvalidGraphError(f"An entrypoint takes its input first: def {name}(inputs): ...")
    _, supplied = signature.bind((None,), {})
    for p in parameters[1:]:
        is_variable = p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if p.default is p.empty and not is_variable and p.name not in supplied:
            advice = nearest(p.name, ["previous", "config", "runtime", "store", "writer"])
            raise InvalidGraphError(
                f"Entrypoint {name!r} has a parameter {p.name!r} that a run cannot supply. It "
                f"takes one input, so put several values in a dict. {advice}"
            )
    return tuple((parameter, parameter) for parameter in supplied)


class InputView(View):
    def select(self, values: Values) -> Values:
        given = values.get(_INPUT)
        return {ROOT: given[0]} if given else {}


class _InputAndPrevious(InputView):
    """The function is handed the input alone, but a cache must tell its calls apart by both."""

    def select(self, values: Values) -> Values:
        return super().select(values) | {_SAVED: _previous(values)}


class _Result(View):
    def is_ready(self, values: Values) -> bool:
        """Until the function returns, the value is the last run's."""
        return not values.get(_INPUT)

    def show(self, values: Values, *, typed: bool = False) -> Any:
        return super().show(values) if self.is_ready(values) else None


class _Call(NodeCall):
    @property
    def previous(self) -> Any:
        return copy_nested(_previous(self.attempt.step.values))


def _previous(values: Values) -> Any:
    return (values.get(_SAVED) or [values.get(ROOT)])[0]


async def _take_input(attempt: Attempt) -> Outcome:
    given = [value.value if type(value) is Overwrite else value for _, value in attempt.task.arg]
    return Outcome(attempt.task, [(_INPUT, given)])


async def _call(action: Action, attempt: Attempt) -> Outcome:
    step, node = attempt.step, attempt.task.node
    given, _ = node.view.copy_for_node(step.values, step.remaining, node.label)
    result, saved = await invoke(_Call(attempt), action, given), []
    if isinstance(result, Final):
        result, saved = result.value, [shallow_copy(result.save)]
    return Outcome(attempt.task, [(ROOT, shallow_copy(result)), (_SAVED, saved), (_INPUT, [])])
