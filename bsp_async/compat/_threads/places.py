"""One checkpoint of LangGraph's, in the layouts of `_journal/format.py`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import langgraph.types

from ..._engine.program import Program, Task
from ..._engine.run import digest
from ..._functional.program import _INPUT, _SAVED
from ..._journal import format as fmt
from ..._state.schema import ROOT
from ..._types.topology import END, START
from ...checkpoint._codec.codec import Codec
from .._savers.tuples import as_our_id
from .._values import pairs_in
from .steps import (
    BRANCH,
    JOIN,
    PREVIOUS,
    SENDS,
    CannotCarry,
    TheirStep,
    TheirTask,
    is_field,
)

_OWN_METADATA = ("source", "step", "parents", "counters_since_delta_snapshot")


def imported_id(their_id: str) -> str:
    """Of the checkpoint that one of LangGraph's becomes. It has the same time."""
    return as_our_id(their_id) + digest(their_id, 9)


@dataclass
class Place:
    """One of our namespaces, and what it is to hold."""

    ns: str
    step: TheirStep
    run_id: str
    program: Program | None  # None for a graph that a function calls, if we cannot tell which
    labels: dict[str, Any] = field(default_factory=dict)
    records: dict[str, Any] = field(default_factory=dict)
    parent_writes: list[Any] | None = None
    questions: list[list[Any]] = field(default_factory=list)  # open, also in its subgraphs

    def __post_init__(self) -> None:
        self.id = imported_id(self.step.stored.checkpoint["id"])
        self.their_ns: str = self.step.stored.config["configurable"]["checkpoint_ns"]
        self.is_entrypoint = PREVIOUS in self.step.graph.channels
        self.lap = 0 if any(task.name == START for task in self.step.tasks) else 1


def values_of(place: Place) -> dict[str, Any]:
    values = dict(place.step.values)
    if place.is_entrypoint:
        given = [place.step.stored.checkpoint["channel_values"].get(START)]
        values = dict(write_rows(place, values.items())) | {
            _INPUT: given if place.step.tasks else []
        }
    if place.parent_writes is not None:
        values[fmt.PARENT_WRITES] = place.parent_writes
    return values


def write_rows(place: Place, writes: Iterable[tuple[str, Any]]) -> list[Any]:
    if place.is_entrypoint:
        written = dict(writes)
        if END not in written:
            return []
        return [[ROOT, written[END]], [_SAVED, [written.get(PREVIOUS)]], [_INPUT, []]]
    rows, prepared = [], place.program.channels.prepared if place.program else {}
    for name, value in writes:
        if is_field(name):
            replaces = isinstance(value, langgraph.types.Overwrite)
            value = value.value if replaces else value
            if type(value) is dict and value.keys() == {"__overwrite__"}:
                replaces, value = True, value["__overwrite__"]
            value = prepared[name](value) if name in prepared else value
            rows.append([name, value, True] if replaces else [name, value])
    return rows


def _send_row(send: Any, origin: str, index: int) -> fmt.TaskRow:
    limit = getattr(send, "timeout", None)
    timeout = limit and [limit.run_timeout, limit.idle_timeout, limit.refresh_on]
    return [send.node, send.arg, origin, index, timeout]


def task_rows(place: Place) -> list[fmt.TaskRow]:
    rows: list[fmt.TaskRow] = []
    for index, task in enumerate(place.step.tasks):
        if task.send is not None:
            rows.append(_send_row(task.send, digest(place.id, 8), index))
        elif task.name == START:
            given = place.step.stored.checkpoint["channel_values"][START]
            program = place.program
            pairs = pairs_in(program, given, "The input") if program else dict(given).items()
            accepted = program.channels.input.fields if program else given
            rows.append([START, write_rows(place, [pair for pair in pairs if pair[0] in accepted])])
        else:
            rows.append([task.name])
    return rows


def _triggered(task: TheirTask) -> list[str]:
    names = (name.removeprefix(BRANCH) for name, _ in task.writes if name.startswith(BRANCH))
    return list(dict.fromkeys(names))


