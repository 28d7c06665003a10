"""Takes `checkpointer=True` subgraphs back, when a thread branches from an older checkpoint.

- The newest checkpoint of such a namespace always belongs to the thread's newest branch. So a
  branch starts by copying to the front the one that was newest at the point it goes back to, and
  a run that does not go back pays nothing.
- A subgraph that is itself gone back into gets that copy too, under the checkpoint that it goes on
  from. A later branch from before its call would otherwise find the branch that was left.
- No clock is trusted. A subgraph's checkpoint names the checkpoint that each graph above it stood
  on, and ids sort in order of writing, so those names say when it was written.
- Where the root's was not its newest, `since` says the time in its place.
- With durability="exit", a step's checkpoint is written after the subgraphs that it called. So
  theirs list the steps that they ran `within`, and do not count as earlier than those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._engine.run import RunState
from .._types.errors import InvalidArgumentError
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._rows import CheckpointRow
from . import format as fmt
from .copies import body_of, copy_of, newest_row, row_at, rows_before
from .session import Row

_LATER = "~"  # sorts after every id
_NEVER_CALLED = {"step": -2, "run": "", "lap": 0, "tasks": [], "ran": []}


def just_after(checkpoint_id: str) -> str:
    """A time after all that was written under this checkpoint, and before the next one."""
    return checkpoint_id + _LATER


def lasting(ns: str) -> str:
    """The namespace without its task ids, under which its `checkpointer=True` subgraphs are."""
    return "|".join(part.partition(":")[0] for part in ns.split("|"))


def steps_above(run: RunState) -> list[list[Any]]:
    """The run id and index of each step that this subgraph runs within."""
    steps = []
    while run.caller is not None:
        step = run.caller.step
        steps.append([step.run.id, step.index])
        run = step.run
    return steps


async def rewind(
    saver: BaseCheckpointSaver,
    thread_id: str,
    path: Sequence[CheckpointRow],
    since: str,
    *,
    keeps_step: bool = False,
) -> list[Row]:
    """The copies for going back to `path`: a checkpoint of the root, and of subgraphs within it.

    They are as before those checkpoints' steps. With `keeps_step`, as the root's step was left.
    """
    names = [ns for ns in await saver.list_namespaces(thread_id) if ns and ":" not in ns]
    if names and not keeps_step:
        path = [await _start_of_step(saver, thread_id, row) for row in path]
    rows: list[Row] = []
    for ns in names:
        callers = await _callers_of(saver, thread_id, ns)
        *_, above = (row for row in path if lasting(row.ns) in callers)
        limit = [just_after(above.id)] if keeps_step else _time_of(above)
        levels = [*sorted(body_of(above).get("parents", ()), key=len), above.ns]
        step = None if keeps_step else [body_of(above)["run"], body_of(above)["lap"]]
        is_earlier = partial(_is_earlier, levels, limit, step)
        rows += await _rewind_one(saver, thread_id, ns, is_earlier, since, keeps_step)
    return rows


async def _callers_of(saver: BaseCheckpointSaver, thread_id: str, ns: str) -> set[str]:
    """The graphs above it. Its name does not tell: "n|1" is node n's second call, beside "n"."""
    async for row in rows_before(saver, thread_id, ns):
        if parents := body_of(row).get("parents"):
            return set(map(lasting, parents))
    return {""}


def _is_earlier(
    levels: Sequence[str], limit: list[str], step: list[Any] | None, body: dict[str, Any]
) -> bool:
    return _time_in(body, levels) < limit and step not in body.get(fmt.WITHIN, ())


def _time_in(body: dict[str, Any], levels: Sequence[str]) -> list[str]:
    """Where each of those graphs, outermost first, stood when this was written."""
    parents = body.get("parents", {})
    at_root = body.get(fmt.SINCE) or parents.get("") or ""
    return [at_root, *(parents.get(ns, _LATER) or "" for ns in levels[1:])]


def _time_of(row: CheckpointRow) -> list[str]:
    body = body_of(row)
    return [*_time_in(body, sorted(body["parents"], key=len)), row.id] if row.ns else [row.id]


async def _start_of_step(
    saver: BaseCheckpointSaver, thread_id: str, row: CheckpointRow
) -> CheckpointRow:
    """A fork or an update may be a copy of a checkpoint whose step had begun."""
    while (body := body_of(row))["source"] in ("fork", "update") and row.parent_id:
        if (parent := await row_at(saver, thread_id, row.ns, row.parent_id)) is None:
            break
        earlier = body_of(parent)
        is_same = body["source"] == "fork" or body["run"] == earlier["run"]
        is_same_step = is_same and earlier["tasks"] and earlier["lap"] == body["lap"]
        if not (is_same_step or await _is_edit_of_past(saver, thread_id, row)):
            break
        row = parent
    return row


async def _is_edit_of_past(saver: BaseCheckpointSaver, thread_id: str, row: CheckpointRow) -> bool:
    """In a subgraph such an edit takes nothing back, so it stands at the time of its parent."""
    if not row.ns or body_of(row)["source"] != "update":
        return False
    [previous] = await saver.list_checkpoints(thread_id, row.ns, before=row.id, limit=1)
    return previous.id != row.parent_id


async def _rewind_one(
    saver: BaseCheckpointSaver,
    thread_id: str,
    ns: str,
    is_earlier: Callable[[dict[str, Any]], bool],
    since: str,
    keeps_step: bool,
) -> list[Row]:
    if (newest := await newest_row(saver, thread_id, ns)) is None or is_earlier(body_of(newest)):
        return []
    oldest = newest
    async for oldest in rows_before(saver, thread_id, ns, newest.id):
        if is_earlier(body := body_of(oldest)):
            stored = await saver.load(thread_id, ns, oldest.id)
            assert stored is not None  # the thread is held
            records = stored.records if keeps_step else {}
            return copy_of(stored.chain, ns, newest.id, body | {fmt.SINCE: since}, records)
    body = body_of(oldest)
    # Only in its first call is the count of all its steps that of the call's own.
    if body["run"] and body["step"] != body["lap"] - 1:
        raise InvalidArgumentError(
            f"Thread {thread_id!r} cannot go back to that checkpoint: the state that subgraph "
            f"{ns!r} had then has been pruned. Choose a later one, and prune with a larger `keep`."
        )
    return copy_of((), ns, newest.id, {**_NEVER_CALLED, fmt.SINCE: since}, {})
