"""Drives one random program on both engines in step, and compares them after each call.

Where they differ on purpose the script ends, and names the row of docs/differences.md in
[brackets]. In all these modules, one that holds only for our own API is marked [so]*.
"""

import asyncio
import warnings
from collections import Counter
from contextlib import nullcontext
from itertools import chain
from pprint import pformat
from random import Random
from typing import Any

from benchmarks.differential.engines import OURS, SWITCHED, THEIRS, switched_on
from benchmarks.differential.moves import Moves
from benchmarks.differential.shapes import random_shape
from benchmarks.differential.side import Call, Past, Side

_MOST_CALLS = 8
_CLASH, _OUT_OF_STEPS = ("InvalidUpdateError",), ("GraphRecursionError",)


class Mismatch(AssertionError):
    pass


class Script:
    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, Random(seed)
        self.shape = random_shape(self.rng)
        self.is_saved = self.rng.random() < 0.85
        self.calls: list[Call] = []
        self.ours_showed: list[Any] = []
        self.tally: Counter[str] = Counter()

    async def run(self) -> Counter[str]:
        """What it exercised. Raises `Mismatch` at the first difference."""
        with warnings.catch_warnings():
            for kind in (
                OURS.UnevenJoinWarning,
                OURS.UnfinishedJoinWarning,
                OURS.UnknownKeyWarning,
            ):
                warnings.simplefilter("ignore", kind)
            engine, around = (THEIRS, switched_on) if SWITCHED.get() else (OURS, nullcontext)
            self.ours = Side(engine, self.shape, self.seed, self.is_saved, around)
            self.theirs = Side(THEIRS, self.shape, self.seed, self.is_saved)
            moves = Moves(self.rng, self.ours, self.calls)
            call = moves.new_input()
            while call and await self._compare(call) and len(self.calls) < _MOST_CALLS:
                call = moves.choose(
                    self._shared_pasts(), is_asked=bool(self.theirs.state.interrupts)
                )
        return self.tally

    def _shared_pasts(self) -> list[Past]:
        """[Time travel in subgraphs] After one, the engines number a subgraph's steps apart."""
        theirs = {address: past.entries[-1].next for address, past in self.theirs.pasts.items()}
        return [
            past
            for address, past in self.ours.pasts.items()
            if address in theirs and sorted(theirs[address]) == sorted(past.entries[-1].next)
        ]

    async def _lasting_calls(self) -> int:
        entries = chain.from_iterable(await self.ours.lasting_histories())
        return sum(entry.metadata["source"] == "input" for entry in entries)

    async def _compare(self, call: Call) -> bool:
        """Whether the script can go on."""
        if call.kind == "answer" and self.shape.has_children and await self.ours.has_failed():
            return False  # [Partial resume] A cancelled subgraph may hold an unseen question.
        self.calls.append(call)
        lasting_calls = await self._lasting_calls() if self.is_saved else 0
        ours = await self.ours.make(call)
        self._require_same({"tasks left": await _live_tasks()}, {"tasks left": 0})
        if call.within and await self._lasting_calls() > lasting_calls:
            return False  # [Time travel in subgraphs] LangGraph gives that call the wrong state.
        theirs = await self.theirs.make(call)
        error = ours.get("error")
        if not (error or call.is_edit) and await self._fails_early(theirs.get("error")):
            self._require_same({"calls": ours["calls"]}, {"calls": theirs["calls"]})
            return False
        if call.is_edit and not error and theirs.get("error") == _CLASH and self._is_murky(call):
            return False  # [update_state without as_node] LangGraph finds it ambiguous.
        if call.within and not call.within.shape.is_lasting:
            # [Time travel in subgraphs] We skip the steps before that checkpoint.
            theirs["calls"] = sorted((Counter(theirs["calls"]) & Counter(ours["calls"])).elements())
        self._require_same(ours, theirs)
        self.tally[f"calls: {call.kind}"] += 1
        if call.kind == "replay":
            self.tally["replays with checkpointer=True"] += (
                await self._lasting_calls() > lasting_calls
            )
        self.tally["tasks"] += len(ours["calls"])
        self.tally["chunks"] += sum(len(chunks) for *_, chunks in ours["chunks"])
        self.tally["failures"] += bool(error)
        if not self.is_saved or (error == _CLASH and not call.is_edit):
            return False  # [Two writes to one field]
        if error and self.shape.has_children and call.answers[1:]:
            return False  # [Answers] LangGraph loses that of a subgraph which the failure cancels.
        if error and await _live_tasks():
            return False  # [Cancelled tasks] LangGraph's nested subgraph is still running.
        if error:
            self.ours.program.is_broken = self.theirs.program.is_broken = False
        if not await self._compare_threads(call, is_failed=bool(error)):
            return False
        if call.kind == "fork within":
            return False  # [Time travel in subgraphs] Our fork counts as a step of the subgraph.
        # [Subgraphs with checkpointer=True] LangGraph rewinds one only during the replay itself.
        histories = await self.ours.lasting_histories()
        return all(history[0].metadata["source"] != "fork" for history in histories)

    def _is_murky(self, call: Call) -> bool:
        paths = [task.path[0] for entry in self.ours.history for task in entry.tasks]
        return call.as_node is None and (self.shape.defers or "__pregel_push" in paths)

    async def _fails_early(self, their_error: tuple | None) -> bool:
        """Whether only LangGraph failed, in one of two known ways."""
        # [Step budget]* It needs one more than it uses.
        if their_error == _OUT_OF_STEPS and not SWITCHED.get():
            if not self.is_saved:
                return True
            await self.ours.look(with_questions=False)
            return self.ours.state.metadata["step"] == self.calls[-1].limit
        if their_error == _CLASH:  # [Two writes to one field] At a pause.
            if not self.is_saved:
                return SWITCHED.get() and self.shape.can_ask
            await self.ours.look(with_questions=False)
            return bool(self.ours.state.interrupts)
        return False

    async def _compare_threads(self, call: Call, *, is_failed: bool) -> bool:
        # [update_state on a paused thread] LangGraph drops the questions.
        # [History entries] After a failure it still shows those that were answered.
        is_stale = is_failed and any(made.kind in ("answer", "update") for made in self.calls)
        with_questions = not (call.is_edit or is_stale)
        ours = await self.ours.look(with_questions=with_questions)
        if self.ours.is_at_command and self.ours.state.next:
            return False  # [History entries] LangGraph does not show the task of an input's goto.
        try:
            theirs = await self.theirs.look(with_questions=with_questions)
        except THEIRS.InvalidUpdateError:
            return False  # [Two writes to one field] By the finished tasks of an unfinished step.
        self._require_same(ours, theirs)
        older = [task for entry in self.ours.history[1:] for task in entry.tasks]
        self.tally["older questions"] += sum(len(task.interrupts) for task in older)
        self.tally["older errors"] += sum(bool(task.error) for task in older)
        self.tally["pauses"] += bool(self.ours.state.interrupts)
        self.tally["history entries"] += len(self.ours.history)
        return True

    def _require_same(self, ours: Any, theirs: Any) -> None:
        self.ours_showed.append(ours)
        if ours != theirs:
            where, ours, theirs = _first_difference(ours, theirs)
            raise Mismatch(
                f"Seed {self.seed}: after call {len(self.calls)} ({self.calls[-1].kind}), {where} "
                f"differs.\nbsp_async: {pformat(ours, width=140)}\n"
                f"LangGraph: {pformat(theirs, width=140)}"
            )


async def _live_tasks() -> int:
    await asyncio.sleep(1e-6)
    return len(asyncio.all_tasks()) - 1


def _first_difference(ours: Any, theirs: Any, where: str = "") -> tuple[str, Any, Any]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = [key for key in {**ours, **theirs} if ours.get(key, ...) != theirs.get(key, ...)]
        key = "error" if "error" in keys else keys[0]
        return _first_difference(ours.get(key, ...), theirs.get(key, ...), f"{where}[{key!r}]")
    if where in ("['chunks']", "['history']"):
        place = next(i for i in range(len(ours) + 1) if ours[i : i + 1] != theirs[i : i + 1])
        return f"{where}[{place}:]", ours[place : place + 2], theirs[place : place + 2]
    return where, ours, theirs
