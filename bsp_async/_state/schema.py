"""Reads a TypedDict, a dataclass or a pydantic model into fields."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections import abc, deque
from collections.abc import Callable
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NamedTuple, get_args, get_origin

from .._types.errors import ArgumentTypeError, InvalidGraphError, NotSupportedError
from .._types.runtime import Managed
from .defaults import Derive, Factory, lineage, read_default
from .defaults import qualifier_of as qualifier_of
from .isolation import is_model
from .lifetimes import Lifetime, cannot_reduce, read_lifetime
from .reducers import Reducer

ROOT: Final = "__root__"  # the only field of a state that is a single value

_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    abc.Set: set,
    abc.MutableSet: set,
}


class Field(NamedTuple):
    name: str
    type: Any  # without Annotated and NotRequired
    reducer: Reducer | None
    default: Factory | None  # as declared
    start: Factory | None  # of a reducer field: its default, or else its type's empty value
    managed: Managed | None
    derive: Derive | None = None  # in place of `default`, if that depends on other fields
    lifetime: Lifetime | None = None


class Schema(NamedTuple):
    source: Any
    kind: Literal["dict", "dataclass", "pydantic", "root"]
    fields: dict[str, Field]
    arguments: tuple[Any, ...] = ()  # of a generic class

    @property
    def name(self) -> str:
        return str(getattr(self.source, "__name__", self.source))


def reducer_advice(field: Field) -> str:
    """What to tell the author of two writes to a field that has no reducer."""
    if field.lifetime is not None:
        return f"To keep the last write, declare it {type(field.lifetime).__name__}(guard=False)."
    kind = field.type
    shown = kind.__name__ if type(kind) is type else str(kind).replace("typing.", "")
    reducer = "operator.or_" if shown.lower().startswith(("dict", "set")) else "operator.add"
    fix = f"Annotated[{shown}, {reducer}]"
    fix = f"StateGraph({fix})" if field.name == ROOT else f"{field.name}: {fix}"
    return f"Say how to merge them: {fix}"


def has_fields(source: Any) -> bool:
    source = get_origin(source) or source
    if not isinstance(source, type):
        return False
    if issubclass(source, dict):
        return hasattr(source, "__total__") or bool(getattr(source, "__annotations__", None))
    return dataclasses.is_dataclass(source) or is_model(source)


def read_schema(source: Any) -> Schema:
    try:
        hash(source)
    except TypeError:
        return _read(source)
    return _read_cached(source)


def _read(source: Any) -> Schema:
    if not has_fields(source):
        return _read_root(source)
    cls = get_origin(source) or source
    kind: Literal["dict", "dataclass", "pydantic"] = "dict"
    if is_model(cls):
        kind, hints = "pydantic", _model_hints(cls)
    else:
        hints = _hints(cls)
        if dataclasses.is_dataclass(cls):
            kind, hints = "dataclass", {f.name: hints[f.name] for f in dataclasses.fields(cls)}
    fields = {n: _field(n, hint, *read_default(cls, n, hint)) for n, hint in hints.items()}
    return Schema(cls, kind, fields, get_args(source))


_read_cached = lru_cache(maxsize=512)(_read)


def _read_root(source: Any) -> Schema:
    is_type = isinstance(source, type) or get_origin(source) is not None or source is Any
    if not is_type or (isinstance(source, type) and inspect.get_annotations(source)):
        raise ArgumentTypeError(
            "A state schema must be a TypedDict, a dataclass or a pydantic model (the class "
            f"itself), not {source if is_type else f'a {type(source).__name__} instance'}."
        )
    return Schema(source, "root", {ROOT: _field(ROOT, source, None)})


def hints_of(cls: type) -> dict[str, Any]:
    own = {base.__name__: base for base in reversed(lineage(cls))}  # each may name itself
    return typing.get_type_hints(cls, localns=own, include_extras=True)


def _hints(cls: type) -> dict[str, Any]:
    try:
        return hints_of(cls)
    except NameError as error:
        raise InvalidGraphError(
            f"The annotations of {cls.__name__} cannot be read: {error}. Define or import that "
            "name at the top level of the module, outside any function or TYPE_CHECKING block."
        ) from None


def _model_hints(cls: Any) -> dict[str, Any]:
    if not cls.__pydantic_complete__:
        cls.model_rebuild()
    return {
        name: Annotated[(info.annotation, *info.metadata)] if info.metadata else info.annotation
        for name, info in cls.model_fields.items()
    }


def _field(name: str, hint: Any, default: Factory | None, derive: Derive | None = None) -> Field:
    bare, notes = _unwrap(hint)
    managed = next((note for note in notes if isinstance(note, Managed)), None)
    fn, lifetime = _find_reducer(name, notes), read_lifetime(name, notes)
    if lifetime is not None and name == ROOT:
        raise InvalidGraphError(
            f"{lifetime} is for one field, not for a whole state. Declare the state as a TypedDict."
        )
    if fn is None:
        return Field(name, bare, None, default, None, managed, derive, lifetime)
    if lifetime is not None:
        raise cannot_reduce(name, lifetime)
    # An empty value would win every `min`, and every `max` of negative numbers.
    start = default or (None if fn in (min, max) else _empty(bare))
    return Field(name, bare, Reducer(fn), default, start, managed, derive)


def _unwrap(hint: Any) -> tuple[Any, list[Any]]:
    """A field's type, and the items of every Annotated around it."""
    origin = get_origin(hint)
    if origin is Annotated:
        bare, notes = _unwrap(hint.__origin__)
        return bare, [*notes, *hint.__metadata__]
    if qualifier_of(hint):
        return _unwrap(get_args(hint)[0])
    if type(hint).__name__ == "TypeAliasType":
        bare, notes = _unwrap(hint.__value__)
        return (bare, notes) if notes else (hint, [])
    if origin in (typing.Union, UnionType):
        members = [member for member in get_args(hint) if member is not NoneType]
        if len(members) == 1 and get_origin(members[0]) is Annotated:
            return hint, _unwrap(members[0])[1]
    return hint, []


