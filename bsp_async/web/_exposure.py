"""What of a run may leave the server. Every response and event is built here.

Each shape is rebuilt from named parts, never copied and pruned, so a part that the engine gains
later stays on the server until it is added here.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from .._engine.ending import output
from .._engine.run import RunState
from .._graph.definition import Definition
from .._state.isolation import attributes, is_model
from .._state.schema import ROOT
from .._types.control import INTERRUPT, Interrupt, Overwrite, StateSnapshot, as_dict
from .._types.errors import ArgumentTypeError, InvalidArgumentError, nearest
from ._json import least_revealing, plain
from ._types import Translator, declared
from ._writer import Writer

Expose = Collection[str] | Literal["*"]
State = Mapping[str, Any]

_MESSAGE_PARTS = (
    *("id", "type", "role", "name", "content"),
    *("tool_calls", "tool_call_chunks", "tool_call_id"),
)
_MESSAGE_METADATA = ("langgraph_node", "langgraph_step")
_NOT_NODES = (INTERRUPT, "__metadata__")


class Exposure:
    """The output schema's fields, and those that the app adds with `expose`.

    The first schema to declare a field writes it. What the state's own schema masks stays masked.
    A method's `state` is all the run's values, on which a schema's serializers may depend.
    """

    def __init__(self, graph: Definition, expose: Expose = ()) -> None:
        program, declaration = graph.program, graph.declaration
        self.is_root = program.channels.is_root
        shape, own = declaration.output, declaration.state
        names = [*program.output.names, *_read_expose(expose, declaration.public)]
        untracked = program.channels.untracked
        if expose != "*" and (asked := sorted(untracked.intersection(expose))):
            raise InvalidArgumentError(
                f"expose names {asked[0]!r}, but an untracked field is never sent. Have a node "
                "write what the client needs to another field."
            )
        names = [name for name in names if name not in untracked]
        hints: dict[str, Any] = {}
        self._writers: list[Writer] = []
        for schema in (shape, *declaration.schemas):
            new = [name for name in names if name in schema.fields and name not in hints]
            if new or schema is shape:
                self._writers.append(Writer(schema, new))
                hints |= {name: hint for name, hint in declared(schema).items() if name in new}
        shared = () if shape.source is own.source else program.output.names
        guard = Writer(own, [n for n in shared if n in own.fields and n not in untracked])
        self._state = own
        self._guard = guard if guard.masks else None
        left_out = guard.left_out.union(*(writer.left_out for writer in self._writers))
        translator = Translator(shape)
        self.types = {
            name: translator.usable(hint, "serialization") or Any
            for name, hint in hints.items()
            if name not in left_out
        }
        self.names = tuple(self.types)
        self.config = self._writers[0].config
        self.reads_state = any(writer.reads_state for writer in (guard, *self._writers))

    def values(self, values: Any, state: State, *, is_nested: bool = False) -> Any:
        """A subgraph's field passes if it has the name of one of ours."""
        return self._shown(values, state, is_nested, not is_nested)

    def _patch(self, patch: Any, state: State, is_nested: bool) -> Any:
        return self._shown(patch, state, is_nested, False)

    def _shown(self, values: Any, state: State, is_nested: bool, is_whole: bool) -> Any:
        if self.is_root:
            return None if is_nested else self._fields({ROOT: values}, state, False).get(ROOT)
        fields = values if isinstance(values, Mapping) else attributes(values)
        if fields is None:
            return None
        named = {name: fields[name] for name in self.names if name in fields}
        return self._fields(named, {**state, **fields} if self.reads_state else state, is_whole)

    def _fields(self, fields: dict[str, Any], state: State, is_whole: bool) -> dict[str, Any]:
        replaced = [name for name, value in fields.items() if type(value) is Overwrite]
        for name in replaced:
            fields[name] = fields[name].value
        shown: dict[str, Any] = {}
        for writer in self._writers:
            own = _parts(fields, writer.names)
            shown |= writer.write(own, state, is_whole=is_whole and writer is self._writers[0])
        if self._guard is not None:
            guarded = _parts(fields, self._guard.names)
            allowed = {key: item for key, item in shown.items() if key not in guarded}
            shown = least_revealing(shown, allowed | self._guard.write(guarded, state), guarded)
        for name in shown.keys() & replaced:
            shown[name] = {"__overwrite__": shown[name]}
        return shown

    def bare(self, mode: str, name: str, data: Any, state: State) -> Any:
        """A `values` or `updates` chunk of a stream that has one output key, and so no dict."""
        if mode == "updates":
            named = {k: part if k in _NOT_NODES else {name: part} for k, part in data.items()}
            shown = self.chunk(mode, named, state)
            return {k: part if k in _NOT_NODES else part.get(name) for k, part in shown.items()}
        if not (isinstance(data, dict) and INTERRUPT in data):
            return self._patch({name: data}, state, False).get(name)
        rest = {key: value for key, value in data.items() if key != INTERRUPT}
        shown = self.bare(mode, name, rest, state) if rest else None
        return {**(shown if isinstance(shown, dict) else {}), INTERRUPT: questions(data[INTERRUPT])}

    def of_run(self, run: RunState) -> Any:
        names = tuple(run.program.channels.names) if self.reads_state else self.names
        return self.values(output(run, None if self.is_root else names), {})

    def may_be_quoted(self, run: RunState) -> Callable[[tuple[Any, ...]], bool]:
        """Whether the validators at a place in `run`'s input saw saved values that are masked."""
        channels = run.program.channels
        if self._state.kind != "pydantic" or run.number < 0 or not self._state_masks:
            return lambda place: False
        is_linked = channels.validator is None or channels.validator.links_fields
        return lambda place: is_linked or not place or channels.reducers.get(place[0]) is not None

    @cached_property
    def _state_masks(self) -> bool:
        writers = (Writer(self._state, declared(self._state)), *self._writers)
        return any(writer.masks for writer in writers)

    def snapshot(self, snapshot: StateSnapshot) -> dict[str, Any]:
        is_saved = snapshot.metadata is not None
        return {
            "checkpoint_id": snapshot.config["configurable"].get("checkpoint_id"),
            "step": (snapshot.metadata or {}).get("step"),
            "created_at": snapshot.created_at,
            "values": self.values(snapshot.values, {}) if is_saved else {},
            "next": snapshot.next,
            "interrupts": questions(snapshot.interrupts),
        }

    def chunk(self, mode: str, data: Any, state: State, *, is_nested: bool = False) -> Any:
        match mode:
            case "custom":  # a node wrote it for the stream
                return data
            case "values":
                return self._with_questions(data, state, is_nested)
            case "updates":
                return {k: self._update(k, part, state, is_nested) for k, part in data.items()}
            case "messages":
                return _message(*data)
            case "tasks":
                return self._task(data, state, is_nested)
            case "checkpoints":
                return self._checkpoint(data, state, is_nested)
            case "debug":
                inner = "checkpoints" if data["type"] == "checkpoint" else "tasks"
                payload = self.chunk(inner, data["payload"], state, is_nested=is_nested)
                return {**_parts(data, ("step", "timestamp", "type")), "payload": payload}
        raise ValueError(f"There is no rule for what the stream mode {mode!r} may show.")

    def _with_questions(self, data: Any, state: State, is_nested: bool) -> Any:
        if not (isinstance(data, dict) and INTERRUPT in data):
            return self.values(data, state, is_nested=is_nested)
        rest = {key: value for key, value in data.items() if key != INTERRUPT}
        shown = self.values(rest, state, is_nested=is_nested)
        return {**(shown or {}), INTERRUPT: questions(data[INTERRUPT])}

    def _update(self, key: str, part: Any, state: State, is_nested: bool) -> Any:
        if key == INTERRUPT:
            return questions(part)
        if key == "__metadata__":
            return _parts(part, ("cached",))
        return None if part is None else self._patch(part, state, is_nested)

    def _task(self, data: dict[str, Any], state: State, is_nested: bool) -> dict[str, Any]:
        # Not its input, which may be a `Send`'s payload, whatever the keys are called.
        shown = _parts(data, ("id", "name", "triggers", "interrupts", "dropped"))
        if "result" in data:
            shown["result"] = self._patch(data["result"], state, is_nested)
            shown["error"] = None if data["error"] is None else "The node failed."
        return shown

    def _checkpoint(self, data: dict[str, Any], state: State, is_nested: bool) -> dict[str, Any]:
        return {
            "checkpoint_id": data["config"]["configurable"].get("checkpoint_id"),
            **_parts(data["metadata"], ("step", "source")),
            "values": self.values(data["values"], state, is_nested=is_nested),
            "next": data["next"],
        }


def questions(interrupts: Iterable[Interrupt]) -> list[dict[str, Any]]:
    return list(map(as_dict, interrupts))


def _message(message: Any, metadata: Mapping[str, Any]) -> list[Any]:
    """What was said and by which node, without the provider's metadata or the run's config."""
    fields = message if isinstance(message, Mapping) else attributes(message) or {}
    if is_model(type(message)):
        fields = plain(message, include=set(_MESSAGE_PARTS), by_alias=False)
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
