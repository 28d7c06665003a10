"""Decodes a long list that mostly grows at its end, such as a conversation, by its new items.

The list is cut into pieces. A piece counts only while the list still has its very bytes in that
place, so nothing here needs to know who wrote, forked or pruned. Its objects are kept from the
second time that it is read, so a thread that is read once holds none.
"""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Any

import msgpack  # type: ignore[import-untyped, unused-ignore]

from .codec import Codec
from .delta import header_size, list_header, list_length
from .reusable import IS_POSSIBLE, Reusable, reusable

_PIECE_BYTES = 16_384
_FEWEST_ITEMS = 8  # in a piece
_SMALLEST_ITEM = 64  # bytes on average. Smaller ones decode as fast as they could be checked.
_COPIES = 2  # a caller often holds its last result until it has the next


class _Piece:
    __slots__ = ("copies", "count", "data", "weight")

    def __init__(self, data: bytes, count: int) -> None:
        self.data, self.count, self.weight = data, count, len(data)
        self.copies: deque[Reusable] | None = deque(maxlen=_COPIES)  # None if none can be kept

    def items(self, codec: Codec) -> list[Any]:
        for copy in self.copies or ():
            if (taken := copy.take()) is not None:
                return taken
        mark = codec.classes.last_refit, codec.classes.last_unsettled
        items: list[Any] = codec.unpack(list_header(self.count) + self.data)
        if self.copies is None:
            return items
        # A refit runs the user's code, which may do otherwise next time.
        is_settled = mark == (codec.classes.last_refit, codec.classes.last_unsettled)
        if (fresh := reusable(items, codec.classes) if is_settled else None) is None:
            self.copies = None
            return items
        self.copies.appendleft(fresh)
        self.weight = len(self.data) + len(self.copies) * (len(self.data) + fresh.weight)
        return fresh.seal()


class KeptList:
    """For one field and one codec, and one thread of control at a time."""

    def __init__(self) -> None:
        self._pieces: list[_Piece] = []

    @property
    def weight(self) -> int:
        """About how many bytes of memory it holds."""
        return sum([piece.weight for piece in self._pieces])

    def unpack(self, codec: Codec, data: bytes) -> list[Any]:
        """`data` is one that `is_worth_keeping`."""
        items: list[Any] = []
        start, left = header_size(data), list_length(data) or 0
        for number, piece in enumerate(self._pieces):
            if not data.startswith(piece.data, start):
                del self._pieces[number:]
                break
            items += piece.items(codec)
            start, left = start + len(piece.data), left - piece.count
        if left:
            items += codec.unpack(list_header(left) + (rest := data[start:]))
            self._cut(rest, left)
        return items

    def _cut(self, data: bytes, count: int) -> None:
        size = max(_FEWEST_ITEMS, count * _PIECE_BYTES // len(data))
        if count < size:
            return
        reader, start = msgpack.Unpacker(max_buffer_size=len(data)), 0
        reader.feed(data)
        for _ in range(count // size):
            deque(islice(iter(reader.skip, True), size), maxlen=0)
            self._pieces.append(_Piece(data[start : (start := reader.tell())], size))


def is_worth_keeping(data: bytes) -> bool:
    if not IS_POSSIBLE or len(data) < _PIECE_BYTES:
        return False
    return 0 < (list_length(data) or 0) <= len(data) // _SMALLEST_ITEM
