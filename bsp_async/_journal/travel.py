"""Going back to a subgraph's own checkpoint.

- Its `parents` name a checkpoint in each graph above. The root forks at its own, as in any replay,
  so all its tasks get new ids, and their subgraphs new namespaces. The old branch is not touched.
- Each checkpoint on the way down is copied to where the new task will look for its subgraph. From
  there on it is a run like any other that was left half done, so resuming needs nothing new.
- The copies are written together with the root's fork, so no crash falls between them.
- Where a call is still open, its last step and the edits of that step are no way back: the run
  goes on, from a copy in the same namespace if the checkpoint is not the newest.
- A subtask's key owes nothing to the run's id, so the new task's subtask has the old one's key.
- A function that runs again may not make the same call. That is an error: see `awaited.py`.
"""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any, NamedTuple

from .._engine.execute.call import Call
from .._engine.run import digest, task_id
from .._features.subgraphs.children import ChildRun, children_of, in_generation, is_in_order
from .._types.errors import InvalidArgumentError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec
from ..checkpoint._rows import CheckpointRow, RecordRow, Stored
from . import format as fmt
from .awaited import awaited_name
from .children import marks_of
from .copies import body_of, copy_of, newest_row, rows_before
from .read import check_address
from .rewind import just_after, lasting, rewind
from .session import Row, codec_for

_GENERATIONS = 32  # tried for a `checkpointer=True` subgraph, whose namespace does not say its own


class _Caller(NamedTuple):
    """The task that called a subgraph, and which of its calls that was."""

    key: str  # of the planned task
    own_key: str  # the same, unless a subtask of it made the call
    role: str
    place: int


class Way(NamedTuple):
    """From a checkpoint of the root down to one of a subgraph."""

    stops: list[Stored]
    callers: list[_Caller]  # of each but the first
    newest: dict[str, str]  # the newest id in each of their namespaces
    rewound: list[Row]
    namespaces: list[str]  # all that the thread has

    @property
    def root_id(self) -> str:
        return self.stops[0].chain[-1].id

    def rows(self, fork_id: str, run_id: str) -> list[Row]:
        """What follows the root's fork, which has that id and run. The subgraph's copy is last."""
        codec, rows = Codec(), list(self.rewound)
        passed = {fmt.BREAKPOINT: codec.encode(False, "a record")}  # a replay is a caller's word
        parents, ns = {"": fork_id}, ""
        for (above, stop), caller in zip(pairwise(self.stops), self.callers, strict=True):
            old, lap = stop.chain[-1], body_of(above.chain[-1])["lap"]
            task, body = task_id(run_id, lap, caller.own_key), body_of(old)
            name, is_persistent, suffix = _own_part(above.chain[-1].ns, old.ns)
            if is_persistent:
                ns, newest_id = old.ns, self.newest[old.ns]
            else:
                ns, newest_id = "|".join(filter(None, [ns, f"{name}:{task}", suffix])), None
                body["caller"] = [run_id, lap]
            awaited = fmt.EFFECT + awaited_name(task_id(run_id, lap, caller.key))
            rows.append(RecordRow("", fork_id, awaited, codec.encode(ns, "a record")))
            # See `children.py`. A function's only call is found by its place, whatever its input.
            if (marks := body.get(fmt.KNOWN_BY)) and not self._is_only_call(old.ns, caller):
                index = codec.encode(caller.place, "a record")
                prefix = f"{fmt.EFFECT}{task}>{caller.role}>"
                names = [*marks, caller.place]
                rows += [RecordRow("", fork_id, f"{prefix}{mark}", index) for mark in names]
            run_id = _run_id(task, caller.role, caller.place, 0)
            body |= {"run": run_id, "step": body["step"] + 1, "parents": dict(parents)}
            body.pop(fmt.SINCE, None)
            rows += (copy := copy_of(stop.chain, ns, newest_id, body, passed))
            assert isinstance(copy[0], CheckpointRow)
            parents[ns] = copy[0].id
        return rows

    def _is_only_call(self, ns: str, caller: _Caller) -> bool:
        task = ns.removesuffix(f"|{caller.role}0")
        task = re.escape(re.sub(r"~\d+$", "", task))  # in any generation
        later = re.compile(rf"{task}(~\d+)?\|{re.escape(caller.role)}[1-9]\d*")
        return not (caller.place or any(map(later.fullmatch, self.namespaces)))


