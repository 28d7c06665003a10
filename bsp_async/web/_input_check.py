"""Holds an input to its pydantic model, in a graph whose own runs would save it unchecked."""

from __future__ import annotations

from typing import Any

from .._engine.barrier import merge
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Hook, RunState, Step
from .._graph.definition import Definition
from .._state.patches import Write
from .._state.validation import build


class InputCheck(Hook):
    """LangGraph first tries the model at a node. By then a bad input has spoilt its thread.

    It needs the thread's values, since a later input may leave out what an earlier one gave.
    """

    def __init__(self, model: Any, is_state: bool, managed: list[str]) -> None:
        self._model, self.is_state = model, is_state
        self._managed = dict.fromkeys(managed, 0)

    async def before(self, step: Step) -> None:
        if step.is_input:
            [task] = step.plan.tasks
            self.check(step.run, step.values, task.arg, step.number)

    def check(self, run: RunState, before: dict[str, Any], given: list[Write], number: int) -> None:
        values = dict(given)
        if self.is_state:
            writes = WriteBuffer([Outcome(run.program.start.task, given)])
            values = merge(run.program.channels, before, writes, number)
        known = {name: values[name] for name in self._model.model_fields if name in values}
        build(self._model, known | self._managed, "The input")


def input_checks(graph: Definition) -> tuple[InputCheck, ...]:
    declared = graph.declaration
    given = declared.input
    if given.kind != "pydantic" or graph.program.channels.input.kind == "pydantic":
        return ()
    managed = [name for name, field in given.fields.items() if field.managed]
    return (InputCheck(given.source, given.source is declared.state.source, managed),)
