"""Reading a saved thread."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from itertools import count
from typing import Any

from .._features.subgraphs.children import in_generation
from .._journal.copies import newest_row
from .._journal.loading import interpret, load, stored_stamp
from .._journal.read import Saved, check_address, decoded, read
from .._journal.renames import lasting_now, moved_namespaces, shown_with_new_names
from .._journal.rewind import lasting
from .._journal.session import codec_for
from .._journal.snapshots import address, child_namespaces, metadata_of, snapshot, with_trail
from .._journal.stamps import Stamp
from .._journal.trail import read_trail, rules_out_trail
from .._journal.travel import lasting_of, subtasks_graphs
from .._journal.upgrade import UpgradeFailed
from .._types.control import Interrupt, PregelTask, StateSnapshot, Status
from .._types.errors import (
    ArgumentTypeError,
    InvalidArgumentError,
    NoCheckpointerError,
    SerializationError,
)
from .._types.policies import positive_int
from ..checkpoint._codec.chain import Packed, read_body
from ..checkpoint._codec.codec import Codec
from ..checkpoint._codec.history import packed_history
from ..checkpoint._internals import codec_class, heads_of, load_newest
from .config import Config, merge_configs, read_config, require_thread
from .definition import Definition
from .subgraph_listing import subgraph_of


class Thread:
    """One namespace of one thread, as a config names it."""

    def __init__(self, root: Definition, config: Config) -> None:
        if root.saver is None:
            raise NoCheckpointerError(
                f"Graph {root.name!r} has no checkpointer, so it keeps no threads. Use "
                "compile(checkpointer=InMemorySaver()) or SqliteSaver(path)."
            )
        self.root, self.saver = root, root.saver
        self.config = merge_configs(root.config, read_config(config))
        self.id = require_thread(self.config)
        self.ns = _text(self.config, "checkpoint_ns") or ""
        self.checkpoint_id = _text(self.config, "checkpoint_id")
        self._moved: Mapping[str, str] | None = None
        self._take_place(lasting(self.ns))

    async def locate(self) -> None:
        """A namespace with task ids does not say which tool or `@task` called its graph."""
        if ":" in self.ns and (row := await newest_row(self.saver, self.id, self.ns)):
            self._take_place(lasting_of(row))

    def _take_place(self, without_ids: str) -> None:
        root, self._lasting = self.root, without_ids
        self.graph = _graph_at(root, self.ns, without_ids)
        if self.graph is None:
            self.codec = codec_class(self.saver)(
                [*root.program.types, *self.saver.types], opaque=True
            )
        else:
            self.codec = codec_for(self.graph.program, self.saver)

    async def state(self, *, subgraphs: bool = False) -> StateSnapshot:
        # The status first: a run may end in between, and "done" must not come with older values.
        info = await self.saver.get_thread(self.id)
        is_head = not (self.ns or self.checkpoint_id)
        if is_head:
            stored, known = await load_newest(self.saver, self.id, "")
        else:
            stored, known = await self.saver.load(self.id, self.ns, self.checkpoint_id), None
        if stored is None:
            status = info.status if info and is_head else None
            where = address(self.id, self.ns, self.checkpoint_id)
            return StateSnapshot({}, (), where, None, None, None, (), (), status)
        if self.ns:
            self._take_place(lasting_of(stored.chain[-1]))
        if self.graph is None:
            saved, _ = read(self.codec, stored)
        else:
            saved, chain = load(self.graph.program, self.codec, self.id, stored, known)
            if is_head:
                heads_of(self.saver).keep(self.id, chain.head)
        if not (self.ns or saved.stamp):  # this graph wrote it, so the stamp has them all
            self._moved = Stamp.read(saved.checkpoint.stamp).moved
        found = self._snapshot(saved, info and info.status)
        if self.checkpoint_id and (trail := read_trail(self.codec, stored.records)):
            newest = await self.saver.list_checkpoints(self.id, self.ns, limit=1)
            if any(row.id != saved.id for row in newest):
                found = with_trail(found, saved, trail)
        tasks, of_subtasks = [], None
        for key, task in zip(saved.tasks, found.tasks, strict=True):
            task = await self._with_known_child(task, saved.tasks[key][0])
            has_begun = key in saved.pauses or task.interrupts or task.error is not None
            if task.state is None and key not in saved.results and (has_begun or subgraphs):
                task = task._replace(state=await self._called_child(task, saved.tasks[key][0]))
                if task.state is None and subgraphs:
                    if of_subtasks is None:
                        of_subtasks = await subtasks_graphs(self.saver, self.id, stored)
                    if key in of_subtasks:
                        task = task._replace(state=address(self.id, of_subtasks[key]))
            if task.state is not None and subgraphs:
                task = task._replace(
                    state=await Thread(self.root, task.state).state(subgraphs=True)
                )
            tasks.append(task)
        return found._replace(tasks=tuple(tasks))

    async def saved(self) -> Saved | None:
        """The root's checkpoint, as this graph reads it."""
        stored = await self.saver.load(self.id, "", self.checkpoint_id)
        return None if stored is None else load(self.root.program, self.codec, self.id, stored)[0]

    async def output(self) -> tuple[Any, list[Interrupt]] | None:
        """What a run that ended at this checkpoint returned, and the questions that are open."""
        if (saved := await self.saved()) is None:
            return None
        program = self.root.program
        values = saved.known_values(program, for_input=not saved.body["lap"])
        return program.output.show(saved.with_finished(program, values)), saved.open_questions

    async def history(
        self, filter: Mapping[str, Any] | None, before: Config | None, limit: int | None
    ) -> AsyncGenerator[StateSnapshot, None]:
        if not isinstance(filter, Mapping | None):
            raise ArgumentTypeError('filter takes metadata to match, as in {"source": "update"}.')
        left = -1 if limit is None else limit and positive_int("limit", limit)

        def is_wanted(metadata: Mapping[str, Any]) -> bool:
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        async with aclosing(self._matching(is_wanted if filter else None, before, limit)) as found:
            while left and (snapshot := await anext(found, None)) is not None:
                left -= 1
                yield snapshot

    async def _matching(
        self,
        is_wanted: Callable[[Mapping[str, Any]], bool] | None,
        before: Config | None,
        expected: int | None,
    ) -> AsyncGenerator[StateSnapshot, None]:
        """The newest checkpoint reads as `state` gives it. Older ones have only their trail."""
        until = _text(read_config(before), "checkpoint_id")
        if before is not None and until is None:
            raise InvalidArgumentError(
                "`before` must be a snapshot's config, with a checkpoint_id."
            )
        await self.locate()
        without_trail: set[str | None] = set()
        if is_wanted and not (self.checkpoint_id or until):
            for row in await self.saver.list_checkpoints(self.id, self.ns, limit=1):
                if not is_wanted(metadata_of(read_body(self.codec, row))):
                    until = row.id
        if self.checkpoint_id or until is None:
            newest = await self.state()
            if newest.metadata is None:
                return
            if not is_wanted or is_wanted(newest.metadata):
                yield newest
            if self.checkpoint_id:
                return
            until = newest.config["configurable"]["checkpoint_id"]
        info = await self.saver.get_thread(self.id)
        passes = (lambda body: is_wanted(metadata_of(body))) if is_wanted else None
        async for packed in packed_history(
            self.saver, self.codec, self.id, self.ns, before=until, where=passes, expected=expected
        ):
            saved = self._of_the_past(packed)
            checkpoint, found = saved.checkpoint, self._snapshot(saved, None)
            if rules_out_trail(checkpoint.body):
                without_trail.add(checkpoint.parent_id)
            if checkpoint.id in without_trail:
                without_trail.remove(checkpoint.id)
            elif saved.tasks and (stored := await self.saver.load(self.id, self.ns, saved.id)):
                found = with_trail(found, saved, read_trail(self.codec, stored.records))
            named = zip(found.tasks, saved.tasks.values(), strict=True)
            tasks = [await self._with_known_child(task, row[0]) for task, row in named]
            yield found._replace(tasks=tuple(tasks), status=info and info.status)

    async def _newest_body(self, ns: str) -> dict[str, Any] | None:
        rows = await self.saver.list_checkpoints(self.id, ns, limit=1)
        return read_body(Codec(opaque=True), rows[0]) if rows else None

    def _of_the_past(self, packed: Packed) -> Saved:
        """The past need not fit today's schema, nor its upgrades, to be read."""
        if self.graph is None:
            return decoded(self.codec, packed, {})
        program = self.graph.program
        with suppress(SerializationError, UpgradeFailed):
            return interpret(program, self.codec, self.id, packed, {})
        if program.version == 1:
            return decoded(self.codec, packed, {})
        return decoded(codec_class(self.saver)(opaque=True), packed, {})

    async def _places_of(self, name: str, task_id: str) -> tuple[str, str]:
        """`child_namespaces`, given the name that the task was saved under."""
        own, kept = child_namespaces(self.ns, self._lasting, name, task_id)
        if self._moved is None:
            stamp = stored_stamp(await self.saver.load(self.id))
            self._moved = await moved_namespaces(self.root.program, self.saver, self.id, stamp)
        kept = lasting_now(self.root.program, kept)
        return own, self._moved.get(kept, kept)

    def _snapshot(self, saved: Saved, status: Status | None) -> StateSnapshot:
        if status == "stopped" and not saved.tasks and not self.ns:
            status = "done"  # it died after its last checkpoint
        if self.graph is None:
            return snapshot(None, saved, saved.values, self.id, status)
        program = self.graph.program
        # A default added since is shown, as the next run will see it.
        values = saved.known_values(program, for_input=not saved.body["lap"])
        shown = program.public.show(saved.with_finished(program, values))
        if not program.channels.is_root:  # a field that the graph has lost can still be read
            shown |= {k: v for k, v in saved.values.items() if k not in program.channels.names}
        found = snapshot(program, saved, shown, self.id, status)
        return shown_with_new_names(program, found) if program.renamed else found

    async def _with_known_child(self, task: PregelTask, saved_name: str) -> PregelTask:
        child = self.graph.subgraphs.get(task.name) if self.graph else None
        if child is None or child.checkpointer is False:
            return task
        spaces = await self._places_of(saved_name, task.id)
        return task._replace(state=address(self.id, spaces[child.checkpointer is True]))

    async def _called_child(self, task: PregelTask, saved_name: str) -> dict[str, Any] | None:
        """Of the graphs that a node's function called, the first with work left, or the last."""
        found = None
        for index in count():
            bodies = await self._children_at(saved_name, task.id, index)
            for ns, body in bodies.items():
                found = address(self.id, ns)
                if body["tasks"]:
                    return found
            if not bodies:
                break
        return found

    async def _children_at(self, name: str, task_id: str, index: int) -> dict[str, dict[str, Any]]:
        """By namespace, in the newest generation."""
        newest: dict[str, dict[str, Any]] = {}
        for generation in count():
            spaces = await self._places_of(name, in_generation(task_id, generation))
            named = [f"{ns}|{index}" if index else ns for ns in spaces[: 1 if generation else 2]]
            bodies = {ns: body for ns in named if (body := await self._newest_body(ns))}
            if not bodies:
                break
            newest = bodies
        return newest


def _text(config: Config, key: str) -> str | None:
    return check_address(key, config.get("configurable", {}).get(key))


def _graph_at(graph: Definition | None, ns: str, without_ids: str) -> Definition | None:
    if graph is not None:
        without_ids = lasting_now(graph.program, without_ids)
    for part, name in zip(ns.split("|"), without_ids.split("|"), strict=True):
        name = graph.program.renamed.get(name, name) if graph else name  # in a called graph
        if graph is not None and (name in graph.program.nodes or ":" in part or "/" in name):
            graph = subgraph_of(graph, name)
    return graph
