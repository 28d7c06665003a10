"""Reads one of LangGraph's checkpoints: its values, its tasks, and how far each of those got.

- Stored writes name their task only by a digest. LangGraph's own `get_state` says which task has
  which, and rebuilds the fields that are stored as deltas. It runs no node.
- That takes a graph. For one that a function called, a graph made up from the channels' names
  mostly does as well. Failing that, the graphs in this process that have those channels are asked.
- A `@task`'s result is known only by its place among its function's calls, which the path stored
  with it tells. It is kept if all before it are there, since a gap could shift the later places.
- A write that no task accounts for is work that would be lost or repeated, so it is refused.
"""

from __future__ import annotations

import asyncio
import gc
import inspect
import re
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, TypedDict

from langgraph.channels import EphemeralValue
from langgraph.checkpoint.base import BaseCheckpointSaver as LangGraphSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from ..._types.errors import listed
from ..._types.topology import START
from .._savers.heads import task_paths

BRANCH, JOIN, SENDS = "branch:to:", "join:", "__pregel_tasks"
PREVIOUS = "__previous__"  # only an entrypoint has this channel
RETURN = "__return__"  # what a `@task` writes
_CALLER = "00000000-0000-0000-0000-000000000000"  # in place of a task's id: an input `Command`
_ASKED, _ANSWERS, _ERROR = "__interrupt__", "__resume__", "__error__"
_HANDLED = "__error_source_node__"
_NOTES = (_ASKED, _ANSWERS, _ERROR, _HANDLED)
_FORMAT = 4
_CALLED = "~__pregel_push, "  # starts a path once for each level of `@task`


class CannotCarry(Exception):
    """Its text is the reason."""


@dataclass
class TheirTask:
    id: str
    name: str
    send: Any = None
    writes: list[tuple[str, Any]] = field(default_factory=list)  # none until it has finished
    notes: dict[str, Any] = field(default_factory=dict)  # each outlives what it tells of
    is_handled: bool = False  # the writes are its error handler's
    path: str = ""  # as it is stored
    results: list[Any] = field(default_factory=list)  # of the `@task`s that it called, in order

    @property
    def asked(self) -> list[Any]:
        found = self.notes.get(_ASKED, ())
        return list(found) if isinstance(found, list | tuple) else [found]

    @property
    def answers(self) -> list[Any]:
        return list(self.notes.get(_ANSWERS, ()))

    @property
    def error(self) -> str | None:
        found = self.notes.get(_ERROR)
        return found if isinstance(found, str | None) else repr(found)


@dataclass
class TheirStep:
    stored: Any  # the `CheckpointTuple`
    graph: Any
    values: dict[str, Any]
    tasks: list[TheirTask]  # in the order in which their writes merge


def results_key(task_id: str) -> str:
    """Where our replay log keeps a task's `results`."""
    return f"{task_id}?results"


def is_field(channel: str) -> bool:
    is_private = channel.startswith(("branch:", "start:", JOIN, "__pregel_"))
    return not is_private and channel not in (START, "__no_writes__")


def names_in(stored: Any) -> tuple[list[str], list[str]]:
    """The nodes and the channels that the graph which wrote a checkpoint had."""
    checkpoint = stored.checkpoint
    written = checkpoint["channel_versions"]
    nodes = {name.removeprefix(BRANCH) for name in written if name.startswith(BRANCH)}
    nodes |= {name for name in checkpoint["versions_seen"] if not name.startswith("__")}
    nodes |= {send.node for send in checkpoint["channel_values"].get(SENDS) or ()}
    channels = {name for name in written if is_field(name) or name.startswith(JOIN)}
    return sorted(nodes), sorted(channels - nodes)  # an old LangGraph gave each node a channel


def unswitched(graph: Any, saver: Any) -> Any:
    """A copy of LangGraph's own class, which reads from that saver."""
    cls = next(cls for cls in type(graph).__mro__ if cls.__module__.startswith("langgraph."))
    plain: Any = object.__new__(cls)
    vars(plain).update(vars(graph), checkpointer=saver, config=None)
    return plain


async def apart(reading: Any) -> Any:
    """LangGraph would take the saver and the place of any node that is running here."""
    return await asyncio.create_task(reading, context=Context())


class _OneCheckpoint(LangGraphSaver[Any]):
    def __init__(self, view: Any, stored: Any) -> None:
        super().__init__(serde=view.serde)
        self._stored = stored
        for name in ("get_next_version", "aget_delta_channel_history", "aget_transcript"):
            setattr(self, name, getattr(view, name))

    async def aget_tuple(self, config: Any) -> Any:
        return self._stored


