"""A graph's input, output or context, as a pydantic model and as JSON Schema."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_origin
from uuid import UUID

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, create_model

from .._state.defaults import lineage
from .._state.schema import Schema, hints_of
from .._state.typed_dicts import Rebuilder
from .._types.errors import InvalidGraphError
from .._types.policies import one_of
from .config import COUNTS

_CONFIG_TYPES: dict[str, Any] = {
    **dict.fromkeys(COUNTS, int),
    "metadata": dict[str, Any],
    "tags": list[str],
    "run_name": str,
    "run_id": UUID,
}


class Described(Rebuilder):
    """Managed fields, such as `RemainingSteps`, are left out: no caller gives or gets them."""

    def __init__(self, schema: Schema, graph_name: str, part: str) -> None:
        super().__init__()
        self._schema, self._graph_name, self._part = schema, graph_name, part
        self._managed = [name for name, field in schema.fields.items() if field.managed]
        source = schema.source[schema.arguments] if schema.arguments else schema.source
        self.hint = self.rebuild(source)

    def needs_rebuilding(self, hint: Any) -> bool:
        return self._has_managed_keys(get_origin(hint) or hint) or super().needs_rebuilding(hint)

    def read_hints(self, cls: Any) -> dict[str, Any]:
        left_out = self._managed if self._has_managed_keys(cls) else ()
        return {name: hint for name, hint in hints_of(cls).items() if name not in left_out}

    def _has_managed_keys(self, cls: Any) -> bool:
        schema = self._schema
        return bool(self._managed) and schema.kind == "dict" and cls in lineage(schema.source)

    def model(self) -> type[BaseModel]:
        if self._schema.kind == "pydantic":
            return self.hint  # type: ignore[no-any-return]
        with self._explaining():
            root: Any = RootModel
            made: type[BaseModel] = create_model(
                f"{self._graph_name}_{self._part}", __base__=root[self.hint]
            )
            return made

    def json_schema(self) -> dict[str, Any]:
        with self._explaining():
            found = TypeAdapter(self.hint).json_schema()
        for name in self._managed:  # of a dataclass or a model
            found.get("properties", {}).pop(name, None)
            if name in found.get("required", ()):
                found["required"].remove(name)
        return found

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except PydanticUserError as error:
            raise InvalidGraphError(
                f"The {self._part} of graph {self._graph_name!r} has a type that pydantic cannot "
                f"describe. Give StateGraph a narrower {self._part}_schema, or annotate that field "
                f"as Any. {error.message}"
            ) from error


def config_json_schema(
    graph_name: str, context: Described | None, include: Sequence[str]
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if context is not None:
        context.json_schema()  # for its error
        fields["configurable"] = (context.hint, None)
    for key in include:
        if one_of("include", key, ["configurable", *_CONFIG_TYPES]) in _CONFIG_TYPES:
            fields[key] = (_CONFIG_TYPES[key], None)
    made: type[BaseModel] = create_model(f"{graph_name}_config", **fields)
    return made.model_json_schema()
