"""Text as the SQL stores keep it.

It is escaped to ASCII, because neither database takes NUL or lone surrogates. Where it is indexed,
a long text is cut short and ends in its hash.
"""

from __future__ import annotations

from codecs import unicode_escape_decode, unicode_escape_encode
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from ._codec.codec import damaged
from ._leases.status import RestingRow
from ._rows import ThreadRow

_LONGEST_KEY = 200
THREAD_COLUMNS = (
    "thread_id, graph, owner, status, cancel_requested, created_at, updated_at, token, holder"
)


def escape(text: str) -> str:
    return unicode_escape_encode(text)[0].decode()


def unescape(text: str) -> str:
    try:
        return unicode_escape_decode(text)[0] if "\\" in text else text
    except (ValueError, TypeError) as error:
        raise damaged() from error


def key_of(text: str) -> str:
    escaped = unicode_escape_encode(text)[0]
    if len(escaped) <= _LONGEST_KEY:
        return escaped.decode()
    return escaped[:_LONGEST_KEY].decode() + sha256(escaped).hexdigest()


def optional(text: str | None) -> str | None:
    return None if text is None else escape(text)


def thread_row(columns: Sequence[Any]) -> ThreadRow:
    thread_id, graph, owner, status, cancel, created, updated, token, holder, lapsed = columns
    names = (unescape(thread_id), graph and unescape(graph), owner and unescape(owner))
    return RestingRow(*names, status, bool(cancel), created, updated, token, holder, bool(lapsed))
