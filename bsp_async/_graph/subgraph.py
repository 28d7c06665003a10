"""A compiled graph as a node of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._engine.execute.call import Call
from .._engine.execute.node import read_result
from .._engine.loop import conduct
from .._engine.program import Perform
from .._engine.run import Attempt, Outcome
from .._features.streaming.modes import output
from .._features.subgraphs.parent_writes import writes_for_parent
from .._state.channels import Channels
from .._state.isolation import looks_same
from .._state.patches import Write
from .._state.schema import ROOT
from .._types.control import MISSING, Overwrite, ParentCommand
from .launch import child_run
from .options import Options

if TYPE_CHECKING:
    from .compiled import AnyGraph

_NO_OPTIONS = Options({})


def subgraph_call(graph: AnyGraph) -> Perform:
    async def call_subgraph(attempt: Attempt) -> Outcome:
        step, task = attempt.step, attempt.task
        channels = step.run.program.channels
        given = task.arg if task.origin else task.node.view.select(step.values)
        if channels.is_root and not task.origin:
            given = given.get(ROOT)
        # The node's task is cancelled only once, so the child needs no driver of its own.
        child = child_run(graph, given, _NO_OPTIONS, Call(attempt), is_node=True)
        try:
            await conduct(child)
        except ParentCommand as handover:
            outcome = await read_result(attempt, handover.commands)
            replaced = {
                name
                for name, value in outcome.writes
                if channels.fields[name].reducer is None or type(value) is Overwrite
            }
            earlier = [w for w in writes_for_parent(child, channels) if w[0] not in replaced]
            outcome.writes = _in_turn(channels, earlier, outcome.writes)
            outcome.has_patch = outcome.has_patch or bool(earlier)
            return outcome
        if channels.is_root != child.program.channels.is_root:
            final = output(child)
            if not channels.is_root and isinstance(final, dict) and isinstance(given, dict):
                # A child whose state is one dict has it all as its value, the parent's part too.
                final = {k: v for k, v in final.items() if not looks_same(v, given.get(k, MISSING))}
            return await read_result(attempt, final)
        return Outcome(task, writes_for_parent(child, channels))

    return call_subgraph


def _in_turn(channels: Channels, earlier: list[Write], later: Sequence[Write]) -> list[Write]:
    """Both as one patch. An earlier `Overwrite` would discard later writes, so it takes them in."""
    overwrites = {name: value for name, value in earlier if type(value) is Overwrite}
    for name, value in later:
        if name in overwrites and (reducer := channels.fields[name].reducer):
            overwrites[name].value = reducer.fold(overwrites[name].value, [value])
    return [*earlier, *(write for write in later if write[0] not in overwrites)]
