"""A node's `config["configurable"]`, which can also say where the node is.

`checkpoint_ns` and `checkpoint_id` are found by name, but are not among its items. Nodes hand their
config on to other graphs, LangGraph's too, and to `get_state`, where those two keys would name a
checkpoint to go back to. Each of these takes a copy first, and a copy has only the items.
"""

from __future__ import annotations

import sys
from typing import Any

from .mixed_engines import foreign_function, module_of


class Configurable(dict[str, Any]):
    __slots__ = ("label", "place")

    label: str  # of the node
    place: dict[str, str | None]

    def __missing__(self, key: str) -> Any:
        return self.place[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.place

    def get(self, key: str, default: Any = None, /) -> Any:
        # LangGraph's `get_runtime` would return None. Its graphs ask too, and can do without.
        is_missed = key == "__pregel_runtime" and key not in self
        if is_missed and module_of(sys._getframe(1)) == "langgraph.runtime":  # noqa: SLF001
            raise foreign_function(self.label, "get_runtime")
        return super().get(key, self.place.get(key, default))

    def __copy__(self) -> dict[str, Any]:
        return dict(self)  # so a node may write it to the state, as it would any dict
