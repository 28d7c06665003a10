"""A graph's annotations, in forms that pydantic takes."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaMode

from .._state.schema import ROOT, Schema, hints_of
from .._state.typed_dicts import Rebuilder, typed_dict, unqualified

JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="null")
CLOSED = JSON | ConfigDict(extra="forbid")


def record(name: str, fields: dict[str, Any], config: ConfigDict = JSON, doc: str = "") -> Any:
    return typed_dict(name, fields, config, doc)


def declared(schema: Schema) -> dict[str, Any]:
    """Each stored field's annotation, with its constraints, description and what leaves it out."""
    if schema.kind == "root":
        return {ROOT: schema.source}
    hints = {} if schema.kind == "pydantic" else hints_of(schema.source)
    hints |= {name: _hint(info) for name, info in field_infos(schema).items()}
    return {
        name: unqualified(hints[name]) for name, field in schema.fields.items() if not field.managed
    }


def field_infos(schema: Schema) -> dict[str, FieldInfo]:
    """Of the fields that have one apart from their annotation."""
    cls = schema.source
    if schema.kind in ("root", "dict"):
        return {}
    if "__pydantic_fields__" in vars(cls):
        return dict(cls.__pydantic_fields__)
    hints = hints_of(cls)
    return {
        field.name: FieldInfo.from_annotated_attribute(hints[field.name], field.default)
        for field in dataclasses.fields(cls)
        if isinstance(field.default, FieldInfo)
    }


def _hint(info: FieldInfo) -> Any:
    names = ("description", "examples", "discriminator", "exclude", "exclude_if")
    settings = {name: value for name in names if (value := getattr(info, name)) is not None}
    return Annotated[(info.annotation, *info.metadata, Field(**settings))]


class Translator:
    """Finds the form in which pydantic takes each hint of one schema."""

    def __init__(self) -> None:
        self._rebuilder = Rebuilder(JSON)

    def usable(self, hint: Any, mode: JsonSchemaMode) -> Any | None:
        """`hint` for pydantic, or None if its values have no JSON form that pydantic knows."""
        try:
            portable = self._rebuilder.rebuild(type(None) if hint is None else hint)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                TypeAdapter(record("Probe", {"value": portable})).json_schema(mode=mode)
        except (TypeError, NameError, RuntimeError, ValueError):  # pydantic's derive from these
            return None
        return portable
