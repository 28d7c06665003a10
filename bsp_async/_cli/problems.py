"""What went wrong, in one line. Only an exception from the user's own code gets a traceback."""

from __future__ import annotations

import sys
import traceback
import warnings
from itertools import dropwhile, filterfalse
from pathlib import Path
from typing import Final

from .._types.errors import IN_AN_EXTRA, GraphError, GraphWarning

FAILED: Final = 1
BAD_USE: Final = 2
PAUSED: Final = 3
INTERRUPTED: Final = 130

_PACKAGE = Path(__file__).parents[1]
_STDLIB = Path(traceback.__file__).parent


class Problem(Exception):
    """A mistake in the command or in its files. The message names it, and the fix."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def report(error: BaseException) -> int:
    """Print it, and give the exit code."""
    if isinstance(error, Problem) or _is_missing_extra(error):
        return _one_line(str(error), BAD_USE)
    if (describe := getattr(error, "format_message", None)) and _is_typers(error):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "bsp-async"
        return _one_line(f"{describe().rstrip('.')}. See {command} --help.", BAD_USE)
    if isinstance(error, GraphError | GraphWarning):
        notes = getattr(error, "__notes__", ())
        return _one_line(" ".join([str(error), *notes, *_user_line(error)]), FAILED)
    shown = traceback.TracebackException.from_exception(error)
    _drop_our_frames(shown)
    say("".join(shown.format()).rstrip())
    return FAILED


def _one_line(message: str, code: int) -> int:
    from ..tracing._text import printable

    say(f"error: {printable(' '.join(line.strip() for line in message.splitlines()))}")
    return code


def _is_missing_extra(error: BaseException) -> bool:
    return isinstance(error, ImportError) and IN_AN_EXTRA in str(error)


def _is_typers(error: BaseException) -> bool:
    # By module, because older versions raise click's classes and newer ones their own.
    return type(error).__module__.partition(".")[0] in ("typer", "click")


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return _PACKAGE in Path(frame.filename).parents


def _is_a_librarys(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)  # relative for frozen and compiled modules
    return not path.is_absolute() or "site-packages" in path.parts or _STDLIB in path.parents


def _drop_our_frames(shown: traceback.TracebackException) -> None:
    """Start at the user's code. If there is none, the fault may be ours, so keep every frame."""
    frames = list(dropwhile(_is_a_librarys, filterfalse(_is_ours, shown.stack)))
    if frames or hasattr(shown, "lineno"):  # a syntax error names its place by itself
        shown.stack = traceback.StackSummary.from_list(frames)


def _user_line(error: BaseException) -> list[str]:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not (_is_ours(frame) or _is_a_librarys(frame))]
    return [f"({frame.filename}, line {frame.lineno})" for frame in frames[-1:]]


def show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: str | None = None,
) -> None:
    if issubclass(category, GraphWarning):
        say(f"warning: {message}")
    else:
        say(warnings.formatwarning(message, category, filename, lineno, line).rstrip())
