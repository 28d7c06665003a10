"""What a subgraph wrote, which is its patch as a node of its parent.

Its final state would not do as the patch: the parent's reducers would add the values that the
child started from a second time. So a reducer's writes are kept, and replayed in the parent.
"""

from __future__ import annotations

from typing import Any

from ..._engine.outcome import WriteBuffer
from ..._engine.program import Program
from ..._engine.run import Hook, RunState, Step
from ..._state.built import Rebuilder, built_from
from ..._state.channels import Channels
from ..._state.patches import Write
from ..._state.reducers import add_all
from ..._types.control import Overwrite, as_edit, is_edit


class ParentWrites(Hook):
    def __init__(self) -> None:
        # `[field, write]` for a reducer's writes, and `[field]` where the final value will do.
        # `[field, None, "edit"]` is the latter, where the parent's other writes go on top of it.
        self.rows: list[list[Any]] = []

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if not step.is_input:  # that came from the parent, which has it already
            self.note(step.run.program, _as_validated(step, buffer))

    def note(self, program: Program, buffer: WriteBuffer) -> None:
        rows = self.rows
        if ephemeral := program.channels.ephemeral:  # only the last step's writes outlast the child
            rows[:] = [row for row in rows if row[0] not in ephemeral]
        for name, writes in buffer.writes.items():
            if name not in program.output.names:
                continue
            if program.channels.reducers[name] and Overwrite not in map(type, writes):
                for write in writes:
                    rows.append([name, write])
            elif any(map(is_edit, writes)):
                rows.append([name, None, "edit"])
            elif not any(len(row) == 1 and row[0] == name for row in rows):
                rows.append([name])

    def as_writes(self, child: RunState, parent: Channels) -> list[Write]:
        replayed: dict[str, list[Any] | None] = {}  # None: pass on the final value instead
        for name, *write in self.rows:
            if name in parent.names:
                writes = replayed.setdefault(name, [])
                if len(write) != 1 or parent.fields[name].reducer is None:
                    replayed[name] = None
                elif writes is not None:
                    writes += write
        result: list[Write] = []
        is_sent = child.caller is not None and child.caller.task.origin
        for name, writes in replayed.items():
            prepare, reducer = parent.prepared.get(name), child.program.channels.reducers[name]
            if writes is not None:
                if is_sent and reducer and reducer.traits:
                    # A `Send` gave the child a conversation of its own, so its removals stay there.
                    writes = [reducer.traits.survivors(child.values[name], writes)]
                result += [(name, prepare(write) if prepare else write) for write in writes]
            elif parent.fields[name].reducer and reducer:
                is_meant = any(len(row) == 1 and row[0] == name for row in self.rows)
                result.append((name, (Overwrite if is_meant else as_edit)(child.values[name])))
            else:
                result.append(
                    (name, prepare(child.values[name]) if prepare else child.values[name])
                )
        return result


def reaches_parent(run: RunState, name: str) -> bool:
    """Whether the run is a node that has written this field, and its parent can add to it."""
    if (written := run.find(ParentWrites)) is None or run.caller is None:
        return False
    reducer = run.caller.step.run.program.channels.reducers.get(name)
    return reducer is not None and any(row[0] == name for row in written.rows)


def _as_validated(step: Step, buffer: WriteBuffer) -> WriteBuffer:
    """With the records that the child's model built, which the parent's would build anew."""
    run = step.run
    channels = run.program.channels
    if (validator := channels.validator) is None or run.caller is None:
        return buffer
    parent, result = run.caller.step.run.program.channels, WriteBuffer(())
    result.writes = buffer.writes.copy()
    for name in buffer.writes.keys() & parent.names if parent.validator else ():
        field, before, writes = channels.fields[name], step.values.get(name), buffer.writes[name]
        is_bulk = field.reducer is not None and field.reducer.is_bulk(before, writes)
        if is_bulk and field.type == parent.fields[name].type:
            may_move = validator.may_edit or name in validator.with_own_code
            built = built_from(
                add_all(before, writes), run.values[name], (name,), may_move=may_move
            )
            rebuilder = Rebuilder(built)
            result.writes[name] = [rebuilder.with_records(write, (name,)) for write in writes]
    return result
