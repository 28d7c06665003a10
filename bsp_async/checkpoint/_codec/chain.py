"""Turns a namespace's successive states into rows, and rows back into states.

A row's data is `seal([time in µs, body, {field: edit}])`. A row that is its own base holds every
field whole; any other holds edits to its parent. So a step writes only what changed, and a load
replays the rows from the base on. Ids sort in order of writing even if the clock goes back, because
a store finds the newest checkpoint by its id.
"""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice, pairwise
from operator import attrgetter
from time import time_ns
from typing import Any, NamedTuple

from ..._types.errors import SerializationError
from .._rows import CheckpointRow
from .codec import (
    MAX_BYTES,
    Codec,
    damaged,
    new_packer,
    pack_plain,
    seal,
    too_large,
    unpack_plain,
    unseal,
)
from .delta import SMALL, Edit, Image, difference, header_size, list_header
from .kept_list import KeptList, is_worth_keeping

# A new snapshot is due when loading the chain would cost more than twice the state's size plus
# _SLACK, with each row counted as _ROW_COST bytes more than it is. So a load is bounded by the
# state's size, and a snapshot costs no more than the rows that led to it.
_ROW_COST = 200
_SLACK = 4096
_HEAD_BYTES = 1200  # of memory, for one that holds nothing
_NUMBERS = frozenset({int, bool, float})
_STAMP = "__schema__"  # stored as a field, so that only a snapshot repeats it
_TIME_DIGITS = 14
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(slots=True)
class Appended:
    """The last `count` items of the list are new, and the others are untouched."""

    count: int


class Merged(NamedTuple):
    """Only these keys of the dict were set."""

    keys: Collection[Any]


Change = Appended | Merged | None


class Checkpoint(NamedTuple):
    id: str
    ns: str
    parent_id: str | None
    created_at: str
    values: dict[str, Any]
    body: dict[str, Any]
    stamp: Any = None  # of the schemas under which it was written


class Content(NamedTuple):
    """What a row's data holds, still encoded."""

    micros: int
    body: bytes
    edits: dict[str, Edit]


Lists = dict[str, KeptList]  # by field


class Head(NamedTuple):
    """Where a chain stood, with all that it takes to go on from there."""

    row: CheckpointRow
    image: Image
    cost: int
    codec: Codec  # whose objects the lists hold
    lists: Lists

    @property
    def weight(self) -> int:
        """About how many bytes of memory it holds."""
        lists = sum([kept.weight for kept in self.lists.values()])
        return _HEAD_BYTES + self.image.weight + len(self.row.data) + lists


class Packed(NamedTuple):
    """A checkpoint whose values are still encoded."""

    row: CheckpointRow
    content: Content
    image: Image
    lists: Lists | None = None

    @property
    def field_names(self) -> list[str]:
        return [name for name in self.image.fields if name != _STAMP]

    @property
    def stamp(self) -> Any:
        held = self.image.fields.get(_STAMP)
        return None if held is None else unpack_plain(bytes(held))

    def with_content(self, data: bytes) -> Packed:
        """With what `pack_content` made in place of its own."""
        body, fields = unpack_plain(unseal(data))
        (image := Image()).apply(fields)
        return Packed(self.row, self.content._replace(body=body), image)


def pack_content(codec: Codec, values: dict[str, Any], body: dict[str, Any], stamp: Any) -> bytes:
    fields = {name: codec.pack(value, _field(name)) for name, value in values.items()}
    packed = codec.pack(body, "a checkpoint's body")
    return seal(pack_plain([packed, fields | {_STAMP: pack_plain(stamp)}]))


