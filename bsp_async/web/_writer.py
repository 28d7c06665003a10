"""Writes state values as one schema's own serialization would, whatever that masks or leaves out.

pydantic writes a whole, valid instance. What leaves a server is often neither:

- A patch has only some fields, and a class's serializer may look at the others. So it is written
  as a part of the run's current state.
- A node may write a dict for a model, or text for a secret, and pydantic would write that as it
  is. So a value whose type masks anything is first fitted to it, or else is not sent.
- A value may be of a subclass that masks more than the declared class. Then both have their say.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, get_origin

from pydantic import BaseModel, ConfigDict, PlainSerializer, TypeAdapter, WrapSerializer
from pydantic.fields import FieldInfo
from pydantic_core import SchemaSerializer

from .._state.core_schemas import Node, reachable, split, with_parts
from .._state.lifetimes import UntrackedValue
from .._state.schema import Schema
from .._state.typed_dicts import Rebuilder, config_of, holds, is_plain_record, own_methods
from ._bytes import for_writing
from ._fitting import Fitter
from ._json import SECRETS, array_as_list, least_revealing
from ._masks import class_may_mask, holds_mask, may_mask
from ._problems import log
from ._types import (
    JSON,
    UNUSABLE,
    MaskRebuilder,
    declared,
    field_infos,
    record,
    regex_config,
    with_arguments,
)

Values = dict[str, Any]

_OPEN = JSON | ConfigDict(arbitrary_types_allowed=True)
_HOW: dict[str, Any] = {"mode": "json", "fallback": array_as_list}


class Writer:
    """For some of a schema's fields."""

    def __init__(self, schema: Schema, names: Iterable[str]) -> None:
        self.config = _serialization_config(schema)
        rebuilder, hints = MaskRebuilder(), declared(schema)
        in_model = schema.kind == "pydantic"
        self._fields = {n: _Field(n, hints[n], rebuilder, self.config, in_model) for n in names}
        self.left_out = {name for name, field in self._fields.items() if field.is_excluded}
        # A model knows how to write even a field whose hint means nothing outside it.
        is_known = not in_model or all(f.is_known for f in self._fields.values())
        needs_class = _has_serializers(schema) or not is_known
        self._class = _Class(schema, rebuilder) if needs_class else None
        written = {name: field.hint for name, field in self._fields.items()}
        self._record = _serializer(record("Values", written, self.config), self.config)
        self._nested = {cls for field in self._fields.values() for cls in field.classes}
        self.reads_state = self._class is not None
        self.masked = {name for name, field in self._fields.items() if field.masks}
        self.masked |= self._class.masked if self._class else set()
        self.masks = self.reads_state or bool(self.masked)

    @property
    def names(self) -> Collection[str]:
        return self._fields

    def write(self, values: Values, state: Mapping[str, Any], *, is_whole: bool = False) -> Values:
        """`values` as JSON data. With `is_whole`, also the keys that a model's serializer adds."""
        if not values:
            return {}
        try:
            return self._write_fitted(values, state, is_whole)
        except UnicodeEncodeError:
            return self._write_fitted(_with_valid_keys(values), state, is_whole)

    def _write_fitted(self, values: Values, state: Mapping[str, Any], is_whole: bool) -> Values:
        fitted = self._fitted(values) if self.masks else values
        shown = self._write(fitted, state, is_whole)
        if fitted is not values and (made := [n for n in fitted if fitted[n] is not values[n]]):
            # The defaults of an instance made here, such as a new id, are not the state's.
            given = self._write(fitted, state, is_whole, exclude_unset=True)
            for name in given.keys() & made:
                written, kept = shown.get(name), given[name]
                if type(fitted[name]) is _OneItem and type(written) is type(kept) is list:
                    written, kept = next(iter(written), None), next(iter(kept), None)
                shown[name] = _without_defaults(written, kept, values[name])
        return shown

    def _fitted(self, values: Values) -> Values:
        fitted = {}
        for name, value in values.items():
            field = self._fields[name]
            try:
                fitted[name] = field.fit(value, is_read=self.reads_state)
            except Exception:
                if field.masks:
                    log.warning("A value of %r is not sent: its type cannot mask it.", name)
                else:
                    fitted[name] = value
        return fitted

    def _write(
        self, values: Values, state: Mapping[str, Any], is_whole: bool, **how: Any
    ) -> Values:
        def dump(**more: Any) -> Values:
            options: Any = _HOW | how | more | {"warnings": False}
            if self._class is not None:
                return self._class.dump(values, state, is_whole, options)
            return self._record.to_python(values, by_alias=True, **options)  # type: ignore[no-any-return]

        # By the declared types, so that a subclass's extra attributes stay behind.
        shown = dump()
        if self._nested and any(map(class_may_mask, _subclasses(self._nested))):
            own = dump(polymorphic_serialization=True, fallback=_array_or_null)
            shown = least_revealing(shown, own, values)
        return shown


