"""The methods of a compiled graph that reach its node cache."""

from __future__ import annotations

from typing import Any

from .definition import Defined


class CacheMethods(Defined):
    @property
    def cache(self) -> Any:
        return self._definition.cache
