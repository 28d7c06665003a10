"""The private state object that each attempt gets, and what the attempt did to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._types.control import MISSING
from .._types.errors import ArgumentTypeError, listed
from .._types.runtime import Managed
from .channels import Channels
from .defaults import construct
from .isolation import (
    attributes,
    copy_items,
    copy_nested,
    copy_record,
    looks_same,
    same,
    shallow_copy,
)
from .schema import ROOT, Schema

Values = dict[str, Any]


class Received(set[str]):
    """The `model_fields_set` of a model that we handed out. Its copies inherit the type."""


class View:
    """Shows the fields of one schema, as a dict or as an instance."""

    def __init__(self, schema: Schema, channels: Channels, *, deep: bool = False) -> None:
        self.schema = schema
        self.deep = deep
        self.names = tuple(name for name in schema.fields if name in channels.names)
        self.managed = {name: f.managed for name, f in schema.fields.items() if f.managed}
        # Whether to note what a node is handed, to know it again in what the node returns.
        self.watches_returns = schema.kind == "dataclass" or any(
            channels.fields[name].reducer and name != ROOT for name in self.names
        )
        self._shows_all = len(self.names) == len(channels.names) and not self.managed
        self._is_dict = schema.kind == "dict" and not deep
        self._is_whole_dict = self._is_dict and self._shows_all
        self.plain_names = channels.plain_names
        self.untracked = channels.untracked
        self._is_validated = schema.source is channels.state.source

    def select(self, values: Values) -> Values:
        return {name: values[name] for name in self.names if name in values}

    def copy_for_node(self, values: Values, remaining: int, reader: str) -> tuple[Any, Values]:
        """A private state object, and the original of each field in it."""
        if self._is_whole_dict:
            return copy_items(values), values
        if self._shows_all:
            shown = values
        else:
            shown = self.select(values)
            for name, managed in self.managed.items():
                shown[name] = remaining if managed is Managed.REMAINING_STEPS else remaining == 1
        if self._is_dict:
            return copy_items(shown), shown
        if self.schema.kind == "root":
            return copy_value(shown.get(ROOT), self.deep)
        owned = (
            copy_nested(shown, _spared(shown, self.untracked)) if self.deep else copy_items(shown)
        )
        if self.schema.kind == "dict":
            return owned, shown
        state, is_verbatim = self._instance(owned, reader)
        if is_verbatim:
            return state, shown
        built = attributes(state) or {}
        if self.deep:
            return state, copy_nested(built, _spared(built, self.untracked))
        return state, copy_items(built)

    def is_ready(self, values: Values) -> bool:
        """Whether there is anything to show. An entrypoint has nothing until it returns."""
        return True

    def show(self, values: Values, *, typed: bool = False) -> Any:
        """The fields for a caller: a dict, or with `typed` an instance of the schema."""
        if self.schema.kind == "root":
            return copy_value(values.get(ROOT))[0]
        shown = self.select(values)
        # Until every required field has been written, there is no instance to show.
        fields = self.schema.fields
        if typed and all(name in shown or fields[name].default for name in self.names):
            return self.copy_for_node(values, 0, "The output")[0]
        return copy_items(shown)

    def _instance(self, owned: Values, reader: str) -> tuple[Any, bool]:
        """An instance of the schema, and whether it holds exactly the given values."""
        cls = self.schema.source
        is_complete = len(owned) == len(self.schema.fields)
        if self.schema.kind == "dataclass":
            is_verbatim = is_complete and not hasattr(cls, "__post_init__")
            return self._dataclass(owned, reader), is_verbatim
        if not (self._is_validated and is_complete):
            from .validation import build

            state = build(cls, owned, f"{reader}'s input")
            _set(state, "__pydantic_fields_set__", Received(state.model_fields_set))
            return state, False
        if cls.__pydantic_post_init__:
            return cls.model_construct(Received(owned), **owned), False
        # What `model_construct` does, at a tenth of its cost. The barrier has validated these.
        state = cls.__new__(cls)
        _set(state, "__dict__", owned)
        _set(state, "__pydantic_fields_set__", Received(owned))
        _set(state, "__pydantic_extra__", {} if cls.model_config.get("extra") == "allow" else None)
        _set(state, "__pydantic_private__", None)
        return state, True

    def _dataclass(self, owned: Values, reader: str) -> Any:
        fields, declared = self.schema.fields, self.schema.source.__dataclass_fields__
        absent = [
            n for n in fields if n not in owned and declared[n].init and not fields[n].default
        ]
        if absent:
            raise ArgumentTypeError(
                f"{reader} needs a {self.schema.name}, but {listed(absent)} has no value yet. "
                "Pass it in the input, or give the field a default."
            )
        state = construct(self.schema.source, {n: v for n, v in owned.items() if declared[n].init})
        for name, value in owned.items():
            if not declared[name].init and not _is_computed(state, fields[name].default, name):
                _set(state, name, value)
        return state


def _is_computed(state: Any, default: Callable[[], Any] | None, name: str) -> bool:
    """Whether `__post_init__` gave this `init=False` field its value."""
    if not hasattr(state, "__post_init__") or not hasattr(state, name):
        return False
    return not (default and same(getattr(state, name), default()))


_set = object.__setattr__


def _spared(values: Values, untracked: Collection[str]) -> dict[int, Any]:
    """What `copy_nested` is to take as copied. A live object must stay itself under `strict`."""
    return {id(values[name]): shallow_copy(values[name]) for name in untracked if name in values}


def copy_value(
    value: Any, deep: bool = False, untracked: Collection[str] = ()
) -> tuple[Any, Values]:
    """`View.copy_for_node`, for a `Send` payload or a state that is a single value."""
    if type(value) is dict and not deep:
        return copy_items(value), value
    if isinstance(value, dict):
        owned = shallow_copy(value)
        for key, item in value.items():
            owned[key] = copy_nested(item) if deep and key not in untracked else shallow_copy(item)
        return owned, value
    fields = attributes(value)
    if deep:
        return copy_nested(value, _spared(fields or {}, untracked)), fields or {}
    return (shallow_copy(value), {}) if fields is None else (copy_record(value, fields), fields)


def fields_of(state: Any) -> Values:
    return state if isinstance(state, dict) else attributes(state) or {}


def edited(state: Any, original: Values, deep: bool) -> Sequence[str]:
    """The fields of a node's state object that no longer match their originals."""
    try:
        held = state if type(state) is dict else getattr(state, "__dict__", None)
        if not deep and held == original:
            return ()
    except Exception:  # some field does not compare: find out which
        pass
    return _differing(state, original, deep)


def _differing(state: Any, original: Values, deep: bool) -> list[str]:
    now = fields_of(state)
    matches: Callable[[Any, Any], bool] = same if deep else looks_same
    return [
        name
        for name in {**original, **now}
        if not matches(now.get(name, MISSING), original.get(name, MISSING))
    ]
