"""What LangGraph itself has stored, reached through the user's own saver."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from typing import Any, NoReturn

from langgraph.checkpoint.base import BaseCheckpointSaver as LangGraphSaver
from langgraph.checkpoint.memory import InMemorySaver

from ..._types.errors import CheckpointError, NotSupportedError
from ...checkpoint import BaseCheckpointSaver
from .kinds import kind_of, own_kind

# While set, a switched method is LangGraph's again, and so are those that it calls in turn.
UNSWITCHED = ContextVar("bsp_async_unswitched", default=False)
SQLITE_FILE = "_bsp_async_file"  # an attribute of the user's saver
_LOOP_WAIT = 5.0


@contextmanager
def _unswitched() -> Iterator[None]:
    token = UNSWITCHED.set(True)
    try:
        yield
    finally:
        UNSWITCHED.reset(token)


async def on_its_loop(saver: Any, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """An async saver's locks and pool work only on the loop that it was made on."""
    loop = saver.loop if kind_of(saver).startswith("async") else None
    if loop is None or loop is asyncio.get_running_loop() or not loop.is_running():
        return await start()
    echo = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop))
    if not (await asyncio.wait([echo], timeout=_LOOP_WAIT))[0]:
        raise CheckpointError(
            f"The event loop of this {type(saver).__name__} is blocked, perhaps by this very call. "
            "On that loop use the async methods, such as `await graph.ainvoke(...)`."
        )
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(start(), loop))


def call(saver: Any, name: str, *args: Any, **options: Any) -> Any:
    """LangGraph's own method. A listing is read to its end, since it holds the saver's lock."""

    def run(target: Any) -> Any:
        result = getattr(target, name)(*args, **options)
        return list(result) if name == "list" else result

    with _unswitched():
        try:
            return run(saver)
        except sqlite3.ProgrammingError as error:
            if "same thread" not in str(error) or not (file := vars(saver).get(SQLITE_FILE)):
                raise
        twin = copy(saver)  # its connection serves only the thread that opened it
        with closing(sqlite3.connect(file)) as twin.conn:
            return run(twin)


async def acall(saver: Any, name: str, *args: Any, **options: Any) -> Any:
    """`call` for async code, through the method's async twin if the saver has one."""

    async def run() -> Any:
        with _unswitched():
            result = getattr(saver, f"a{name}")(*args, **options)
            return [item async for item in result] if name == "list" else await result

    if kind_of(saver) not in ("sqlite", "postgres"):
        with suppress(NotImplementedError):
            return await on_its_loop(saver, run)
    return await asyncio.to_thread(call, saver, name, *args, **options)


def without_overrides(saver: Any) -> Any:
    """A subclass's own way of deleting is what has called us, and must not run twice."""
    plain: Any = object.__new__(next(filter(own_kind, type(saver).__mro__)))
    plain.__dict__ = vars(saver)
    return plain


def _readers(name: str) -> tuple[Any, Any]:
    def read(self: _AsStored, *args: Any, **options: Any) -> Any:
        return call(self.saver, name, *args, **options)

    async def aread(self: _AsStored, *args: Any, **options: Any) -> Any:
        return await acall(self.saver, name, *args, **options)

    return read, aread


class _AsStored(LangGraphSaver[Any]):
    def __init__(self, saver: Any) -> None:
        super().__init__(serde=saver.serde)
        self.saver = saver

    get_tuple, aget_tuple = _readers("get_tuple")
    get_transcript, aget_transcript = _readers("get_transcript")
    get_delta_channel_history, aget_delta_channel_history = _readers("get_delta_channel_history")

    def list(self, config: Any, **options: Any) -> Iterator[Any]:
        yield from call(self.saver, "list", config, **options)

    async def alist(self, config: Any, **options: Any) -> AsyncIterator[Any]:
        for item in await acall(self.saver, "list", config, **options):
            yield item

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> _AsStored:
        return _AsStored(self.saver.with_allowlist(extra_allowlist))

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise NotSupportedError("What LangGraph stored is only read here, and never changed.")

    put = put_writes = delete_thread = delete_for_runs = copy_thread = prune = _refuse
    aput = aput_writes = adelete_thread = adelete_for_runs = acopy_thread = aprune = _refuse


def as_stored_by_langgraph(saver: Any) -> LangGraphSaver[Any]:
    """A read-only view of LangGraph's own data, for sync and async code alike.

    Any saver of LangGraph's will do, also one that `ours_for` refuses. For one of ours it is empty.
    """
    return _AsStored(InMemorySaver() if isinstance(saver, BaseCheckpointSaver) else saver)