def known_by(child: ChildRun, call: Call, given: Any, saver: BaseCheckpointSaver) -> dict[str, Any]:
    """The label of a call that is known by its input. The records that say so go with the step."""
    if child.is_persistent or is_in_order(call):
        return {}
    marks = marks_of(child.program, given, codec_for(child.program, saver), every=True)
    own = marks[: len(marks) // 2]  # those that tell its graph too
    return {fmt.KNOWN_BY: [f"{mark}#{children_of(call).inputs[mark]}" for mark in own]}


async def load_target(
    saver: BaseCheckpointSaver, thread_id: str, ns: str, checkpoint_id: str | None
) -> Stored:
    stored = await saver.load(thread_id, ns, check_address("checkpoint_id", checkpoint_id))
    if stored is None:
        what = "subgraph state" if checkpoint_id is None else f"checkpoint {checkpoint_id!r}"
        raise InvalidArgumentError(
            f"Thread {thread_id!r} has no {what} at {ns!r}: it is unknown, or has been pruned. "
            "Take a config from the subgraph's get_state_history(), or pass only the thread_id."
        )
    return stored


async def is_of_last_step(
    saver: BaseCheckpointSaver, thread_id: str, target: CheckpointRow
) -> bool:
    """Whether it is the newest that a run wrote in its namespace, or comes of that by edits."""
    wanted: str | None = target.id
    async for row in rows_before(saver, thread_id, target.ns):
        if body_of(row)["source"] != "update":
            return row.id == wanted
        if row.id == wanted:
            wanted = row.parent_id
    return True  # only edits have outlasted a prune


async def is_open(saver: BaseCheckpointSaver, thread_id: str, target: CheckpointRow) -> bool:
    """Whether a run with only the thread's id would go on with this checkpoint's call."""
    below, results, records = target, list[str](), dict[str, bytes]()
    for ns in sorted(body_of(target).get("parents", ()), key=len, reverse=True):
        if (stored := await saver.load(thread_id, ns)) is None:
            return False
        above, records = stored.chain[-1], dict(stored.records)
        step = [(body := body_of(above))["run"], body["lap"]]
        if (caller := _caller(stored, below)) is not None:
            if fmt.RESULT + caller.key in records:
                return False
            results.append(f"{fmt.EFFECT}{task_id(step[0], step[1], caller.own_key)}=")
        elif body_of(below).get("caller") != step:
            return False  # nor was it called from elsewhere in that step
        below = above
    return not below.ns and records.keys().isdisjoint(results)  # the root keeps those of subtasks


async def subtasks_graphs(
    saver: BaseCheckpointSaver, thread_id: str, above: Stored
) -> dict[str, str]:
    """By task key, the namespace of a graph that its subtasks called: one with work left, if any.

    No record outlasts the step to name them, so this reads each namespace a level down.
    """
    ns, found = above.chain[-1].ns, dict[str, dict[str, tuple[bool, str]]]()
    starts = tuple(f"{one}|" for one in (ns, lasting_of(above.chain[-1]))) if ns else ""
    deepest = ns.count("|") + bool(ns) + 1  # with the part that says which call it is
    for name in sorted(await saver.list_namespaces(thread_id), key=len):  # so by generation
        is_near = name and name.startswith(starts) and name.count("|") <= deepest
        row = await newest_row(saver, thread_id, name) if is_near else None
        if row and fmt.SUBTASK in (body := body_of(row)) and (caller := _caller(above, row)):
            call = re.sub(r"~\d+", "", name)
            found.setdefault(caller.key, {})[call] = bool(body["tasks"]), name
    return {key: max(calls.values())[1] for key, calls in found.items()}


def lasting_of(row: CheckpointRow) -> str:
    """Where the subgraph would be with `checkpointer=True`, and so where its own such ones are."""
    return str(body_of(row).get(fmt.LASTING) or lasting(row.ns))


async def find_way(saver: BaseCheckpointSaver, thread_id: str, target: Stored) -> Way:
    last = target.chain[-1]
    cannot = f"Thread {thread_id!r} cannot go back to checkpoint {last.id!r} of {last.ns!r}"
    parents, stops = body_of(last).get("parents"), []
    if not parents:
        raise InvalidArgumentError(
            f"{cannot}: it was not written during a call of that subgraph. Choose one that was, "
            "or a checkpoint of the outermost graph."
        )
    for ns in sorted(parents, key=len):
        stored = parents[ns] and await saver.load(thread_id, ns, parents[ns])
        if not stored:
            raise InvalidArgumentError(
                f"{cannot}: the checkpoint of the step that called it has been pruned, or was "
                'never saved, as with durability="exit". Choose one of the outermost graph.'
            )
        stops.append(stored)
    stops.append(target)
    callers = [_caller(above, below.chain[-1]) for above, below in pairwise(stops)]
    if None in callers:
        raise InvalidArgumentError(
            f"{cannot}: no saved task called that subgraph. A router on START did, or its step "
            'ran with durability="exit". Choose a checkpoint of a graph above it.'
        )
    path, newest = [stop.chain[-1] for stop in stops], {}
    for row in path:
        if ":" not in row.ns:
            newest[row.ns] = (await newest_row(saver, thread_id, row.ns) or row).id
    rewound = await rewind(saver, thread_id, path, just_after(newest[""]))
    newest |= {copy.ns: copy.id for copy in rewound if isinstance(copy, CheckpointRow)}
    namespaces = list(await saver.list_namespaces(thread_id))
    return Way(stops, list(filter(None, callers)), newest, rewound, namespaces)


def _own_part(above: str, ns: str) -> tuple[str, bool, str]:
    """Its node's name, whether it has `checkpointer=True`, and which call of that node it is."""
    first, _, suffix = ns.split("|", above.count("|") + bool(above))[-1].partition("|")
    name, colon, _ = first.partition(":")
    return name, not colon, suffix


def _caller(above: Stored, child: CheckpointRow) -> _Caller | None:
    """A subgraph's run id derives from its task's, so it tells which task of the step that was."""
    row, run_id = above.chain[-1], body_of(child)["run"]
    body, (name, is_persistent, suffix) = body_of(row), _own_part(row.ns, child.ns)
    role = suffix.rstrip("0123456789")
    index = int(suffix.removeprefix(role) or 0)
    added = above.records.get(fmt.ADDED)
    tasks: list[Any] = [*body["tasks"], *(Codec(opaque=True).decode(added) if added else ())]
    if (keys := body_of(child).get(fmt.SUBTASK)) is None:
        # A lasting namespace keeps its name when its node is renamed.
        pairs = [(fmt.key_of(task),) * 2 for task in tasks if is_persistent or task[0] == name]
    else:
        pairs = [keys] if keys[0] in map(fmt.key_of, tasks) else []
    for generation in range(_GENERATIONS if is_persistent else 1):
        for key, own in pairs:
            if _run_id(task_id(body["run"], body["lap"], own), role, index, generation) == run_id:
                return _Caller(key, own, role, index)
    return None


def _run_id(task: str, role: str, index: int, generation: int) -> str:
    """As `ChildRun.id`."""
    return digest(in_generation(f"{task}|{role}|{index}", generation), 8)
