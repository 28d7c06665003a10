import datetime as dt
import sys
import threading
from collections import defaultdict
from decimal import Decimal
from zlib import crc32

import msgpack
import pydantic
import pytest
from hypothesis import given, settings

from bsp_async._types.errors import SerializationError
from bsp_async.checkpoint._codec import codec as _codec
from bsp_async.checkpoint._codec.codec import MAX_DEPTH, Codec, seal
from bsp_async.checkpoint._codec.standard import Tag
from tests.storage.values import TYPES, Colour, Frozen, Inner, Outer, Point, shape, thorough, values

codec = Codec(TYPES)


def round_trip(value):
    return codec.decode(codec.encode(value, "field 'x'"))


@settings(thorough, max_examples=200)
@given(values)
def test_any_supported_value_comes_back_exactly(value):
    assert shape(round_trip(value)) == shape(value)


@pytest.mark.parametrize(
    "value",
    [
        {(1, 2), (3,)},
        {1: "a", (1, 2): "b", 2**70: "c", None: "d"},
        {"deep": [{"er": [bytearray(b"x")]}]},
        [float("nan"), -0.0, Decimal("sNaN"), Decimal("1.10")],
        "\0 \ud83d\ude00 \udc00",
        pydantic.TypeAdapter(dt.datetime).validate_python("2026-01-01T00:00:00+02:00"),
        pydantic.HttpUrl("https://example.com/a?b=1"),
    ],
    ids=ascii,
)
def test_values_that_msgpack_alone_would_change(value):
    assert shape(round_trip(value)) == shape(value)


def test_numpy_arrays_keep_their_type_and_shape():
    numpy = pytest.importorskip("numpy")
    array = numpy.arange(6, dtype="float32").reshape(2, 3).T
    for value in array, array[:0], numpy.float64(1.5), numpy.bool_(True), numpy.str_("a"):
        assert shape(round_trip(value)) == shape(value)
    assert round_trip(array).flags.writeable
    with pytest.raises(SerializationError, match="tolist"):
        round_trip(numpy.array([object()]))


class Secret(str):
    pass


class Moment(dt.datetime):
    pass


@pytest.mark.parametrize(
    "value",
    [
        threading.Lock(),
        memoryview(b"hunter2"),
        Secret("hunter2"),
        Moment(2026, 1, 1),
        defaultdict(lambda: "hunter2"),
        msgpack.ExtType(1, b"hunter2"),
        msgpack.Timestamp(1),
        {"a": 1}.keys(),
        Frozen,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_cannot_be_exact_is_refused_by_field_name(value):
    with pytest.raises(SerializationError, match="field 'x'") as raised:
        round_trip({"key": [value]})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: (v,), lambda v: Inner(item=v), Point]
)
@pytest.mark.parametrize("value", [1, 2**70])
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(wrap, value):
    levels = 2 if isinstance(wrap(1), Inner | Point) else 1
    for _ in range(MAX_DEPTH // levels):
        value = wrap(value)
    assert codec.encode(round_trip(value), "x") == codec.encode(value, "x")
    with pytest.raises(SerializationError, match="200 levels"):
        round_trip(wrap(value))


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(SerializationError, match="contains itself"):
        round_trip(loop)


def test_a_value_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(_codec, "MAX_BYTES", 2**20)
    with pytest.raises(SerializationError, match=r"field 'x'.*more than 1 MiB"):
        round_trip(bytes(2**20))


def test_every_cut_and_every_flipped_bit_is_an_error():
    data = codec.encode({"a": [1.5, "text", Outer(inner=Inner())]}, "x")
    cut = [data[:end] for end in range(len(data))]
    number = int.from_bytes(data)
    flipped = [(number ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
    for damaged in (*cut, *flipped, data + b"\0"):
        with pytest.raises(SerializationError, match="damaged"):
            codec.decode(damaged)


@pytest.mark.parametrize(
    "payload", [b"\xdd\xff\xff\xff\xff", b"\x91" * 100_000, b"\xc1", b"\x91\xc7\x00\x7f"], ids=len
)
def test_nonsense_with_a_sound_checksum_is_an_error(payload):
    with pytest.raises(SerializationError):
        codec.decode(seal(payload))


def test_a_newer_format_is_refused_with_advice():
    signed = b"\x02\x01"
    with pytest.raises(SerializationError, match=r"format 2.*Upgrade"):
        codec.decode(crc32(signed).to_bytes(4) + signed)


@pytest.mark.parametrize(
    ("tag", "parts"),
    [
        (Tag.DATACLASS, ["this:Zen", {}, {}]),
        (Tag.MODEL, ["langchain_core.messages.this:Zen", {}, [], None, None, {}]),
        (Tag.TEXTUAL, ["this", "x"]),
        (Tag.DEFAULT_DICT, ["print"]),
    ],
)
def test_loading_imports_nothing_that_the_bytes_name(tag, parts):
    modules = set(sys.modules)
    with pytest.raises(SerializationError):
        codec.decode(seal(msgpack.packb([msgpack.ExtType(int(tag), b""), *parts])))
    assert set(sys.modules) == modules


def test_an_opaque_codec_reads_unknown_classes_as_plain_data():
    value = [Outer(inner=Inner(item=(1,), more=2)), Point(1, 2), Colour.PAIR, {Frozen(1)}]
    *plain, members = Codec(opaque=True).decode(codec.encode(value, "x"))
    assert plain == [{"inner": {"item": (1,), "more": 2}, "colour": 1}, {"x": 1, "y": 2}, (1, 2)]
    assert list(members) == [{"item": 1}]


def test_one_codec_serves_many_threads():
    def work(number):
        value = [2**70 + number] * 2000
        results[number] = all(round_trip(value) == value for _ in range(5))

    results = {}
    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(4), True)
