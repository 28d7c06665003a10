"""Our rows for a thread of LangGraph's: the root's newest checkpoint, and those that it needs.

- Those are the subgraphs of its unfinished tasks, at any depth, and each with `checkpointer=True`.
  A subgraph gets the namespace and run id that it will look for when its node runs again.
- A task's questions keep their ids and answers, in order of asking. See `inherited_ids`.
- LangGraph does not say why a step has not started. So no thread is left for recovery, and the
  first caller who goes on passes any breakpoint, as in LangGraph.
- The rows have no stamp, so their values are fitted to the graph's schemas as they are loaded.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import langgraph.types

from ..._engine.outcome import Outcome, WriteBuffer
from ..._engine.program import Program, Task
from ..._engine.run import digest, task_id
from ..._features.inherited_ids import inherited_key
from ..._features.subgraphs.parent_writes import ParentWrites
from ..._functional.program import _INPUT, _SAVED
from ..._graph.definition import Definition
from ..._graph.history import graph_at
from ..._journal import format as fmt
from ..._journal.deploy import layout_of
from ..._journal.read import read
from ..._journal.session import Row, codec_for
from ..._state.schema import ROOT
from ..._types.errors import listed
from ..._types.topology import END, START
from ...checkpoint import BaseCheckpointSaver
from ...checkpoint._codec.chain import Chain, open_row, refill
from ...checkpoint._codec.codec import Codec
from ...checkpoint._rows import RecordRow, Stored, ThreadStatus
from .._savers.heads import Head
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
    read_child,
    read_step,
)

IMPORTED = "imported"  # a key of the root's body: marks of what LangGraph held, and of our records
_OWN_METADATA = ("source", "step", "parents", "counters_since_delta_snapshot")


def imported_id(their_id: str) -> str:
    """Of the checkpoint that one of LangGraph's becomes. It has the same time."""
    return as_our_id(their_id) + digest(their_id, 9)


def mark_of(items: Mapping[str, Any]) -> str:
    return digest(repr(sorted(items.items())))


@dataclass
class _Place:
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