def _find_reducer(name: str, notes: list[Any]) -> Callable[[Any, Any], Any] | None:
    for note in notes:
        if str(getattr(note, "__module__", "")).startswith("langgraph."):
            if inspect.isfunction(note):
                continue
            kind = (note if isinstance(note, type) else type(note)).__name__
            if kind in ("EphemeralValue", "UntrackedValue"):
                raise NotSupportedError(
                    f"Field {name!r} uses LangGraph's {kind}. Import {kind} from bsp_async."
                )
            raise NotSupportedError(
                f"Field {name!r} uses one of LangGraph's channel or managed classes, which "
                "bsp_async does not offer. Use a reducer, as in Annotated[list, operator.add], "
                "and import RemainingSteps and IsLastStep from bsp_async."
            )
    candidates = [note for note in notes if callable(note) and not isinstance(note, type)]
    for fn in reversed(candidates):
        if _takes_two(fn) and not inspect.iscoroutinefunction(fn):
            return fn  # type: ignore[no-any-return]
    if candidates:
        raise InvalidGraphError(
            f"The reducer of field {name!r} must be a plain function of two arguments, as in "
            "`def merge(current, new)`."
        )
    return None


def _takes_two(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn).bind(None, None)
    except ValueError:  # a builtin such as `max` has no signature
        return True
    except TypeError:
        return False
    return True


def _empty(bare: Any) -> Factory | None:
    kind = get_origin(bare) or bare
    kind = _CONCRETE.get(kind, kind)
    if not isinstance(kind, type) or kind in (object, UnionType):
        return None
    if kind not in (list, dict, set, tuple, int, float, str, bool, deque):
        try:
            kind()
        except Exception:  # it has no empty value, so the first write is stored as it is
            return None
    return kind
