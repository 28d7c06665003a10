"""`python -m bsp_async.compat app.py`, or `-m module`: runs a program with the switch on."""

from __future__ import annotations

import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from pkgutil import get_importer
from types import ModuleType

from .._types.errors import GraphError
from . import install

_USAGE = "usage: python -m bsp_async.compat (SCRIPT | -m MODULE) [ARGUMENT ...]"
# LangGraph imports packages that are pytest's plugins too, and a project may make warnings errors.
_PLUGINS_ARE_IMPORTED = "-Wignore:Module already imported:pytest.PytestAssertRewriteWarning"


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
    is_script = not is_module and get_importer(target) is None  # nor a folder or a zip file
    if not is_module:
        path = Path(target).resolve()
        if not sys.flags.safe_path:
            del sys.path[0]  # the working folder, which Python put there for our own `-m`
        if not (is_script and sys.flags.safe_path):
            sys.path.insert(0, str(path.parent if is_script else path))
    if Path(target).name == "pytest":
        last = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
        sys.argv.insert(last, _PLUGINS_ARE_IMPORTED)
    try:
        install()
    except (GraphError, ImportError) as error:
        sys.exit(str(error))
    # `runpy.run_path` would take it away again, while threads and exit handlers still need it.
    main = sys.modules["__main__"] = ModuleType("__main__")
    if is_script:
        main.__file__ = file = str(Path(target).absolute())
        main.__loader__ = SourceFileLoader("__main__", file)
        exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(main))
    else:
        run_as_python_does = vars(runpy)["_run_module_as_main"]
        run_as_python_does(target if is_module else "__main__", alter_argv=is_module)


if __name__ == "__main__":
    _main(sys.argv[1:])
