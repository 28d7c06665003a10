"""A switched graph's schemas and routes as their author wrote them, for the tools that show them.

The program knows neither. Its fields are plain values, as LangGraph stores them, and its routers
may go anywhere. But a server must apply a model's masks, and a drawing must show the routes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from langchain_core.messages import BaseMessage
from langgraph.func import entrypoint

from .._engine.program import Program
from .._functional.signatures import Signature
from .._graph.definition import Declaration
from .._state.defaults import read_default
from .._state.isolation import is_model
from .._state.messages import add_messages
from .._state.reducers import Reducer
from .._state.schema import ROOT, Field, Schema, hints_of
from .._types.runtime import Managed
from .._types.topology import Choice, Topology
from ._releases import DeltaChannel


def declaration_of(builder: Any, program: Program) -> Declaration:
    schemas = {s: _schema(s, channels, program) for s, channels in builder.schemas.items()}
    own = builder.state_schema, builder.input_schema, builder.output_schema
    state, given, shown = (schemas[source] for source in own)
    names = {**state.fields, **given.fields, **shown.fields}
    private = _private_names(state) - given.fields.keys() - shown.fields.keys()
    public = tuple(name for name in names if name in program.channels.names - private)
    return Declaration(
        state, given, shown, [*schemas.values()], public, _topology(builder, program.topology)
    )


def entrypoint_declaration(function: Any, plain: Declaration) -> Declaration:
    """`plain` is of the program, which knows only a wrapper of the function."""
    signature = Signature(function, "@entrypoint()")
    given, shown = signature.hint(next(iter(signature.parameters))), signature.hint("return")
    if entrypoint.final in (shown, get_origin(shown)):
        shown = next(iter(get_args(shown)), None)
    return plain._replace(
        input=plain.input._replace(source=given or Any),
        output=plain.output._replace(source=shown or Any),
    )


def _schema(source: Any, channels: Mapping[str, Any], program: Program) -> Schema:
    stored, cls = program.channels.fields, get_origin(source) or source
    if ROOT in channels:
        return Schema(source, "root", {ROOT: stored[ROOT]})
    kind: Any = "dict"
    names = list(channels)  # LangGraph takes a ClassVar or a private attribute for a field too
    if is_model(cls):
        kind, names = "pydantic", [name for name in names if name in cls.model_fields]
    elif dataclasses.is_dataclass(cls):
        kind, names = "dataclass", [field.name for field in dataclasses.fields(cls)]
    hints, fields = hints_of(cls), {}
    for name in names:
        field = stored.get(name) or Field(name, Any, None, None, None, Managed.REMAINING_STEPS)
        if kind != "dict":
            field = field._replace(default=read_default(cls, name, hints[name])[0])
        if isinstance(channels[name], DeltaChannel) and any(map(_is_message, _parts(hints[name]))):
            field = field._replace(reducer=Reducer(add_messages))  # it takes the same writes
        fields[name] = field
    return Schema(cls, kind, fields, get_args(source))


def _parts(hint: Any) -> Iterator[Any]:
    """The hint and all that is written inside it, with the items of each `Annotated`."""
    yield hint
    for argument in get_args(hint):
        yield from _parts(argument)


def _is_message(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, BaseMessage)


def _private_names(state: Schema) -> set[str]:
    """Those that a middleware has marked `PrivateStateAttr`. LangChain may not be installed."""
    return {
        name
        for name, hint in ({} if state.kind == "root" else hints_of(state.source)).items()
        for note in _parts(hint)
        if type(note).__name__ == "OmitFromSchema" and note.input and note.output
    }


def _topology(builder: Any, running: Topology) -> Topology:
    choices = {
        source: [choice for choice in its if choice.kind == "goto"]
        for source, its in running.choices.items()
    }
    for source, branches in builder.branches.items():
        for name, branch in branches.items():
            routes = tuple((str(label), end) for label, end in (branch.ends or {}).items())
            choices.setdefault(source, []).append(Choice("router", name, routes or None))
    waiting = {name: kind for name, kind in running.waiting.items() if kind == "defer"}
    return running._replace(choices=choices, waiting=waiting)
