"""A compiled graph as a node of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._aio.scope import Scope
from .._engine.ending import output
from .._engine.execute.node import read_result
from .._engine.loop import run_with_hooks
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Perform
from .._features.subgraphs.parent_writes import ParentWrites
from .._state.channels import Channels
from .._state.isolation import looks_same
from .._state.messages import is_message_object, is_removal
from .._state.patches import Write
from .._state.schema import ROOT
from .._types.control import MISSING, Overwrite, ParentCommand
from .definition import Definition
from .launch import child_run
from .options import Options

_NO_OPTIONS = Options({})
_LEVELS_PER_TASK = 25  # each takes about ten of the thousand frames that Python allows


def subgraph_call(graph: Definition) -> Perform:
    async def call_subgraph(attempt: Attempt) -> Outcome:
        step, task = attempt.step, attempt.task
        channels = step.run.program.channels
        given = task.arg if task.origin else task.node.view.select(step.values)
        if channels.is_root and not task.origin:
            given = given.get(ROOT)
        # The node's task is cancelled only once, so the child needs no driver of its own.
        child = child_run(graph, given, _NO_OPTIONS, attempt)
        written = child.find(ParentWrites)
        assert written is not None
        try:
            await run_with_hooks(child)
        except ParentCommand as handover:
            outcome = await read_result(attempt, handover.commands)
            replaced = {
                name
                for name, value in outcome.writes
                if channels.fields[name].reducer is None or type(value) is Overwrite
            }
            earlier = [w for w in written.as_writes(child, channels) if w[0] not in replaced]
            outcome.writes = _in_turn(channels, earlier, outcome.writes)
            outcome.has_patch = outcome.has_patch or bool(earlier)
            return outcome
        if channels.is_root != child.program.channels.is_root:
            final = output(child)
            if not channels.is_root and isinstance(final, dict) and isinstance(given, dict):
                # A child whose state is one dict has it all as its value, the parent's part too.
                final = {k: v for k, v in final.items() if not looks_same(v, given.get(k, MISSING))}
            return await read_result(attempt, final)
        return Outcome(task, written.as_writes(child, channels))

    async def on_a_new_stack(attempt: Attempt) -> Outcome:
        scope = Scope(attempt.scope)
        return await scope.result(scope.spawn(call_subgraph(attempt.within(scope))))

    return call_subgraph if (graph.nesting + 1) % _LEVELS_PER_TASK else on_a_new_stack


def _in_turn(channels: Channels, earlier: list[Write], later: Sequence[Write]) -> list[Write]:
    """Both as one patch. An earlier `Overwrite` would discard later writes, so it takes them in."""
    for name, value in dict(reversed(later)).items():  # the first write to each field
        earlier = _without_repeats(earlier, name, value)
    overwrites = {name: value for name, value in earlier if type(value) is Overwrite}
    for name, value in later:
        if name in overwrites and (reducer := channels.fields[name].reducer):
            overwrites[name].value = reducer.fold(overwrites[name].value, [value])
    return [*earlier, *(write for write in later if write[0] not in overwrites)]


def _without_repeats(earlier: list[Write], name: str, handed: Any) -> list[Write]:
    """A handoff often brings the whole conversation, whose last messages the child has written."""
    repeated = {_message_key(item) for item in _items(handed)} - {None}
    kept = list(earlier)
    for place in reversed(range(len(kept))) if repeated else ():
        if kept[place][0] == name:
            left = list(items := _items(kept[place][1]))
            while left and _message_key(left[-1]) in repeated:
                left.pop()
            if len(left) < len(items):
                kept[place : place + 1] = [(name, left)] if left else []
            if left:
                break
    return kept


def _items(write: Any) -> list[Any]:
    return write if type(write) is list else [write]


def _message_key(item: Any) -> Any:
    if type(item) is dict and "role" in item:
        return None if is_removal(item) else item.get("id") or id(item)
    return (item.id or id(item)) if is_message_object(item) and not is_removal(item) else None
