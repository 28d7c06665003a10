"""Values to bytes and back, exactly or not at all.

`Codec.encode` and `Codec.decode` are the pair for records: their bytes carry the format's version
and a checksum. `pack` and `unpack` are the same without that seal, for parts of a sealed row.

None, bool, int, float, str, bytes, list and dict are plain msgpack. Any other value is an array
whose first item is an empty extension; its code says how to read the other items.
"""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from functools import cached_property
from gc import get_referents
from typing import Any, Self
from zlib import crc32

import msgpack  # type: ignore[import-untyped, unused-ignore]

from ..._types.errors import SerializationError
from . import standard
from .classes import Classes
from .standard import Tag, Unsupported

FORMAT_VERSION = 1
MAX_DEPTH = 200
MAX_BYTES = 256 * 2**20

_VERSION = bytes([FORMAT_VERSION])
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_all_scalars = _SCALARS.issuperset
_all_plain = (_SCALARS | {list, dict}).issuperset
_MARKS = {tag: msgpack.ExtType(int(tag), b"") for tag in Tag}
_MODEL = Tag.MODEL
_TAGS = {int(tag): tag for tag in Tag}
_packers: list[Any] = []  # a packer is costly to make and serves one thread at a time
_strict_packers: list[Any] = []
_BINARY, _NESTING = 1, 2
_MARKER_KINDS = bytes(
    _BINARY * (0xC4 <= byte <= 0xC9 or 0xD4 <= byte <= 0xD8)  # msgpack's bin and ext
    + _NESTING * (0x80 <= byte <= 0x9F or 0xDC <= byte <= 0xDF)  # its map and array
    for byte in range(256)
)


def seal(payload: bytes, context: bytes = b"") -> bytes:
    """Prefix a CRC-32 and the version. The sum covers `context` too, which is not stored."""
    signed = _VERSION + payload
    return crc32(signed, crc32(context)).to_bytes(4) + signed


def unseal(data: bytes, context: bytes = b"") -> memoryview:
    view = memoryview(data)
    if len(view) < 6 or crc32(view[4:], crc32(context)) != int.from_bytes(view[:4]):
        raise damaged()
    if view[4] != FORMAT_VERSION:
        raise SerializationError(
            f"This thread was saved in format {view[4]}, and this version of bsp_async reads "
            f"format {FORMAT_VERSION}. Upgrade bsp_async."
        )
    return view[5:]


def damaged() -> SerializationError:
    return SerializationError(
        "Saved data is damaged or cut short. Restore the store from a backup, go back to an "
        "earlier checkpoint_id, or delete the thread."
    )


def too_large(what: str) -> SerializationError:
    return SerializationError(
        f"Cannot save {what}: it takes more than {MAX_BYTES >> 20} MiB. Keep large data "
        "elsewhere, and its address in the state."
    )


def new_packer() -> Any:
    """For one thread at a time. Its buffer grows, and never shrinks."""
    return msgpack.Packer(
        strict_types=True, unicode_errors="surrogatepass", default=_big_int, buf_size=1024
    )


def pack_plain(value: Any) -> bytes:
    """msgpack, for a value that is known to hold only its own types."""
    try:
        packer = _packers.pop()
    except IndexError:
        packer = new_packer()
    data: bytes = packer.pack(value)
    if len(data) < 2**20:  # else its buffer has grown, and would never shrink
        _packers.append(packer)
    return data


def _pack_if_plain(value: Any, depth: int) -> bytes:
    """Pack in one call what needs no `_lower`. Empty for any other value.

    Strict msgpack refuses every type but its own, except those that it packs as binary or as an
    extension, and it nests deeper than we do. Both would show as one of a few marker bytes.
    """
    try:
        packer = _strict_packers.pop()
    except IndexError:
        packer = msgpack.Packer(strict_types=True, unicode_errors="surrogatepass")
    try:
        data: bytes = packer.pack(value)
    except Exception:
        return b""
    if len(data) < 2**20:
        _strict_packers.append(packer)
    markers = data.translate(_MARKER_KINDS)
    if _BINARY not in markers and markers.count(_NESTING) + depth < MAX_DEPTH:
        return data
    # Text and numbers can hold such bytes too, so look at the types, a whole level at a time.
    level = [value]
    while level and depth < MAX_DEPTH and _all_plain(map(type, level)):
        level, depth = get_referents(*level), depth + 1
    return b"" if level else data


def unpack_plain(data: bytes | memoryview, **hooks: Any) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)


def holds_secret(data: bytes) -> bool:
    """Whether packed bytes may hold one of pydantic's secrets."""
    return pack_plain(_MARKS[Tag.SECRET]) in data


