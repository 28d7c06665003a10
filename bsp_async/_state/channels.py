"""All the fields of one graph, gathered from every schema that it mentions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, get_args, get_origin

from .._types.control import MISSING
from .._types.errors import InvalidGraphError
from .defaults import alias_paths, pydantic_fields
from .isolation import without
from .lifetimes import EphemeralValue, Lifetime, UntrackedValue, cannot_reduce, one_lifetime
from .reducers import Reducer, as_overwrite
from .schema import ROOT, Field, Schema

if TYPE_CHECKING:
    from .validation import Validator

_ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)


class _Iterators(dict[type, bool]):
    """By type, whether it is one of Python's own lazy series. A file or a cursor is not."""

    def __missing__(self, kind: type) -> bool:
        is_lazy = kind.__module__ in ("builtins", "itertools", "_csv") and hasattr(kind, "__next__")
        is_lazy = is_lazy and kind not in _ENDLESS
        if len(self) < 1000:  # classes made at run time must not pile up here
            self[kind] = is_lazy
        return is_lazy


IS_LAZY = _Iterators()


def is_plain_dict(write: dict[Any, Any]) -> bool:
    """Whether it is to be taken as it stands: it spells no `Overwrite`, and holds no iterator."""
    for item in write.values():
        if IS_LAZY[type(item)]:
            return False
    return as_overwrite(write) is write


class Channels:
    def __init__(self, state: Schema, input: Schema, others: Iterable[Schema]) -> None:
        self.state = state
        self.input = input
        self.schemas = [state, input, *others]
        self.is_root = state.kind == "root"
        self.fields = {n: _for_graph(field) for n, field in gather_fields(self.schemas).items()}
        self.names = frozenset(self.fields)
        self.reducers = {name: field.reducer for name, field in self.fields.items()}
        self.managed = {n for s in self.schemas for n, field in s.fields.items() if field.managed}
        lifetimes = {name: field.lifetime for name, field in self.fields.items() if field.lifetime}
        self.ephemeral = tuple(
            n for n, kind in lifetimes.items() if isinstance(kind, EphemeralValue)
        )
        self.untracked = frozenset(
            name for name, kind in lifetimes.items() if isinstance(kind, UntrackedValue)
        )
        self.unguarded = {name for name, kind in lifetimes.items() if not kind.guard}
        self.prepared: dict[str, Callable[[Any], Any]] = {
            name: field.reducer.prepare
            for name, field in self.fields.items()
            if field.reducer and field.reducer.prepare
        }
        self.plain_names = self.names.difference(self.prepared, [ROOT])
        has_own_model = input.kind == "pydantic" and input.source is not state.source
        self._direct = self.plain_names.intersection(() if has_own_model else input.fields)
        self.aliases: dict[str, str] = {
            alias: name
            for name in (input.fields if pydantic_fields(input.source) else ())
            for alias, *steps in alias_paths(input.source, name, None)
            if not steps and alias not in self.names
        }
        self._derived = {
            name: field.derive
            for schema in (state, input)
            for name, field in schema.fields.items()
            if field.derive and schema.kind != "dict"
        }
        self._starts = {
            name: field.start
            for name, field in self.fields.items()
            if field.start and name not in self._derived
        }
        self._defaults = {
            name: field.default
            for schema in (state, input)
            if schema.kind != "dict"
            for name, field in schema.fields.items()
            if field.default and name in self.fields and not input.fields.get(name, field).derive
        }
        # A model fills in its own defaults as it validates the input, and may derive them from it.
        own = input.fields if input.source is not state.source else {}
        self._left_to_model = {
            name
            for name in (state.fields if state.kind == "pydantic" else ())
            if name not in own
            or input.kind == "dict"
            or not (own[name].default or own[name].derive)
        }
        self.validator: Validator | None = None
        if state.kind == "pydantic":
            from .validation import validator_for

            managed = tuple(name for name, field in state.fields.items() if field.managed)
            may_lack = lifetimes if input.source is state.source else state.fields
            self.validator = validator_for(state.source, managed, tuple(may_lack))

    def takes_as_given(self, values: dict[str, Any]) -> bool:
        """Whether an input's items are its writes, with nothing to interpret or leave out."""
        for value in values.values():
            if IS_LAZY[type(value)] or (type(value) is dict and not is_plain_dict(value)):
                return False
        return bool(values) and self._direct.issuperset(values)

    def concrete(self, name: str, write: Any) -> Any:
        """With a list for an iterator, which the first merge or reader would use up."""
        field, is_dict = self.fields[name], type(write) is dict
        if not any(map(IS_LAZY.__getitem__, map(type, write.values() if is_dict else [write]))):
            return write
        kinds = [get_origin(kind) or kind for kind in (field.type, *get_args(field.type))]
        if any(kind in (Iterator, Generator, Iterable) for kind in kinds):
            return write
        is_checked = self.validator is not None and kinds[0] not in (Any, object)
        if not (field.reducer or is_checked or list in kinds):
            return write
        if is_dict:
            return {key: list(v) if IS_LAZY[type(v)] else v for key, v in write.items()}
        return list(write)

    def with_defaults(self, values: dict[str, Any], *, for_input: bool = False) -> dict[str, Any]:
        """`values`, and a first value for each other field that has one."""
        filled = {name: start() for name, start in self._starts.items() if name not in values}
        left = self._left_to_model if for_input else ()
        for name, default in self._defaults.items():
            if name not in values and name not in filled and name not in left:
                filled[name] = default()
        filled.update(values)
        return filled if for_input else self.with_derived(filled, for_input=False)

    def expire(
        self, values: dict[str, Any], written: Container[str], *, for_input: bool = False
    ) -> dict[str, Any]:
        """`values` once a step is over. An ephemeral field that it did not write starts again."""
        if values.keys().isdisjoint(self.ephemeral):
            return {**values, **self.with_defaults(values, for_input=for_input)}
        expired = {name for name in self.ephemeral if name not in written}
        filled = self.with_defaults(without(values, expired), for_input=for_input)
        return {**without(values, expired - filled.keys()), **filled}  # in the order that they had

    def with_derived(self, values: dict[str, Any], *, for_input: bool = True) -> dict[str, Any]:
        """`values`, and the defaults that depend on them. For an input, once it is merged in."""
        for name, derive in self._derived.items():
            is_due = name not in values and not (for_input and name in self._left_to_model)
            if is_due and (value := derive(values)) is not MISSING:
                values = {**values, name: value}
        return values