class _OneItem(list[Any]):
    """A write of one item to a list, in a list so that the field's type can write it."""


class _Field:
    def __init__(
        self, name: str, hint: Any, rebuilder: Rebuilder, config: ConfigDict, in_model: bool
    ) -> None:
        self._name = name
        self.is_known = True
        try:
            self.hint = rebuilder.rebuild(type(None) if hint is None else hint)
            self._adapter = _adapter(record("Field", {name: self.hint}, config), config)
        except UNUSABLE:
            self.hint, self.is_known = Any, False
            self._adapter = _adapter(record("Field", {name: Any}), config)
        nodes = list(reachable(*split(self._adapter.core_schema)))
        own = next(node for node in nodes if node.get("type") == "typed-dict-field")
        self.is_excluded = bool(own.get("serialization_exclude"))
        # With a hint that pydantic cannot read, nothing would apply the masks in it.
        self._is_withheld = not self.is_known and not in_model and holds(hint, _could_mask, set())
        self.masks = self._is_withheld or any(map(may_mask, nodes))
        self._node, self._fitter = own["schema"], Fitter(self._adapter.core_schema)
        records = (node for node in nodes if node.get("type") in ("model", "dataclass"))
        self.classes = {node["cls"] for node in records if not _is_any_message(node)}

    def fit(self, value: Any, *, is_read: bool) -> Any:
        """`value` in a form that the field masks, and with `is_read` a serializer of its class."""
        if self._is_withheld:
            raise ValueError("The field's type cannot be read.")
        if not (self.masks or is_read):
            return value
        try:
            return self._fit(value, is_read)
        except ValueError:  # for a reducer that adds one item
            return _OneItem(self._fit([value], is_read))

    def _fit(self, value: Any, is_read: bool) -> Any:
        value = self._fitter.fit(self._node, value)
        if is_read and value is not None:
            value = self._fitter.converted(self._node, value)
        if self.masks:  # a serializer that fails is to cost this field, not the whole response
            self._adapter.serializer.to_python({self._name: value}, warnings=False, **_HOW)
        return value


class _Class:
    """A schema that has serializers as methods, which need an instance to be called on."""

    def __init__(self, schema: Schema, rebuilder: Rebuilder) -> None:
        self._schema, cls = schema, schema.source
        self._serializer = _serializer(rebuilder.rebuild(with_arguments(schema)), _OPEN)
        self._has_own_dump = _overrides_dump(cls)
        self._sees_all = self._has_own_dump or any(
            not hasattr(info, "fields") for info in _serializers(schema)
        )
        named = {name for info in _serializers(schema) for name in getattr(info, "fields", ())}
        self.masked = set(schema.fields) if self._sees_all or "*" in named else named
        by_alias = self._sees_all and config_of(cls).get("serialize_by_alias", False)
        # As the model writes itself, since its serializer knows the keys by those names.
        self._by_alias = by_alias or schema.kind == "dict"
        self._renamed = {
            info.serialization_alias: name
            for name, info in field_infos(schema).items()
            if by_alias and info.serialization_alias
        }
        self._untracked = {
            name for name, f in schema.fields.items() if isinstance(f.lifetime, UntrackedValue)
        }
        self._not_added = {*schema.fields, *getattr(cls, "model_computed_fields", ())}

    def dump(self, values: Values, state: Mapping[str, Any], is_whole: bool, how: Any) -> Values:
        fields = self._schema.fields
        held = {name: state[name] for name in fields if name in state} | values
        how = how | {"by_alias": self._by_alias}
        if not self._sees_all:
            how["include"] = set(values)
        elif self._untracked:
            how["exclude"] = self._untracked
        try:
            dumped = self._dump(self._instance(held), how)
        except Exception:
            if all(name in held or field.default for name, field in fields.items()):
                raise
            return {}  # it may need a field that has no value yet
        shown: dict[Any, Any] = {}
        for key, item in dumped.items() if isinstance(dumped, dict) else ():
            key = self._renamed.get(key, key)
            if key in values or (is_whole and self._sees_all and key not in self._not_added):
                shown[key] = item
        return shown

    def _dump(self, instance: Any, how: Any) -> Any:
        if self._has_own_dump:
            return instance.model_dump(**how)
        return self._serializer.to_python(instance, **how)

    def _instance(self, held: Values) -> Any:
        cls, kind = self._schema.source, self._schema.kind
        if kind == "dict":
            return held
        if kind == "pydantic":
            return cls.model_construct(**held)
        instance = object.__new__(cls)
        for name, field in self._schema.fields.items():
            value = held[name] if name in held else field.default() if field.default else None
            object.__setattr__(instance, name, value)
        return instance


def _adapter(hint: Any, config: ConfigDict) -> TypeAdapter[Any]:
    # A bare class takes no config, and a serializer reads only the outermost one.
    adapter: TypeAdapter[Any] = TypeAdapter(hint | None, config=config | _OPEN)
    split(adapter.core_schema)  # raises if a name in a hint is not defined
    return adapter


