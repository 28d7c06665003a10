"""What the suite is written with. It has no `assert`, which pytest explains only in tests."""

from __future__ import annotations

import asyncio
import inspect
import os
import reprlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from .._base import BaseCheckpointSaver
from .._rows import CheckpointRow, ThreadInfo

Saver = BaseCheckpointSaver
ODD_TEXTS = ["", "a\0b", "\ud800", "é\\x00'\"%_", "🙂|:", "x" * 20_000, "x" * 20_000 + "y"]

_TIME_LIMIT = 60
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


def check(
    test: Callable[[Any, Saver, str], Coroutine[Any, Any, None]],
) -> Callable[[Any, Saver], None]:
    """Turn `async def test(self, saver, thread_id)` into a plain test with a new thread id."""

    def run(self: Any, saver: Saver) -> None:
        asyncio.run(asyncio.wait_for(test(self, saver, os.urandom(8).hex()), _TIME_LIMIT))

    run.__name__, run.__doc__ = test.__name__, inspect.getdoc(test)
    return run


def same(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"Expected {_short.repr(expected)}, but got {_short.repr(found)}.")


async def refused(error: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except error:
        return
    raise AssertionError(f"Expected {error.__name__}, but the call went through.")


def row(number: int, parent: int | None = None, base: int | None = None) -> CheckpointRow:
    parent_id = None if parent is None else f"{parent:04}"
    base_id = f"{number if base is None else base:04}"
    return CheckpointRow("", f"{number:04}", parent_id, base_id, b"\0\xff%d" % number)


async def info(saver: Saver, thread_id: str) -> ThreadInfo:
    thread = await saver.get_thread(thread_id)
    if thread is None:
        raise AssertionError("The thread should exist.")
    return thread


async def ids(saver: Saver, thread_id: str, ns: str = "") -> list[str]:
    return [found.id for found in await saver.list_checkpoints(thread_id, ns, limit=1000)]


async def records(
    saver: Saver, thread_id: str, ns: str = "", checkpoint_id: str | None = None
) -> dict[str, bytes] | None:
    stored = await saver.load(thread_id, ns, checkpoint_id)
    return None if stored is None else stored.records
