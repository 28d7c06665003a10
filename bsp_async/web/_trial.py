"""Tries a queued input or a signal on its thread's values, while it can still be a 422.

Nothing is kept. The run that takes it checks it again, against the thread as it is by then.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._engine.barrier import barrier
from .._engine.entry import Entry, begin
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import RunState
from .._journal.read import Saved
from ._exposure import Exposure
from ._input_check import InputCheck
from ._problems import cannot_take, refusal


@dataclass(frozen=True, slots=True)
class Trial:
    exposure: Exposure
    checks: tuple[InputCheck, ...]
    saved: Saved | None
    is_behind_first_input: bool  # which will give values that are not there yet

    def of_input(self, run: RunState, entry: Entry) -> None:
        if entry.writes is None:  # an answer
            return
        begin(run, entry, self._values(run))
        with self._refusing(run):
            for check in self.checks:
                check.check(run, run.values, entry.writes, 0)
            barrier(run.program.channels, run.values, _buffer(run, entry), 0, is_input=True)

    def of_signal(self, run: RunState, entry: Entry) -> None:
        begin(run, entry, self._values(run))
        with self._refusing(run):
            for check in self.checks:
                if check.is_state:  # otherwise it would ask for a whole input
                    check.check(run, run.values, entry.writes or [], 0)
            barrier(run.program.channels, run.values, _buffer(run, entry), 0, ends_step=False)

    def _values(self, run: RunState) -> dict[str, Any]:
        if (saved := self.saved) is None:
            return {}
        run.number = saved.body["step"] + 1
        return saved.with_finished(run.program, saved.known_values(run.program, for_input=True))

    @contextmanager
    def _refusing(self, run: RunState) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a reducer's own, too
            if not (self.is_behind_first_input and _only_lacks_fields(error)):
                is_private = self.exposure.may_be_quoted(run)
                raise refusal(error, is_private) or cannot_take(error) from None


def _buffer(run: RunState, entry: Entry) -> WriteBuffer:
    return WriteBuffer([Outcome(run.program.start.task, entry.writes or ())])


def _only_lacks_fields(error: Any) -> bool:
    faults = (
        error.errors(include_url=False, include_input=False) if hasattr(error, "errors") else ()
    )
    return bool(faults) and all(f["type"] == "missing" and len(f["loc"]) == 1 for f in faults)
