"""Bytes in JSON are base64, except where a model or a type has a rule of its own.

A value must be written as it is read, or a client would not get back what it sent.
"""

from __future__ import annotations

from base64 import urlsafe_b64encode
from typing import Any

from pydantic import EncodedBytes
from pydantic_core import core_schema

from .._state.core_schemas import Node, with_parts


def _as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:  # where pydantic would fail the whole response
        return urlsafe_b64encode(data).decode()


_TO_TEXT = core_schema.bytes_schema(
    serialization=core_schema.plain_serializer_function_ser_schema(_as_text, when_used="json")
)
_FROM_TEXT = core_schema.no_info_after_validator_function(str.encode, core_schema.str_schema())


def for_writing(node: Node, is_text: bool) -> Node:
    """`is_text` is pydantic's default for a model's bytes."""
    if node.get("type") == "model":
        is_text = node.get("config", {}).get("ser_json_bytes", "utf8") == "utf8"
    if node.get("type") == "bytes" and is_text:
        return {**_TO_TEXT, **node}
    if _encodes_itself(node):
        return node | {"serialization": node["serialization"] | {"return_schema": _TO_TEXT}}
    return with_parts(node, lambda part: for_writing(part, is_text))


def for_reading(node: Any) -> Any:
    if _encodes_itself(node) and node["schema"]["type"] == "bytes":
        return node | {"schema": _FROM_TEXT}
    return node if node.get("type") == "model" else with_parts(node, for_reading)


def _encodes_itself(node: Node) -> bool:
    """As `Base64Bytes` does, which must not be encoded twice."""
    function = node.get("serialization", {}).get("function")
    return isinstance(getattr(function, "__self__", None), EncodedBytes)
