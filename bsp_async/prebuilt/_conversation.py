"""Reads tool calls out of a conversation, which is made of LangChain's objects or of dicts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from .._state.isolation import copy_nested
from .._state.messages import is_message_object
from .._types.errors import InvalidArgumentError

_FROM_MODEL = ("assistant", "ai", "AIMessageChunk")


class ToolCall(NamedTuple):
    id: str
    name: str
    args: Any  # a dict, unless the model wrote something else


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node "tools" if the last message calls any, and otherwise to END."""
    last = messages_in(state, messages_key, "tools_condition")[-1]
    return "tools" if read(last, "tool_calls") else "__end__"


def read(holder: Any, name: str, default: Any = None) -> Any:
    """A field of a state or of a message, whether that is a dict or an object."""
    if isinstance(holder, Mapping):
        return holder.get(name, default)
    return getattr(holder, name, default)


def messages_in(state: Any, key: str, reader: str) -> list[Any]:
    messages = state if isinstance(state, list) else read(state, key)
    if not messages or not isinstance(messages, list | tuple):
        raise InvalidArgumentError(
            f"{reader} found no messages in its input. Give it a list of messages, or a state "
            f"that has one under {key!r}. For another field, pass messages_key."
        )
    return list(messages)


def last_reply(messages: list[Any], reader: str) -> Any:
    for message in reversed(messages):
        if (read(message, "role") or read(message, "type")) in _FROM_MODEL:
            return message
    raise InvalidArgumentError(
        f"{reader} found no message from a model in its input, and so no tool calls. Route to it "
        "with tools_condition, after the node that calls the model."
    )


def is_tool_call(item: Any) -> bool:
    return isinstance(item, Mapping) and item.get("type") in ("tool_call", "function")


def read_call(call: Any, reader: str) -> ToolCall:
    """From LangChain's form of a call, or from OpenAI's."""
    function = read(call, "function")
    name, call_id = read(function or call, "name"), read(call, "id")
    if not (isinstance(name, str) and isinstance(call_id, str)):
        raise InvalidArgumentError(
            f"{reader} got a tool call with no name or no id. A call is like "
            '{"type": "tool_call", "id": "1", "name": "search", "args": {}}.'
        )
    args = (read(function, "arguments") if function else read(call, "args")) or {}
    try:
        return ToolCall(
            call_id, name, json.loads(args) if isinstance(args, str) else copy_nested(args)
        )
    except ValueError:
        return ToolCall(call_id, name, args)


def answer(call: ToolCall, content: Any, *, is_error: bool = False) -> dict[str, Any]:
    """A tool message, as a dict."""
    message = {"role": "tool", "content": content, "name": call.name, "tool_call_id": call.id}
    return {**message, "status": "error"} if is_error else message


def in_format(message: Any, *, as_dict: bool) -> Any:
    """A tool message, as the kind that the conversation holds."""
    if is_message_object(message) != as_dict:
        return message
    if not as_dict:
        from langchain_core.messages import ToolMessage

        return ToolMessage(**{key: value for key, value in message.items() if key != "role"})
    call = ToolCall(message.tool_call_id, message.name, None)
    converted = answer(call, message.content, is_error=message.status == "error")
    return converted if message.artifact is None else {**converted, "artifact": message.artifact}