def _big_int(value: int) -> list[Any]:
    return [_MARKS[Tag.BIG_INT], value.to_bytes(value.bit_length() // 8 + 1, signed=True)]


def _sorted_set(items: list[Any]) -> list[Any]:
    """A set's order depends on its history, and on the process."""
    is_set = bool(items) and items[0] in (_MARKS[Tag.SET], _MARKS[Tag.FROZENSET])
    return [items[0], *sorted(items[1:], key=pack_plain)] if is_set else items


def _tag(code: int, data: bytes) -> Tag:
    return _TAGS[code]


class Codec:
    """Knows the standard types, and the classes found in `types` (classes or annotations).

    With `opaque=True`, an unknown class decodes to a dict of its fields, or to its value.
    """

    def __init__(self, types: Iterable[Any] = (), *, opaque: bool = False) -> None:
        self.classes = Classes(types, opaque)
        self._stamps, self._in_host = True, False

    def _variant(self, **settings: bool) -> Self:
        variant = copy(self)
        vars(variant).update(settings)
        vars(variant).pop("_for_hosts", None)
        return variant

    @cached_property
    def _for_hosts(self) -> Self:
        """For what is inside a library's object."""
        return self._variant(_in_host=True)

    def identify(self, value: Any, what: str, *, sorts_sets: bool = False) -> bytes:
        """`encode` without stamps: bytes that stay the same when only a class has changed."""
        data = self._variant(_stamps=False).pack(value, what)
        return seal(pack_plain(unpack_plain(data, list_hook=_sorted_set)) if sorts_sets else data)

    def encode(self, value: Any, what: str) -> bytes:
        """Sealed bytes. `what`, such as "field 'score'", names the value in an error."""
        return seal(self.pack(value, what))

    def decode(self, data: bytes) -> Any:
        return self.unpack(unseal(data))

    def pack(self, value: Any, what: str, depth: int = 0) -> bytes:
        """Bare msgpack. `depth` counts the containers that the value will be put in."""
        try:
            if (kind := type(value)) in _SCALARS:
                data = pack_plain(value)
            elif not (kind in (list, dict) and (data := _pack_if_plain(value, depth))):
                data = pack_plain(self._lower(value, depth))
        except Unsupported as problem:
            raise SerializationError(f"Cannot save {what}: {problem}") from problem.__cause__
        except RecursionError:
            raise SerializationError(
                f"Cannot save {what}: it contains itself, or is nested more than {MAX_DEPTH} "
                "levels deep. Flatten it."
            ) from None
        except (ValueError, RuntimeError, AttributeError) as error:
            raise SerializationError(
                f"Cannot save {what}: reading it raised {type(error).__name__}. It may be half "
                "built, too large, or in use by another thread."
            ) from error
        if len(data) > MAX_BYTES:
            raise too_large(what)
        return data

    def unpack(self, data: bytes | memoryview) -> Any:
        try:
            return unpack_plain(data, ext_hook=_tag, list_hook=self._build)
        except SerializationError:
            raise
        except Exception as error:
            raise SerializationError(
                f"A saved value cannot be rebuilt here ({type(error).__name__}). It is damaged, or "
                "needs a package or a time zone that this process lacks."
            ) from error

    def _lower(self, value: Any, depth: int) -> Any:
        """The same value in msgpack's own types.

        msgpack's `default` hook would not do: it never sees a bytearray, which comes back as bytes.
        """
        if depth >= MAX_DEPTH:
            raise RecursionError
        depth += 1
        kind = type(value)
        if kind is list:
            if _all_scalars(map(type, value)):
                return value
            return [x if type(x) in _SCALARS else self._lower(x, depth) for x in value]
        if kind is dict and _all_scalars(map(type, value)):
            lowered = value.copy()
            for key, item in value.items():
                if type(item) not in _SCALARS:
                    lowered[key] = self._lower(item, depth)
            return lowered
        classes = self.classes
        if kind in classes.converters:
            tag, parts = classes.convert(value)
        else:
            found = standard.take_apart(value)
            tag, parts = found or classes.take_apart(value, self._in_host, self._stamps)
        lower = self._for_hosts._lower if kind in classes.hosts else self._lower  # noqa: SLF001
        return [_MARKS[tag], *[x if type(x) in _SCALARS else lower(x, depth) for x in parts]]

    def _build(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not Tag:
            return items
        if items[0] is _MODEL and (quick := self.classes.quick.get(items[1])) is not None:
            return quick(*items[2:])
        tag = items.pop(0)
        build = standard.BUILDERS.get(tag)
        return build(items) if build else self.classes.build(tag, *items)