def _serializer(hint: Any, config: ConfigDict) -> SchemaSerializer:
    adapter = _adapter(hint, config)
    schema: Any = adapter.core_schema
    typed = _with_whole_messages(_with_declared_masks(schema, split(schema)[1]))
    changed: Any = for_writing(typed, config.get("ser_json_bytes") == "utf8")
    if changed == schema:
        return adapter.serializer
    outer: Any = {key: item for key, item in (config | JSON).items() if key.startswith("ser_json_")}
    return SchemaSerializer(changed, outer, _use_prebuilt=False)


def _is_any_message(node: Node) -> bool:
    """LangChain's base class stands for all its kinds of message, with their tool calls."""
    return repr(node.get("cls")) == "<class 'langchain_core.messages.base.BaseMessage'>"


def _with_whole_messages(node: Node) -> Node:
    if _is_any_message(node):
        return {"serialization": {"type": "any"}, **node}
    return with_parts(node, _with_whole_messages)


def _with_declared_masks(node: Node, named: dict[str, Node]) -> Node:
    """Under `SerializeAsAny` a model masks itself, but a TypedDict or a plain dataclass cannot."""
    if node.get("type") == "generator" and holds_mask(node, named):
        node = node | {"type": "list"}  # as the value is, once it is fitted
    if node.get("serialization") == {"type": "any"} and holds_mask(node, named):
        parts = reachable(node, named, stop_at=("model",))
        if any(is_plain_record(part.get("cls")) and holds_mask(part, named) for part in parts):
            node = {key: part for key, part in node.items() if key != "serialization"}
    return with_parts(node, lambda part: _with_declared_masks(part, named))


def _without_defaults(written: Any, kept: Any, source: Any) -> Any:
    """`written`, with only the keys of `kept` wherever `source` is a dict and not an instance."""
    if isinstance(source, Mapping) and type(written) is type(kept) is dict:
        return {
            key: _without_defaults(written[key], item, source[key]) if key in source else item
            for key, item in kept.items()
            if key in written
        }
    is_list = isinstance(source, Sequence) and type(written) is type(kept) is list
    if is_list and len(written) == len(kept) == len(source):
        return list(map(_without_defaults, written, kept, source))
    return written


def _array_or_null(value: Any) -> Any:
    """A subclass's extra attributes are not sent, so they need no JSON form."""
    return value.tolist() if hasattr(value, "tolist") else None


def _with_valid_keys(value: Any) -> Any:
    """pydantic stops at a lone surrogate in a key."""
    if type(value) in (list, tuple):
        return type(value)(map(_with_valid_keys, value))
    if type(value) is not dict:
        return value
    return {
        key.encode(errors="replace").decode() if type(key) is str else key: _with_valid_keys(item)
        for key, item in value.items()
    }


def _serialization_config(schema: Schema) -> ConfigDict:
    """A model's bytes are read as its config says, so they are written that way too."""
    own: Any = {} if schema.kind == "root" else config_of(schema.source)
    config: Any = _OPEN | ({"ser_json_bytes": "utf8"} if schema.kind == "pydantic" else {})
    keys = ["json_encoders", *(key for key in own if key.startswith("ser_json_"))]
    config |= {key: own[key] for key in keys if key in own}
    return config | regex_config(schema)  # type: ignore[no-any-return]


def _serializers(schema: Schema) -> list[Any]:
    """What the class's serializer decorators were given. Only a field serializer has `fields`."""
    if schema.kind == "root":
        return []
    if (made := getattr(schema.source, "__pydantic_decorators__", None)) is not None:
        return [item.info for item in (made.field_serializers | made.model_serializers).values()]
    infos = (method.decorator_info for method in own_methods(schema.source).values())
    return [info for info in infos if type(info).__name__.endswith("SerializerDecoratorInfo")]


def _has_serializers(schema: Schema) -> bool:
    return bool(_serializers(schema)) or _overrides_dump(schema.source)


def _overrides_dump(cls: Any) -> bool:
    return getattr(cls, "model_dump", BaseModel.model_dump) is not BaseModel.model_dump


def _could_mask(hint: Any) -> bool:
    """From the hint alone, without what is inside it."""
    cls, notes = get_origin(hint) or hint, list(getattr(hint, "__metadata__", ()))
    if is_plain_record(cls):
        fields = getattr(cls, "__dataclass_fields__", {}).values()
        notes += [field.default for field in fields]
        if own_methods(cls) or any(f.metadata.keys() & {"exclude", "exclude_if"} for f in fields):
            return True
    return cls in SECRETS or any(
        isinstance(note, PlainSerializer | WrapSerializer)
        or (isinstance(note, FieldInfo) and bool(note.exclude or note.exclude_if))
        for note in notes
    )


def _subclasses(classes: Iterable[type]) -> Iterator[type]:
    for cls in classes:
        direct: list[type] = cls.__subclasses__()
        yield from direct
        yield from _subclasses(direct)
