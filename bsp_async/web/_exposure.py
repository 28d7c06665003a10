"""What of a run may leave the server. Every response and event is built here.

Each shape is rebuilt from named parts, never copied and pruned, so a part that the engine gains
later stays on the server until it is added here.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from .._engine.ending import output
from .._engine.run import RunState
from .._graph.definition import Definition
from .._state.isolation import attributes
from .._state.schema import ROOT
from .._types.control import INTERRUPT, Interrupt, Overwrite, StateSnapshot, as_dict
from .._types.errors import ArgumentTypeError, InvalidArgumentError, nearest
from ._types import JSON, Translator, declared, record

Expose = Collection[str] | Literal["*"]

_MESSAGE_PARTS = (
    *("id", "type", "role", "name", "content"),
    *("tool_calls", "tool_call_chunks", "tool_call_id"),
)
_ANY_MESSAGE = "[langchain_core.messages.base.BaseMessage]"
_MESSAGE_METADATA = ("langgraph_node", "langgraph_step")


def encode(data: Any) -> bytes:
    """One line of JSON."""
    return to_json(data, bytes_mode="base64", inf_nan_mode="null", fallback=_array)


def _array(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} has no JSON form. Convert it, or keep it private.")


class Exposure:
    """The output schema's fields, and those that the app adds with `expose`."""

    def __init__(self, graph: Definition, expose: Expose = ()) -> None:
        program = graph.program
        self.is_root = program.channels.is_root
        shape = program.output.schema
        hints = {
            name: hint for name, hint in declared(shape).items() if name in program.output.names
        }
        if shape.kind == "pydantic":
            hints = {n: h for n, h in hints.items() if not shape.source.model_fields[n].exclude}
        for name in _read_expose(expose, program.public.names):
            schema = next(s for s in (shape, *program.channels.schemas) if name in s.fields)
            hints[name] = declared(schema)[name]
        translator = Translator()
        self.types = {n: translator.usable(h, "serialization") or Any for n, h in hints.items()}
        self.names = tuple(self.types)
        # LangChain's base class stands for all its kinds of message, with their tool calls.
        written = {n: Any if _ANY_MESSAGE in repr(h) else h for n, h in self.types.items()}
        # Only the outermost config says how bytes are written, and a bare TypedDict takes none.
        self._serializer = TypeAdapter(record("Values", written) | None, config=JSON).serializer
        # A model's own `field_serializer`s, which may mask a value, are not in its annotations.
        is_custom = shape.kind == "pydantic" and (
            shape.source.__pydantic_decorators__.field_serializers
        )
        self._model = shape.source if is_custom else None

    def values(self, values: Any, *, is_nested: bool = False) -> Any:
        """State values or a patch. A subgraph's field passes if it has the name of one of ours."""
        if self.is_root:
            return None if is_nested else self._fields({ROOT: values})[ROOT]
        fields = values if isinstance(values, Mapping) else attributes(values)
        if fields is None:
            return None
        return self._fields({name: fields[name] for name in self.names if name in fields})

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        replaced = [name for name, value in fields.items() if type(value) is Overwrite]
        for name in replaced:
            fields[name] = fields[name].value
        # By the declared types, so that a subclass's extra attributes stay behind too.
        how: dict[str, Any] = {"mode": "json", "warnings": False, "fallback": _array}
        if self._model is None:
            shown: dict[str, Any] = self._serializer.to_python(fields, by_alias=True, **how)
        else:
            model = self._model.model_construct(**fields)
            own = model.model_dump(include=set(fields), by_alias=False, **how)
            rest = {name: value for name, value in fields.items() if name not in own}
            shown = own | self._serializer.to_python(rest, by_alias=True, **how)
        for name in shown.keys() & replaced:
            shown[name] = {"__overwrite__": shown[name]}
        return shown

    def of_run(self, run: RunState) -> Any:
        return self.values(output(run, None if self.is_root else self.names))

    def snapshot(self, snapshot: StateSnapshot) -> dict[str, Any]:
        is_saved = snapshot.metadata is not None
        return {
            "checkpoint_id": snapshot.config["configurable"].get("checkpoint_id"),
            "step": (snapshot.metadata or {}).get("step"),
            "created_at": snapshot.created_at,
            "values": self.values(snapshot.values) if is_saved else {},
            "next": snapshot.next,
            "interrupts": questions(snapshot.interrupts),
        }

    def chunk(self, mode: str, data: Any, *, is_nested: bool = False) -> Any:
        match mode:
            case "custom":  # a node wrote it for the stream
                return data
            case "values":
                return self._with_questions(data, is_nested)
            case "updates":
                return {key: self._update(key, part, is_nested) for key, part in data.items()}
            case "messages":
                return _message(*data)
            case "tasks":
                return self._task(data, is_nested)
            case "checkpoints":
                return self._checkpoint(data, is_nested)
            case "debug":
                inner = "checkpoints" if data["type"] == "checkpoint" else "tasks"
                payload = self.chunk(inner, data["payload"], is_nested=is_nested)
                return {**_parts(data, ("step", "timestamp", "type")), "payload": payload}
        raise ValueError(f"There is no rule for what the stream mode {mode!r} may show.")

    def _with_questions(self, data: Any, is_nested: bool) -> Any:
        if not (isinstance(data, dict) and INTERRUPT in data):
            return self.values(data, is_nested=is_nested)
        rest = {key: value for key, value in data.items() if key != INTERRUPT}
        shown = self.values(rest, is_nested=is_nested)
        return {**(shown or {}), INTERRUPT: questions(data[INTERRUPT])}

    def _update(self, key: str, part: Any, is_nested: bool) -> Any:
        if key == INTERRUPT:
            return questions(part)
        if key == "__metadata__":
            return _parts(part, ("cached",))
        return None if part is None else self.values(part, is_nested=is_nested)

    def _task(self, data: dict[str, Any], is_nested: bool) -> dict[str, Any]:
        # Not its input, which may be a `Send`'s payload, whatever the keys are called.
        shown = _parts(data, ("id", "name", "triggers", "interrupts", "dropped"))
        if "result" in data:
            shown["result"] = self.values(data["result"], is_nested=is_nested)
            shown["error"] = None if data["error"] is None else "The node failed."
        return shown

    def _checkpoint(self, data: dict[str, Any], is_nested: bool) -> dict[str, Any]:
        return {
            "checkpoint_id": data["config"]["configurable"].get("checkpoint_id"),
            **_parts(data["metadata"], ("step", "source")),
            "values": self.values(data["values"], is_nested=is_nested),
            "next": data["next"],
        }


def questions(interrupts: Iterable[Interrupt]) -> list[dict[str, Any]]:
    return list(map(as_dict, interrupts))


def _message(message: Any, metadata: Mapping[str, Any]) -> list[Any]:
    """What was said and by which node, without the provider's metadata or the run's config."""
    fields = message if isinstance(message, Mapping) else attributes(message) or {}
    return [_parts(fields, _MESSAGE_PARTS), _parts(metadata, _MESSAGE_METADATA)]


def _parts(whole: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: whole[name] for name in names if name in whole}


def _read_expose(expose: Any, known: tuple[str, ...]) -> Collection[str]:
    if expose == "*":
        return known
    if isinstance(expose, str) or not isinstance(expose, Collection):
        raise ArgumentTypeError(f'expose takes a list of field names, or "*", not {expose!r}.')
    for name in expose:
        if name not in known:
            raise InvalidArgumentError(
                f"expose names {name!r}, which is not a state field. {nearest(name, known)}"
            )
    return expose
