"""Reads and checks a request to run the graph."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, Required

from pydantic import (
    ConfigDict,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import SchemaValidator, from_json, to_json
from starlette.requests import ClientDisconnect, Request

from .._graph.definition import Definition
from .._state.core_schemas import validator_of
from .._state.json_input import JsonInput, by_field_name
from .._state.large_json import SMALL_JSON_BYTES, failing_fast
from .._state.reducers import as_overwrite
from .._types.control import MISSING
from ._bytes import for_reading
from ._examples import example_of
from ._input_types import input_type, masked_names, patch_type, reducer_of, write_type
from ._problems import Problem, from_validation, invalid
from ._published import published
from ._signals import SignalFields
from ._types import CLOSED, declared, field_infos, record

MAX_DEPTH = 64

Purpose = Literal["run", "queued", "signal"]

_Delay = Annotated[float, Field(ge=0)] | datetime


@dataclass(frozen=True, slots=True)
class RunRequest:
    """What a client asks for. There is no place in it for config, a step budget or a `goto`."""

    input: Any = None
    resume: Any = MISSING
    stream_mode: str | list[str] | None = None
    on_busy: str = "reject"
    on_disconnect: str | None = None
    background: bool = False
    delay: Any = None
    # Not the client's to say:
    is_large: bool = False
    body: dict[str, Any] = field(default_factory=dict)  # as it came


class RequestReader:
    def __init__(
        self,
        graph: Definition,
        title: str,
        modes: Collection[str],
        limit: int,
        signals: SignalFields | None,
    ) -> None:
        self._limit = limit
        self._modes, self._signals = modes, signals
        channels, schema = graph.program.channels, graph.declaration.input
        checked_input = input_type(graph, title)
        shown_input = published(checked_input, masked_names(graph))
        self._aliased = field_infos(schema)
        self._model_input = None
        if schema.kind == "pydantic":  # the run validates it, and a validator should run only once
            self._model_input = JsonInput(schema.source, channels)
            keys: dict[str, Any] = dict.fromkeys(declared(schema), Any)
            for name in keys:
                if (reducer := reducer_of(graph, name)) and reducer.prepare:
                    keys[name] = write_type(reducer, Any)
            checked_input = record(f"{title}Input", keys, CLOSED)
        mode: Any = Literal[tuple(modes)]
        options = {
            "stream_mode": mode | Annotated[list[mode], Field(min_length=1)] | None,
            "on_busy": Literal["reject", "wait"],
            "on_disconnect": Literal["continue", "cancel"] | None,
            "background": StrictBool,
        }
        example = example_of(shown_input)
        if schema.kind == "pydantic" and isinstance(example, dict):
            managed = channels.managed | {n for n, field in schema.fields.items() if field.managed}
            example = {key: item for key, item in example.items() if key not in managed}
        self.example = {"input": example}
        # Without it, /docs would make up a body with every key, which no route takes.
        shown = CLOSED | ConfigDict(json_schema_extra={"examples": [self.example]})
        self.new_run = record(f"{title}Run", {"input": Required[shown_input], **options}, shown)
        self.thread_run = record(
            f"{title}ThreadRun",
            {"input": shown_input | None, "resume": Any, **options},
            shown,
            "Send `input` or `resume`. With neither, the thread's unfinished work is continued.",
        )
        fields = {"input": checked_input, "resume": Any, **options, "stream_mode": Any}
        self.queued_run = record(
            f"{title}QueuedRun", {"input": Required[shown_input], "delay": _Delay | None}, shown
        )
        self.queued_thread_run = record(
            f"{title}QueuedThreadRun",
            {"input": shown_input | None, "resume": Any, "delay": _Delay | None},
            shown,
            "Send `input` or `resume`. `delay` is seconds, or a moment with its time zone.",
        )
        self._fields: dict[Purpose, dict[str, Any]] = {
            "run": fields,
            "queued": {"input": checked_input, "resume": Any, "delay": Any},
        }
        self.signal = None
        if signals is not None:
            patch = patch_type(graph, f"{title}Patch", signals.names)
            shown_patch = published(patch, masked_names(graph))
            self.signal = record(f"{title}Signal", {"input": Required[shown_patch]}, CLOSED)
            if self._model_input is not None:
                patch = record("Patch", {name: keys[name] for name in signals.names}, CLOSED)
            self._fields["signal"] = {"input": Required[patch]}
        self._validators: dict[Purpose, tuple[SchemaValidator, SchemaValidator]] = {}
        self._validators_for("run")  # so that a schema that cannot be read shows at start-up

    @property
    def takes_signals(self) -> bool:
        return self._signals is not None

    def _validators_for(self, purpose: Purpose) -> tuple[SchemaValidator, SchemaValidator]:
        """One that names every fault, and one that stops early."""
        if purpose not in self._validators:
            body = record("Order", self._fields[purpose], CLOSED)
            order = for_reading(TypeAdapter(body).core_schema)
            self._validators[purpose] = validator_of(order), failing_fast(order)
        return self._validators[purpose]

    async def read(self, request: Request, purpose: Purpose = "run") -> RunRequest:
        body = _parse(await self._bytes(request), request.headers.get("content-type", ""))
        if body.get("input", MISSING) is None:
            del body["input"]
        data = dict(body)
        if self._aliased and isinstance(data.get("input"), dict):
            data["input"] = by_field_name(self._aliased, data["input"])
        _refuse_overwrites(data)
        asked = self._validate(data, purpose, body)
        if asked.input is not None and asked.resume is not MISSING:
            raise invalid("resume", "Send either input or resume, not both")
        if asked.background and asked.on_disconnect == "cancel":
            raise invalid("on_disconnect", "A background run has no connection to lose")
        if asked.stream_mode is not None:
            self._check_modes(asked.stream_mode)
        return asked

    def _validate(self, data: dict[str, Any], purpose: Purpose, body: dict[str, Any]) -> RunRequest:
        text = to_json(data)  # pydantic reads JSON by other rules than Python values
        is_large = len(text) > SMALL_JSON_BYTES
        thorough, quick = self._validators_for(purpose)
        validator = quick if is_large else thorough
        try:
            checked: dict[str, Any] = validator.validate_json(text)
        except ValidationError as error:
            raise from_validation(error) from None
        if self._model_input is not None and "input" in checked:
            try:
                checked["input"] = self._model_input.decode(checked["input"])
            except ValidationError as error:
                raise from_validation(error, "input") from None
        if purpose == "signal" and self._signals is not None:
            checked["input"] = self._signals.checked(checked["input"], is_large=is_large)
        return RunRequest(**checked, is_large=is_large, body=body)

    def _check_modes(self, given: Any) -> None:
        modes = given if isinstance(given, list) else [given]
        if not modes or not all(isinstance(mode, str) and mode in self._modes for mode in modes):
            offered = ", ".join(self._modes)
            raise invalid("stream_mode", f"Name one of this server's modes, or a list: {offered}")

    async def _bytes(self, request: Request) -> bytes:
        length = request.headers.get("content-length", "")
        size, parts = 0, []
        if not (length.isdecimal() and int(length) > self._limit):
            try:
                async for part in request.stream():
                    if (size := size + len(part)) > self._limit:
                        break
                    parts.append(part)
                else:
                    return b"".join(parts)
            except ClientDisconnect:
                raise invalid("body", "The connection closed before the body had ended") from None
        raise Problem("body_too_large", f"The body is over the limit of {self._limit} bytes.")


def _parse(raw: bytes, content_type: str) -> dict[str, Any]:
    if not raw:
        return {}
    # A page on another site can send other types, with the user's cookies and no preflight.
    kind = content_type.partition(";")[0].strip().lower()
    if kind != "application/json" and not (
        kind.startswith("application/") and kind.endswith("+json")
    ):
        raise Problem("unsupported_media_type")
    too_deep = f"JSON may be nested at most {MAX_DEPTH} levels deep"
    try:
        data = from_json(raw.decode(json.detect_encoding(raw)), allow_inf_nan=False)
    except ValueError as error:
        is_deep = "recursion limit" in str(error)
        raise invalid("body", too_deep if is_deep else f"Invalid JSON: {error}") from None
    if not isinstance(data, dict):
        raise invalid("body", 'The body must be a JSON object, as in {"input": {...}}')
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH and _is_too_deep(data):
        raise invalid("body", too_deep)
    return data


def _refuse_overwrites(data: dict[str, Any]) -> None:
    """As a write, this JSON would skip its field's reducer and type. Nodes often write answers."""
    for key in ("input", "resume"):
        given = data.get(key)
        parts = given.items() if isinstance(given, dict) else ()
        for place, value in [(key, given), *((f"{key}.{name}", part) for name, part in parts)]:
            if isinstance(value, dict) and as_overwrite(value) is not value:
                raise invalid(place, "A client cannot send an __overwrite__")


def _is_too_deep(data: dict[str, Any]) -> bool:
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for outer in level
            for item in (outer.values() if type(outer) is dict else outer)
            if type(item) in (dict, list)
        ]
    return bool(level)
