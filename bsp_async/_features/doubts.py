"""Keeps a signal from moving an answer, or the end of a sleep, to another call.

A wait is known by its position among its node's waits. A signal changes the state under a paused
node, which may then skip one, so that the next would take its answer. So each wait from before the
signal is in doubt: it counts only for a call with the same content. Any other gets the next id.
"""

from __future__ import annotations

from typing import Any

from .._engine.run import digest
from .replay_log import ReplayLog


def mark_of(identified: bytes) -> str:
    return digest(identified.hex())


def past_doubts(log: ReplayLog, wait_id: str, content: Any, what: str) -> str:
    if wait_id in log.doubted and log.saving is not None:
        mark = mark_of(log.saving.identify(content, what, sorts_sets=True))
        while log.doubted.get(wait_id, mark) != mark:
            wait_id = digest(wait_id)
    return wait_id
