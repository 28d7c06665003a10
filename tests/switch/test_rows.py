"""Each row of the migration page's differences, under the switch.

A row's tests in `tests/compat` show both behaviours, through `either`. Here they run a third time.
They must show LangGraph's throughout, unless the row is among those kept.
"""

import asyncio
import inspect
import itertools
import re
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.differential.engines import THEIRS
from tests.compat.kit import ROWS
from tests.switch.kit import needs

for path in (Path(__file__).parents[1] / "compat").glob("test_*.py"):
    if "\n@row(" in path.read_text(encoding="utf-8"):
        import_module(f"tests.compat.{path.stem}")

# docs/switch-differences.md says why. Here is a word for each of the row's tests, with a letter
# for each `either`: t for theirs, o for ours, and s for a third result.
KEPT = {
    "Two writes to one field": "ot",
    "In-place reducers": "o",
    "Reducers": "tto",
    "Message ids": "ot",
    "Order of tasks": "t",
    "More is accepted": "oottt",
    "What a router sees": "o",
    "Deferred nodes": "ttoo o",
    "Unfinished joins": "to",
    "Command.PARENT": "tts",
    "A task whose arguments changed": "o",
    "A task's failure that nobody looks at": "o",
    "Cancelled tasks": "o o",
    "A router that raises or pauses": "oo",
    "Several tasks fail": "to",
    "Error handlers": "too",
    "Sync nodes": "oo",
    "Two runs on one thread": "o",
    "Catching a pause": "o",
    "Resume": "tts",
    "Answers": "oo",
    "Partial resume": "o",
    "Breakpoints": "o",
    "New input on a paused thread": "o",
    "update_state on a paused thread": "ooo",
    "update_state without as_node": "o",
    "History entries": "oooo",
    "Time travel in subgraphs": "o",
    "Subgraphs with checkpointer=True": "oo",
    "Checkpoint ids": "oo",
    "Removed nodes": "o",
    "Saved types": "ot",
    "Default durability": "o",
    'Durability "exit"': "oo",
}
ELSEWHERE = {"Messages without LangChain"}  # its process has no switch, which needs LangChain
NEEDS = {
    "More is accepted": "types.TimeoutPolicy",
    "Error handlers": "errors.NodeError",
    "Default retry": "errors.NodeTimeoutError",
}


def cases():
    for title, tests in ROWS.items():
        words = KEPT[title].split() if title in KEPT else [None] * len(tests)
        for test, word in zip(tests, words, strict=True) if title not in ELSEWHERE else ():
            marks = [m for m in getattr(test, "pytestmark", ()) if m.name == "parametrize"]
            for arguments in marks[0].args[1] if marks else [()]:
                skips = [needs(NEEDS[title])] if title in NEEDS else []
                yield pytest.param(test, word, arguments, id=title, marks=skips)


@pytest.mark.filterwarnings("ignore:bsp_async does not use the aput")
@pytest.mark.parametrize(("test", "word", "arguments"), list(cases()))
async def test_a_row_is_as_in_langgraph_or_else_is_kept(switch, test, word, arguments):
    sides = itertools.repeat("t") if word is None else iter(word)
    run = partial(test, SimpleNamespace(**vars(THEIRS), sides=sides), *arguments)
    await (run() if inspect.iscoroutinefunction(test) else asyncio.to_thread(run))
    assert word is None or not list(sides)


def test_only_rows_are_listed():
    assert KEPT.keys() | NEEDS.keys() | ELSEWHERE <= ROWS.keys()


def test_the_docs_list_the_rows_that_are_kept():
    page = (Path(__file__).parents[2] / "docs/switch-differences.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| \*\*(.+?)\*\* \|", page.replace("`", ""), re.MULTILINE) == list(KEPT)
