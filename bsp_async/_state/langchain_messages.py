"""Between role/content dicts and LangChain's message objects."""

from __future__ import annotations

from typing import Any

from .._types.errors import InvalidArgumentError, needs_extra

try:
    from langchain_core import messages as lc
except ImportError as error:
    raise ImportError(needs_extra("This kind of message", "langchain-core", "langchain")) from error

READY = frozenset({lc.HumanMessage, lc.AIMessage, lc.SystemMessage, lc.ToolMessage})


def to_object(message: Any) -> lc.BaseMessage:
    if isinstance(message, lc.BaseMessage):
        return lc.message_chunk_to_message(message)
    role = message.get("role", message.get("type"))
    if role == "remove" or "tool_calls" in message:
        message = {"content": "", **message}
    try:
        return lc.message_chunk_to_message(lc.convert_to_messages([message])[0])
    except (ValueError, KeyError) as error:
        raise InvalidArgumentError(
            f"A dict with the role {role!r} and the keys {list(message)} is not a LangChain "
            'message. It needs "content" and a role such as "user", "assistant", "system" or '
            '"tool" (with "tool_call_id"). To keep dicts as they are, use '
            'add_messages(format="dict").'
        ) from error


def to_dict(message: lc.BaseMessage) -> dict[str, Any]:
    if message.type == "remove":
        return {"role": "remove", "id": message.id}
    # Provider-specific blocks stay in the content, where converting could split the message.
    [converted] = lc.convert_to_openai_messages([message.model_copy(update={"content": ""})])
    return {**converted, "content": message.content, "id": message.id}


def in_openai_form(message: lc.BaseMessage) -> list[lc.BaseMessage]:
    """Tool results among a message's blocks become messages of their own."""
    parts = lc.convert_to_messages(lc.convert_to_openai_messages([message]))
    for place, part in enumerate(parts):
        part.id = f"{message.id}-{place}" if place else message.id
    return parts
