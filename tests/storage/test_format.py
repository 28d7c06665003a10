"""Bytes that format 1 wrote. Every later version must read them, so never write the file again."""

import datetime as dt
import json
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from pathlib import Path, PurePosixPath
from uuid import UUID
from zoneinfo import ZoneInfo

from bsp_async.checkpoint import CheckpointRow
from bsp_async.checkpoint._codec.chain import restore
from bsp_async.checkpoint._codec.codec import Codec
from tests.storage.values import TYPES, Colour, Frozen, Inner, Outer, Point, shape

EXPECTED = {
    "scalars": [None, True, -(2**70), 1.5, 1j, "\0\ud800", b"\xff", bytearray(b"a"), range(3)],
    "containers": [(1,), {2}, frozenset({3}), {(4,): 5}, deque([6], 7), OrderedDict(a=8)],
    "counting": [Counter(a=1), defaultdict(list, a=[2])],
    "time": [
        dt.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
        dt.date(2026, 1, 2),
        dt.time(3, 4, tzinfo=dt.UTC),
        dt.timedelta(-1, 2, 3),
    ],
    "textual": [Decimal("1.10"), UUID(int=1), PurePosixPath("a/b")],
    "classes": [Colour.PAIR, Point(1), Frozen(2), Outer(inner=Inner(item=3, more=4))],
    "appended": [1, 2, 3],
    "merged": {"a": 2, "b": 3},
}


def test_rows_written_in_format_1_still_load():
    saved = json.loads(Path(__file__).with_name("format_1.json").read_text())
    rows = [CheckpointRow(*place, bytes.fromhex(data)) for *place, data in saved]
    checkpoint, _ = restore(Codec(TYPES), rows)
    assert (shape(checkpoint.values), checkpoint.body) == (shape(EXPECTED), {"step": 1})
