"""How a task's arguments are known again, in this process or in another.

Nothing declares whether an object is data, whose change makes another call, or a client, whose
change does not. So a value has two digests. `exact` covers all that can be read of it, and `rough`
leaves out what may change while the call stays the same:

- An object's private attributes, and what has changed in it since this process first saw it.
- All but the class of a client, which is an object that holds something that `pickle` refuses.
- What a function closes over, other than numbers and text.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import finalize

from .._features.cache.keys import Unkeyable, parts_of
from .._journal.children import without_ids
from .._state.isolation import attributes, contents, instance_attributes
from .._state.messages import is_message_object
from .._types.errors import SerializationError
from ..checkpoint._codec.codec import Codec, pack_plain

# Their objects are parts of the run, such as its store or its callbacks, which each run changes.
_MACHINERY = ("bsp_async.", "langgraph.", "langchain_core.callbacks.")

_CODEC = Codec()  # not the graph's, or a class that a deploy adds to its schemas would change marks
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_first_seen: dict[int, bytes] = {}  # the rough digests of living objects, by `id`


class Mark(NamedTuple):
    rough: bytes
    exact: bytes


def _hashed(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def _sure(data: bytes) -> Mark:
    return Mark(digest := _hashed(data), digest)


def _unreadable(value: Any) -> Mark:
    return Mark(_hashed(type(value).__qualname__.encode()), uuid4().bytes)


def joined(tag: str, marks: Iterable[Mark], *, is_ordered: bool = True) -> Mark:
    all_marks = [_sure(tag.encode()), *marks]
    sides = zip(*all_marks, strict=True)
    return Mark(*(_hashed(b"".join(side if is_ordered else sorted(side))) for side in sides))


def only_exact(mark: Mark) -> Mark:
    return Mark(b"", mark.exact)


class Reader:
    """Reads the values of one call."""

    def __init__(self) -> None:
        self.clients: list[Any] = []  # that it has met, and that no digest tells from their like
        self._known: dict[int, tuple[Any, Mark]] = {}  # holds each value, so that its id stays
        self._is_in_object = False

    def read(self, value: Any) -> Mark:
        try:
            return self._read(value)
        except RecursionError:
            return _unreadable(value)

    def _read(self, value: Any) -> Mark:
        if type(value) in _SCALARS:
            return _sure(pack_plain(value))
        if (known := self._known.get(id(value))) is None:
            self._known[id(value)] = value, _sure(b"a cycle")
            try:
                known = self._known[id(value)] = value, self._read_new(value)
            finally:
                if known is None:
                    del self._known[id(value)]
        return known[1]

    def _read_new(self, value: Any) -> Mark:
        kind = type(value)
        if kind in (list, tuple) and _SCALARS.issuperset(map(type, value)):
            return _sure(kind.__name__.encode() + pack_plain(list(value)))
        if isinstance(value, list | tuple):
            return joined(kind.__qualname__, map(self._read, value))
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return joined(kind.__qualname__, map(self._read, value), is_ordered=False)
        if isinstance(value, dict):
            return self._dict(value)
        if isinstance(value, type | ModuleType):
            return _sure(getattr(value, "__qualname__", value.__name__).encode())
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return joined("method", map(self._read, (value.__func__, value.__self__)))
        if isinstance(value, BuiltinMethodType):  # as `log.append`, whose list grows
            return joined(value.__qualname__, [only_exact(self._read(value.__self__))])
        if is_message_object(value):
            value = without_ids(value, ())
        elif fields := attributes(value):
            rest = {k: v for k, v in instance_attributes(value).items() if k not in fields}
            fields |= rest.pop("__pydantic_extra__", None) or {}
            rest.pop("__pydantic_fields_set__", None)
            return joined(kind.__qualname__, [self._read(fields), only_exact(self._read(rest))])
        with suppress(SerializationError):
            return _sure(_CODEC.identify(value, "an argument"))
        if kind.__module__.startswith(_MACHINERY):
            return self._client(value, {"name": getattr(value, "__dict__", {}).get("name")})
        if self._is_in_object:
            return self._object(value)
        self._is_in_object = True
        try:
            return self._object(value)
        except (Unkeyable, RecursionError):
            if isinstance(value, Iterator | AsyncIterator):  # data that cannot be read twice
                return _unreadable(value)
            return self._client(value, _public(getattr(value, "__dict__", {})))
        finally:
            self._is_in_object = False

    def _dict(self, value: dict[Any, Any]) -> Mark:
        plain, others = [], []  # the first are many, and packed at once
        for key, item in value.items():
            if type(key) is not str or type(item) not in _SCALARS:
                others.append(joined("item", map(self._read, (key, item))))
            elif not (key == "id" and type(item) is str and item.startswith("lc_")):
                plain.append([key, item])  # LangChain makes such an id anew for each block
        return joined("dict", [_sure(pack_plain(sorted(plain))), *others], is_ordered=False)

    def _object(self, value: Any) -> Mark:
        whole, held = self._read(parts_of(value)), contents(value)
        kind: Any = type(value)
        if held is None or kind.__getstate__ is not object.__getstate__:
            return whole
        if (rough := _first_seen.get(id(value))) is None:
            rough = self._read((kind, _public(held))).rough
            with suppress(TypeError):  # it takes no weak reference
                finalize(value, _first_seen.pop, id(value), None).atexit = False
                _first_seen[id(value)] = rough
        return Mark(rough, whole.exact)

    def _client(self, value: Any, shown: dict[str, Any]) -> Mark:
        self.clients.append(value)
        plain = {}
        for name, item in shown.items():
            with suppress(SerializationError):
                _CODEC.identify(item, "an attribute")
                plain[name] = item
        return joined(type(value).__qualname__, [only_exact(self._read(plain))])

    def _function(self, fn: FunctionType) -> Mark:
        held = [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # a variable that is not bound yet
                held.append(cell.cell_contents)
        plain = [item for item in held if type(item) in _SCALARS]
        held.append(fn.__module__)
        if fn.__name__ == "<lambda>":  # which has no name to tell it from the next
            code = fn.__code__
            held += [
                code.co_code,
                code.co_names,
                [c for c in code.co_consts if type(c) in _SCALARS],
            ]
        return joined(fn.__qualname__, [self._read(plain), only_exact(self._read(held))])


def _public(held: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in held.items() if not name.startswith("_")}
