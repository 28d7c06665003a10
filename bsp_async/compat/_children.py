"""Carries the switch into the processes that `multiprocessing` starts, such as a server's workers.

A forked child has it already. A spawned one first unpickles a dict from its parent, and only then
imports the program. So that dict gets an entry that turns the switch on as it is unpickled.
"""

from __future__ import annotations

import multiprocessing
import sys
from functools import wraps
from multiprocessing import spawn
from typing import Any


class _InstallsWhenLoaded:
    def __reduce__(self) -> tuple[Any, ...]:
        """The child has not been given its parent's path yet."""
        path = [entry for entry in sys.path if type(entry) is str]
        code = "import sys; sys.path[:] = path; import bsp_async.compat; bsp_async.compat.install()"
        return exec, (code, {"path": path})


def carry_into_children() -> None:
    original = spawn.get_preparation_data

    @wraps(original)
    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**original(name), "bsp_async.compat": _InstallsWhenLoaded()}

    spawn.get_preparation_data = get_preparation_data
    if "forkserver" in multiprocessing.get_all_start_methods():
        # Or that server would import the program, before any child has read its dict.
        multiprocessing.set_forkserver_preload([])
