"""A `Command` as input, under LangGraph's rules. Our own API refuses each of these.

- With nothing to continue, it starts a run, whose input is its `update`.
- An answer to no open question is dropped, and the run goes on as for None.
- But a single answer, given where no question is open, serves the first that the next step asks.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from langgraph import errors

from .._engine.entry import Entry
from .._engine.execute.node import read_patch
from .._engine.execute.routing import follow
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Hook, Perform, RunState, Step
from .._features.replay_log import replay_log
from .._features.saving import resumption_of
from .._journal import format as fmt
from .._journal.answers import is_by_id
from .._journal.hook import Journal
from .._journal.read import Saved
from .._types.control import MISSING, Command
from .._types.errors import EmptyInputError


class LenientInput(Hook):
    """Only for a graph's own methods. A Runner or a web route still refuses a stray answer."""

    _goto: Any = ()
    _spare: Any = MISSING

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict

    def fit(self, run: RunState, entry: Entry, saved: Saved | None) -> Entry:
        command = entry.command
        if command is None:
            return entry if entry.writes is not None or run.caller is None else _go_on(run.caller)
        has_thread = entry.fit is not None  # it is a saved root
        if command.resume is not MISSING and has_thread:
            resume = self._usable(command.resume, saved)
            command = Command(update=command.update, goto=command.goto, resume=resume)
        if saved is not None:
            return Entry(None, {}, command)
        if command.resume is not MISSING and run.caller is None:
            return entry  # which is refused, for want of a saver
        self._goto, update = command.goto, command.update
        writes = [] if update is None else read_patch(run, update, "The input", pairs=True)
        return Entry(writes, {}, None)

    def _usable(self, resume: Any, saved: Saved | None) -> Any:
        waiting = [question.id for question in saved.open_questions] if saved else []
        reopened = list(saved.under(fmt.REOPENED)) if saved else []
        if type(resume) is dict and not resume:
            self._object("The resume map is empty.", "empty_map", (), waiting)
            return MISSING
        if is_by_id(resume):
            if stray := [key for key in resume if key not in waiting + reopened]:
                self._object(f"No open interrupt has {stray}.", "not_pending", stray, waiting)
            return {key: answer for key, answer in resume.items() if key not in stray} or MISSING
        if len(waiting) > 1:
            self._object("Say which interrupt this answers.", "ambiguous", (), waiting)
        if waiting or reopened:
            return resume
        if saved is not None:
            self._spare = resume
        return MISSING

    def _object(self, text: str, reason: Any, stray: Any, waiting: list[str]) -> None:
        if self._is_strict:
            text = f"{text} The open ones are {waiting}."
            raise errors.UnknownInterruptError(
                text, reason=reason, interrupt_ids=stray, pending_ids=waiting
            )

    async def open(self, run: RunState) -> None:
        if self._spare is not MISSING:
            replay_log(run).supply = partial(self._give_spare, run)

    def _give_spare(self, run: RunState, question_id: str) -> None:
        log, journal = replay_log(run), run.find(Journal)
        assert journal is not None
        log.supply, log.answers[question_id] = None, self._spare
        journal.record(journal.writer.encode({fmt.ANSWER + question_id: self._spare}))

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if self._spare is not MISSING:
            replay_log(step.run).supply = None

    def wrap_task(self, perform: Perform) -> Perform:
        async def with_goto(attempt: Attempt) -> Outcome:
            outcome = await perform(attempt)
            if attempt.step.is_input and self._goto:
                await follow(attempt, outcome, self._goto, "The input's goto")
            return outcome

        return with_goto


def _go_on(caller: Attempt) -> Entry:
    """A subgraph was given None. If it has begun, it finds its own checkpoint."""
    if resumption_of(caller.step) is None:
        raise EmptyInputError(
            f"{caller.task.node.label} gave a subgraph None, but it has no run to continue. Pass "
            "an input, such as {}."
        )
    return Entry([], {}, None)
