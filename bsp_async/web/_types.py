"""A graph's annotations, in forms that pydantic takes."""

from __future__ import annotations

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Collection, Container, Reversible
from copy import copy
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import SchemaError

from .._state.schema import ROOT, Schema, hints_of
from .._state.typed_dicts import (
    Rebuilder,
    config_of,
    filled_hints,
    is_plain_record,
    typed_dict,
    unqualified,
)
from ..checkpoint._codec.hints import field_hints

JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="null")
CLOSED = JSON | ConfigDict(extra="forbid")
UNUSABLE = (TypeError, NameError, RuntimeError, SchemaError)  # pydantic's errors derive from these

# pydantic ignores the items of the first three, and refuses a defaultdict of records.
_WRITTEN_AS: dict[Any, Any] = {
    Collection: list,
    Container: list,
    Reversible: list,
    defaultdict: dict,
}


def record(name: str, fields: dict[str, Any], config: ConfigDict = JSON, doc: str = "") -> Any:
    return typed_dict(name, fields, config, doc)


def regex_config(schema: Schema) -> ConfigDict:
    """A pattern that looks ahead, say, compiles only with the engine that its class chose."""
    own = {} if schema.kind == "root" else config_of(schema.source)
    return ConfigDict(regex_engine=own["regex_engine"]) if "regex_engine" in own else {}


def with_arguments(schema: Schema) -> Any:
    return schema.source[schema.arguments] if schema.arguments else schema.source


def declared(schema: Schema) -> dict[str, Any]:
    """Each stored field's annotation, with its constraints, description and what leaves it out."""
    if schema.kind == "root":
        return {ROOT: schema.source}
    hints = {} if schema.kind == "pydantic" else filled_hints(with_arguments(schema))
    for name, info in field_infos(schema).items():
        hints[name] = _hint(info)
    return {
        name: unqualified(hints[name]) for name, field in schema.fields.items() if not field.managed
    }


def field_infos(schema: Schema) -> dict[str, FieldInfo]:
    """Of the fields that have one apart from their annotation."""
    cls = schema.source
    if schema.kind in ("root", "dict"):
        return {}
    if "__pydantic_fields__" in vars(cls):
        infos = dict(cls.__pydantic_fields__)
        if schema.arguments:  # a generic dataclass, whose fields know nothing of them
            for name, hint in filled_hints(with_arguments(schema)).items():
                if name in infos:
                    infos[name] = copy(infos[name])
                    infos[name].annotation, infos[name].metadata = hint, []
        return infos
    hints = filled_hints(with_arguments(schema))
    return {
        field.name: FieldInfo.from_annotated_attribute(
            hints[field.name], field.default if isinstance(field.default, FieldInfo) else field
        )
        for field in dataclasses.fields(cls)
        if isinstance(field.default, FieldInfo) or field.metadata.keys() & {"exclude", "exclude_if"}
    }


def _hint(info: FieldInfo) -> Any:
    names = ("description", "examples", "discriminator", "exclude", "exclude_if")
    settings = {name: value for name in names if (value := getattr(info, name)) is not None}
    return Annotated[(info.annotation, *info.metadata, Field(**settings))]


class MaskRebuilder(Rebuilder):
    """Also rebuilds the hints in which pydantic would not find the masks."""

    def needs_rebuilding(self, hint: Any) -> bool:
        return super().needs_rebuilding(hint) or _is_opaque(hint) or _is_unreadable(hint)

    def read_hints(self, cls: Any) -> dict[str, Any]:
        return field_hints(cls) if _is_unreadable(cls) else hints_of(cls)

    def rebuild(self, hint: Any) -> Any:
        if _is_opaque(hint):
            hint = _WRITTEN_AS[get_origin(hint)][get_args(hint)]
        return super().rebuild(hint)


def _is_opaque(hint: Any) -> bool:
    return get_origin(hint) in _WRITTEN_AS and bool(get_args(hint))


def _is_unreadable(hint: Any) -> bool:
    try:
        if is_plain_record(hint):
            hints_of(get_origin(hint) or hint)
    except NameError:
        return True
    return False


class Translator:
    """Finds the form in which pydantic takes each hint of one schema."""

    def __init__(self, schema: Schema) -> None:
        self._config = JSON | regex_config(schema)
        self._rebuilder = Rebuilder(self._config)

    def usable(self, hint: Any, mode: JsonSchemaMode) -> Any | None:
        """`hint` for pydantic, or None if its values have no JSON form that pydantic knows."""
        try:
            portable = self._rebuilder.rebuild(type(None) if hint is None else hint)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                probe = record("Probe", {"value": portable}, self._config)
                TypeAdapter(probe).json_schema(mode=mode)
        except (*UNUSABLE, ValueError):
            return None
        return portable
