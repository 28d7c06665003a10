"""Whether a graph could continue a stored thread. It runs no node, and writes nothing."""

from __future__ import annotations

from typing import get_args

from .._engine.program import Program
from .._journal import format as fmt
from .._journal.continuing import check_fields
from .._journal.copies import newest_row
from .._journal.deploy import layout_of
from .._journal.loading import load, stored_stamp
from .._journal.payloads import Payloads
from .._journal.renames import lasting_now, moved_namespaces
from .._journal.rewind import lasting
from .._journal.snapshots import address
from .._journal.travel import is_open
from .._types.errors import GraphError, SerializationError
from ..checkpoint._codec.codec import Codec
from ..checkpoint._internals import require_queue
from ..checkpoint._queue.contract import Kind
from ..checkpoint._rows import Stored
from .definition import Definition
from .history import Thread


async def obstacle(graph: Definition, thread_id: str) -> str | None:
    """Why it could not, or None. A finished thread counts too, since it may get another input.

    A failure of the store itself is raised.
    """
    root = Thread(graph, address(thread_id, ""))
    saver = root.saver
    if (stored := await saver.load(thread_id)) is None:
        return None
    if why := _why_not(graph.program, root.codec, thread_id, stored):
        return why
    names = sorted(filter(None, await saver.list_namespaces(thread_id)), key=len)
    moved = await moved_namespaces(graph.program, saver, thread_id, stored_stamp(stored))
    current = {old: ns for ns, old in moved.items()}
    for ns in names:
        try:
            why = await _in_subgraph(root, ns, current.get(ns, ns))
        except SerializationError as error:  # its rows are damaged
            why = str(error)
        if why:
            return f"In subgraph {lasting(ns)!r}: {why}"
    return None


async def obstacle_in_queue(graph: Definition, thread_id: str) -> str | None:
    """The same for the runs and signals that wait on the thread."""
    saver = Thread(graph, address(thread_id, "")).saver
    payloads, queue = Payloads(graph.program, saver), require_queue(saver, "This check")
    for entry, payload in await queue.entries(thread_id, get_args(Kind), ["queued", "started"]):
        try:
            if entry.kind == "signal":
                payloads.patch_in(payload)
                continue
            payloads.config_in(payload)
            if entry.state == "queued":
                payloads.input_in(payload)
        except GraphError as error:
            return f"In its {'signal' if entry.kind == 'signal' else 'run'} {entry.id}: {error}"
    return None


async def _in_subgraph(root: Thread, ns: str, current_ns: str) -> str | None:
    saver, program = root.saver, root.root.program
    if ":" in ns:  # it matters only until its call returns
        row = await newest_row(saver, root.id, ns)
        if row is None or not await is_open(saver, root.id, row):
            return None
    elif lost := _lost_node(program, lasting_now(program, current_ns)):
        return (
            f"It keeps its state between calls, and this graph has no node {lost!r} to find that. "
            f"If the node has a new name, pass compile(renamed={{{lost!r}: ...}})."
        )
    place = Thread(root.root, address(root.id, ns if ":" in ns else current_ns))
    await place.locate()
    if place.graph is None or (stored := await saver.load(root.id, ns)) is None:
        return None
    return _why_not(place.graph.program, place.codec, root.id, stored)


def _lost_node(program: Program | None, ns: str) -> str | None:
    for part in ns.split("|"):
        if program is None:  # a function calls it
            break
        if program.node(part) is None and program.node(part.partition("/")[0]) is None:
            return part.partition("/")[0]
        program = program.subgraphs.get(part)
    return None


def _why_not(program: Program, codec: Codec, thread_id: str, stored: Stored) -> str | None:
    """Takes the steps that a run takes before its first node."""
    try:
        saved, _ = load(program, codec, thread_id, stored)
        layout_of(program, codec).refit_payloads(saved)
        for task in fmt.unpack_plan(saved.body, program).tasks:
            if task.key in saved.results:
                fmt.unpack_outcome(saved.results[task.key], task, program)
        values = saved.known_values(program, for_input=not saved.body["lap"])
        saved.with_finished(program, values)
        check_fields(program, saved, values)
        if saved.is_upgraded:
            for name in saved.values.keys() - program.channels.untracked:
                codec.pack(saved.values[name], f"field {name!r}, as it was upgraded")
    except GraphError as error:
        return str(error)
    return None
