"""What went wrong, in one line. Only an exception from the user's own code gets a traceback."""

from __future__ import annotations

import sys
import traceback
import warnings
from pathlib import Path
from typing import Final

from .._errors import GraphError, GraphWarning

FAILED: Final = 1
BAD_USE: Final = 2
PAUSED: Final = 3
INTERRUPTED: Final = 130

_PACKAGE = Path(__file__).parents[1]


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
    return isinstance(error, ImportError) and "bsp-async[" in str(error)


def _is_typers(error: BaseException) -> bool:
    # By module, because older versions raise click's classes and newer ones their own.
    return type(error).__module__.partition(".")[0] in ("typer", "click")


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return (
        frame.filename.startswith("<frozen importlib") or _PACKAGE in Path(frame.filename).parents
    )


def _users_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    """Without ours, nor the standard library's and typer's that lead up to the user's code."""
    frames = [frame for frame in stack if not _is_ours(frame)]
    libraries = [Path(traceback.__file__).parent / name for name in ("importlib", "asyncio")]
    libraries += [Path(p) for n in ("typer", "click") for p in _folders(n)]
    while frames and any(folder in Path(frames[0].filename).parents for folder in libraries):
        del frames[0]
    return frames


def _folders(package: str) -> list[str]:
    return list(getattr(sys.modules.get(package), "__path__", ()))


def _drop_our_frames(shown: traceback.TracebackException) -> None:
    # With no frame of the user's it is a syntax error, or else a bug of ours that needs them all.
    if (frames := _users_frames(shown.stack)) or hasattr(shown, "lineno"):
        shown.stack = traceback.StackSummary.from_list(frames)


def _user_line(error: BaseException) -> list[str]:
    frames = _users_frames(traceback.extract_tb(error.__traceback__))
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
