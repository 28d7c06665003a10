"""A state as encoded bytes, and the edits that lead from one to the next. No class is needed.

An edit to a field is one of:

    bytes                   the whole encoded value
    None                    the field is deleted
    [header, keep, tail]    a new msgpack header, then `keep` bytes of the old content, then `tail`
    {key: value}            entries to set in a dict, both encoded

A list, tuple, string or dict that grew keeps its content and changes only the length in its
header, so the third form serves them all.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import msgpack  # type: ignore[import-untyped, unused-ignore]

Edit = bytes | list[Any] | dict[bytes, bytes] | None

_ENTRY_BYTES = 130  # of memory, besides its content
SMALL = 64  # a value under this many bytes is cheaper to write whole
_ARRAY, _MAP = (0x90, 0xDC), (0x80, 0xDE)  # first bytes of the short and the 16-bit header
_EMPTY_EXTENSION = b"\xc7"
_HEADER_SIZES = {
    **dict.fromkeys(range(0x80, 0xC0), 1),
    **dict.fromkeys((0xC4, 0xD9), 2),
    **dict.fromkeys((0xC5, 0xDA, 0xDC, 0xDE), 3),
    **dict.fromkeys((0xC6, 0xDB, 0xDD, 0xDF), 5),
}


def header_size(data: bytes) -> int:
    return _HEADER_SIZES.get(data[0], 0)


def _header(kind: tuple[int, int], count: int) -> bytes:
    if count < 16:
        return (kind[0] + count).to_bytes()
    if count < 2**16:
        return (kind[1] << 16 | count).to_bytes(3)
    return (kind[1] + 1 << 32 | count).to_bytes(5)


@lru_cache(maxsize=1024)
def list_header(count: int) -> bytes:
    return _header(_ARRAY, count)


def _count(kind: tuple[int, int], data: bytes) -> int | None:
    if kind[0] <= data[0] < kind[0] + 16:
        return data[0] - kind[0]
    if data[0] in (kind[1], kind[1] + 1):
        return int.from_bytes(data[1 : 3 if data[0] == kind[1] else 5])
    return None


def list_length(data: bytes) -> int | None:
    """None unless this is a plain list, and not a tagged value."""
    count = _count(_ARRAY, data)
    return None if count and data.startswith(_EMPTY_EXTENSION, header_size(data)) else count


class Spliced:
    """A value that grows in place."""

    __slots__ = ("content", "header")

    def __init__(self, data: bytes) -> None:
        cut = header_size(data)
        self.header, self.content = data[:cut], bytearray(memoryview(data)[cut:])

    def __bytes__(self) -> bytes:
        return self.header + self.content

    def __len__(self) -> int:
        return len(self.header) + len(self.content)

    def is_list(self, length: int) -> bool:
        """Whether this is a plain list of that length, and not a tagged value."""
        return self.header == list_header(length) and not self.content.startswith(_EMPTY_EXTENSION)


class Entries:
    """A dict whose entries are replaced one at a time."""

    __slots__ = ("items", "size")

    def __init__(self, items: dict[bytes, bytes]) -> None:
        self.items: dict[bytes, bytes] = {}
        self.size = 0
        self.update(items)

    def update(self, items: dict[bytes, bytes]) -> None:
        for key, value in items.items():
            old = self.items.get(key)
            self.size += len(value) + (len(key) if old is None else -len(old))
            self.items[key] = value

    def __bytes__(self) -> bytes:
        pairs = [key + value for key, value in self.items.items()]
        return _header(_MAP, len(pairs)) + b"".join(pairs)

    def __len__(self) -> int:
        return len(_header(_MAP, len(self.items))) + self.size


def _split_dict(data: bytes) -> dict[bytes, bytes] | None:
    count = _count(_MAP, data)
    if count is None:
        return None
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    reader.read_map_header()
    items = {}
    for _ in range(count):
        start = reader.tell()
        reader.skip()
        middle = reader.tell()
        reader.skip()
        items[data[start:middle]] = data[middle : reader.tell()]
    return items if len(items) == count else None  # two NaN keys encode alike


def _shared_prefix(old: bytes, new: bytes) -> int:
    if new.startswith(old):
        return len(old)
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        if new.startswith(old[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low


def difference(old: bytes, new: bytes) -> Edit:
    """A short edit from one encoded value to another."""
    cut = header_size(new)
    old_content = old[header_size(old) :]
    keep = _shared_prefix(old_content, new[cut:])
    tail = new[cut + keep :]
    if keep < len(old_content) and len(tail) > 4 * SMALL:
        before, after = _split_dict(old), _split_dict(new)
        if before and after and list(after)[: len(before)] == list(before):
            return {key: value for key, value in after.items() if before.get(key) != value}
    return [new[:cut], keep, tail] if keep >= SMALL // 2 else new


class Image:
    """Every field of a state, encoded. `size` is their total length."""

    __slots__ = ("fields", "size")

    def __init__(self) -> None:
        self.fields: dict[str, bytes | Spliced | Entries] = {}
        self.size = 0

    @property
    def weight(self) -> int:
        """About how many bytes of memory it holds."""
        entries = [len(held.items) for held in self.fields.values() if type(held) is Entries]
        return self.size + _ENTRY_BYTES * (len(self.fields) + sum(entries))

    def spliced(self, name: str) -> Spliced:
        held = self.fields[name]
        if type(held) is not Spliced:
            held = self.fields[name] = Spliced(bytes(held))
        return held

    def entries(self, name: str) -> Entries | None:
        held = self.fields[name]
        if not isinstance(held, Entries):
            if (items := _split_dict(bytes(held))) is None:
                return None
            held = self.fields[name] = Entries(items)
        return held

    def apply(self, edits: dict[str, Edit]) -> None:
        fields = self.fields
        for name, edit in edits.items():
            if type(edit) is bytes:
                self.size += len(edit) - len(fields.get(name, b""))
                fields[name] = edit
            elif edit is None:
                self.size -= len(fields.pop(name))
            elif type(edit) is list:
                held = self.spliced(name)
                header, keep, tail = edit
                content = held.content
                self.size -= len(held.header) + len(content)
                held.header, content[keep:] = header, tail
                self.size += len(header) + len(content)
            elif type(edit) is dict and (entries := self.entries(name)) is not None:
                before = len(entries)
                entries.update(edit)
                self.size += len(entries) - before
            else:
                raise ValueError("an edit to a dict, in a field that holds none")

    def snapshot(self) -> dict[str, Any]:
        """The edits that build this image from nothing."""
        return {name: bytes(held) for name, held in self.fields.items()}
