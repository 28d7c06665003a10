"""`python -m bsp_async.compat app.py`, or `-m module`: runs a program with the switch on."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from .._types.errors import GraphError
from . import install

_USAGE = "usage: python -m bsp_async.compat (SCRIPT | -m MODULE) [ARGUMENT ...]"


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        return print(_USAGE)
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module:
        sys.exit(_USAGE)
    sys.argv[:] = arguments[is_module:]
    target = sys.argv[0]
    if not (is_module or Path(target).exists()):
        sys.exit(f"There is no file {target!r}.\n{_USAGE}")
    try:
        install()
    except (GraphError, ImportError) as error:
        sys.exit(str(error))
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # Python put the working folder there, for `-m`
            sys.path[0] = str(Path(target).resolve().parent)
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
