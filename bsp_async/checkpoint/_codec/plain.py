"""Saved values as plain data, which needs none of the classes that they were saved with.

An instance becomes a dict of its fields, and an enum its value. Standard types, a library's objects
and what a `Converter` saved stay what they are. So does an instance in a set or in a dict's key,
where no dict can be.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from msgpack import ExtType  # type: ignore[import-untyped, unused-ignore]

from ..._types.control import MISSING
from ..._types.errors import SerializationError
from .classes import Fields, as_data
from .codec import Codec, pack_plain, unpack_plain
from .libraries import is_library_name
from .standard import BUILDERS, Tag

Encoded = Any  # as `unpack_plain` gives a saved value

_ALL, _EVEN, _ODD = (0, 1), (0,), (1,)
_HASHED_PARTS = {
    **dict.fromkeys((Tag.SET, Tag.FROZENSET), _ALL),
    **dict.fromkeys((Tag.DICT, Tag.ORDERED_DICT, Tag.COUNTER), _EVEN),
    Tag.DEFAULT_DICT: _ODD,
}


def class_saved_as(encoded: Encoded) -> str | None:
    """The qualified name of its class, if it is an instance with fields."""
    is_record = _tag_of(encoded) in (Tag.MODEL, Tag.DATACLASS, Tag.NAMED_TUPLE)
    return str(encoded[1]).partition(":")[2] if is_record else None


def fields_of(encoded: Encoded) -> dict[str, Encoded]:
    """Of such an instance."""
    fields: dict[str, Encoded] = as_data(Tag(encoded[0].code), tuple(encoded[2:]), dict)
    return fields


def _tag_of(encoded: Encoded) -> Tag | None:
    is_tagged = type(encoded) is list and encoded and type(encoded[0]) is ExtType
    return Tag(encoded[0].code) if is_tagged else None


class PlainReader:
    """It remembers which dicts stood for instances, so that it can put those back."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._origins: dict[int, tuple[Any, Encoded]] = {}
        self._untagged: dict[int, tuple[Encoded, bytes | None]] = {}

    def forget(self) -> None:
        self._origins.clear()

    def exact(self, encoded: Encoded) -> Any:
        """As any load would read it. MISSING if its classes are gone, or no longer fit."""
        with suppress(SerializationError):
            return self._codec.unpack(pack_plain(encoded))
        return MISSING

    def plain_again(self, encoded: Encoded) -> Any:
        """`plain`, for a value that is read many times. One with no tags is left to msgpack."""
        if id(encoded) not in self._untagged:
            data = pack_plain(encoded)
            tags: list[int] = []
            unpack_plain(data, ext_hook=lambda code, _: tags.append(code))
            self._untagged[id(encoded)] = encoded, None if tags else data
        packed = self._untagged[id(encoded)][1]
        return self.plain(encoded) if packed is None else unpack_plain(packed)

    def plain(self, encoded: Encoded, is_hashed: bool = False) -> Any:
        if type(encoded) is dict:
            return {key: self.plain(item) for key, item in encoded.items()}
        if (tag := _tag_of(encoded)) is None:
            return [self.plain(item) for item in encoded] if type(encoded) is list else encoded
        if tag in BUILDERS:
            hashed = _ALL if is_hashed else _HASHED_PARTS.get(tag, ())
            parts = [self.plain(part, n % 2 in hashed) for n, part in enumerate(encoded[1:])]
            return BUILDERS[tag](parts)
        is_kept = tag is Tag.CONVERTED or is_library_name(encoded[1])
        is_kept = is_kept or (is_hashed and tag is not Tag.ENUM)
        if is_kept and (value := self.exact(encoded)) is not MISSING:
            return value
        parts = [self.plain(part, is_hashed) for part in encoded[2:]]
        if tag is Tag.CONVERTED:
            return parts[0]
        if tag is Tag.MODEL and parts[0].keys() == {"root"}:
            return parts[0]["root"]
        data = as_data(tag, tuple(parts), Fields if is_hashed else dict)
        if type(data) is dict:
            self._origins[id(data)] = data, encoded
        return data

    def with_instances(self, value: Any) -> Any:
        """With each instance back whose dict is still as `plain` gave it."""
        if (origin := self._origins.get(id(value))) and self.alike(value, self.plain(origin[1])):
            instance = self.exact(origin[1])
            if instance is not MISSING:
                return instance
        if type(value) is dict:
            return {key: self.with_instances(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.with_instances, value))
        return value

    def alike(self, left: Any, right: Any) -> bool:
        """Whether they would be saved the same. Unlike `==`, it is safe on any value."""
        with suppress(SerializationError):
            return self._codec.identify(left, "a value") == self._codec.identify(right, "a value")
        return False