class Translation:
    """Of one thread. `theirs` is the graph that wrote it, and `ours` the one that is to go on."""

    def __init__(
        self, view: Any, theirs: Any, ours: Definition, thread_id: str, heads: dict[str, Head]
    ) -> None:
        self._view, self._theirs, self._ours = view, theirs, ours
        self._thread_id, self._heads = thread_id, heads
        self._places: dict[str, _Place] = {}  # by LangGraph's namespace
        self._log: dict[str, Any] = {}  # the root's records about tasks at any level

    async def read(self) -> None:
        step = await read_step(self._view, await self._load(""), self._theirs)
        self.root = _Place("", step, digest(step.stored.checkpoint["id"], 8), self._ours.program)
        await self._take(self.root)
        for ns in self._heads:
            if ":" not in ns and ns not in self._places:  # it keeps its state between calls
                stored = await self._load(ns)
                kept = await read_child(self._view, stored, self._held_at(ns), with_tasks=False)
                labels = {"parents": {"": self.root.id}}
                self._places[ns] = _Place(ns, kept, digest(ns, 8), self._program_at(ns), labels)
        self.root.records |= self._log
        if step.tasks:
            self.root.records[fmt.SHOWN] = sorted(place.id for place in self._places.values())

    @property
    def status(self) -> ThreadStatus:
        if not self.root.step.tasks:
            return "done"
        has_failed = any(key.startswith(fmt.ERROR) for key in self.root.records)
        return "failed" if has_failed else "interrupted"

    async def _load(self, ns: str, checkpoint_id: str | None = None) -> Any:
        where = {"thread_id": self._thread_id, "checkpoint_ns": ns}
        where["checkpoint_id"] = checkpoint_id or self._heads[ns].id
        if (stored := await self._view.aget_tuple({"configurable": where})) is None:
            raise CannotCarry("a checkpoint that it needs is gone from LangGraph's store")
        return stored

    def _held_at(self, ns: str) -> list[Any]:
        graphs = [self._theirs]
        for name in (part.partition(":")[0] for part in ns.split("|") if not part.isdigit()):
            nodes = [graph.nodes[name] for graph in graphs if name in getattr(graph, "nodes", ())]
            graphs = [child for node in nodes for child in node.subgraphs]
        return graphs

    def _program_at(self, ns: str) -> Program | None:
        return (found := graph_at(self._ours, ns)) and found.program

    async def _take(self, place: _Place) -> None:
        self._places[place.their_ns] = place
        for task, row in zip(place.step.tasks, _task_rows(place), strict=True):
            key = fmt.key_of(row)
            if _has_finished(place, task):
                place.records[fmt.RESULT + key] = _result(place, task, key)
                continue
            own_id = task_id(place.run_id, place.lap, key)
            children = await self._children(place, task, own_id)
            asked = self._own_questions(task, own_id, children)
            asked += [question for child in children for question in child.questions]
            place.questions += asked
            has_failed = any(k.startswith(fmt.ERROR) for child in children for k in child.records)
            if asked:
                place.records[fmt.PAUSE + key] = asked
            if task.error is not None and (has_failed or not asked):
                place.records[fmt.ERROR + key] = task.error
        if place.step.tasks and not place.records:
            place.records[fmt.BREAKPOINT] = True

    def _own_questions(self, task: TheirTask, own_id: str, children: list[_Place]) -> list[Any]:
        """Those that are open. LangGraph keeps a question after its answer, and a child's too."""
        ids = [digest(f"{own_id}|answered|{n}") for n in range(len(task.answers))]
        self._log |= {fmt.ANSWER + id: answer for id, answer in zip(ids, task.answers, strict=True)}
        # If it is unclear whether the question or the error came last, the node will ask anew.
        is_past = task.error is not None and (task.answers or children)
        asked = [] if is_past or any(child.step.tasks for child in children) else task.asked
        if len(asked) > 1:
            raise CannotCarry(f"a subgraph of {task.name!r} that is not saved has several pauses")
        if ids := ids + [question.id for question in asked]:
            self._log[fmt.EFFECT + inherited_key(own_id)] = ids
        return [[q.value, q.id, getattr(q, "response_schema", None)] for q in asked]

    async def _children(self, above: _Place, task: TheirTask, own_id: str) -> list[_Place]:
        """The graphs that an unfinished task has called."""
        theirs, ours = (ns.split("|") if ns else [] for ns in (above.their_ns, above.ns))
        first = "|".join([*theirs, f"{task.name}:{task.id}"])
        lasting = "|".join(p.partition(":")[0] for p in (*theirs, task.name) if not p.isdigit())
        children = []
        for their_ns in self._heads:
            stem, _, last = their_ns.rpartition("|")
            index = int(last) if last.isdigit() and stem in (first, lasting) else 0
            stem = stem if index else their_ns
            if stem not in (first, lasting) or their_ns in self._places:
                continue
            stored, parts = await self._load(their_ns), [*ours, f"{task.name}:{own_id}"]
            if stem == lasting:
                caller = stored.metadata.get("parents", {}).get(above.their_ns)
                if caller != above.step.stored.checkpoint["id"]:
                    continue  # it is as an earlier call left it
                parts = [part.partition(":")[0] for part in parts]
            ns = "|".join([*parts, str(index)] if index else parts)
            step = await read_child(self._view, stored, self._held_at(their_ns))
            child = _Place(ns, step, digest(f"{own_id}||{index}", 8), self._program_at(ns))
            child.labels["parents"] = {**above.labels.get("parents", {}), above.ns: above.id}
            if stem == first:
                child.labels["caller"] = [above.run_id, above.lap]
            if self._ours.adapt is None and above.program and task.name in above.program.subgraphs:
                child.parent_writes = await self._written_so_far(child)
            await self._take(child)
            children.append(child)
        return children

    async def _written_so_far(self, child: _Place) -> list[Any]:
        """On our own API a subgraph's patch is what it wrote, which only its history can tell."""
        program, stored, steps = child.program, child.step.stored, []
        assert program is not None
        while stored.metadata["source"] != "input":
            later, parent = stored.metadata, stored.parent_config
            if parent is not None:
                stored = await self._load(child.their_ns, parent["configurable"]["checkpoint_id"])
            if later["source"] != "loop" or stored.metadata["step"] != later["step"] - 1:
                raise CannotCarry(
                    'a subgraph in its open step was edited, or saved with durability="exit", so '
                    "what that wrote is not on record"
                )
            steps.append(await read_step(self._view, stored, child.step.graph))
        written = ParentWrites()
        for step in reversed(steps[:-1]):  # without the input's
            patches = [fmt.unpack_writes(_writes(child, t.writes), program) for t in step.tasks]
            written.note(program, WriteBuffer([Outcome(Task(program.start), p) for p in patches]))
        return written.rows

    def rows(self, saver: BaseCheckpointSaver) -> list[Row]:
        """Each checkpoint is read back, so that one which the graph cannot use is not written."""
        rows: list[Row] = []
        for place in self._places.values():
            codec = codec_for(place.program or self._ours.program, saver)
            records = {key: codec.encode(v, "its open step") for key, v in place.records.items()}
            values, body = _values(place), _body(place, codec)
            if place is self.root:
                body[IMPORTED] = [mark_of(self._heads), mark_of(records)]
            row = Chain(codec, place.ns).add(values, {}, body, settles=False)
            made = datetime.fromisoformat(place.step.stored.checkpoint["ts"]).timestamp()
            content = open_row(row)._replace(micros=round(made * 1e6))
            row = refill(row._replace(id=place.id, base_id=place.id), content)
            if place is self.root:
                program = self._ours.program
                saved = layout_of(program, codec).refit_state(read(codec, Stored([row], records))[0])
                for task in fmt.unpack_plan(saved.body, program).tasks:
                    if task.key in saved.results:
                        fmt.unpack_outcome(saved.results[task.key], task, program)
                self._check_fields(values)
            rows += [row, *(RecordRow(place.ns, place.id, *item) for item in records.items())]
        return rows

    def _check_fields(self, values: dict[str, Any]) -> None:
        channels = self._ours.program.channels
        if values and channels.names.isdisjoint(values) and self._ours.adapt is None:
            raise CannotCarry(f"the new graph has none of its fields, {listed(sorted(values))}")


