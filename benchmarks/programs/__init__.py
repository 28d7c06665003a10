"""Runs programs that use libraries built on LangGraph, without and with the switch.

A program imports nothing of bsp_async and prints a transcript. Both runs must print the same.
"""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher, unified_diff
from pathlib import Path

PROGRAMS = sorted(path.stem for path in Path(__file__).parent.glob("*.py"))
PROGRAMS = [name for name in PROGRAMS if name != "kit" and not name.startswith("_")]

Transcript = dict[str, list[str]]  # the lines of each scenario, in each way to run it


class ProgramFailed(Exception):
    pass


def transcript(engine: str, program: str, scenarios: Sequence[str] = ()) -> Transcript:
    launcher = ["-m", "bsp_async.compat"] if engine == "bsp_async" else []
    done = subprocess.run(
        [sys.executable, *launcher, "-m", f"{__name__}.{program}", *scenarios],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    heading, *parts = re.split(r"^== (.*)\n", done.stdout, flags=re.MULTILINE)
    if done.returncode or heading != f"engine {engine}\n":
        place = parts[-2] if parts else heading.strip() or "its start"
        raise ProgramFailed(f"{program} failed on {engine}, at {place}:\n{done.stderr[-3000:]}")
    return {title: text.splitlines() for title, text in zip(parts[::2], parts[1::2], strict=True)}


def compare(program: str, scenarios: Sequence[str] = (), engine: str = "bsp_async") -> Transcript:
    """The lines that differ from LangGraph's, which are none for a run that matches."""
    with ThreadPoolExecutor() as pool:
        theirs, ours = pool.map(lambda e: transcript(e, program, scenarios), ("langgraph", engine))
    return {title: list(differences(lines, ours[title])) for title, lines in theirs.items()}


def differences(theirs: list[str], ours: list[str]) -> Iterator[str]:
    """A line may hold a whole state, so of a changed one only the changed parts are shown."""
    for kind, *ends in SequenceMatcher(None, theirs, ours, autojunk=False).get_opcodes():
        if kind != "equal":
            sides = theirs[ends[0] : ends[1]], ours[ends[2] : ends[3]]
            yield f"line {ends[0] + 1}: {(sides[0] or sides[1])[0][:90]}"
            parts = (re.split(r"\n|(?<=[]}],) ", "\n".join(side)) for side in sides)
            changes = [*unified_diff(*parts, n=0, lineterm="")][2:]
            yield from (f"    {part}" for part in changes if not part.startswith("@@"))
