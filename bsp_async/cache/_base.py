"""What a cache must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any


class BaseCache(ABC):
    """Subclass it to keep results elsewhere. Calls may come at once, and from several loops.

    A `namespace` is one node's or task's. A `key` is a digest in hexadecimal. A `value` is a Python
    object that nobody edits, so it can be kept as it is, or pickled.
    """

    @abstractmethod
    async def aget(self, namespace: str, key: str) -> Any:
        """The value that was set, or None if there is none or it has expired."""

    @abstractmethod
    async def aset(self, namespace: str, key: str, value: Any, ttl: float | None) -> None:
        """Keep the value for at most `ttl` seconds. None sets no limit."""

    @abstractmethod
    async def aclear(self, namespace: str) -> None:
        """Forget all the values of the namespace."""
