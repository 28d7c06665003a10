"""What a subgraph wrote, which is its patch as a node of its parent."""

from __future__ import annotations

from typing import Any

from ..._engine.run import Hook, Run, Step, WriteBuffer
from ..._state.channels import Channels
from ..._state.patches import Write
from ..._types.control import Overwrite


class NoteWrites(Hook):
    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if step.lap:  # the seed came from the parent, which has it already
            note_writes(step.run, buffer)


def note_writes(run: Run, buffer: WriteBuffer) -> None:
    """Keep `[field, write]` for a reducer's writes, and `[field]` where the final value will do."""
    wrote, program = run.wrote, run.program
    assert wrote is not None
    for name, writes in buffer.writes.items():
        if name not in program.output.names:
            continue
        if program.channels.fields[name].reducer and Overwrite not in map(type, writes):
            for write in writes:
                wrote.append([name, write])
        elif not any(len(row) == 1 and row[0] == name for row in wrote):
            wrote.append([name])


def writes_for_parent(child: Run, parent: Channels) -> list[Write]:
    replayed: dict[str, list[Any] | None] = {}  # None: pass on the final value instead
    for name, *write in child.wrote or ():
        if name in parent.names:
            writes = replayed.setdefault(name, [])
            if not write or parent.fields[name].reducer is None:
                replayed[name] = None
            elif writes is not None:
                writes += write
    result: list[Write] = []
    is_sent = child.parent is not None and child.parent.attempt.task.origin
    for name, writes in replayed.items():
        prepare, reducer = parent.prepared.get(name), child.program.channels.reducers[name]
        if writes is not None:
            if is_sent and reducer and reducer.traits:
                # A `Send` gave the child a conversation of its own, so its removals stay there.
                writes = [reducer.traits.survivors(child.values[name], writes)]
            result += [(name, prepare(write) if prepare else write) for write in writes]
        elif parent.fields[name].reducer and reducer:
            result.append((name, Overwrite(child.values[name])))
        else:
            result.append((name, prepare(child.values[name]) if prepare else child.values[name]))
    return result
