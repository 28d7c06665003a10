"""A node's `config["configurable"]`, which can also say where the node is.

Nodes hand their config on to other graphs and to `get_state`, where `checkpoint_ns` and
`checkpoint_id` would name a checkpoint to go back to. So those two are found by name, but:

- They are not among the items. `dict(...)` and `{**...}` drop them, and we read a config that way.
- They are not shown to LangGraph or LangChain, which sometimes read the very dict they are given.
"""

from __future__ import annotations

import sys
from typing import Any

from .mixed_engines import package_of, refuse_foreign_function, refuse_foreign_task


class Configurable(dict[str, Any]):
    __slots__ = ("label", "place")

    label: str  # of the node
    place: dict[str, str | None]

    def _unlisted(self) -> dict[str, str | None]:
        """What the caller of the calling method gets beside the items."""
        reader = sys._getframe(2)  # noqa: SLF001
        if package_of(reader) not in ("langgraph", "langchain_core"):
            return self.place
        refuse_foreign_function(self.label, reader)  # before a tool's error handler can hide it
        return {}

    def __missing__(self, key: str) -> Any:
        refuse_foreign_task(self.label, key)
        return self._unlisted()[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._unlisted()

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if super().__contains__(key) else self._unlisted().get(key, default)

    def copy(self) -> Configurable:
        """As LangChain makes one for each tool and runnable that the node calls."""
        other = Configurable(self)
        other.label, other.place = self.label, self.place
        return other

    def __copy__(self) -> dict[str, Any]:
        return dict(self)  # so a node may write it to the state, as it would any dict