def _for_graph(field: Field) -> Field:
    traits = field.reducer.traits if field.reducer else None
    if traits is None or traits.for_graph is None:
        return field
    return field._replace(reducer=Reducer(traits.for_graph()))


def gather_fields(schemas: Iterable[Schema]) -> dict[str, Field]:
    """The stored fields. The first schema to give a field a reducer decides it."""
    fields: dict[str, Field] = {}
    lifetimes: dict[str, Lifetime] = {}
    for schema in schemas:
        for name, field in schema.fields.items():
            if field.managed:
                continue
            if field.lifetime is not None:
                lifetimes[name] = one_lifetime(name, lifetimes.get(name), field.lifetime)
            known = fields.setdefault(name, field)
            if field.reducer is None or known is field:
                continue
            if known.reducer is None:
                fields[name] = field
            elif not _agree(known.reducer.fn, field.reducer.fn):
                raise InvalidGraphError(
                    f"Field {name!r} has one reducer in {schema.name} and another elsewhere. "
                    "Declare the same one in both, or leave it out of one."
                )
    for name, lifetime in lifetimes.items():  # one schema is enough to declare it for all
        if fields[name].reducer is not None:
            raise cannot_reduce(name, lifetime)
        fields[name] = fields[name]._replace(lifetime=lifetime)
    if ROOT in fields and len(fields) > 1:
        raise InvalidGraphError(
            "A state that is a single value, such as `dict`, cannot be mixed with schemas that "
            "have fields. Declare the state as a TypedDict."
        )
    return fields


def _agree(left: Any, right: Any) -> bool:
    # Two lambdas are never equal, even when one was copied from the other.
    return left == right or "<lambda>" in (getattr(fn, "__name__", "") for fn in (left, right))
