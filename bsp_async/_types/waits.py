"""What a paused task waits for, as it is saved: questions, sleeps, and their deadlines."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Final

from .control import Interrupt, Sleep
from .errors import ArgumentTypeError, InvalidArgumentError
from .policies import number

# Saved in place of an answer. As bytes, it is nothing that a client's JSON could hold.
EXPIRED: Final = b"bsp_async.expired"

_LONGEST = timedelta(days=365_000).total_seconds()
_SLEEP = "sleep"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_expiry(answer: object) -> bool:
    return type(answer) is bytes and answer == EXPIRED


def pack_interrupts(waits: Iterable[Interrupt]) -> list[list[Any]]:
    rows = []
    for wait in waits:
        rows.append(row := [wait.value, wait.id, wait.response_schema])
        if wait.expires_at is not None:
            row += [wait.expires_at.timestamp(), *[_SLEEP] * (type(wait) is Sleep)]
    return rows


def unpack_interrupts(rows: Iterable[list[Any]]) -> tuple[Interrupt, ...]:
    return tuple(
        (Sleep if _SLEEP in rest else Interrupt)(
            value, id, schema, datetime.fromtimestamp(rest[0], UTC) if rest else None
        )
        for value, id, schema, *rest in rows
    )


def plain_time(when: float | timedelta | datetime) -> float | timedelta | datetime:
    """As Python's own type, so that one of numpy, pandas or dateutil can be saved too."""
    if isinstance(when, datetime):
        return when if when.utcoffset() is None else _EPOCH + _plain_length(when - _EPOCH)
    if isinstance(when, timedelta):
        return _plain_length(when)
    if isinstance(when, float):
        return float(when)
    return int(when) if isinstance(when, int) and not isinstance(when, bool) else when


def _plain_length(length: timedelta) -> timedelta:
    return timedelta(seconds=length.total_seconds())


def seconds_until(what: str, when: object, now: float) -> float:
    """`when` is a length of time or a moment. One that has passed gives 0."""
    if isinstance(when, datetime):
        if when.utcoffset() is None:
            raise InvalidArgumentError(
                f"{what} got a datetime with no time zone, which machines would read differently. "
                "Give it one, as in datetime.now(UTC)."
            )
        when = max(when.timestamp() - now, 0)
    elif isinstance(when, timedelta):
        when = when.total_seconds()
    elif isinstance(when, bool) or not isinstance(when, int | float):
        raise ArgumentTypeError(f"{what} takes seconds, a timedelta or a datetime, not {when!r}.")
    return number(what, when, "of seconds, from 0 to 1,000 years", lambda x: 0 <= x <= _LONGEST)