def _values(place: _Place) -> dict[str, Any]:
    values = dict(place.step.values)
    if place.is_entrypoint:
        given = [place.step.stored.checkpoint["channel_values"].get(START)]
        values = dict(_writes(place, values.items())) | {_INPUT: given if place.step.tasks else []}
    if place.parent_writes is not None:
        values[fmt.PARENT_WRITES] = place.parent_writes
    return values


def _writes(place: _Place, writes: Iterable[tuple[str, Any]]) -> list[Any]:
    if place.is_entrypoint:
        written = dict(writes)
        if END not in written:
            return []
        return [[ROOT, written[END]], [_SAVED, [written.get(PREVIOUS)]], [_INPUT, []]]
    rows, prepared = [], place.program.channels.prepared if place.program else {}
    for name, value in writes:
        if is_field(name):
            replaces = isinstance(value, getattr(langgraph.types, "Overwrite", ()))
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


def _task_rows(place: _Place) -> list[fmt.TaskRow]:
    rows: list[fmt.TaskRow] = []
    for index, task in enumerate(place.step.tasks):
        if task.send is not None:
            rows.append(_send_row(task.send, digest(place.id, 8), index))
        elif task.name == START:
            given = place.step.stored.checkpoint["channel_values"][START]
            program = place.program
            pairs = pairs_in(program, given, "The input") if program else dict(given).items()
            accepted = program.channels.input.fields if program else given
            rows.append([START, _writes(place, [pair for pair in pairs if pair[0] in accepted])])
        else:
            rows.append([task.name])
    return rows


def _chosen(place: _Place, task: TheirTask) -> list[str]:
    """The nodes that it triggered, other than by its edges."""
    node = place.program.node(task.name) if place.program and not task.is_handled else None
    edges = {edge.node.name for edge in node.edges if isinstance(edge, Task)} if node else set()
    names = [name.removeprefix(BRANCH) for name, _ in task.writes if name.startswith(BRANCH)]
    return [name for name in dict.fromkeys(names) if name not in edges]


def _has_routers(place: _Place, name: str) -> bool:
    node = place.program and place.program.node(name)
    return bool(node and node.routers)


def _has_finished(place: _Place, task: TheirTask) -> bool:
    """When a router fails, LangGraph keeps its node's patch. Here the two are tried again."""
    if task.name == START or not task.writes:
        return False
    if task.error is None or task.is_handled or not _has_routers(place, task.name):
        return True
    return bool(_chosen(place, task)) or any(name == SENDS for name, _ in task.writes)


def _result(place: _Place, task: TheirTask, key: str) -> dict[str, Any]:
    sends = [value for name, value in task.writes if name == SENDS]
    following = [[name] for name in _chosen(place, task)]
    following += [_send_row(send, digest(place.id + key, 8), n) for n, send in enumerate(sends)]
    record = {"writes": _writes(place, task.writes) or None, "next": following}
    record["goto"] = [] if _has_routers(place, task.name) else list(map(fmt.key_of, following))
    return record | {"handled": True, "edges": False} if task.is_handled else record


def _body(place: _Place, codec: Codec) -> dict[str, Any]:
    theirs, tasks = place.step.stored.metadata, _task_rows(place)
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


def _last_to_run(place: _Place) -> list[str]:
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
    held, arrived = {}, {}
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
