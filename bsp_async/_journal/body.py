"""A checkpoint's body: a msgpack map, put together from parts that are each encoded only once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._engine.program import Plan, Task
from .._engine.run import Step, WriteBuffer
from .._types.errors import SerializationError
from .._types.topology import START
from ..checkpoint._codec.codec import Codec
from . import format as fmt

Part = tuple[int, bytes]  # some of the map's entries: how many, and their bytes

_MOST_ROUTES = 64


def part_of(codec: Codec, entries: dict[str, Any], what: str) -> Part:
    return len(entries), codec.pack(entries, what)[1:]


def join(head: bytes, labels: Part, outline: Part) -> bytes:
    """`head` is a whole map. The first byte of one with under 16 entries counts them."""
    return (head[0] + labels[0] + outline[0]).to_bytes() + head[1:] + labels[1] + outline[1]


def outline_of(codec: Codec, plan: Plan, cause: fmt.Cause) -> Part:
    """The entries that say what is next, and why."""
    try:
        return part_of(codec, fmt.pack_plan(plan, cause), "the pending tasks")
    except SerializationError:
        check_payloads(codec, [*plan.tasks, *plan.held])
        raise


def outline_after(codec: Codec, step: Step, buffer: WriteBuffer) -> Part:
    """The outline of the plan that follows a step. Most steps take a route that was seen before."""
    last, outcome, known = step.plan, buffer.movers[0], None
    is_unusual = outcome.sends or outcome.jumps or last.held or last.arrived
    if len(last.tasks) == 1 and outcome.follows_edges and not is_unusual:
        history, route = outcome.task.node.history, tuple(outcome.goto)
        known = history.get(Plan) or history.setdefault(Plan, {})
        if (outline := known.get(route)) is not None:
            return outline  # type: ignore[no-any-return]
    plan = step.run.plan
    # No half-filled join outlives its run.
    outline = outline_of(codec, plan if plan.tasks else Plan(), fmt.cause_of(buffer.movers, last))
    if known is not None and len(known) < _MOST_ROUTES:
        known[route] = outline
    return outline


def check_payloads(codec: Codec, tasks: Iterable[Task]) -> None:
    """Raise an error that names the value which cannot be saved, if one of the tasks has it."""
    for task in tasks:
        if task.origin:
            codec.pack(task.arg, f"the payload of a Send to {task.node.name!r}")
        elif task.node.name == START:
            for name, value, *_ in fmt.pack_writes(task.arg):
                codec.pack(value, f"field {name!r} of the input")