async def read_step(view: Any, stored: Any, graph: Any, *, with_tasks: bool = True) -> TheirStep:
    if lost := _delta_fields(stored) - graph.channels.keys():
        raise CannotCarry(f"only the graph that wrote {listed(sorted(lost))} can rebuild it")
    writes = stored.pending_writes or []
    given = [write for write in writes if write[0] == _CALLER and write[1] != _ANSWERS]
    checkpoint = _with_gotos(view, stored.checkpoint, graph, given if with_tasks else [])
    edits = [write for write in given if is_field(write[1])]
    alone = _OneCheckpoint(view, stored._replace(checkpoint=checkpoint, pending_writes=edits))
    plain = unswitched(graph, alone)
    plain.stream_channels = list(filter(is_field, graph.channels))
    thread = {"thread_id": stored.config["configurable"]["thread_id"]}
    shown = await apart(plain.aget_state({"configurable": thread}))
    kept = stored.checkpoint["channel_values"]
    # A field that this graph lacks is kept for one that has it.
    lacked = {k: v for k, v in kept.items() if is_field(k) and k not in graph.channels}
    step = TheirStep(stored, graph, lacked | shown.values, [])
    if with_tasks:
        step.tasks = _tasks(shown.tasks, kept.get(SENDS) or [])
        _check_plan(step)
        has_calls = any(write[1] == RETURN for write in writes)
        paths = await task_paths(view.saver, stored.config) if has_calls else {}
        _share_out(step.tasks, (write for write in writes if write[0] != _CALLER), paths)
    return step


def _delta_fields(stored: Any) -> set[str]:
    values = stored.checkpoint["channel_values"]
    whole = {name for name, value in values.items() if "DeltaSnapshot" in type(value).__name__}
    counted = stored.metadata.get("counters_since_delta_snapshot") or {}
    return whole | {name for name in counted if name in stored.checkpoint["channel_versions"]}


def _with_gotos(view: Any, checkpoint: Any, graph: Any, given: list[Any]) -> Any:
    """`get_state` leaves out the tasks that an input's `goto` added."""
    values, versions = dict(checkpoint["channel_values"]), dict(checkpoint["channel_versions"])
    for _, channel, _ in given:
        if not is_field(channel):
            if type(graph.channels.get(channel)) is not EphemeralValue:
                raise CannotCarry("it is part-way through a Command(goto=...) given as input")
            values[channel] = None
            versions[channel] = view.get_next_version(max(versions.values(), default=None), None)
    seen = {node: dict(read) for node, read in checkpoint["versions_seen"].items()}
    changed = {"channel_values": values, "channel_versions": versions, "versions_seen": seen}
    return {**checkpoint, **changed, "updated_channels": None}


def _tasks(shown: Iterable[Any], sends: list[Any]) -> list[TheirTask]:
    tasks = []
    for task in sorted(shown, key=lambda task: task.path[:2]):
        send = sends[task.path[1]] if type(task.path[1]) is int else None
        path = ", ".join(part if type(part) is str else f"{part:010d}" for part in task.path)
        tasks.append(TheirTask(task.id, task.name, send, path=f"~{path}"))
    return tasks


def _check_plan(step: TheirStep) -> None:
    checkpoint = step.stored.checkpoint
    if checkpoint["v"] < _FORMAT and (step.tasks or checkpoint.get("pending_sends")):
        raise CannotCarry("it was left unfinished by a LangGraph older than 0.5")
    kept = checkpoint["channel_values"]
    wanted = {name.removeprefix(BRANCH) for name in kept if name.startswith(BRANCH)}
    wanted |= {send.node for send in kept.get(SENDS) or ()}
    if missing := sorted(wanted - step.graph.nodes.keys()):
        raise CannotCarry(f"it has work for {listed(missing)}, which the graph lacks")


def _share_out(tasks: list[TheirTask], writes: Iterable[Any], paths: dict[str, str]) -> None:
    known, others = {task.id: task for task in tasks}, dict[str, TheirTask]()
    for task_id, channel, value in writes:
        task = known.get(task_id) or others.setdefault(task_id, TheirTask(task_id, ""))
        if channel in _NOTES:
            task.notes[channel] = value
        else:
            task.writes.append((channel, value))
    for task in tasks:
        _take_calls(task, others, paths)
    begun = [other for other in others.values() if other.writes or other.asked]
    mended = [task for task in tasks if _HANDLED in task.notes and not task.writes]
    if not begun or not tasks:
        return
    if any(channel == RETURN for other in begun for channel, _ in other.writes):
        raise CannotCarry("a @task has finished in its open step, and its call is not on record")
    if len(mended) != 1 or len(begun) != 1 or not begun[0].writes:
        raise CannotCarry(
            "its open step has work that belongs to none of the graph's nodes: that of a @task, "
            "of error handlers, or of a node that has been renamed or given another list edge"
        )
    mended[0].writes, mended[0].is_handled = begun[0].writes, True


