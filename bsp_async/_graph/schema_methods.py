"""The methods of a compiled graph that describe what it takes and gives. They load pydantic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._state.schema import read_schema
from .config import Config
from .definition import Defined

if TYPE_CHECKING:
    from pydantic import BaseModel

    from .described import Described


class SchemaMethods(Defined):
    """The `config` parameters are LangChain's. No schema depends on them."""

    def get_input_schema(self, config: Config | None = None) -> type[BaseModel]:
        return self._described("input").model()

    def get_output_schema(self, config: Config | None = None) -> type[BaseModel]:
        return self._described("output").model()

    def get_input_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        return self._described("input").json_schema()

    def get_output_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        return self._described("output").json_schema()

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """None for a graph with no `context_schema`."""
        has_context = self._definition.context_schema is not None
        return self._described("context").json_schema() if has_context else None

    def get_config_jsonschema(self, *, include: Sequence[str] | None = None) -> dict[str, Any]:
        """LangGraph's older form: the context under "configurable", and the keys in `include`."""
        from .described import config_json_schema

        has_context = self._definition.context_schema is not None
        context = self._described("context") if has_context else None
        return config_json_schema(self._definition.name, context, include or ())

    # LangChain reads these four of a runnable.
    @property
    def InputType(self) -> Any:
        return self._described("input").hint

    @property
    def OutputType(self) -> Any:
        return self._described("output").hint

    @property
    def input_schema(self) -> type[BaseModel]:
        return self.get_input_schema()

    @property
    def output_schema(self) -> type[BaseModel]:
        return self.get_output_schema()

    def _described(self, part: str) -> Described:
        from .described import Described

        graph, program = self._definition, self._definition.program
        if part == "context":
            schema = read_schema(graph.context_schema)
        else:
            schema = program.channels.input if part == "input" else program.output.schema
        return Described(schema, graph.name, part)