class Chain:
    """The writer for one namespace. It remembers the last state as bytes, to write what changed."""

    def __init__(self, codec: Codec, ns: str) -> None:
        self.ns = ns
        self.head_id: str | None = None
        self.pack_small: Callable[[Any], bytes] = new_packer().pack  # msgpack's own types only
        self.new_stamp: Any = None  # for the next row and those after it
        self._codec = codec
        self._image = Image()
        self._row: CheckpointRow | None = None  # the last
        self._lists: Lists = {}
        self._base_id: str | None = None  # None: the next row is a snapshot
        self._cost = 0
        self._tick = 0
        self._salt = os.urandom(9).hex()

    def continue_from(self, head: Head) -> None:
        self._row, self._image, self._cost, _, self._lists = head
        self.head_id, self._base_id = head.row.id, head.row.base_id
        self.follow(head.row.id)

    @property
    def head(self) -> Head | None:
        """It shares the chain's image, so take it only once no more rows will be added."""
        if self._row is None:
            return None
        return Head(self._row, self._image, self._cost, self._codec, self._lists)

    def follow(self, newest_id: str) -> None:
        """Make later ids sort after this one, which is the namespace's newest."""
        self._tick = max(self._tick, int(newest_id[:_TIME_DIGITS], 16))
        if newest_id != self.head_id:
            self._base_id = None  # or each load of a fork would read the other branches too

    @property
    def field_names(self) -> list[str]:
        return [name for name in self._image.fields if name != _STAMP]

    def holds(self, name: str, value: Any) -> bool:
        """Whether the last row has this value for the field."""
        held = self._image.fields.get(name)
        return held is not None and bytes(held) == self._codec.pack(value, _field(name))

    def add(
        self,
        values: dict[str, Any],
        changes: Mapping[str, Change],
        body: dict[str, Any] | bytes,
        *,
        settles: bool,
    ) -> CheckpointRow:
        """The next row. `changes` names the fields written since the last one.

        If this raises, the chain is as it was.
        """
        edits = self._edits(values, changes)
        if self.new_stamp is not None:
            edits[_STAMP] = pack_plain(self.new_stamp)
        packed = body if type(body) is bytes else self._codec.pack(body, "a checkpoint's body")
        image, micros = self._image, time_ns() // 1000
        tick = micros if micros > self._tick else self._tick + 1
        row_id = tick.to_bytes(7).hex() + self._salt
        parent_id, base_id = self.head_id, self._base_id
        payload = self.pack_small([micros, packed, edits])
        if (size := len(payload)) > _SLACK:
            self.pack_small = new_packer().pack  # lets go of the buffer that has grown
        if image.size + size > MAX_BYTES:
            self._check_size(edits)
        self._row = None  # so that an interrupt from here on leaves no head to keep
        image.apply(edits)
        self._cost += size + _ROW_COST
        if base_id is None or self._cost > 2 * image.size + _SLACK:
            if parent_id is not None:
                payload = pack_plain([micros, packed, image.snapshot()])
            base_id, self._cost = row_id, len(payload) + _ROW_COST
        self.head_id, self._base_id, self._tick = row_id, base_id, tick
        self.new_stamp = None
        data = seal(payload, _place(row_id, parent_id, base_id))
        row = self._row = CheckpointRow(self.ns, row_id, parent_id, base_id, data, settles)
        return row

    def _edits(self, values: dict[str, Any], changes: Mapping[str, Change]) -> dict[str, Edit]:
        fields = self._image.fields
        edits: dict[str, Edit] = {}
        for name, change in changes.items():
            if name not in fields:
                continue
            if name not in values:
                edits[name] = None
                continue
            value = values[name]
            edit: Edit = None
            if type(value) in _NUMBERS:
                edit = self.pack_small(value)
            elif type(change) is Appended:
                edit = self._appended(name, value, change.count)
            elif type(change) is Merged:
                edit = self._merged(name, value, change)
            if edit is None:
                edit = new = self._codec.pack(value, _field(name))
                if len(new) >= SMALL:
                    if (old := bytes(fields[name])) == new:
                        continue
                    edit = difference(old, new)
            edits[name] = edit
        if not values.keys() <= fields.keys():
            for name, value in values.items():
                if name not in fields:
                    edits[name] = self._codec.pack(value, _field(name))
        return edits

    def _appended(self, name: str, value: Any, count: int) -> Edit:
        """An edit that encodes only the new items, or `None` if the hint does not fit the value."""
        held = self._image.spliced(name)
        if type(value) is not list or (known := len(value) - count) < 0 or not held.is_list(known):
            return None
        if count == 1:
            tail = self._codec.pack(value[known], _field(name), 1)
        else:
            new = self._codec.pack(value[known:], _field(name))
            tail = new[header_size(new) :]
        return [list_header(known + count), len(held.content), tail]

    def _merged(self, name: str, value: Any, change: Merged) -> Edit:
        """The same for a dict's new entries."""
        pack, what = self._codec.pack, _field(name)
        entries = self._image.entries(name) if type(value) is dict else None
        if entries is None or len(value) < len(entries.items):
            return None
        # New keys are taken from the dict's end, since their order is part of the value.
        added = list(islice(reversed(value), len(value) - len(entries.items)))[::-1]
        if not set(added).issubset(change.keys) or not all(key in value for key in change.keys):
            return None
        edit = {pack(key, what, 1): pack(value[key], what, 1) for key in added}
        if len(edit) < len(added) or not entries.items.keys().isdisjoint(edit):
            return None
        for key in set(change.keys).difference(added):
            if (packed := pack(key, what, 1)) not in entries.items:
                return None  # equal to a stored key, but of another type: True for 1
            edit[packed] = pack(value[key], what, 1)
        return edit

    def _check_size(self, edits: dict[str, Edit]) -> None:
        trial = Image()
        trial.apply(self._image.snapshot())
        trial.apply(edits)
        if trial.size > MAX_BYTES:
            largest = max(trial.fields, key=lambda name: len(trial.fields[name]))
            raise too_large(f"the state, whose largest field is {largest!r}")


