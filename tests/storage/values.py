"""Classes and strategies for what a state can hold, and a comparison that minds types."""

import dataclasses
import datetime as dt
import enum
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import pydantic
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

thorough = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))


class Colour(enum.Enum):
    RED = 1
    PAIR = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.StrEnum):
    FAST = "fast"


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    item: Any


class Inner(pydantic.BaseModel, extra="allow"):
    item: Any = None
    _note: str = "unset"


class Outer(pydantic.BaseModel):
    inner: Inner
    colour: Colour = Colour.RED


TYPES = [Level, Mode, Rights, Point, Frozen, Outer]


def shape(value):
    """Equal for two values only if they agree in type and content all the way down."""
    kind = type(value)
    if isinstance(value, pydantic.BaseModel):
        parts = vars(value), value.model_extra, value.__pydantic_private__, value.model_fields_set
        return kind, shape(parts)
    if dataclasses.is_dataclass(value):
        return kind, [shape(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        items = [(shape(key), shape(item)) for key, item in value.items()]
        return kind, getattr(value, "default_factory", None), items
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(shape(item)) for item in value)
    if isinstance(value, list | tuple | deque):
        return kind, getattr(value, "maxlen", None), [shape(item) for item in value]
    return kind, repr(value)


texts = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud83d\ude00"))
_zones = st.sampled_from([None, dt.UTC, dt.timezone(dt.timedelta(hours=-3, seconds=1), "odd")])
_scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**63, 2**64, -(2**63) - 1, 2**70, -(2**71)]),
    st.floats(),
    texts,
    st.binary(),
    st.complex_numbers(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.ip_addresses(),
    st.dates(),
    st.timedeltas(),
    st.times(timezones=_zones),
    st.datetimes(timezones=_zones | st.timezones()),
    st.sampled_from([Path("a/b"), PurePosixPath("/"), PureWindowsPath("c:/x"), range(1, 9, 2)]),
    st.sampled_from([*Colour, Level.LOW, Mode.FAST, Rights.READ | Rights.WRITE, Rights(0)]),
)
keys = st.recursive(
    _scalars,
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner) | st.builds(Frozen, inner),
    max_leaves=3,
)


def _containers(inner):
    lists, dicts = st.lists(inner, max_size=4), st.dictionaries(keys, inner, max_size=4)
    return st.one_of(
        lists,
        dicts,
        lists.map(tuple),
        lists.map(lambda items: deque(items, 5)),
        dicts.map(OrderedDict),
        dicts.map(Counter),
        dicts.map(lambda items: defaultdict(list, items)),
        st.builds(Point, inner, inner),
        inner.map(lambda item: Outer(inner=Inner(item=item, more=item))),
    )


values = st.recursive(keys | st.sets(keys) | st.binary().map(bytearray), _containers, max_leaves=8)