def _take_calls(task: TheirTask, others: dict[str, TheirTask], paths: dict[str, str]) -> None:
    """Moves the `@task`s that it called out of `others`."""
    pattern = re.compile(rf"(?:{_CALLED})+{re.escape(task.path)}, (\d+), \d+(?P<deeper>,.*)?")
    calls = [
        (m, others.pop(id)) for id in list(others) if (m := pattern.fullmatch(paths.get(id, "")))
    ]
    if task.writes:
        return
    asked = {question.id for question in task.asked}
    if any(question.id in asked for _, call in calls for question in call.asked):
        raise CannotCarry(f"a @task of {task.name!r} has paused")
    finished = [(int(m[1]), call.writes) for m, call in calls if call.writes and not m["deeper"]]
    finished.sort(key=lambda pair: pair[0])
    begun = {int(m[1]) for m, call in calls if call.writes or call.answers}
    if [place for place, _ in finished] != list(range(len(begun))):
        raise CannotCarry(f"a @task of {task.name!r} is part-way, or was overtaken by a later one")
    if any([channel for channel, _ in writes] != [RETURN] for _, writes in finished):
        raise CannotCarry(f"a @task of {task.name!r} has written to the state")
    task.results = [writes[0][1] for _, writes in finished]


async def read_child(view: Any, stored: Any, likely: Iterable[Any], **options: bool) -> TheirStep:
    """Of a subgraph. `likely` are the graphs that its node is known to hold."""
    refusal = CannotCarry("the graph of one of its subgraphs is not to be found")
    for graph in (*(graph for graph in likely if _fits(graph, stored)), *_made_up(stored)):
        try:
            return await read_step(view, stored, graph, **options)
        except CannotCarry as error:
            refusal = error
    # Nothing declares the graphs that a tool calls, and copies of them are made in many ways.
    gc.collect()  # a graph that the program has dropped has no say
    graphs = [found for found in gc.get_objects() if Pregel in type(found).__mro__]
    readings = []
    for graph in {id(graph.channels): graph for graph in graphs if _fits(graph, stored)}.values():
        with suppress(CannotCarry):
            readings.append(await read_step(view, stored, graph, **options))
    if not readings:
        raise refusal
    if any(other.values != readings[0].values for other in readings[1:]):
        raise CannotCarry("several graphs fit one of its subgraphs, and read it differently")
    return readings[0]


def _fits(graph: Any, stored: Any) -> bool:
    channels = getattr(graph, "channels", {})
    return all(name in channels for name in stored.checkpoint["channel_versions"])


def _made_up(stored: Any) -> list[Any]:
    """A graph with the same nodes and list edges, as far as the checkpoint names them."""
    names, kept = stored.checkpoint["channel_versions"], stored.checkpoint["channel_values"]
    is_edited = any(task == _CALLER and name != _ANSWERS for task, name, _ in stored.pending_writes)
    if PREVIOUS in names or "__root__" in names or is_edited:
        return []
    joins = [name.split(":")[1:] for name in names if name.startswith(JOIN)]
    nodes = {name.removeprefix(BRANCH) for name in names if name.startswith(BRANCH)}
    nodes |= {send.node for send in kept.get(SENDS) or ()}
    nodes |= {name for sources, target in joins for name in (*sources.split("+"), target)}
    deferred = {
        name.rpartition(":")[2]
        for name, value in kept.items()
        if name.startswith((BRANCH, JOIN)) and isinstance(value, list | tuple)
    }
    fields = dict.fromkeys(set(filter(is_field, names)) - _delta_fields(stored), Any)
    builder: Any = StateGraph(TypedDict("State", fields))  # type: ignore[operator]
    for name in nodes or ["node"]:
        builder.add_node(name, lambda state: None, defer=name in deferred).add_edge(START, name)
    for sources, target in joins:
        builder.add_edge(sources.split("+"), target)
    return [inspect.unwrap(StateGraph.compile)(builder)]