@lru_cache(maxsize=1024)
def _field(name: str) -> str:
    return f"field {name!r}"


def _place(row_id: str, parent_id: str | None, base_id: str) -> bytes:
    """Goes into the checksum, so that sound data in the wrong row is an error too."""
    return f"{row_id} {parent_id or ''} {base_id}".encode("utf-8", "surrogatepass")


def open_row(row: CheckpointRow) -> Content:
    payload = unseal(row.data, _place(row.id, row.parent_id, row.base_id))
    try:
        return Content(*unpack_plain(payload))
    except (ValueError, TypeError) as error:
        raise damaged() from error


def refill(row: CheckpointRow, content: Content) -> CheckpointRow:
    """The row with this content, sealed for its ids."""
    place = _place(row.id, row.parent_id, row.base_id)
    return row._replace(data=seal(pack_plain(list(content)), place))


def replay(rows: Sequence[CheckpointRow], contents: Sequence[Content]) -> Image:
    """The state after a whole chain, which starts at its base."""
    if rows[0].id != rows[0].base_id:
        raise damaged()
    return _applied(Image(), rows, contents)


def _applied(image: Image, rows: Sequence[CheckpointRow], contents: Sequence[Content]) -> Image:
    if any(row.parent_id != parent.id for parent, row in pairwise(rows)):
        raise damaged()
    try:
        for content in contents:
            image.apply(content.edits)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise damaged() from error
    return image


def decode(codec: Codec, packed: Packed) -> Checkpoint:
    (row, content, image, lists), values = packed, {}
    for name, held in image.fields.items():
        try:
            data = bytes(held)
            if lists is not None and is_worth_keeping(data):
                values[name] = lists.setdefault(name, KeptList()).unpack(codec, data)
            else:
                values[name] = codec.unpack(data)
                if lists:
                    lists.pop(name, None)
        except SerializationError as error:
            raise SerializationError(f"Cannot load field {name!r}. {error}") from error.__cause__
    created = (_EPOCH + timedelta(microseconds=content.micros)).isoformat(timespec="microseconds")
    stamp, body = values.pop(_STAMP, None), _unpack_body(codec, content.body)
    return Checkpoint(row.id, row.ns, row.parent_id, created, values, body, stamp)


def _unpack_body(codec: Codec, data: bytes) -> dict[str, Any]:
    """Metadata is not state, so an entry that cannot be rebuilt is left out."""
    try:
        body: dict[str, Any] = codec.unpack(data)
    except SerializationError:
        encoded = unpack_plain(data)
        metadata = encoded.pop("metadata", None)
        body = codec.unpack(pack_plain(encoded)) | {"metadata": {}}
        for key, value in metadata.items() if type(metadata) is dict else ():
            with suppress(SerializationError):
                body["metadata"][key] = codec.unpack(pack_plain(value))
    return body


def open_chain(
    codec: Codec, rows: Sequence[CheckpointRow], known: Head | None = None
) -> tuple[Packed, Chain]:
    """The checkpoint at the end of `Stored.chain`, and a chain that continues from it.

    `known` is used up. If the rows have its row, they need not have those before it.
    """
    place = None if known is None else place_of(known.row, rows)
    new = rows if place is None else rows[place + 1 :]
    contents, cost = list(map(open_row, new)), sum([len(row.data) + _ROW_COST for row in new])
    if known is None or place is None:
        image = replay(rows, contents)
    else:
        image, cost = _applied(known.image, rows[place:], contents), known.cost + cost
    lists = known.lists if known is not None and known.codec is codec else {}
    (chain := Chain(codec, rows[-1].ns)).continue_from(Head(rows[-1], image, cost, codec, lists))
    content = contents[-1] if contents else open_row(rows[-1])
    return Packed(rows[-1], content, image, None if known is None else lists), chain


def place_of(row: CheckpointRow, rows: Sequence[CheckpointRow]) -> int | None:
    """The checksum in a row's data covers its ids."""
    place = bisect_left(rows, row.id, key=attrgetter("id"))
    is_there = place < len(rows) and (rows[place].id, rows[place].data) == (row.id, row.data)
    return place if is_there else None


def restore(codec: Codec, rows: Sequence[CheckpointRow]) -> tuple[Checkpoint, Chain]:
    packed, chain = open_chain(codec, rows)
    return decode(codec, packed), chain


def read_body(codec: Codec, row: CheckpointRow) -> dict[str, Any]:
    return _unpack_body(codec, open_row(row).body)
