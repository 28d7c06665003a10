"""Names, values and times as short text that is safe to print."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._types.topology import START

_LONGEST = 4000
_LONGEST_PAYLOAD = 1000
_MOST_FIELDS = 40


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 4
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = 12
        self.maxdeque = self.maxdict = 12
        self.maxstring = self.maxother = 1000

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        """In its own order, where the base class would sort it."""
        items = islice(x.items(), self.maxdict if level > 0 else 0)
        shown = [f"{self.repr1(k, level - 1)}: {self.repr1(v, level - 1)}" for k, v in items]
        return f"{{{', '.join(shown if len(shown) == len(x) else [*shown, '...'])}}}"


_brief = _Brief()


def brief(value: Any, most: int = _LONGEST) -> str:
    try:
        return cut(_brief.repr(value), most)
    except Exception:
        return f"<{type(value).__name__}>"


def brief_payload(value: Any) -> str:
    """A dict's fields share the room, since any of them may tell a task from its siblings."""
    if not isinstance(value, dict):
        return brief(value, _LONGEST_PAYLOAD)
    fields = [f"{brief(key)}: {brief(item)}" for key, item in islice(value.items(), _MOST_FIELDS)]
    room = _LONGEST_PAYLOAD
    for done, place in enumerate(sorted(range(len(fields)), key=lambda n: len(fields[n]))):
        fields[place] = cut(fields[place], room // (len(fields) - done))
        room -= len(fields[place])
    return f"{{{', '.join(fields if len(fields) == len(value) else [*fields, '...'])}}}"


def cut(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def printable(text: str) -> str:
    """Control characters become escapes, so that no name can steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.00995 else f"{seconds * 1000:.1f} ms"


def tally(nodes: Iterable[str], most: int = 4) -> str:
    """`a, b x3, 2 more`"""
    counts = Counter(iter(nodes))  # given a dict itself, it would take the values for counts
    shown = [
        node_name(node) if count == 1 else f"{node_name(node)} x{count}"
        for node, count in islice(counts.items(), most)
    ]
    return ", ".join(shown if len(counts) <= most else [*shown, f"{len(counts) - most} more"])


def node_name(node: str) -> str:
    return "START" if node == START else cut(printable(node), 40)


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
