"""A checkpoint's body: a msgpack map, put together from parts that are each encoded only once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from .._engine.outcome import WriteBuffer
from .._engine.program import Plan, Program
from .._engine.run import Step
from .._types.errors import SerializationError
from .._types.topology import START
from ..checkpoint._codec.codec import Codec
from . import format as fmt
from .deploy import untracked_by

Part = tuple[int, bytes]  # some of the map's entries: how many, and their bytes

_SMALL_MAP, _LARGE_MAP = 0x80, b"\xde"
_ROUTES_PER_NODE = 64
# By nodes' names: a node would keep its function alive, and through that perhaps its program.
_routes: WeakKeyDictionary[Program, dict[tuple[str, ...], Part]] = WeakKeyDictionary()


def part_of(codec: Codec, entries: dict[str, Any], what: str) -> Part:
    return len(entries), codec.pack(entries, what)[1:]


def join(head: bytes, labels: Part, outline: Part) -> bytes:
    """`head` is a whole map. The first byte of one with under 16 entries counts them."""
    count = head[0] - _SMALL_MAP + labels[0] + outline[0]
    start = (_SMALL_MAP + count).to_bytes() if count < 16 else _LARGE_MAP + count.to_bytes(2)
    return start + head[1:] + labels[1] + outline[1]


def outline_of(codec: Codec, plan: Plan, cause: fmt.Cause) -> Part:
    """The entries that say what is next, and why."""
    entries = fmt.pack_plan(plan, cause)
    if (untracked := untracked_by(codec)) is not None:
        entries = untracked.outline(entries)
    try:
        return part_of(codec, entries, "the pending tasks")
    except SerializationError:
        check_payloads(codec, [*entries["tasks"], *entries.get("held", ())])
        raise


class Outlines:
    """The outline of the plan that follows a step. Most steps take a route that was seen before."""

    def __init__(self, codec: Codec, program: Program) -> None:
        self._codec = codec
        self._known = _routes.get(program) or _routes.setdefault(program, {})

    def after(self, step: Step, buffer: WriteBuffer) -> Part:
        last, outcome = step.plan, buffer.routing_outcomes[0]
        route: tuple[str, ...] = ()
        is_unusual = outcome.sends or outcome.jumps or last.held or last.arrived
        if len(last.tasks) == 1 and outcome.follows_edges and not is_unusual:
            route = (outcome.task.node.name,)
            for task in outcome.goto:
                route += (task.node.name,)
            if (outline := self._known.get(route)) is not None:
                return outline
        run, cause = step.run, fmt.cause_of(buffer.routing_outcomes, last)
        # No half-filled join outlives its run.
        outline = outline_of(self._codec, run.plan if run.plan.tasks else Plan(), cause)
        if route and len(self._known) < _ROUTES_PER_NODE * len(run.program.nodes):
            self._known[route] = outline
        return outline


def check_payloads(codec: Codec, tasks: Iterable[fmt.TaskRow]) -> None:
    """Raise an error that names the value which cannot be saved, if one of the tasks has it."""
    for row in tasks:
        if len(row) > 2:
            codec.pack(row[1], f"the payload of a Send to {row[0]!r}")
        elif row[0] == START:
            for name, value, *_ in row[1]:
                codec.pack(value, f"field {name!r} of the input")
