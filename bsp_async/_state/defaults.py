"""A field's default and aliases, wherever its kind of schema declares them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import Annotated, Any, get_args, get_origin

from .._types.control import MISSING

Factory = Callable[[], Any]
Derive = Callable[[dict[str, Any]], Any]  # from the other fields. MISSING if one is absent.


def read_default(cls: Any, name: str, hint: Any) -> tuple[Factory | None, Derive | None]:
    """A default that stands alone, or one that depends on other fields, or neither."""
    if (info := field_info(cls, name, hint)) is not None and not info.is_required():
        config = getattr(cls, "model_config", getattr(cls, "__pydantic_config__", {}))
        if info.default_factory_takes_validated_data:
            return None, partial(_derive, cls, name, info)
        if info.validate_default or config.get("validate_default"):
            adapter = cache(partial(_list_adapter, info.annotation))
            return partial(_coerced_default, info, adapter), None
        return partial(info.get_default, call_default_factory=True), None
    if pydantic_fields(cls) is not None or _is_field_info(assigned := _assigned(cls, name)):
        return None, None
    if not dataclasses.is_dataclass(cls):
        return None if assigned is MISSING else partial(deepcopy, assigned), None
    if (factory := cls.__dataclass_fields__[name].default_factory) is not dataclasses.MISSING:
        return factory, None
    return None if assigned is MISSING else lambda: assigned, None


def pydantic_fields(cls: Any) -> dict[str, Any] | None:
    """None unless pydantic validates this very class, and not just a base of it."""
    return vars(cls).get("__pydantic_fields__") if isinstance(cls, type) else None


def field_info(cls: Any, name: str, hint: Any) -> Any:
    """What pydantic's `Field(...)` says of a field, in its annotation or as its value. Or None."""
    if (declared := pydantic_fields(cls)) is not None:
        return declared.get(name)
    assigned = _assigned(cls, name)
    notes: list[Any] = []
    while get_origin(hint) is Annotated or qualifier_of(hint):
        notes += filter(_is_field_info, getattr(hint, "__metadata__", ()))
        hint = get_args(hint)[0]
    if not (notes or _is_field_info(assigned)):
        return None
    from pydantic.fields import FieldInfo

    noted: Any = Annotated[(Any, None, *notes)]
    if assigned is MISSING:
        return FieldInfo.from_annotation(noted)
    return FieldInfo.from_annotated_attribute(noted, assigned)


def alias_paths(cls: Any, name: str, hint: Any) -> list[list[Any]]:
    """Where else pydantic looks for the field's value: a key, then any steps into its value."""
    info = field_info(cls, name, hint)
    alias = None if info is None else info.validation_alias
    generate = getattr(cls, "__pydantic_config__", {}).get("alias_generator")
    if alias is None and generate:  # pydantic applies it to the fields of its own classes only
        both = (generate(name), None) if callable(generate) else generate.generate_aliases(name)
        alias = both[1] or both[0]
    if alias is None:
        return []
    choices = getattr(alias, "choices", [alias])
    return [[choice] if isinstance(choice, str) else choice.path for choice in choices]


def construct(cls: Any, values: dict[str, Any]) -> Any:
    """A dataclass from values by field name. The `__init__` of pydantic's would want aliases."""
    if pydantic_fields(cls) is not None:
        from pydantic_core import ArgsKwargs

        return cls.__pydantic_validator__.validate_python(
            ArgsKwargs((), values), self_instance=object.__new__(cls), by_name=True
        )
    return cls(**values)


def qualifier_of(hint: Any) -> str | None:
    name = getattr(get_origin(hint), "_name", None)
    return name if name in ("Required", "NotRequired", "ReadOnly") else None


def _is_field_info(value: Any) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def _assigned(cls: Any, name: str) -> Any:
    """What follows the `=` in the class or in a base."""
    if dataclasses.is_dataclass(cls):
        default = cls.__dataclass_fields__[name].default
        return MISSING if default is dataclasses.MISSING else default
    for base in lineage(cls):
        if name in vars(base) and base.__module__ != "builtins":
            return vars(base)[name]
    return MISSING


def lineage(cls: Any) -> list[type]:
    """The class and its bases, nearest first. A TypedDict's are not in its `__mro__`."""
    cls = get_origin(cls) or cls
    if not isinstance(cls, type):
        return []
    if not hasattr(cls, "__total__"):
        return list(cls.__mro__)
    bases = getattr(cls, "__orig_bases__", ())
    return [cls, *(ancestor for base in bases for ancestor in lineage(base))]


def _derive(cls: Any, name: str, info: Any, values: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(cls) and (fields := pydantic_fields(cls)):
        # Its state holds values as they were written, and the factory is to see them validated.
        try:
            return getattr(construct(cls, {n: values[n] for n in fields if n in values}), name)
        except ValueError:  # whoever is handed the state hears of it
            return MISSING
    try:
        return info.get_default(call_default_factory=True, validated_data=dict(values))
    except KeyError:
        return MISSING


def _coerced_default(info: Any, adapter: Callable[[], Any]) -> Any:
    default = info.get_default(call_default_factory=True)
    try:
        return adapter().validate_python([default])[0]
    except Exception:  # it is for a validator to convert, or pydantic cannot check the type alone
        return default


def _list_adapter(hint: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(list[hint], config={"arbitrary_types_allowed": True})
