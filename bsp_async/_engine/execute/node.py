"""One attempt at a node: give it a copy of the state, call it, and read what it returned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._state.channels import IS_LAZY, is_plain_dict
from ..._state.isolation import SCALARS, copy_items, shallow_copy
from ..._state.patches import NodeInput, Write, maybe_doubled, writes_of
from ..._state.reducers import as_overwrite
from ..._state.views import copy_value, edited, fields_of
from ..._types.control import MISSING, Command, ParentCommand, Send
from ..._types.errors import (
    GraphWarning,
    InvalidUpdateError,
    StateMutationWarning,
    UnknownKeyWarning,
    listed,
    nearest,
)
from ..._types.not_offered import refuse_langgraph
from ..._types.runtime import Action
from ..outcome import Outcome, SingleWrite
from ..run import Attempt, RunState
from .call import NewCall, invoke
from .routing import follow


async def call_node(action: Action, new_call: NewCall, attempt: Attempt) -> Outcome:
    task = attempt.task
    view = task.node.view
    handed = unedited = _NOTHING  # the very objects that the node gets, by field, and their copies
    if task.origin:
        state, original = copy_value(task.arg, view.deep, view.untracked)
    else:
        step = attempt.step
        state, original = view.copy_for_node(step.values, step.remaining, task.node.label)
        if view.watches_returns:
            handed = (state if type(state) is dict else fields_of(state)).copy()
            if view.deep:
                unedited = copy_items(handed)

    try:
        result = await invoke(new_call(attempt, ""), action, state)
    except ParentCommand as handover:  # from a graph that the function called
        result = handover.commands

    outcome: Outcome | None = None
    if type(result) is dict and result is not state:
        # The usual result needs no interpreting. This is `read_result`, for just that case.
        writes = []
        for write in result.items():
            name, value = write
            if name not in view.plain_names:
                break
            if (kind := type(value)) in SCALARS:
                writes.append(write)
            elif value is handed.get(name):
                break
            elif kind is list or (kind is dict and is_plain_dict(value)):
                writes.append((name, value.copy()))
            elif kind is dict or IS_LAZY[kind]:
                break
            else:
                writes.append((name, shallow_copy(value)))
        else:
            if task.origin and len(writes) == 1:
                outcome = SingleWrite(task, writes)
            elif writes or view.plain_names:
                outcome = Outcome(task, writes)
    if outcome is None:
        given = None if task.origin else NodeInput(state, handed, original, [], unedited)
        outcome = await read_result(attempt, result, given)
    if changed := edited(state, original, view.deep):
        _check_edits(attempt, changed, outcome, result is state)
    return outcome


_NOTHING: dict[str, Any] = {}


def _check_edits(
    attempt: Attempt, changed: Sequence[str], outcome: Outcome, is_returned: bool
) -> None:
    run = attempt.step.run
    channels = run.program.channels
    written = {name for name, _ in outcome.writes}.union(outcome.handed_back)
    if channels.is_root:
        lost = () if written else changed
    else:
        lost = [name for name in changed if name in channels.names and name not in written]
    if lost and not is_returned:
        run.warn(
            StateMutationWarning(
                f"{attempt.task.node.label} changed {listed(lost)} in place and did not return "
                f"the change, so it is lost. Return it as a patch: {{{lost[0]!r}: ...}}."
            )
        )


async def read_result(attempt: Attempt, result: Any, given: NodeInput | None = None) -> Outcome:
    """The outcome of a patch, None, a `Command`, a `Send`, or a list that holds Commands."""
    run, label = attempt.step.run, attempt.task.node.label
    writes: list[Write] = []
    outcome = Outcome(attempt.task, writes)
    outcome.has_patch = False
    is_list = isinstance(result, list | tuple) and any(isinstance(i, Command) for i in result)
    for_parent: list[Command[Any]] = []
    for item in result if is_list else [result]:
        if isinstance(item, Send):
            item = Command(goto=item)
        if not isinstance(item, Command):
            patch = item
        elif _is_for_parent(attempt, item):
            for_parent.append(Command(update=item.update, goto=item.goto))
            continue
        else:
            patch = item.update
            outcome.has_goto = outcome.has_goto or bool(item.goto)
            if item.goto is not None:
                await follow(attempt, outcome, item.goto, f"{label}'s goto")
        if patch is not None:
            outcome.has_patch = True
            writes += read_patch(run, patch, label, given, pairs=isinstance(item, Command))
    if for_parent:
        raise ParentCommand(for_parent)
    outcome.jumps = (*outcome.goto, *outcome.sends)
    if given is not None:
        outcome.handed_back = given.handed_back
    return outcome


def _is_for_parent(attempt: Attempt, command: Command[Any]) -> bool:
    label = attempt.task.node.label
    if command.resume is not MISSING:
        raise InvalidUpdateError(
            f"{label} returned Command(resume=...), which only a caller can use. Pass it to "
            "invoke() to answer a pause."
        )
    if command.graph not in (None, Command.PARENT):
        raise InvalidUpdateError(
            f"{label} returned Command(graph={command.graph!r}). Use Command.PARENT, or leave "
            "`graph` out."
        )
    if command.graph is not None and attempt.step.run.caller is None:
        raise InvalidUpdateError(
            f"{label} returned Command(graph=Command.PARENT), but its graph has no parent. Run "
            "this graph as a subgraph, or leave `graph` out."
        )
    return command.graph is not None


def read_patch(
    run: RunState, patch: Any, label: str, given: NodeInput | None = None, *, pairs: bool = False
) -> list[Write]:
    """A patch's writes to known fields. With `pairs` it may be a list of (key, value)."""
    channels = run.program.channels
    if type(patch) is not dict:
        refuse_langgraph(patch, f"{label} gave")
    if given is not None and (doubled := maybe_doubled(channels, patch, given)):
        text = f"{label} returned a copy of its state, which adds {listed(doubled)} to itself."
        run.warn(GraphWarning(f"{text} Return only the fields that change."))
    found = writes_of(channels, patch, given, label)
    if found is None and pairs and _is_pairs(patch):
        found = list(patch)
    if found is None:
        raise InvalidUpdateError(_not_a_patch(label, patch, run))
    writes = []
    for name, value in found:
        if name not in channels.names:
            if name not in channels.managed:
                advice = nearest(name, channels.fields)
                text = f"{label} wrote {name!r}, which is not a state field, so it is dropped."
                run.warn(UnknownKeyWarning(f"{text} {advice}"))
            continue
        if type(value) is dict:
            value = as_overwrite(value)
        if type(value) is dict or IS_LAZY[type(value)]:
            value = channels.concrete(name, value)
        if (prepare := channels.prepared.get(name)) is not None:
            value = prepare(value)
        writes.append((name, shallow_copy(value)))  # its author may go on to reuse it
    return writes


def _is_pairs(patch: Any) -> bool:
    return isinstance(patch, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
        for pair in patch
    )


def _not_a_patch(label: str, patch: Any, run: RunState) -> str:
    example = next(iter(run.program.channels.fields), "field")
    fix = f"Give a dict of the fields to write, such as {{{example!r}: ...}}."
    items: Sequence[Any] = patch if isinstance(patch, list | tuple) else ()
    if items and all(isinstance(item, Send) for item in items):
        fix = "To fan out from a node, return Command(goto=[Send(...), ...])."
    elif isinstance(patch, str) and patch in run.program.nodes:
        fix = f"To route from a node, return Command(goto={patch!r})."
    return f"{label} gave a value of type {type(patch).__name__}, which is not a patch. {fix}"


async def call_start(attempt: Attempt) -> Outcome:
    """START is a node like any other, whose patch is the input."""
    return Outcome(attempt.task, attempt.task.arg)
