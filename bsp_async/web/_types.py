"""A graph's annotations, in forms that pydantic takes."""

from __future__ import annotations

import warnings
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from .._state.schema import ROOT, Schema, hints_of
from .._state.typed_dicts import Rebuilder, typed_dict, unqualified

JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="null")
CLOSED = JSON | ConfigDict(extra="forbid")


def record(name: str, fields: dict[str, Any], config: ConfigDict = JSON, doc: str = "") -> Any:
    return typed_dict(name, fields, config, doc)


def declared(schema: Schema) -> dict[str, Any]:
    """Each stored field's annotation, with its constraints and descriptions."""
    if schema.kind == "root":
        return {ROOT: schema.source}
    if schema.kind == "pydantic":
        fields = schema.source.model_fields
        hints = {name: _of_model_field(info) for name, info in fields.items()}
    else:
        hints = hints_of(schema.source)
    return {
        name: unqualified(hints[name]) for name, field in schema.fields.items() if not field.managed
    }


def _of_model_field(info: Any) -> Any:
    return Annotated[(info.annotation, *info.metadata, Field(description=info.description))]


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
        except (TypeError, NameError, RuntimeError):  # pydantic's errors derive from these
            return None
        return portable
