"""The `bsp-async` command. See docs/cli.md."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence

from .problems import INTERRUPTED, report, show_warning


def main(arguments: Sequence[str] | None = None) -> int:
    from .app import app, mark_bare_resume

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    given = mark_bare_resume(list(sys.argv[1:] if arguments is None else arguments))
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            code = app(given or ["--help"], prog_name="bsp-async", standalone_mode=False)
            sys.stdout.flush()
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception as error:
            if isinstance(error, BrokenPipeError):  # as in `| head`. The exit flushes once more.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 1
            return report(error)
    return code or 0
