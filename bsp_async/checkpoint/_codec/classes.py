"""Instances of classes: which ones a codec knows, and under which names.

- Saved bytes hold a class's name, which is only ever looked up, never imported.
- An instance with fields carries its class's stamp. While that still matches, none of the class's
  code runs. Otherwise the fields go through `refit`.
- A library may put a model that no schema names into its own object, as a chat model does with
  structured output. Such a *guest* is rebuilt only if its class is already in this process and is
  unchanged, which needs none of its code. Otherwise it is read as plain data. Its qualified name
  alone never makes it another module's class.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from ..._types.errors import SerializationError
from .._converter import Converter
from .derived import derive_again
from .discover import classes_in
from .instances import BUILDERS, SPLITTERS, changed, model_builder, tag_of
from .libraries import is_library_name, library_class
from .refit import refit, renames
from .shapes import mark_of, marks_in, shape_of
from .standard import Parts, Tag, Unsupported

_SCRIPTS = ("__main__", "__mp_main__")
GUEST = "?"  # before its name
_PARTS_BEFORE_STAMP = {Tag.NAMED_TUPLE: 2, Tag.DATACLASS: 2, Tag.MODEL: 5}
_guests: WeakValueDictionary[str, type] = WeakValueDictionary()  # those that this process saved


class Fields(dict[str, Any]):
    """Stands in for an instance of an unknown class, also as a key or in a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class Classes:
    def __init__(self, types: Iterable[Any], opaque: bool) -> None:
        types = list(types)
        self.converters = {item.cls: item for item in types if isinstance(item, Converter)}
        self.hosts: set[type] = set()  # the libraries' classes, which may hold guests
        self.last_refit = object()  # replaced whenever an instance is loaded under another stamp
        self.last_unsettled = object()  # and whenever the same bytes may give another value later
        self.quick: dict[str, Callable[..., Any]] = {}  # builders of libraries' models, by name
        self._opaque = opaque
        self._by_name: dict[str, type] = {}
        self._known: dict[type, tuple[Tag, str]] = {}
        for cls in classes_in(types):
            self._add(cls)

    def _add(self, cls: type) -> None:
        tag, name = tag_of(cls), name_of(cls)
        if tag is not None and self._by_name.setdefault(name, cls) is cls:
            if is_library_name(name):
                self.hosts.add(cls)
                if tag is Tag.MODEL:
                    self.quick[name] = model_builder(cls)
            self._known[cls] = tag, name

    def is_record(self, cls: type) -> bool:
        """Whether its instances are rebuilt from their attributes, and hold nothing else."""
        tag = self._known[cls][0] if cls in self._known else None
        return tag in _PARTS_BEFORE_STAMP and cls not in self.converters

    def marks(self) -> set[int]:
        """One for each class that was given, which differs once that has changed."""
        return {
            mark_of(f"{cls.__name__} {_summary(cls, tag)}")
            for cls, (tag, _) in list(self._known.items())
            if tag is not Tag.SUBCLASS and cls not in self.hosts
        }

    def convert(self, value: Any) -> Parts:
        cls = type(value)
        try:
            return Tag.CONVERTED, (name_of(cls), self.converters[cls].save(value))
        except Exception as error:
            problem = f"the Converter of {cls.__qualname__} raised {type(error).__name__}."
            raise Unsupported(problem) from error

    def take_apart(self, value: Any, in_host: bool, stamps: bool) -> Parts:
        cls = type(value)
        if cls not in self._known and library_class(name_of(cls)) is cls:
            self._add(cls)
        if cls in self._known:
            tag, name = self._known[cls]
        elif in_host and (kind := tag_of(cls)) in (Tag.ENUM, *_PARTS_BEFORE_STAMP):
            _guests[name_of(cls)] = cls
            tag, name = kind, GUEST + name_of(cls)
        else:
            raise Unsupported(self._why_not(cls))
        parts = (name, *SPLITTERS[tag](value))
        if not stamps or tag is Tag.SUBCLASS or cls in self.hosts:
            return tag, parts
        return tag, (*parts, value.name if tag is Tag.ENUM else shape_of(cls).stamp)

    def _why_not(self, cls: type) -> str:
        holds = f"it holds a value of type {cls.__qualname__}"
        if tag_of(cls) is None:
            return (
                f"{holds}, which cannot be saved exactly. Use plain data, a dataclass or a "
                "pydantic model, or tell the saver how: "
                f"types=[Converter({cls.__name__}, save=..., load=...)]. "
                "Pass clients and other live objects through context=."
            )
        if name_of(cls) in self._by_name:
            return (
                f"{holds}, but the graph knows another class of that name. If it was defined "
                "again, build the graph and the saver again; otherwise rename one of the two."
            )
        return (
            f"{holds}, which no schema of the graph names. Name it in the field's annotation, "
            f"or list it on the saver: types=[{cls.__name__}]."
        )

    def build(self, tag: Tag, name: str, *parts: Any) -> Any:
        if tag is Tag.CONVERTED:
            return self._convert_back(name, *parts)
        is_guest, name = name.startswith(GUEST), name.removeprefix(GUEST)
        cls = self._by_name.get(name) or (None if is_guest else self._find(name))
        if cls is None and self._opaque:
            return as_data(tag, parts, Fields)
        if cls is None and is_guest:
            self.last_unsettled = object()  # it depends on what is imported
            guest = imported(name) or _guests.get(name) or _moved(name, list(self._known))
            return _build_guest(tag, guest, parts)
        if cls is None:
            raise self._unknown(name)
        if self._known[cls][0] is not tag:
            raise changed(cls, f"was saved as another kind of class ({tag.name.lower()})")
        count = _PARTS_BEFORE_STAMP.get(tag)
        if count is None or cls in self.hosts:
            return BUILDERS[tag](cls, *parts)
        stamp = parts[count] if len(parts) > count else None
        if stamp == shape_of(cls).stamp:
            return BUILDERS[tag](cls, *parts[:count])
        self.last_refit = object()
        instance = BUILDERS[tag](cls, *_refitted(tag, cls, list(parts[:count]), stamp))
        if tag is not Tag.NAMED_TUPLE:
            derive_again(tag, instance, parts[0])
        return instance

    def _unknown(self, name: str) -> SerializationError:
        holds, qualname = f"This thread holds a value of class {name!r}", name.partition(":")[2]
        if alike := [name_of(cls) for cls in list(self._known) if cls.__qualname__ == qualname]:
            return SerializationError(
                f"{holds}, which may now be any of {', '.join(alike)}. List a class with the "
                "saved module and name on the saver, with types=[...]."
            )
        return SerializationError(
            f"{holds}, which no schema of this graph names. Keep the class, and list it on the "
            "saver with types=[...]. If its field has another type now, the value is then coerced, "
            "or converted by the field's BeforeValidator."
        )

    def _find(self, name: str) -> type | None:
        if name in self._by_name:
            return self._by_name[name]
        if not is_library_name(name):
            known = list(self._known)
            return _moved(name, known) or _with_other_arguments(name, known)
        if self._opaque or (cls := library_class(name)) is None:
            return None
        self._add(cls)
        return cls

    def _convert_back(self, name: str, data: Any) -> Any:
        named = (cls for cls in self.converters if name_of(cls) == name)
        if (cls := next(named, None) or _moved(name, self.converters)) is None:
            if self._opaque:
                return data
            raise SerializationError(
                f"This thread holds a value of class {name!r}, which a Converter saved. List that "
                "Converter on this saver too, in types=[...]."
            )
        self.last_unsettled = object()  # its `load` may look the value up
        try:
            return self.converters[cls].load(data)
        except Exception as error:
            raise SerializationError(
                f"The Converter of {cls.__qualname__} raised {type(error).__name__}. Its `load` "
                "must accept whatever its `save` has returned, in earlier versions too."
            ) from error


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _summary(cls: Any, tag: Tag) -> str:
    return " ".join(cls.__members__) if tag is Tag.ENUM else shape_of(cls).stamp.hex()


