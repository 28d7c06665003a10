"""A graph's annotations, in forms that pydantic takes."""

from __future__ import annotations

import dataclasses
import operator
import sys
import typing
import warnings
from functools import reduce
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import typing_extensions
from pydantic import AfterValidator, ConfigDict, Field, PlainSerializer, TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from .._state.schema import ROOT, Schema

JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="null")
CLOSED = JSON | ConfigDict(extra="forbid")

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly")


def record(name: str, fields: dict[str, Any], config: ConfigDict = JSON, doc: str = "") -> Any:
    """A TypedDict whose keys are optional unless marked `Required`."""
    make: Any = typing_extensions.TypedDict
    made = make(name, fields, total=False)
    made.__pydantic_config__, made.__doc__ = config, doc or None
    return made


def declared(schema: Schema) -> dict[str, Any]:
    """Each stored field's annotation, with its constraints and descriptions."""
    if schema.kind == "root":
        return {ROOT: schema.source}
    if schema.kind == "pydantic":
        fields = schema.source.model_fields
        hints = {name: _of_model_field(info) for name, info in fields.items()}
    else:
        hints = _hints(schema.source)
    return {name: _bare(hints[name]) for name, field in schema.fields.items() if not field.managed}


def _of_model_field(info: Any) -> Any:
    return Annotated[(info.annotation, *info.metadata, Field(description=info.description))]


def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)


def _bare(hint: Any) -> Any:
    origin = get_origin(hint)
    if getattr(origin, "_name", None) in _QUALIFIERS:
        return _bare(get_args(hint)[0])
    if origin is Annotated:
        return Annotated[(_bare(hint.__origin__), *hint.__metadata__)]
    return hint


def _substitute(hint: Any, bound: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return bound.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(bound.get(v, v) for v in variables)] if variables else hint


class Translator:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, at any depth."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}

    def usable(self, hint: Any, mode: JsonSchemaMode) -> Any | None:
        """`hint` for pydantic, or None if its values have no JSON form that pydantic knows."""
        try:
            portable = self._portable(type(None) if hint is None else hint)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                TypeAdapter(record("Probe", {"value": portable})).json_schema(mode=mode)
        except (TypeError, NameError, RuntimeError):  # pydantic's errors derive from these
            return None
        return portable

    def _portable(self, hint: Any) -> Any:
        if sys.version_info >= (3, 12):
            return hint
        origin, args = get_origin(hint), get_args(hint)
        if origin is None and isinstance(hint, type):
            return self._class(hint)
        if origin is Annotated:
            return Annotated[(self._portable(args[0]), *args[1:])]
        if origin is None or origin is typing.Literal:
            return hint
        if typing_extensions.is_typeddict(origin):
            return self._made.get(hint) or self._typed_dict(hint)
        changed = tuple(map(self._portable, args))
        if changed == args:
            return hint
        if origin in (UnionType, typing.Union):
            return reduce(operator.or_, changed)
        return origin[changed if len(changed) > 1 else changed[0]]

    def _class(self, cls: Any) -> Any:
        if cls in self._made:
            return self._made[cls]
        if typing_extensions.is_typeddict(cls):
            return self._typed_dict(cls)
        if dataclasses.is_dataclass(cls) and not hasattr(cls, "__pydantic_validator__"):
            return self._dataclass(cls)
        return cls

    def _typed_dict(self, source: Any) -> Any:
        cls = get_origin(source) or source
        bound = dict(zip(getattr(cls, "__parameters__", ()), get_args(source), strict=False))
        made = self._made[source] = record(cls.__name__, {})  # first, since it may refer to itself
        del made.__pydantic_config__
        if config := getattr(cls, "__pydantic_config__", None):
            made.__pydantic_config__ = config
        made.__module__, made.__doc__ = cls.__module__, cls.__doc__
        for name, hint in _hints(cls).items():
            # `__required_keys__` does not see a qualifier in a postponed annotation.
            qualifier = getattr(get_origin(hint), "_name", None)
            is_required = qualifier == "Required" or (
                qualifier != "NotRequired" and name in cls.__required_keys__
            )
            inner = self._portable(_substitute(_bare(hint), bound))
            made.__annotations__[name] = Required[inner] if is_required else NotRequired[inner]
        return made

    def _dataclass(self, cls: Any) -> Any:
        self._made[cls] = cls
        hints = _hints(cls)
        fields = [field for field in dataclasses.fields(cls) if field.init]
        changed = {field.name: self._portable(hints[field.name]) for field in fields}
        if all(hint == hints[name] for name, hint in changed.items()):
            return cls
        for field in fields:
            if field.default is field.default_factory is dataclasses.MISSING:
                changed[field.name] = Required[changed[field.name]]
        twin = record(cls.__name__, changed)
        self._made[cls] = Annotated[
            twin,
            AfterValidator(lambda values: cls(**values)),
            PlainSerializer(lambda item: {n: getattr(item, n) for n in changed}, return_type=twin),
        ]
        return self._made[cls]
