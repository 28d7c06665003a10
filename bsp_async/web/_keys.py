"""`Idempotency-Key`, as the store keeps it.

The key goes into the write that saves the input, so a request that was refused has not used it up.
Its entry's id is made from the request too, which tells a repeat from another use of the key.
"""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any, NamedTuple

from starlette.requests import Request

from ._problems import invalid

HEADER = "Idempotency-Key"
REPLAYED = {"Idempotent-Replayed": "true"}
MAX_KEY_LENGTH = 256

_WORK = ("input", "resume", "delay")  # the other keys of a body say only how to respond


class IdempotencyKey(NamedTuple):
    stored: str  # the same for every use of the key by this owner
    entry_id: str


def read_key(
    request: Request, graph: str, owner: str | None, route: str, body: dict[str, Any]
) -> IdempotencyKey | None:
    if (given := request.headers.get(HEADER)) is None:
        return None
    if not 0 < len(given) <= MAX_KEY_LENGTH:
        raise invalid(HEADER, f"A key has 1 to {MAX_KEY_LENGTH} characters")
    stored = f"http:{_hash(owner, given)}"
    work = {name: body[name] for name in _WORK if name in body}
    place = graph, route, request.path_params.get("thread_id")
    return IdempotencyKey(stored, _hash(stored, place, work)[:32])


def _hash(*parts: Any) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
