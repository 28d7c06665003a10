"""One cached call, of a node or of any other function in a run.

- The cache and each caller have copies of their own, so no edit of a result reaches another.
- Only a result is kept or shared. After a failure or a pause, an equal call runs for itself.
- A call that may be given an answer goes past the cache, both ways: the answer is not in its key.
- A cache that raises is logged and passed over, since the call can do without it.
"""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from copy import deepcopy
from typing import Any, NamedTuple, cast

from ..._aio.pacer import inline
from ..._engine.run import Attempt
from ..._types.control import MISSING
from ..._types.errors import ArgumentTypeError
from ..._types.policies import CachePolicy
from ..._types.runtime import CURRENT
from ...cache import BaseCache
from ..attempts import outwards
from ..node_call import NodeCall
from ..replay_log import replay_log
from ..saving import resumption_of, saving_of
from .flights import INSIDE, Flight, Place, join_or_start, mark_stale
from .hook import Caching
from .keys import Aliases, Unkeyable, key_of
from .live import holds_any, live_marks

_FORMAT = 1  # in every key, so that a release that changes the entries does not read old ones
_PATIENCE = 2  # equal calls that may fail while one waits. If all do, they must not do it in turn.
_PLACE = frozenset({"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"})


class KeyInput(NamedTuple):
    """What a key is made from. A policy's `key_func` is called with `args` and `kwargs`."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any] = {}
    aliases: Aliases = {}
    shape: Any = None  # in the key whatever `key_func` says


def new_owner(name: str, policy: CachePolicy) -> str:
    """The namespace of one node's or function's entries. Make it once, and keep it.

    Nothing about two functions shows that they do the same, so only the user can say so.
    """
    return f"{policy.namespace or os.urandom(16).hex()}:{name}"


async def clear(cache: BaseCache, owner: str) -> None:
    mark_stale(id(cache), owner)
    await cache.aclear(owner)


async def cached(
    attempt: Attempt,
    policy: CachePolicy,
    owner: str,
    key_input: KeyInput,
    compute: Callable[[], Awaitable[Any]],
    *,
    may_have_asked: bool = True,
) -> tuple[Any, bool]:
    """The call's value, and whether it was spared `compute`. A value of MISSING is not kept.

    Hold no permit here: take it inside `compute`. Give `may_have_asked=False` for a call that is
    known not to have begun in an earlier run, and so to have no answer waiting for it.
    """
    run = attempt.step.run
    hook = run.find(Caching)
    if hook is None or (may_have_asked and replay_log(run).answers and is_resumed(attempt)):
        return await compute(), False
    live = live_marks(attempt)
    key = _key(attempt, policy, key_input._replace(aliases={**key_input.aliases, **live}))
    place = Place(
        id(hook.cache), owner, key, attempt.task.timeout or attempt.task.node.policies.timeout
    )
    ttl = cast(float | None, policy.ttl)
    patience = _PATIENCE
    while True:
        flight, is_own = join_or_start(place, attempt, may_wait=patience > 0)
        if is_own:
            work = _carry_out(flight, hook.cache, attempt, ttl, live, compute)
            return await inline(work, run.family.pacer)
        await flight.wait(attempt)
        if flight.entry is not None:
            return _copy(attempt, flight.entry[0]), True
        if flight.is_decided and not flight.was_cancelled:
            patience -= 1


def is_resumed(attempt: Attempt) -> bool:
    """Whether an earlier run may have begun this task. One that is not saved has its caller's."""
    while saving_of(run := attempt.step.run) is None and run.caller is not None:
        attempt = run.caller
    return resumption_of(attempt.step) is not None


def may_find_records(attempt: Attempt) -> bool:
    """Whether its tasks or `once` may give what they recorded under another context or config."""
    return bool(replay_log(attempt.step.run).effects) and (
        is_resumed(attempt) or any(outer.number > 1 for outer in outwards(attempt.step.run.caller))
    )


async def _carry_out(
    flight: Flight,
    cache: BaseCache,
    attempt: Attempt,
    ttl: float | None,
    live: dict[int, str],
    compute: Callable[[], Awaitable[Any]],
) -> tuple[Any, bool]:
    """The flight spans the look-up and the write, so no equal call can fall between the two."""
    owner, key = flight.place.owner, flight.place.key
    INSIDE.set(flight)
    try:
        if (entry := await _read(cache, owner, key, attempt)) is not None:
            flight.decide(entry)
            return _copy(attempt, entry[0]), True
        value = await compute()
        if attempt.scope.cancelled:  # it returned all the same, perhaps with half of its work
            flight.was_cancelled = True
        elif value is not MISSING and not holds_any(value, live):
            flight.decide((_copy(attempt, value),))
            await _write(cache, flight, ttl, attempt)
        return value, False
    except asyncio.CancelledError:
        flight.was_cancelled = True
        raise
    finally:
        flight.end()


async def _read(cache: BaseCache, owner: str, key: str, attempt: Attempt) -> tuple[Any] | None:
    try:
        entry = await cache.aget(owner, key)
        if entry is None or (type(entry) is tuple and len(entry) == 1):
            return entry
        raise TypeError(f"aget() gave a {type(entry).__name__}, not the value that aset() got.")
    except Exception:
        _log_fault("%s could not read its cache, so it runs.", attempt)
        return None


async def _write(cache: BaseCache, flight: Flight, ttl: float | None, attempt: Attempt) -> None:
    if flight.is_stale:
        return
    try:
        await cache.aset(flight.place.owner, flight.place.key, flight.entry, ttl)
        if flight.is_stale:  # a clear may have overtaken the write
            await cache.aclear(flight.place.owner)
    except Exception:
        _log_fault("%s could not write to its cache.", attempt)


def _log_fault(text: str, attempt: Attempt) -> None:
    logging.getLogger("bsp_async").warning(text, attempt.task.node.label, exc_info=True)


def _key(attempt: Attempt, policy: CachePolicy, given: KeyInput) -> str:
    run = attempt.step.run
    parts: dict[str, Any]
    if policy.key_func is None:
        settings = run.config.get("configurable", {})
        parts = {
            "its input": (tuple(given.args), dict(given.kwargs)),
            "the run's context": run.context,
            'config["configurable"]': {k: v for k, v in settings.items() if _is_setting(k)},
        }
    else:
        context = copy_context()  # in which `get_runtime()` and `get_config()` work
        context.run(CURRENT.set, NodeCall(attempt, "key"))
        parts = {
            "what key_func returned": context.run(policy.key_func, *given.args, **given.kwargs)
        }
    keys = []
    for what, value in parts.items():
        try:
            keys.append(key_of(value, given.aliases))
        except Unkeyable as problem:
            raise ArgumentTypeError(
                f"{attempt.task.node.label} has a cache_policy, but {what} {problem}. Give "
                "CachePolicy a key_func that returns only the data that the result depends on, "
                "as in key_func=lambda state: state['question']."
            ) from problem.__cause__
    return key_of((_FORMAT, given.shape, keys), {})


def _is_setting(name: object) -> bool:
    """Not where the run is, nor the internals of a LangGraph graph that called this one."""
    return name not in _PLACE and not str(name).startswith("__pregel_")


def _copy(attempt: Attempt, value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception as error:
        raise ArgumentTypeError(
            f"{attempt.task.node.label} has a cache_policy, but its result cannot be copied "
            f"({error}), and runs must not share it. Return plain data, or remove the policy."
        ) from error
