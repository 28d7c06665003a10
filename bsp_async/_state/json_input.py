"""Input that came as JSON, for a pydantic model that the run will validate as Python values.

pydantic reads the two differently: in JSON a strict `date` may be text, and a tuple is a list. A
reducer, too, needs a set where JSON has a list. So each field is decoded first, by its own schema.

A validator may change its value, and must run once. Decoding therefore leaves out those that the
run will call: it stops short of one that comes after a type, and passes on untouched what is meant
for one that comes before. A nested model is built whole, since the run takes an instance as it is.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import AliasChoices, AliasPath, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined, SchemaValidator, core_schema, to_json

from .channels import Channels
from .core_schemas import Node, reachable, split, with_parts
from .large_json import failing_fast
from .reducers import Reducer

_RECORDS = ("model", "dataclass")
_CONVERSIONS = ("json-or-python", "lax-or-strict")  # as of a Path: they also take their own result
_TAKE_RAW = ("function-before", "function-wrap", "function-plain", "json", "generator")
_DECODING = ":decoding"
_ABSENT: Any = PydanticUndefined


def by_field_name(fields: Mapping[str, FieldInfo], given: dict[str, Any]) -> dict[str, Any]:
    """`given` with its aliases of every kind resolved. Any other key stays."""
    found, used = {}, set()
    for name, info in fields.items():
        if (alias := info.validation_alias) is None:
            continue
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            path = AliasPath(choice) if isinstance(choice, str) else choice
            used.add(path.path[0])
            if name not in found and (value := path.search_dict_for_path(given)) is not _ABSENT:
                found[name] = value
    used -= {name for name, info in fields.items() if info.validation_alias is None}
    used -= {name for name in fields if name not in found}
    return {key: value for key, value in given.items() if key not in used} | found


class JsonInput:
    """Decodes the fields of a graph's input model."""

    def __init__(self, model: Any, channels: Channels) -> None:
        node, named = split(model.__pydantic_core_schema__)
        config: Any = None
        while node["type"] in ("definition-ref", "function-after", "model"):
            config = node.get("config", config)
            node = named[node["schema_ref"]] if "schema_ref" in node else node["schema"]
        # Otherwise a validator of the whole model comes first, and takes the JSON as it is.
        fields = node["fields"] if node["type"] == "model-fields" else {}
        self._fields = {
            name: _Field(name, field["schema"], named, config, channels.reducers[name])
            for name, field in fields.items()
            if name in channels.names and name not in channels.prepared
        }

    def decode(self, given: dict[str, Any]) -> dict[str, Any]:
        """Takes and gives values by field name. Raises pydantic's error."""
        known = self._fields
        return {n: known[n].decode(value) if n in known else value for n, value in given.items()}


class _Field:
    def __init__(
        self, name: str, node: Node, named: dict[str, Node], config: Any, reducer: Reducer | None
    ) -> None:
        self._name, self._node, self._named, self._config = name, node, named, config
        inside = list(reachable(node, named))
        settings = [config, *inside, *(part.get("config", {}) for part in inside)]
        self._is_strict = any(setting.get("strict") for setting in settings)
        # The user's own reducer may take any type, and is written for the dicts that nodes write.
        self._takes_any = reducer is not None and reducer.kind == "other"
        self._stays_raw = self._takes_any and self._has_records(node) and not self._is_strict

    def decode(self, value: Any) -> Any:
        if self._stays_raw:
            return value
        try:
            return self._validator.validate_json(to_json({self._name: value}))[self._name]
        except ValidationError:
            # The run names the faults of all fields at once, but would fault strict JSON wrongly.
            if self._takes_any or not self._is_strict:
                return value
            raise

    @cached_property
    def _validator(self) -> SchemaValidator:
        decoding: Any = self._decoding(self._node)
        field = core_schema.typed_dict_field(decoding)
        named: list[Any] = list(self._named.values())
        named += [self._decoding(node) | {"ref": node["ref"] + _DECODING} for node in named]
        whole = core_schema.typed_dict_schema({self._name: field}, config=self._config)
        return failing_fast(core_schema.definitions_schema(whole, named), self._config)

    def _decoding(self, node: Node, is_conversion: bool = False) -> Node:
        """`node` without the validators that the run will call."""
        kind = node.get("type")
        node = {key: part for key, part in node.items() if key not in ("ref", "serialization")}
        if kind == "definition-ref":
            return node | {"schema_ref": node["schema_ref"] + _DECODING}
        if kind in _RECORDS:
            again = node.get("config", {}).get("revalidate_instances") == "always"
            return {"type": "any"} if again else node
        if "items_schema" in node or "values_schema" in node or "fields" in node:
            is_conversion = False
        if is_conversion or kind in _CONVERSIONS:
            return with_parts(node, lambda part: self._decoding(part, True))
        if kind in _TAKE_RAW:
            return {"type": "any"}
        if kind == "union" and self._has_validators(node):  # they may decide which
            return self._strict_union(node) if self._is_strict else {"type": "any"}
        if kind in ("function-after", "chain"):
            return self._decoding(node["steps"][0] if kind == "chain" else node["schema"])
        return with_parts(node, self._decoding)

    def _strict_union(self, node: Node) -> Node:
        """The run would refuse the JSON as it is, so decode it if a choice's type alone can."""
        choices = [choice[0] if isinstance(choice, tuple) else choice for choice in node["choices"]]
        # A record is built whole, so none is built while a validator may yet prefer another.
        records = [choice for choice in choices if self._has_records(choice)]
        left = records if any(map(self._has_validators, records)) else []
        decoded = [self._decoding(choice) for choice in choices if choice not in left]
        if not (typed := [choice for choice in decoded if choice["type"] != "any"]):
            return {"type": "any"}
        either = [node | {"choices": typed}, {"type": "any"}]
        return {"type": "union", "mode": "left_to_right", "choices": either}

    def _has_records(self, node: Node) -> bool:
        return any(part.get("type") in _RECORDS for part in reachable(node, self._named))

    def _has_validators(self, node: Node) -> bool:
        parts = reachable(node, self._named, stop_at=_RECORDS)
        return any(isinstance(part.get("function"), dict) for part in parts)
