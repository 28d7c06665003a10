"""Makes the methods of LangGraph's savers answer from ours.

A saver that `ours_for` refuses is left as it is: no graph of ours can have written to it.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any, NoReturn

from langgraph.checkpoint.base import BaseCheckpointSaver as LangGraphSaver

from ..._aio.portal import run_sync, running_loop
from ..._types.errors import ArgumentTypeError, InvalidArgumentError, NotSupportedError
from ...checkpoint._internals import heads_of
from .kinds import kind_of, own_kind, refusal
from .memory import DICTS, watched
from .sqlite import checked_setup
from .stores import attached_to, ours_for
from .theirs import UNSWITCHED, acall, without_overrides
from .tuples import get_tuple, listing, load

Replace = Callable[[Any, str, Any], object]  # `setattr`, or one that can be undone

_USE_UPDATE = "no graph would see what it wrote. Use graph.update_state(config, values)."
_USE_STATE = "bsp_async stores whole values. Use get_tuple(config) or graph.get_state(config)."
_REFUSED = {
    "put": _USE_UPDATE,
    "put_writes": _USE_UPDATE,
    "copy_thread": "it would miss bsp_async's checkpoints. Pass graph.get_state(source).values "
    "to graph.update_state(target, ...).",
    "delete_for_runs": "later checkpoints build on a run's. Use delete_thread or prune.",
    "get_delta_channel_history": _USE_STATE,
    "get_transcript": _USE_STATE,
}


def switch_savers(replace: Replace = setattr) -> None:
    """Switch the savers that are loaded, and the others as their classes are defined."""

    def on_subclass(cls: type, /, **options: Any) -> None:
        super(LangGraphSaver, cls).__init_subclass__(**options)  # type: ignore[misc]
        if own_kind(cls):
            _switch(cls, replace)

    replace(LangGraphSaver, "__init_subclass__", classmethod(on_subclass))
    classes: list[type] = [LangGraphSaver]
    for cls in classes:
        classes += cls.__subclasses__()
        if own_kind(cls):
            _switch(cls, replace)


def _switch(cls: Any, replace: Replace) -> None:
    methods: dict[str, Any] = {"list": _list, "alist": _alist}
    for name, method in ("get_tuple", get_tuple), ("delete_thread", _delete), ("prune", _prune):
        methods |= {name: partial(_wait_for, method), f"a{name}": method}
    for name, reason in _REFUSED.items():
        methods |= {twin: partial(_refuse, twin, reason) for twin in (name, f"a{name}")}
    is_async = str(own_kind(cls)).startswith("async")
    if is_async or own_kind(cls) == "memory":
        # LangGraph's only calls its twin, which a subclass may have overridden.
        del methods["delete_thread" if is_async else "adelete_thread"]
    for name, method in methods.items():
        if hasattr(cls, name):
            replace(cls, name, _switched(getattr(cls, name), method))
    if own_kind(cls) == "memory":
        for name in DICTS:
            replace(cls, name, watched(name))
    elif "sqlite" in str(own_kind(cls)):
        replace(cls, "setup", checked_setup(cls.setup))
    if opener := vars(cls).get("from_conn_string"):
        closing = _aclosing if is_async else _closing
        replace(cls, "from_conn_string", classmethod(closing(opener.__func__)))


def _switched(theirs: Any, ours: Any) -> Any:
    def method(saver: Any, *args: Any, **options: Any) -> Any:
        return (theirs if UNSWITCHED.get() or refusal(saver) else ours)(saver, *args, **options)

    async def async_method(saver: Any, *args: Any, **options: Any) -> Any:
        return await method(saver, *args, **options)

    return wraps(theirs)(async_method if iscoroutinefunction(theirs) else method)


def _closing(opener: Any) -> Any:
    @contextmanager
    @wraps(opener)
    def from_conn_string(*args: Any, **options: Any) -> Iterator[Any]:
        with opener(*args, **options) as saver, attached_to(saver):
            yield saver

    return from_conn_string


def _aclosing(opener: Any) -> Any:
    @asynccontextmanager
    @wraps(opener)
    async def from_conn_string(*args: Any, **options: Any) -> AsyncIterator[Any]:
        async with opener(*args, **options) as saver, attached_to(saver):
            yield saver

    return from_conn_string


def _wait_for(
    method: Callable[..., Coroutine[Any, Any, Any]], saver: Any, *args: Any, **options: Any
) -> Any:
    if kind_of(saver).startswith("async") and saver.loop is running_loop():
        raise asyncio.InvalidStateError(  # as LangGraph does
            f"A sync call to {type(saver).__name__} would block the event loop that it needs. Use "
            "the async method, such as `await saver.aget_tuple(...)`, or call from another thread."
        )
    ours_for(saver)  # a SQLite connection may serve only this thread
    return run_sync(partial(method, saver, *args, **options))


def _refuse(name: str, reason: str, saver: Any, *args: Any, **options: Any) -> NoReturn:
    raise NotSupportedError(f"{type(saver).__name__}.{name} is not offered on bsp_async: {reason}")


def _list(
    saver: Any, config: Any, *, filter: Any = None, before: Any = None, limit: int | None = None
) -> Iterator[Any]:
    for item in _wait_for(listing, saver, config, filter, before, limit):
        if found := run_sync(partial(load, ours_for(saver), item)):
            yield found


async def _alist(
    saver: Any, config: Any, *, filter: Any = None, before: Any = None, limit: int | None = None
) -> AsyncIterator[Any]:
    for item in await listing(saver, config, filter, before, limit):
        if found := await load(ours_for(saver), item):
            yield found


async def _delete(saver: Any, thread_id: Any) -> None:
    """Theirs first, and under our lease: if only ours went, the thread would be imported again."""
    ours = ours_for(saver)
    lease = await ours.acquire(str(thread_id))
    try:
        await acall(without_overrides(saver), "delete_thread", thread_id)
        await ours.replace_checkpoints(lease, ())
        heads_of(ours).forget(lease.thread_id)
    finally:
        await ours.release(lease, None)


async def _prune(saver: Any, thread_ids: Sequence[Any], *, strategy: str = "keep_latest") -> None:
    if isinstance(thread_ids, str):
        raise ArgumentTypeError(f"prune takes a list of thread ids: prune([{thread_ids!r}]).")
    if strategy not in ("keep_latest", "delete"):
        raise InvalidArgumentError(f"strategy is 'keep_latest' or 'delete', not {strategy!r}.")
    for thread_id in thread_ids:
        if strategy == "delete":
            await _delete(saver, thread_id)
        else:
            await ours_for(saver).aprune(str(thread_id))
            with suppress(NotImplementedError):  # only its Postgres savers can
                await acall(without_overrides(saver), "prune", [thread_id])
