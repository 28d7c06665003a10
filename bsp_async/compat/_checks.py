"""Whether the switch can be turned on. Nothing of LangGraph is imported until that is known."""

from __future__ import annotations

import gc
import re
import sys
import threading
from importlib.metadata import PackageNotFoundError, version

from .._types.errors import NotSupportedError, needs_extra

TESTED = (1, 0, 10), (1, 3)  # the oldest release and the newest series

_lock = threading.RLock()
_is_installed = False


def install_once() -> None:
    global _is_installed
    with _lock:
        if not _is_installed:
            _check_version()
            _check_nothing_is_compiled()
            from ..checkpoint._leases.holder import this_process
            from ._children import carry_into_children
            from ._switch import switch

            switch(setattr)
            carry_into_children()
            this_process()  # it reads files once, which a guard on the event loop would refuse
            _is_installed = True


def _check_version() -> None:
    try:
        found = version("langgraph")
    except PackageNotFoundError:
        raise ImportError(needs_extra("The switch", "LangGraph", "compat")) from None
    release = tuple(map(int, re.findall(r"\d+", found)[:3]))
    if release < TESTED[0] or release[:2] > TESTED[1]:
        oldest, (major, newest) = ".".join(map(str, TESTED[0])), TESTED[1]
        raise NotSupportedError(
            f"The switch is tested with LangGraph {oldest} to {major}.{newest}, but "
            f"{found} is installed. Use pip install 'langgraph>={oldest},"
            f"<{major}.{newest + 1}', or a newer bsp-async."
        )


def _check_nothing_is_compiled() -> None:
    """LangGraph keeps no list of its graphs, so the collector's is searched."""
    if (theirs := getattr(sys.modules.get("langgraph.pregel"), "Pregel", None)) is None:
        return
    gc.collect()
    for found in gc.get_objects():
        if theirs in type(found).__mro__:
            raise NotSupportedError(
                f"bsp_async.compat.install() came too late: the graph {found.name!r} has been "
                "compiled already, for LangGraph's engine. Call install() before the imports "
                "that make graphs, or start the program with `python -m bsp_async.compat app.py`."
            )
