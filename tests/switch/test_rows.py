"""Each row of the migration page's differences, under the switch.

A row's tests in `tests/compat` show both behaviours, through `either`. Here they run a third time.
They must show LangGraph's throughout, unless the row is among those kept.
"""

import asyncio
import inspect
import itertools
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

# What LangGraph does that the switch does not, and then a word for each of the row's tests. It has
# a letter for each `either`: t for theirs, o for ours, and s for a third result.
KEPT = {
    "Two writes to one field": ("The thread cannot be read afterwards.", "ot"),
    "In-place reducers": ("A write is applied twice.", "o"),
    "Reducers": ("An Overwrite of a plain field is stored in place of its value.", "tto"),
    "Message ids": ("A router sees ids that are not stored.", "ot"),
    "Order of tasks": ("Interrupts, and chunks on resume, come in no fixed order.", "t"),
    "More is accepted": ("An async node under invoke crashes.", "oottt"),
    "What a router sees": ("Fields leak across a subgraph's border.", "o"),
    "Deferred nodes": ("An input's goto, an update's route and an arrival are lost.", "ttoo o"),
    "Unfinished joins": ("Arrivals leak into the thread's next run.", "to"),
    "Command.PARENT": ("An async router crashes.", "tts"),
    "A task whose arguments changed": ("Another call's result is given.", "o"),
    "A task's failure that nobody looks at": ("The failure is lost.", "o"),
    "Cancelled tasks": ("Tasks outlive the call.", "o o"),
    "A router that raises or pauses": ("The route is lost.", "oo"),
    "Several tasks fail": ("The other errors are lost.", "to"),
    "Error handlers": ("A pause hides the patch, and an update undoes the goto.", "too"),
    "Sync nodes": ("A thread outlives the call, and its result is lost.", "oo"),
    "Two runs on one thread": ("One result is lost.", "o"),
    "Catching a pause": ("The question is lost.", "o"),
    "Resume": ("resume=None crashes.", "tts"),
    "Answers": ("An answer is used twice, or cannot be corrected.", "oo"),
    "Partial resume": ("Unanswered tasks run twice.", "o"),
    "Breakpoints": ("An approval is skipped.", "o"),
    "New input on a paused thread": ("Finished tasks' patches are lost.", "o"),
    "update_state on a paused thread": ("Finished tasks, questions and gotos are lost.", "ooo"),
    "update_state without as_node": ("An earlier node's successors run twice.", "o"),
    "History entries": ("Questions and tasks are lost. We store no older results.", "oooo"),
    "Time travel in subgraphs": ("Steps run twice, and an edit is lost.", "o"),
    "Subgraphs with checkpointer=True": ("A call is skipped, and branches leak.", "oo"),
    "Checkpoint ids": ("Finished tasks run twice, or the thread's state is lost.", "oo"),
    "Removed nodes": ("Saved work is lost.", "o"),
    "Saved types": ("A tuple's type is lost.", "ot"),
    "Default durability": ("A crash loses finished steps.", "o"),
    'Durability "exit"': ("It streams what is not saved, and loses a fork.", "oo"),
}
ELSEWHERE = {"Messages without LangChain"}  # its process has no switch, which needs LangChain
NEEDS = {
    "More is accepted": "types.TimeoutPolicy",
    "Error handlers": "errors.NodeError",
    "Default retry": "errors.NodeTimeoutError",
}


def cases():
    for title, tests in ROWS.items():
        words = KEPT[title][1].split() if title in KEPT else [None] * len(tests)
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
