"""Our rows for a thread of LangGraph's: the root's newest checkpoint, and those that it needs.

- Those are the subgraphs of its unfinished tasks, at any depth, and each with `checkpointer=True`.
  A subgraph gets the namespace and run id that it will look for when its node runs again.
- A task's questions keep their ids and answers, in order of asking. See `inherited_ids`.
- LangGraph does not say why a step has not started. So no thread is left for recovery, and the
  first caller who goes on passes any breakpoint, as in LangGraph.
- The rows have no stamp, so their values are fitted to the graph's schemas as they are loaded.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..._engine.outcome import Outcome, WriteBuffer
from ..._engine.program import Program, Task
from ..._engine.run import digest, task_id
from ..._features.inherited_ids import inherited_key
from ..._features.subgraphs.parent_writes import ParentWrites
from ..._graph.definition import Definition
from ..._graph.subgraph_listing import subgraph_of
from ..._journal import format as fmt
from ..._journal.deploy import layout_of
from ..._journal.read import read
from ..._journal.session import Row, codec_for
from ..._types.errors import listed
from ...checkpoint import BaseCheckpointSaver
from ...checkpoint._codec.chain import Chain, open_row, refill
from ...checkpoint._rows import RecordRow, Stored, ThreadStatus
from ...prebuilt import ToolNode
from .._savers.heads import Head
from .places import Place, body_of, has_finished, result_of, task_rows, values_of, write_rows
from .steps import (
    CannotCarry,
    TheirTask,
    names_in,
    read_child,
    read_step,
    results_key,
)

# A key of the root's body: marks of what LangGraph held and of our records, then `names_in`.
IMPORTED = "imported"


def mark_of(items: Mapping[str, Any]) -> str:
    return digest(repr(sorted(items.items())))


class Translation:
    """Of one thread. `theirs` is the graph that wrote it, and `ours` the one that is to go on."""

    def __init__(
        self, view: Any, theirs: Any, ours: Definition, thread_id: str, heads: dict[str, Head]
    ) -> None:
        self._view, self._theirs, self._ours = view, theirs, ours
        self._thread_id, self._heads = thread_id, heads
        self._places: dict[str, Place] = {}  # by LangGraph's namespace
        self._log: dict[str, Any] = {}  # the root's records about tasks at any level

    async def read(self) -> None:
        step = await read_step(self._view, await self._load(""), self._theirs)
        self.root = Place("", step, digest(step.stored.checkpoint["id"], 8), self._ours.program)
        await self._take(self.root)
        for ns in self._heads:
            if ":" not in ns and ns not in self._places:  # it keeps its state between calls
                stored = await self._load(ns)
                kept = await read_child(self._view, stored, self._held_at(ns), with_tasks=False)
                own, labels = self._lasting_namespace(ns), {"parents": {"": self.root.id}}
                self._places[ns] = Place(own, kept, digest(ns, 8), self._program_at(ns), labels)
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

    def _lasting_namespace(self, ns: str) -> str:
        """Of a graph that an entrypoint's `@task` calls, LangGraph names the task as a level."""
        self._check_caller(ns)
        first, _, rest = ns.partition("|")
        is_in_task = self.root.is_entrypoint and rest and not rest.partition("|")[0].isdigit()
        is_in_graph = any(rest.partition("|")[0] in graph.nodes for graph in self._held_at(first))
        return f"{first}/{rest}" if is_in_task and not is_in_graph else ns

    def _check_caller(self, ns: str) -> None:
        """Our own `ToolNode` saves a graph under its tool's call, which LangGraph does not name."""
        parts = [part.partition(":")[0] for part in ns.split("|")]
        for depth, name in enumerate(parts):
            program = self._program_at("|".join(parts[:depth]))
            node = program.nodes.get(name) if program else None
            called = node and node.action and node.action.fn
            if isinstance(getattr(called, "__self__", called), ToolNode):
                raise CannotCarry(
                    f"a tool of {name!r} has a subgraph, which only the switch can find"
                )

    def _program_at(self, ns: str) -> Program | None:
        graph: Definition | None = self._ours
        for name in (part.partition(":")[0] for part in ns.split("|")):
            if graph is not None and name and not name.isdigit():
                graph = subgraph_of(graph, name) if name in graph.program.nodes else None
        return graph.program if graph else None

    async def _take(self, place: Place) -> None:
        self._places[place.their_ns] = place
        for task, row in zip(place.step.tasks, task_rows(place), strict=True):
            key = fmt.key_of(row)
            if has_finished(place, task):
                place.records[fmt.RESULT + key] = result_of(place, task, key)
                continue
            own_id = task_id(place.run_id, place.lap, key)
            if task.results:
                if self._ours.adapt is None:
                    raise CannotCarry("a @task has finished in it, which only the switch can match")
                self._log[fmt.EFFECT + results_key(own_id)] = task.results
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

    def _own_questions(self, task: TheirTask, own_id: str, children: list[Place]) -> list[Any]:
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

    async def _children(self, above: Place, task: TheirTask, own_id: str) -> list[Place]:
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
            self._check_caller(ns)
            step = await read_child(self._view, stored, self._held_at(their_ns))
            child = Place(ns, step, digest(f"{own_id}||{index}", 8), self._program_at(ns))
            child.labels["parents"] = {**above.labels.get("parents", {}), above.ns: above.id}
            if stem == first:
                child.labels["caller"] = [above.run_id, above.lap]
            if self._ours.adapt is None and above.program and task.name in above.program.subgraphs:
                child.parent_writes = await self._written_so_far(child)
            await self._take(child)
            children.append(child)
        return children

    async def _written_so_far(self, child: Place) -> list[Any]:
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
            patches = [fmt.unpack_writes(write_rows(child, t.writes), program) for t in step.tasks]
            written.note(program, WriteBuffer([Outcome(Task(program.start), p) for p in patches]))
        return written.rows

    def rows(self, saver: BaseCheckpointSaver) -> list[Row]:
        """Each checkpoint is read back, so that one which the graph cannot use is not written."""
        rows: list[Row] = []
        for place in self._places.values():
            codec = codec_for(place.program or self._ours.program, saver)
            records = {key: codec.encode(v, "its open step") for key, v in place.records.items()}
            values, body = values_of(place), body_of(place, codec)
            if place is self.root:
                body[IMPORTED] = [
                    mark_of(self._heads),
                    mark_of(records),
                    *names_in(place.step.stored),
                ]
            row = Chain(codec, place.ns).add(values, {}, body, settles=False)
            made = datetime.fromisoformat(place.step.stored.checkpoint["ts"]).timestamp()
            content = open_row(row)._replace(micros=round(made * 1e6))
            row = refill(row._replace(id=place.id, base_id=place.id), content)
            if place is self.root:
                program = self._ours.program
                saved = layout_of(program, codec).refit_state(
                    read(codec, Stored([row], records))[0]
                )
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