def _moved(name: str, classes: Iterable[type]) -> type | None:
    """A class that has changed module: above all a script's, once the script is imported."""
    qualname = name.partition(":")[2]
    matches = [cls for cls in classes if cls.__qualname__ == qualname]
    matches = [cls for cls in matches if not is_library_name(name_of(cls))]
    if len(matches) > 1:
        matches = [cls for cls in matches if cls.__module__ in _SCRIPTS]
    return matches[0] if len(matches) == 1 else None


def _with_other_arguments(name: str, classes: list[type]) -> type | None:
    """A generic model's arguments are a part of its name. Its stamp tells what they changed."""
    origin, bracket, _ = name.partition("[")
    matches = [
        cls
        for cls in classes
        if (generic := getattr(cls, "__pydantic_generic_metadata__", {}).get("origin"))
        and generic.__name__ == origin.partition(":")[2].rpartition(".")[2]
        and generic.__module__ == origin.partition(":")[0]
        and not cls.__pydantic_generic_metadata__["parameters"]  # type: ignore[attr-defined]
    ]
    return matches[0] if bracket and len(matches) == 1 else None


def _refitted(tag: Tag, cls: type, parts: list[Any], stamp: bytes | None) -> list[Any]:
    shape, saved = shape_of(cls), parts[0]
    if tag is not Tag.MODEL:
        return [refit(shape, saved, marks_in(stamp)), parts[1]]
    _, given, extra, *rest = parts
    saved = (extra or {}) | saved
    renamed = renames(shape, saved)
    given = [*given, *(name for name, (key, *_) in renamed.items() if key in given)]
    taken = {*shape.hints, *(key for key, *_ in renamed.values())}
    extra = extra and {name: value for name, value in extra.items() if name not in taken}
    return [refit(shape, saved, marks_in(stamp)), given, extra, *rest]


def as_data(tag: Tag, parts: tuple[Any, ...], record: type[dict[str, Any]]) -> Any:
    if tag is Tag.MODEL:
        return record(parts[0], **(parts[2] or {}))
    return parts[0] if tag in (Tag.ENUM, Tag.SUBCLASS) else record(parts[0])


def imported(name: str) -> Any:
    """What a module that is already loaded has under this name, or `None`."""
    module, _, qualname = name.partition(":")
    cls: Any = sys.modules.get(module)
    for part in qualname.split("."):
        cls = getattr(cls, "__dict__", {}).get(part)  # `getattr` could set off a lazy import
    return cls


def _build_guest(tag: Tag, cls: Any, parts: tuple[Any, ...]) -> Any:
    if isinstance(cls, type) and tag_of(cls) is tag:
        if tag is Tag.ENUM and parts[1] in (members := getattr(cls, "__members__", {})):
            return members[parts[1]]
        if tag in _PARTS_BEFORE_STAMP and parts[-1] == shape_of(cls).stamp:
            return BUILDERS[tag](cls, *parts[:-1])
    return as_data(tag, parts, dict)
