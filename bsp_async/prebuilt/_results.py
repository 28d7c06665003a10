"""What tools return: how it is checked, and joined into the node's result."""

from __future__ import annotations

from typing import Any

from .._engine.execute.call import Call
from .._features.subgraphs.parent_writes import reaches_parent
from .._state.messages import REMOVE_ALL_MESSAGES, is_message_object
from .._state.schema import ROOT
from .._types.control import MISSING, Command, Overwrite
from .._types.errors import InvalidUpdateError
from .._types.not_offered import refuse_langgraph
from .._types.runtime import CURRENT
from ._conversation import ToolCall, answer, in_format, read

Result = list[Any]  # of one call: tool messages and Commands


def is_result(value: Any) -> bool:
    """Whether a function made its own result, which is not to be turned into text."""
    items = value if type(value) is list else [value]
    return bool(items) and all(isinstance(i, Command) or is_message_object(i) for i in items)


def checked(call: ToolCall, value: Any, key: str) -> Result:
    """A model refuses a conversation in which one of its calls has no answer."""
    result = value if type(value) is list else [value]
    for item in result:
        refuse_langgraph(item, f"Tool {call.name!r} returned")
        if isinstance(item, Command) and item.resume is not MISSING:
            raise InvalidUpdateError(
                f"Tool {call.name!r} returned Command(resume=...), which only a caller can use."
            )
    commands = [item for item in result if isinstance(item, Command)]
    if any(command.update for command in commands) and not any(map(_is_handoff, commands)):
        written = [message for item in result for message in _messages_of(item, key)]
        if not any(
            read(message, "tool_call_id") == call.id or read(message, "id") == REMOVE_ALL_MESSAGES
            for message in written
        ):
            raise InvalidUpdateError(
                f"Tool {call.name!r} returned a Command that does not answer its call. Add a tool "
                f"message: Command(update={{{key!r}: [ToolMessage('Done.', "
                "tool_call_id=runtime.tool_call_id)], ...})."
            )
    return result


def _is_handoff(item: Any) -> bool:
    return isinstance(item, Command) and item.graph is not None


def _messages_of(item: Any, key: str) -> list[Any]:
    if not isinstance(item, Command):
        return [item]
    if isinstance(item.update, list | tuple):  # pairs, or the messages of a state that is a list
        pairs: list[Any] = [pair for pair in item.update if isinstance(pair, list | tuple)]
        written = dict(pairs).get(key) if pairs else item.update
    else:
        written = read(item.update, key)
    if isinstance(written, Overwrite):
        written = written.value
    return list(written) if isinstance(written, list | tuple) else [written] if written else []


def joined(
    calls: list[ToolCall], items: list[Any], key: str, *, as_dicts: bool, as_list: bool
) -> Any:
    """One patch. Or if there are Commands, a list of them and of patches, in call order."""
    items = [i if isinstance(i, Command) else in_format(i, as_dict=as_dicts) for i in items]

    def patch(messages: list[Any]) -> Any:
        return messages if as_list else {key: messages}

    if not any(isinstance(item, Command) for item in items):
        return patch(items)
    parts = [item if isinstance(item, Command) else patch([item]) for item in items]
    handoffs = [part for part in parts if _is_handoff(part)]
    handed = [message for handoff in handoffs for message in _messages_of(handoff, key)]
    brings_calls = any(_is_part_of(calls, message) for message in handed)
    if not (brings_calls or (handoffs and _is_shared_with_parent(key))):
        return parts
    # This graph ends here, and the conversation goes on in its parent, where every call needs its
    # answer, straight after the model's message.
    others = [p.update if isinstance(p, Command) else p for p in parts if not _is_handoff(p)]
    # A handoff that brings that message itself may mean the next node to answer it.
    if not (brings_calls or any(_rewrites(handoff, key) for handoff in handoffs)):
        answered = {read(m, "tool_call_id") for item in items for m in _messages_of(item, key)}
        left = [answer(call, "Handed over.") for call in calls if call.id not in answered]
        others += [patch([in_format(message, as_dict=as_dicts)]) for message in left]
    rest: list[Any] = [Command(graph=Command.PARENT, update=other) for other in others if other]
    return handoffs + rest if brings_calls else rest + handoffs


def _is_part_of(calls: list[ToolCall], message: Any) -> bool:
    """Whether it makes one of these calls, or answers one."""
    made = [read(call, "id") for call in read(message, "tool_calls") or ()]
    return any(call.id in (read(message, "tool_call_id"), *made) for call in calls)


def _rewrites(handoff: Command[Any], key: str) -> bool:
    """Whether it may be taking the model's message out of the conversation."""
    kinds = [read(m, "role") or read(m, "type") for m in _messages_of(handoff, key)]
    return "remove" in kinds or isinstance(read(handoff.update, key), Overwrite)


def _is_shared_with_parent(key: str) -> bool:
    if not isinstance(call := CURRENT.get(), Call):
        return False
    run = call.attempt.step.run
    return reaches_parent(run, ROOT if run.program.channels.is_root else key)
