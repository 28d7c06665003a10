"""Puts a value in the form in which its type's masks take hold.

A node may write a dict for a model, or text for a secret, and pydantic would write that as it is.
Validating it would not do: a partial dict fails, `SkipValidation` changes nothing, and a validator
or `__post_init__` may change a number. So the value is walked along its core schema:

- A part that no mask can reach, or that has the right form, is returned itself.
- A dict becomes an instance that holds the same values, and a secret's value is wrapped.
- A dict whose instance cannot be written keeps only the keys that no mask touches.
- Anything else raises ValueError, and is not sent.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import chain, repeat
from typing import Any

from pydantic import Secret
from pydantic_core import SchemaSerializer, core_schema

from .._state.core_schemas import Node, reachable, split, validator_of
from .._state.defaults import read_default
from .._state.json_input import by_field_name
from ._json import SECRETS, array_as_list, plain
from ._masks import has_serializer, holds_mask, is_secret, validator_in

_RECORDS = ("model", "dataclass", "typed-dict")
_SEQUENCES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)},
    "generator": list,
    "named-tuple": tuple,
}
_MAPPINGS: dict[str, Any] = {"ordered-dict": OrderedDict, "counter": Counter}
_ANY: Node = {"type": "any"}
_LAX: dict[str, Any] = {"strict": False, "by_name": True}


class Fitter:
    def __init__(self, schema: Any) -> None:
        self._named = split(schema)[1]
        self._known: dict[tuple[Any, int], Any] = {}

    def fit(self, node: Node, value: Any) -> Any:
        if value is None or not self._once(self._masks, node):
            return value
        if self._once(self._is_secret, node):
            return value if isinstance(value, SECRETS) else Secret(value)
        value = self._fit_parts(node, value)
        is_read = has_serializer(node) and node["type"] not in _RECORDS
        return self.converted(node, value) if is_read else value

    def converted(self, node: Node, value: Any) -> Any:
        """For a serializer that expects a date, say, where a node wrote text."""
        makes_class, has_validators = self._once(self._validation, node)
        if not makes_class and (has_validators or self._writes(self._bare_serializer, node, value)):
            return value
        try:
            made = self._validate(node, value)
        except Exception:
            if node["type"] in _SEQUENCES:
                raise
            return value
        return value if makes_class and isinstance(value, type(made)) else made

    def _fit_parts(self, node: Node, value: Any) -> Any:
        if node["type"] in _RECORDS:
            return self._record(node, value)
        if node["type"] in _SEQUENCES:
            return self._sequence(node, value)
        if "values_schema" in node or "keys_schema" in node:
            return self._mapping(node, value)
        if "choices" in node:
            return self._union(node, value)
        inner = self._inner(node)
        return value if inner is None else self.fit(inner, value)

    def _inner(self, node: Node) -> Node | None:
        """The schema that `node` only wraps."""
        if "schema_ref" in node:
            return self._named[node["schema_ref"]]
        if "steps" in node:
            return node["steps"][0]  # type: ignore[no-any-return]
        inner = node.get("schema") or node.get("lax_schema") or node.get("json_schema")
        return inner or node.get("serialization", {}).get("schema")  # type: ignore[no-any-return]

    def _sequence(self, node: Node, value: Any) -> Any:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Collection):
            raise ValueError("It is no list.")
        fields = [field["schema"] for field in node.get("fields", ())]
        parts: Any = node.get("items_schema") or fields or _ANY
        if isinstance(parts, dict):
            parts = repeat(parts)
        elif "variadic_item_index" in node:
            parts = chain(parts, repeat(parts[-1]))
        elif len(parts) < len(value):
            raise ValueError("It has too many items.")
        items = list(map(self.fit, parts, value))
        # pydantic writes a tuple that stands for a list with no regard to its items' type.
        kind = node.get("cls") or _SEQUENCES[node["type"]]
        if isinstance(value, kind) and _are_same(items, value):
            return value
        return kind(*items) if fields else kind(items)

    def _mapping(self, node: Node, value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise ValueError("It is no dict.")
        keys = [self.fit(node.get("keys_schema", _ANY), key) for key in value]
        items = [self.fit(node.get("values_schema", _ANY), item) for item in value.values()]
        kind = _MAPPINGS.get(node["type"], dict)
        if isinstance(value, kind) and _are_same([*keys, *items], [*value, *value.values()]):
            return value
        return kind(dict(zip(keys, items, strict=True)))

    def _record(self, node: Node, value: Any) -> Any:
        cls: Any = node.get("cls")
        if node.get("root_model"):
            held = value.root if isinstance(value, cls) else value
            root = self.fit(node["schema"], held)
            return value if root is held and held is not value else cls.model_construct(root)
        if node["type"] != "typed-dict" and isinstance(value, cls):
            return self._instance(node, value)
        if hasattr(value, "__pydantic_serializer__"):  # of another class, whose masks count too
            value = plain(value, by_alias=False)
        if not isinstance(value, Mapping):
            return self._validate(node, value)  # a validator of the class may take it
        fields, given = self._once(self._fields, node), _by_name(node, value)
        fitted = {k: item for k, item in given.items() if k not in fields and _takes_extras(node)}
        for name in filter(fields.__contains__, given):
            with suppress(ValueError):
                fitted[name] = self.fit(fields[name]["schema"], given[name])
        with suppress(Exception):  # as when a serializer reads a field that is absent
            made = _construct(node, {name: fitted[name] for name in given if name in fitted})
            if (fitted or not value) and self._writes(self._serializer, node, made, exact=False):
                is_same = type(made) is type(value) and len(made) == len(value)
                return value if is_same and _are_same(made.values(), value.values()) else made
        return self._untouched([node], value)

    def _instance(self, node: Node, value: Any) -> Any:
        result = value
        for name, field in self._once(self._fields, node).items():
            held = getattr(value, name, None)
            if (fitted := self.fit(field["schema"], held)) is not held:
                result = copy(value) if result is value else result
                object.__setattr__(result, name, fitted)
        return result

    def _untouched(self, records: list[Node], value: Mapping[Any, Any]) -> dict[Any, Any]:
        known, touched = set(), set()
        for record in records:
            for name, field in self._once(self._fields, record).items():
                known.add(name)
                if has_serializer(record) or self._once(self._masks, field):
                    touched.add(name)
        if not (kept := {key: item for key, item in value.items() if key in known - touched}):
            raise ValueError("No key is safe to send.")
        return kept

    def _union(self, node: Node, value: Any) -> Any:
        choices, records = _choices(node), self._once(self._records, node)
        for record in records:
            if record["type"] != "typed-dict" and isinstance(value, record["cls"]):
                return self._checked(node, self._record(record, value))
        if self._once(self._is_plain, node) and self._writes(self._serializer, node, value):
            return value
        try:
            index = self._once(self._chooser, node).validate_python(value, **_LAX)
            return self._checked(node, self.fit(choices[index], value))
        except ValueError:
            if not isinstance(value, Mapping):
                raise
        return self._untouched(records, value)

    def _checked(self, union: Node, value: Any) -> Any:
        """What fits no choice exactly, pydantic writes with no regard to any."""
        masks_itself = hasattr(value, "__pydantic_serializer__")
        if masks_itself or self._writes(self._bare_serializer, union, value):
            return value
        raise ValueError("It fits no choice.")

    def _writes(
        self, make: Callable[[Node], Any], node: Node, value: Any, *, exact: bool = True
    ) -> bool:
        try:
            self._once(make, node).to_python(
                value, mode="json", fallback=array_as_list, warnings=exact and "error"
            )
        except Exception:
            return False
        return True

    def _validate(self, node: Node, value: Any) -> Any:
        return self._once(self._validator, node).validate_python(value, **_LAX)

    def _once(self, find: Callable[[Node], Any], node: Node) -> Any:
        """Each of the methods below has one answer for a node."""
        if (key := (find.__name__, id(node))) not in self._known:
            self._known[key] = find(node)
        return self._known[key]

    def _masks(self, node: Node) -> bool:
        return holds_mask(node, self._named)

    def _is_secret(self, node: Node) -> bool:
        return is_secret(node) or is_secret(node.get("python_schema", {}))

    def _is_plain(self, node: Node) -> bool:
        parts = reachable(node, self._named)
        return not any(part.get("type") in _RECORDS or is_secret(part) for part in parts)

    def _validation(self, node: Node) -> tuple[bool, bool]:
        """Whether validating makes an instance of a class, and whether it calls any function."""
        parts = list(reachable(node, self._named, stop_at=_RECORDS))
        functions = list(filter(None, map(validator_in, parts)))
        makes_class = any(isinstance(function, type) for function in functions)
        return makes_class or any(p.get("type") == "is-instance" for p in parts), bool(functions)

    def _fields(self, node: Node) -> dict[str, Node]:
        inner = node if node["type"] == "typed-dict" else node["schema"]
        while inner is not None and "fields" not in inner:
            inner = self._inner(inner)
        fields = inner["fields"] if inner else {}
        return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}

    def _records(self, node: Node) -> list[Node]:
        """Those that a value of `node` may itself be."""
        if node["type"] in _RECORDS:
            return [node]
        parts = _choices(node) if "choices" in node else filter(None, [self._inner(node)])
        return [record for part in parts for record in self._records(part)]

    def _chooser(self, node: Node) -> Any:
        """Gives the index of the choice that pydantic would take."""
        indexed = [
            core_schema.no_info_after_validator_function(partial(_first, index), choice)
            for index, choice in enumerate[Any](_choices(node))
        ]
        keyed = isinstance(node["choices"], dict)
        choices = dict(zip(node["choices"], indexed, strict=True)) if keyed else indexed
        return self._validator(node | {"choices": choices})

    def _validator(self, node: Node) -> Any:
        return validator_of(self._whole(node))

    def _serializer(self, node: Node) -> SchemaSerializer:
        return SchemaSerializer(
            self._whole(node), {"ser_json_bytes": "base64"}, _use_prebuilt=False
        )

    def _bare_serializer(self, node: Node) -> SchemaSerializer:
        return self._serializer({k: part for k, part in node.items() if k != "serialization"})

    def _whole(self, node: Node) -> Any:
        own = {key: part for key, part in node.items() if key != "ref"}
        return {"type": "definitions", "schema": own, "definitions": list(self._named.values())}


def _first(first: int, _: Any) -> int:
    return first


def _are_same(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return all(map(operator.is_, these, those))


def _choices(union: Node) -> list[Node]:
    choices = union["choices"]
    if isinstance(choices, dict):
        return list(choices.values())
    return [choice[0] if isinstance(choice, tuple) else choice for choice in choices]


def _takes_extras(record: Node) -> bool:
    return bool(record.get("config", {}).get("extra_fields_behavior") == "allow")


def _by_name(record: Node, value: Mapping[Any, Any]) -> dict[Any, Any]:
    return by_field_name(getattr(record.get("cls"), "__pydantic_fields__", {}), dict(value))


def _construct(record: Node, values: dict[str, Any]) -> Any:
    """An instance with these very values, and defaults for a serializer to read."""
    cls = record.get("cls")
    if record["type"] == "typed-dict":
        return values
    if record["type"] == "model":
        made = record["cls"].model_construct(**values)
        vars(made).update({name: values[name] for name in values.keys() & vars(made)})
        return made
    made = object.__new__(record["cls"])
    for field in dataclasses.fields(made):
        if field.name in values:
            object.__setattr__(made, field.name, values[field.name])
        elif default := read_default(cls, field.name, Any)[0]:
            object.__setattr__(made, field.name, default())
    return made
