"""The annotations for a field that lasts one step, and for one that is never saved."""

from __future__ import annotations

from typing import Any

from .._types.errors import ArgumentTypeError, InvalidGraphError


class Lifetime:
    def __init__(self, typ: Any = Any, guard: bool = True) -> None:
        if type(typ) is bool or type(guard) is not bool:
            name = type(self).__name__
            raise ArgumentTypeError(
                f"{name} takes the field's type, and then True or False: {name}(str, guard=False)."
            )
        self.guard = guard

    def __repr__(self) -> str:
        return type(self).__name__ + ("" if self.guard else "(guard=False)")


class EphemeralValue(Lifetime):
    """`Annotated[T, EphemeralValue]`: a write can be read in the next step, and then is gone.

    With `EphemeralValue(T, guard=False)` several tasks of a step may write it, and the last wins.
    """


class UntrackedValue(Lifetime):
    """`Annotated[T, UntrackedValue]`: lasts for one call and is never saved, so it may be live.

    With `UntrackedValue(T, guard=False)` several tasks of a step may write it, and the last wins.
    """


def read_lifetime(name: str, notes: list[Any]) -> Lifetime | None:
    """From the items of a field's `Annotated`, where a class stands for its plain instance."""
    found = None
    for note in notes:
        if isinstance(note, type) and issubclass(note, Lifetime):
            note = note()
        if isinstance(note, Lifetime):
            found = one_lifetime(name, found, note)
    return found


def one_lifetime(name: str, first: Lifetime | None, second: Lifetime) -> Lifetime:
    if first is not None and (type(first), first.guard) != (type(second), second.guard):
        raise InvalidGraphError(
            f"Field {name!r} is declared as both {first} and {second}. Keep one of them."
        )
    return second


def cannot_reduce(name: str, lifetime: Lifetime) -> InvalidGraphError:
    kind = type(lifetime).__name__
    return InvalidGraphError(
        f"Field {name!r} has both a reducer and {kind}, but such a field only holds its last "
        f"write. Remove one of them. To allow several writes in a step, use {kind}(guard=False)."
    )
