"""Caches: where nodes with a `cache_policy` keep their results. See docs/cache.md."""

from ._base import BaseCache
from ._memory import InMemoryCache

__all__ = ["BaseCache", "InMemoryCache"]
