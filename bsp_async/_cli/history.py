"""`bsp-async history`: what each step changed. It needs none of the user's code."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from datetime import datetime
from typing import Any, cast

import anyio

from .._functional.program import call_in
from .._journal import format as fmt
from .._journal.deadlines import wakes_at
from .._journal.read import read
from .._state.schema import ROOT
from .._types.control import MISSING
from ..checkpoint import BaseCheckpointSaver
from ..checkpoint._codec.chain import Checkpoint
from ..checkpoint._codec.codec import Codec
from ..checkpoint._codec.history import history
from ..tracing._text import brief, counted, printable, tally
from .problems import say
from .stores import find_thread, saver_to_read, unknown_thread
from .terminal import wording
from .threads import local_time
from .values import print_json

Data = dict[str, Any]

_SIGNS = {"set": "=", "appended": "+=", "merged": "|=", "removed": "removed"}
_LONGEST_VALUE = 200


def show_history(
    target: str | None,
    db: str | None,
    thread_id: str,
    limit: int | None,
    subgraphs: bool,
    keep: int | None,
    as_json: bool,
) -> None:
    saver, _ = saver_to_read(target, db)
    with saver:
        if (thread := find_thread(saver, thread_id)) is None:
            raise unknown_thread(saver, thread_id)
        if keep is not None:
            saver.prune(thread_id, keep=keep)
            say(f"Pruned thread {thread_id!r} to the newest {counted(keep, 'checkpoint')}.")
        found = anyio.run(_read, saver, thread_id, limit, subgraphs)
    if as_json:
        print_json({"thread_id": thread_id, "status": thread.status, **found})
        return
    print(f"Thread {thread_id!r} of graph {thread.graph!r}: {thread.status}")
    print("\n".join(_lines(found)))
    for ns, inner in found.get("subgraphs", {}).items():
        print("\n".join([f"\nSubgraph {printable(ns)}", *_lines(inner)]))


async def _read(saver: BaseCheckpointSaver, thread: str, limit: int | None, inner: bool) -> Data:
    codec = Codec(opaque=True)

    async def namespace(ns: str) -> Data:
        checkpoints = cast(AsyncGenerator[Checkpoint, None], history(saver, codec, thread, ns))
        async with aclosing(checkpoints):
            steps = await _steps(checkpoints, limit)
        return {"steps": steps, **await _unfinished(saver, codec, thread, ns)}

    found = await namespace("")
    if inner:
        names = sorted(filter(None, await saver.list_namespaces(thread)))
        found["subgraphs"] = {ns: await namespace(ns) for ns in names}
    return found


async def _steps(newest_first: AsyncGenerator[Checkpoint, None], limit: int | None) -> list[Data]:
    """Oldest first. A state is held only until its parent comes by, to be compared with it."""
    steps: list[Data] = []
    waiting: dict[str | None, list[tuple[Data, Data]]] = {}
    previous: Data | None = None
    async for checkpoint in newest_first:
        for step, values in waiting.pop(checkpoint.id, ()):
            step["changes"] = _changes(checkpoint.values, values)
            if step is not previous:
                step["branches_from"] = checkpoint.body["step"]
        previous = None
        # The checkpoint that takes an input in is followed by the one that applies it.
        if len(steps) != limit and checkpoint.body["source"] != "input":
            steps.append(previous := _describe(checkpoint))
            waiting.setdefault(checkpoint.parent_id, []).append((previous, checkpoint.values))
        if len(steps) == limit and not waiting:
            break
    for step, values in (entry for entries in waiting.values() for entry in entries):
        step["changes"] = _changes({}, values)  # its parent was pruned
    return steps[::-1]


def _describe(checkpoint: Checkpoint) -> Data:
    body = checkpoint.body
    return {
        "step": body["step"],
        "checkpoint_id": checkpoint.id,
        "created_at": checkpoint.created_at,
        "source": body["source"],
        "ran": body["ran"],
    }


def _changes(before: Data, after: Data) -> Data:
    if (call := call_in(after)) is not None:  # each call stands alone, so none is a change
        return {name: {"set": value} for name, value in call.items()}
    changes: Data = {name: {"removed": True} for name in before if name not in after}
    for name, new in after.items():
        old = before.get(name, MISSING)
        if name != fmt.PARENT_WRITES and not _is_same(old, new):
            changes[name] = _change(old, new)
    return changes


def _change(old: Any, new: Any) -> Data:
    if type(old) is type(new) is list and _is_same(old, new[: len(old)]):
        return {"appended": new[len(old) :]}
    if type(old) is type(new) is dict and old.keys() <= new.keys():
        return {"merged": {k: v for k, v in new.items() if not _is_same(old.get(k, MISSING), v)}}
    return {"set": new}


def _is_same(old: Any, new: Any) -> bool:
    """Types count, and arrays compare. Two loads share no objects, so identity says nothing."""
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return len(old) == len(new) and all(map(_is_same, old.items(), new.items()))
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if hasattr(old, "tobytes"):
        return bool(old.shape == new.shape and old.tobytes() == new.tobytes())
    return repr(old) == repr(new)


async def _unfinished(saver: BaseCheckpointSaver, codec: Codec, thread: str, ns: str) -> Data:
    stored = await saver.load(thread, ns)
    if stored is None:
        return {"finished": [], "next": [], "interrupts": [], "errors": []}
    saved, _ = read(codec, stored)
    return {
        "finished": [row[0] for key, row in saved.tasks.items() if key in saved.results],
        "next": [row[0] for key, row in saved.tasks.items() if key not in saved.results],
        "interrupts": saved.open_questions,
        **({"wakes_at": due} if (due := wakes_at(saved)) else {}),
        "errors": [
            {"node": saved.tasks[key][0], "error": error}
            for key, error in saved.under(fmt.ERROR).items()
            if key in saved.tasks and key not in saved.results
        ],
    }


def _lines(found: Data) -> Iterator[str]:
    for step in found["steps"]:
        what = tally(step["ran"], most=12) if step["source"] == "loop" else step["source"]
        branch = (
            f"  (branches from step {step['branches_from']})" if "branches_from" in step else ""
        )
        when = local_time(datetime.fromisoformat(step["created_at"]))
        yield f"step {step['step']}  {when}  {'input' if what == 'START' else what}{branch}"
        for name, change in step["changes"].items():
            [(kind, value)] = change.items()
            shown = "" if kind == "removed" else f" {brief(value, _LONGEST_VALUE)}"
            yield printable(f"    {'state' if name == ROOT else name} {_SIGNS[kind]}{shown}")
    if found["finished"]:
        yield f"finished, and waiting at the barrier: {tally(found['finished'], most=12)}"
    if found["next"]:
        yield f"next: {tally(found['next'], most=12)}"
    for question in found["interrupts"]:
        yield f"    asks ({question.id}): {wording(question)}"
    if "wakes_at" in found:
        yield f"    sleeps until {local_time(found['wakes_at'])}"
    for failure in found["errors"]:
        yield printable(f"    {failure['node']} failed: {failure['error']}")