def _chosen(place: Place, task: TheirTask) -> list[str]:
    """The nodes that it triggered, other than by its edges."""
    node = place.program.node(task.name) if place.program and not task.is_handled else None
    edges = {edge.node.name for edge in node.edges if isinstance(edge, Task)} if node else set()
    return [name for name in _triggered(task) if name not in edges]


def _has_routers(place: Place, name: str) -> bool:
    node = place.program and place.program.node(name)
    return bool(node and node.routers)


def has_finished(place: Place, task: TheirTask) -> bool:
    """When a router fails, LangGraph keeps its node's patch. Here the two are tried again."""
    if task.name == START or not task.writes:
        return False
    if task.error is None or task.is_handled or not _has_routers(place, task.name):
        return True
    return bool(_chosen(place, task)) or any(name == SENDS for name, _ in task.writes)


def result_of(place: Place, task: TheirTask, key: str) -> dict[str, Any]:
    sends = [value for name, value in task.writes if name == SENDS]
    sent = [_send_row(send, digest(place.id + key, 8), n) for n, send in enumerate(sends)]
    following = [*([name] for name in _triggered(task)), *sent]
    jumps = [*_chosen(place, task), *map(fmt.key_of, sent)]
    record = {"writes": write_rows(place, task.writes) or None, "next": following}
    record["goto"] = [] if _has_routers(place, task.name) else jumps
    return record | {"handled": True, "edges": False} if task.is_handled else record


def body_of(place: Place, codec: Codec) -> dict[str, Any]:
    theirs, tasks = place.step.stored.metadata, task_rows(place)
    body = {"source": "loop" if place.lap else "input", "step": theirs["step"]}
    body |= {"run": place.run_id, "lap": place.lap, "tasks": tasks, **place.labels}
    body["metadata"] = {}
    for key, value in theirs.items():
        with suppress(Exception):  # metadata is not state
            codec.pack(value, "metadata")
            body["metadata"] |= {} if key in _OWN_METADATA else {key: value}
    body["ran"] = ran = _last_to_run(place) if place.lap else []
    if routing := [name for name in ran if _has_routers(place, name)]:
        chosen = dict.fromkeys(row[2] if len(row) > 2 else row[0] for row in tasks)
        body["routed"] = {routing[0] if len(ran) == 1 else "": list(chosen)}
    return body | _waiting(place.step) if tasks and place.lap else body


def _last_to_run(place: Place) -> list[str]:
    """Which `update_state` takes for its node. They have seen the newest trigger."""
    if place.is_entrypoint:
        return [START] if place.step.tasks else list(place.step.graph.nodes)
    seen = {
        node: str(max(versions.values())).partition(".")[0].zfill(32)
        for node, versions in place.step.stored.checkpoint["versions_seen"].items()
        if versions and node in place.step.graph.nodes
    }
    return sorted(node for node, version in seen.items() if version == max(seen.values()))


def _waiting(step: TheirStep) -> dict[str, Any]:
    """Deferred nodes, whose channels also hold a flag, and the list edges that are part-way."""
    held, arrived = {}, dict[str, list[str]]()
    planned = {task.name for task in step.tasks if task.send is None}
    for name, value in step.stored.checkpoint["channel_values"].items():
        if not name.startswith((BRANCH, JOIN)):
            continue
        target, is_deferred = name.rpartition(":")[2], isinstance(value, list | tuple)
        seen, is_released = value if is_deferred else (value, True)
        if name.startswith(JOIN):
            if seen and name not in step.graph.channels:
                raise CannotCarry(f"it is part-way through {name!r}, a list edge that is gone")
            if not seen or set(seen) != set(step.graph.channels[name].names):
                arrived |= {name: sorted(seen)} if seen else {}
                continue
        if not is_released and target not in planned:
            held[target] = [target]
    return {"held": list(held.values()), "arrived": arrived}
