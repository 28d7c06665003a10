"""Which fields a client's signal may write, and what the input's own model says of them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from .._graph.definition import Definition
from .._runner.ticket import queue_for
from .._state.large_json import HAS_LARGE_INPUT
from .._state.validation import Validator
from .._types.errors import ArgumentTypeError, InvalidArgumentError, nearest
from ._problems import from_validation, invalid
from ._types import declared


class SignalFields:
    def __init__(self, graph: Definition, allowed: Any) -> None:
        queue_for(graph, "graph_router(signals=...)")
        if graph.builder is None:
            raise InvalidArgumentError(
                f"{graph.name!r} is an entrypoint, which has no state for a signal to change. "
                "Leave signals out."
            )
        schema, channels = graph.declaration.input, graph.program.channels
        known = [name for name in declared(schema) if name not in channels.untracked]
        self.names: Collection[str] = known if allowed is True else _read_names(allowed, known)
        self._is_root, self._validator = channels.is_root, None
        # A `Trial` checks the state's own model, which needs the thread's values.
        if schema.kind == "pydantic" and schema.source is not graph.declaration.state.source:
            managed = tuple(name for name, field in schema.fields.items() if field.managed)
            self._validator = Validator(schema.source, managed, tuple(schema.fields))
            # As for an input: the run of an adapted graph makes the model's changes itself.
            self._keeps_changes = channels.input.kind == "pydantic"

    def checked(self, patch: Any, *, is_large: bool) -> Any:
        if not (patch or self._is_root):
            raise invalid("input", "A signal writes at least one field")
        if self._validator is None:
            return patch
        token = HAS_LARGE_INPUT.set(is_large)
        try:
            values = self._validator.check(patch, {}, whole=True)
        except ValidationError as error:
            raise from_validation(error, "input") from None
        finally:
            HAS_LARGE_INPUT.reset(token)
        return {name: values[name] for name in patch} if self._keeps_changes else patch


def _read_names(allowed: Any, known: list[str]) -> list[str]:
    if isinstance(allowed, str) or not isinstance(allowed, Collection):
        raise ArgumentTypeError(f"signals takes True, or a list of field names, not {allowed!r}.")
    for name in allowed:
        if name not in known:
            raise InvalidArgumentError(
                f"signals names {name!r}, which is not a saved field of the input schema. "
                f"{nearest(name, known)}"
            )
    return list(allowed)
