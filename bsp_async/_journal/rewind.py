"""Takes `checkpointer=True` subgraphs back, when a thread branches from an older checkpoint.

- The newest checkpoint of such a namespace always belongs to the thread's newest branch. So a
  branch starts by copying to the front the one that was newest at the point it goes back to, and
  a run that does not go back pays nothing.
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
from .copies import body_of, copy_of, newest_row, row_at
from .session import Row

_PAGE = 32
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
    names = await saver.list_namespaces(thread_id)
    names = [ns for ns in names if ns and ":" not in ns and all(ns != row.ns for row in path)]
    if names and not keeps_step:
        path = [await _start_of_step(saver, thread_id, row) for row in path]
    rows: list[Row] = []
    for ns in names:
        *_, above = (row for row in path if not row.ns or ns.startswith(f"{lasting(row.ns)}|"))
        limit = [just_after(above.id)] if keeps_step else _time_of(above)
        levels = [*sorted(body_of(above).get("parents", ()), key=len), above.ns]
        step = None if keeps_step else [body_of(above)["run"], body_of(above)["lap"]]
        is_earlier = partial(_is_earlier, levels, limit, step)
        rows += await _rewind_one(saver, thread_id, ns, is_earlier, since, keeps_step)
    return rows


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
        if not (is_same and earlier["tasks"] and earlier["lap"] == body["lap"]):
            break
        row = parent
    return row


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
    while page := await saver.list_checkpoints(thread_id, ns, before=oldest.id, limit=_PAGE):
        for oldest in page:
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
