"""`entrypoint.final`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args, get_origin

Value = TypeVar("Value")
Saved = TypeVar("Saved")


@dataclass(frozen=True, kw_only=True)
class Final(Generic[Value, Saved]):
    """Return `value` to the caller, and give `save` to the thread's next run as `previous`."""

    value: Value
    save: Saved


def returned_hint(hint: Any) -> Any:
    """What the caller gets from a function with this return annotation."""
    if get_origin(hint) is Final:
        return get_args(hint)[0]
    return None if hint is Final else hint
