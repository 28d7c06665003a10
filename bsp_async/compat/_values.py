"""What nodes and callers give, from LangGraph's classes to ours, under LangGraph's rules.

Those rules drop an unknown field, and only log an unknown target. Working programs rely on both, as
with a router that returns "end".
"""

from __future__ import annotations

import logging
from collections.abc import Container, Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any
from uuid import UUID, uuid4

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph import types as theirs
from langgraph._internal._fields import get_update_as_tuples
from langgraph.graph import message as their_messages

from .._engine.program import Program
from .._state.isolation import is_model
from .._state.patches import Write
from .._state.schema import ROOT
from .._types.control import MISSING, Command, Overwrite, Send
from .._types.errors import InvalidRouteError, InvalidUpdateError
from .._types.policies import TimeoutPolicy
from .._types.topology import END
from . import _releases
from ._channels import DeltaReducer

COMMANDS = theirs.Command, Command
SENDS = theirs.Send, Send


def timeout_of(owner: Any) -> Any:
    """Of a node, a task or a `Send`."""
    policy: Any = getattr(owner, "timeout", None)
    if not isinstance(policy, _releases.TimeoutPolicy):
        return policy
    return TimeoutPolicy(
        run_timeout=policy.run_timeout,
        idle_timeout=policy.idle_timeout,
        refresh_on=policy.refresh_on,
    )


def own_send(target: Any) -> Any:
    if not isinstance(target, theirs.Send):
        return target
    return Send(target.node, target.arg, timeout=timeout_of(target))


def as_list(targets: Any) -> list[Any]:
    return list(targets) if isinstance(targets, list | tuple) else [targets]


def own_targets(program: Program, chosen: Iterable[Any], chooser: str) -> list[Any]:
    targets = []
    for target in map(own_send, chosen):
        name = target.node if isinstance(target, Send) else target
        if isinstance(name, str) and (name in program.nodes or target == END):
            targets.append(target)
        elif name == END:
            raise InvalidRouteError(f"{chooser} gave a Send to END. Send to a node.")
        else:
            text = "%s gave %r, which is not a node, so that branch ends."
            logging.getLogger("bsp_async").warning(text, chooser, name)
    return targets


def own_writes(program: Program, pairs: Iterable[Write], known: Container[str]) -> list[Write]:
    writes = []
    for name, value in pairs:
        if name in known:
            is_overwrite = isinstance(value, theirs.Overwrite)
            value = value.value if is_overwrite else value
            if (reducer := program.channels.reducers[name]) is not None:
                value = _as_delta(value) if isinstance(reducer, DeltaReducer) else value
                value = _with_ids(value, program.channels.prepared.get(name))
            writes.append((name, Overwrite(value) if is_overwrite else value))
    return writes


def _as_delta(value: Any) -> Any:
    """In a list, a dict that spells a message becomes one. Alone, it only gets an id."""
    if isinstance(value, list):
        return [_spelled_message(item) or item for item in value]
    return {**value, "id": value.get("id") or str(uuid4())} if _spelled_message(value) else value


def _spelled_message(item: Any) -> BaseMessage | None:
    try:
        return convert_to_messages([item])[0] if type(item) is dict else None
    except (ValueError, KeyError, TypeError):
        return None


def _with_ids(value: Any, prepare: Any) -> Any:
    """A message object gets its id in place, where its writer may look for it afterwards."""
    is_conversation = prepare is not None
    if isinstance(value, list):
        items = [_with_ids(item, prepare) for item in value]
        return items if is_conversation else value
    if is_conversation and isinstance(value, str | tuple):
        value = prepare(value)
    if isinstance(value, BaseMessage) and value.id is None:
        value.id = str(uuid4())
    elif is_conversation and type(value) is dict and "content" in value and not value.get("id"):
        return {**value, "id": str(uuid4())}
    return value


def pairs_in(program: Program, patch: Any, writer: str, *, in_command: bool = False) -> Any:
    if patch is None:
        return ()
    if program.channels.is_root:
        return [(ROOT, patch)]
    if isinstance(patch, Mapping):
        return patch.items()
    if (
        is_model(type(patch))
        or is_dataclass(type(patch))
        or hasattr(type(patch), "__annotations__")
    ):
        return get_update_as_tuples(patch, list(program.channels.fields))
    if in_command and isinstance(patch, list | tuple):
        return patch
    raise InvalidUpdateError(
        f"Expected dict, but {writer} gave a value of type {type(patch).__name__}. Give a dict of "
        "the fields to write, or a Command."
    )


def items_of(result: Any) -> list[Any]:
    """A node's result, as a list of patches and Commands."""
    if isinstance(result, list | tuple) and any(isinstance(item, COMMANDS) for item in result):
        return list(result)
    return [Command(goto=[own_send(result)]) if isinstance(result, SENDS) else result]


def read_items(
    program: Program, items: Iterable[Any], writer: str
) -> tuple[list[Write], list[Any]]:
    """Their writes, and their targets."""
    pairs: list[Write] = []
    targets: list[Any] = []
    for item in items:
        if isinstance(item, COMMANDS):
            pairs += pairs_in(program, item.update, writer, in_command=True)
            targets += own_targets(program, as_list(item.goto or ()), writer)
        else:
            pairs += pairs_in(program, item, writer)
    return own_writes(program, pairs, program.channels.names), targets


def as_command(program: Program, writes: list[Write], targets: list[Any]) -> Any:
    """A result that our engine reads as exactly those."""
    if program.channels.is_root and len(writes) > 1:
        return [*(Command(update=value) for _, value in writes), Command(goto=targets)]
    update = None if not writes else writes[0][1] if program.channels.is_root else writes
    return Command(update=update, goto=targets)


def own_patch(program: Program, patch: Any, writer: str) -> Any:
    if patch is None:
        return None
    return as_command(program, *read_items(program, items_of(patch), writer))


def _with_run_ids(value: Any, run_id: Any, name: str) -> Any:
    """An input's messages get ids that can be worked out from the run's."""
    messages = convert_to_messages(value if isinstance(value, list) else [value])
    for place, message in enumerate(messages):
        message.id = message.id or their_messages.input_message_id(run_id, name, place)
    return messages if isinstance(value, list) else messages[0]


def _is_uuid(value: Any) -> bool:
    try:
        return bool(UUID(str(value)))
    except ValueError:
        return False


def own_input(program: Program, given: Any, run_id: Any = None) -> Any:
    if given is None:
        return None
    if isinstance(given, COMMANDS):
        is_answer = isinstance(given, Command) or given.resume is not None
        rest = as_command(program, *read_items(program, [given], "The input"))
        resume = given.resume if is_answer else MISSING
        return Command(update=rest.update, goto=rest.goto, resume=resume)
    accepted = program.channels.input.fields
    pairs = dict(pairs_in(program, given, "The input"))
    if run_id is not None and _is_uuid(run_id) and hasattr(their_messages, "input_message_id"):
        for name in pairs.keys() & program.channels.prepared.keys():
            if not isinstance(pairs[name], theirs.Overwrite | None):
                pairs[name] = _with_run_ids(pairs[name], run_id, name)
    writes = dict(own_writes(program, pairs.items(), accepted))
    return writes[ROOT] if program.channels.is_root else writes
