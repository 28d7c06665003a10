"""LangGraph's cache policies and caches, on our cache feature.

- The key is what their `key_func` makes of the input. The context and the config have no part.
- Entries lie in the namespaces that LangGraph gives a function, so its own `clear_cache` finds
  them, and they serve any graph or process that has a function of that name.
- A graph uses its own cache or none, never that of the graph that calls it.
- Our keys are unlike LangGraph's, so neither engine reads the other's entries.
"""

from __future__ import annotations

import asyncio
from dataclasses import asdict
from typing import Any

from langgraph._internal._constants import CACHE_NS_WRITES
from langgraph.cache.base import BaseCache as TheirCache
from langgraph.pregel._call import identifier

from .._types.control import Overwrite, Send
from .._types.errors import ArgumentTypeError
from .._types.policies import CachePolicy, TimeoutPolicy, as_timeout
from ..cache import BaseCache

_AFTER_PART = "\0"  # our namespace is one text, and theirs a tuple


def own_cache_policy(policy: Any, function: Any, *node_name: str) -> CachePolicy | None:
    if policy is None or (policy.ttl is not None and policy.ttl <= 0):
        return None
    parts = CACHE_NS_WRITES, identifier(function) or "__dynamic__", *node_name
    namespace = "".join(part + _AFTER_PART for part in parts)
    return CachePolicy(key_func=policy.key_func, ttl=policy.ttl, namespace=namespace)


def own_cache(cache: Any) -> BaseCache | None:
    if cache is None:
        return None
    if not isinstance(cache, TheirCache):
        raise ArgumentTypeError(
            f"A LangGraph graph's cache must be one from langgraph.cache, not {cache!r}."
        )
    # One for each cache, since equal calls find each other by it.
    found: AdaptedCache | None = vars(cache).get("_switched")
    if found is None or found.theirs is not cache:
        found = vars(cache)["_switched"] = AdaptedCache(cache)
    return found


class AdaptedCache(BaseCache):
    def __init__(self, theirs: TheirCache[Any]) -> None:
        self.theirs = theirs

    async def aget(self, namespace: str, key: str) -> Any:
        place = _place(namespace, key)
        found = await self._call("get", [place])
        return _unpacked(found[place]) if place in found else None

    async def aset(self, namespace: str, key: str, value: Any, ttl: float | None) -> None:
        whole = int(ttl) if ttl is not None and ttl == int(ttl) else ttl  # as Redis wants it
        await self._call("set", {_place(namespace, key): (_packed(value), whole)})

    async def aclear(self, namespace: str) -> None:
        await self._call("clear", [_place(namespace, "")[0]])

    async def _call(self, method: str, argument: Any) -> Any:
        try:
            return await getattr(self.theirs, f"a{method}")(argument)
        except NotImplementedError:  # it was written for a sync program
            return await asyncio.to_thread(getattr(self.theirs, method), argument)


def _place(owner: str, key: str) -> tuple[tuple[str, ...], str]:
    """The name that ends an owner goes into the key: all partials have one identifier."""
    *parts, name = owner.split(_AFTER_PART)
    return tuple(parts or [name]), key + name


def _packed(value: Any) -> list[Any]:
    """Their serializers would make a list of a tuple, and do not know our classes."""
    if type(value) in (list, tuple):
        return [type(value).__name__, [_packed(item) for item in value]]
    if type(value) is Overwrite:
        return ["overwrite", _packed(value.value)]
    if type(value) is Send:
        timeout = None if value.timeout is None else asdict(as_timeout("timeout", value.timeout))
        return ["send", [value.node, _packed(value.arg), timeout]]
    return ["value", value]


def _unpacked(packed: list[Any]) -> Any:
    kind, content = packed
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(_unpacked, content))
    if kind == "overwrite":
        return Overwrite(_unpacked(content))
    if kind == "send":
        node, arg, timeout = content
        return Send(node, _unpacked(arg), timeout=timeout and TimeoutPolicy(**timeout))
    return content
