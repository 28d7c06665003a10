"""The types that a client's input and signals are read as."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection
from typing import Annotated, Any, Required

from pydantic import (
    PlainValidator,
)

from .._graph.definition import Definition
from .._state.reducers import Reducer
from .._state.schema import ROOT
from ._types import CLOSED, Translator, declared, record, regex_config
from ._writer import Writer

_Message = str | dict[str, Any]


def input_type(graph: Definition, title: str) -> Any:
    """The input schema. A field whose type cannot come as JSON is not in it."""
    schema = graph.declaration.input
    translator = Translator(schema)
    if schema.kind == "pydantic" and translator.usable(schema.source, "validation"):
        return schema.source
    fields = _field_types(graph, translator)
    for name in fields if schema.kind == "dataclass" else ():
        if not (reducer_of(graph, name) or schema.fields[name].default):
            fields[name] = Required[fields[name]]
    return _patch_of(graph, f"{title}Input", fields)


def patch_type(graph: Definition, title: str, names: Collection[str]) -> Any:
    """Those fields of the input schema, none of them required."""
    fields = _field_types(graph, Translator(graph.declaration.input))
    return _patch_of(graph, title, {name: fields[name] for name in fields if name in names})


def _field_types(graph: Definition, translator: Translator) -> dict[str, Any]:
    fields = {}
    for name, hint in declared(graph.declaration.input).items():
        usable = translator.usable(write_type(reducer_of(graph, name), hint), "validation")
        if usable is not None:
            fields[name] = usable
    return fields


def _patch_of(graph: Definition, title: str, fields: dict[str, Any]) -> Any:
    if graph.program.channels.is_root:
        return fields.get(ROOT, Any)
    return record(title, fields, CLOSED | regex_config(graph.declaration.input))


def reducer_of(graph: Definition, name: str) -> Reducer | None:
    """Of an input field. Another schema may be the one that declares it."""
    return graph.declaration.input.fields[name].reducer or graph.program.channels.reducers[name]


def masked_names(graph: Definition) -> set[str]:
    declaration = graph.declaration
    schemas = (declaration.input, declaration.state, declaration.output)
    masked = {name for schema in schemas for name in Writer(schema, declared(schema)).masked}
    return masked | graph.program.channels.untracked


def write_type(reducer: Reducer | None, hint: Any) -> Any:
    """An input is a write, and a reducer may take another type than its field has."""
    if reducer is None:
        return hint
    if reducer.prepare is not None:
        check = _checked_by(reducer.prepare)
        return Annotated[
            list[_Message] | _Message, PlainValidator(check, list[_Message] | _Message)
        ]
    if not inspect.isfunction(reducer.fn):
        return hint
    try:
        hints = typing.get_type_hints(reducer.fn, include_extras=True)
    except NameError:
        return hint
    current, new, *_ = [*map(hints.get, inspect.signature(reducer.fn).parameters), None, None]
    return hint if new is None or new == current else new


def _checked_by(prepare: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        try:
            prepare(value)
        except Exception:
            raise ValueError('a message is text, or an object with "role" and "content"') from None
        return value

    return check
