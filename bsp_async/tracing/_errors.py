"""An exception as a few lines: what really went wrong, and in which file and line.

No source text is shown, since it can hold a value.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ._text import cut

_PACKAGE = Path(__file__).parents[1]
_STDLIB = Path(traceback.__file__).parent
_MOST_IN_A_GROUP = 10
_MOST_LINES = 60
_PRINTED_FRAME = re.compile(r'^[ |]+File "(.+)", line (\d+), in (\S+)$', re.MULTILINE)


class _Frame(NamedTuple):
    file: str
    line: int
    function: str


def describe(error: BaseException, keeps_values: bool) -> tuple[str, ...]:
    """Without values it has no message, which may quote the state, and names no folder."""
    return tuple(islice(_lines(error, keeps_values, "", set()), _MOST_LINES))


def _lines(error: BaseException, keeps_values: bool, prefix: str, seen: set[int]) -> Iterator[str]:
    if id(error) in seen:  # as when a member is raised from its own group
        return
    seen.add(id(error))
    if isinstance(error, BaseExceptionGroup):
        members = _unlike_first(list(_members(error)))
        for member in members[:_MOST_IN_A_GROUP]:
            yield from _lines(member, keeps_values, prefix, seen)
        if rest := members[_MOST_IN_A_GROUP:]:
            yield f"and {len(rest):,} more"
        prefix = "inside "
    yield prefix + _headline(error, keeps_values)
    if (frame := _place(error)) is not None:
        file = frame.file if keeps_values else Path(frame.file).name
        yield f"  at {file}:{frame.line} in {frame.function}"
    if isinstance(error.__cause__, Exception):
        yield from _lines(error.__cause__, keeps_values, "caused by ", seen)
    elif isinstance(error.__context__, Exception) and not error.__suppress_context__:
        yield from _lines(error.__context__, keeps_values, "while handling ", seen)


def _unlike_first(errors: list[BaseException]) -> list[BaseException]:
    """So that many errors of one class do not hide the odd one out."""
    firsts = {type(error): error for error in reversed(errors)}
    return sorted(errors, key=lambda error: error is not firsts[type(error)])


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error


def _headline(error: BaseException, keeps_values: bool) -> str:
    try:
        message = str(error) if keeps_values else ""
    except Exception:
        message = ""
    return cut(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def _place(error: BaseException) -> _Frame | None:
    """The innermost frame of the user's own code, or failing that of an installed package."""
    frames = _frames(error)
    if error.__cause__ is not None and not isinstance(error.__cause__, Exception):
        frames += _frames(error.__cause__)  # a timeout's cancellation shows where the node waited
    installed = None
    for frame in reversed(frames):
        path = Path(frame.file)
        if path.is_relative_to(_PACKAGE):
            continue
        is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
        if is_installed or not path.is_absolute():  # as for compiled and generated code
            installed = installed or frame
        elif not path.is_relative_to(_STDLIB):
            return frame
    return installed


def _frames(error: BaseException) -> list[_Frame]:
    """Outermost first. Those on an executor's worker come only as text, in a note."""
    frames = [
        _Frame(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    for note in getattr(error, "__notes__", ()):
        if isinstance(note, str) and note.startswith("On the worker:"):
            frames += [_Frame(file, int(n), name) for file, n, name in _PRINTED_FRAME.findall(note)]
    return frames
