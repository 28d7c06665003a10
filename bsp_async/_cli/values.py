"""JSON from the command line, and to it."""

from __future__ import annotations

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from .._graph.definition import Definition
from .._types.control import Interrupt, as_dict
from .problems import Problem


def read_json(option: str, given: str) -> Any:
    """JSON text, `@file`, or `-` for stdin."""
    if given == "-":
        return _parse(f"{option} on stdin", sys.stdin.buffer.read())
    if not given.startswith("@"):
        if given.endswith(".json"):
            return _parse(option, given, " To read a file, write @ before its name.")
        return _parse(option, given, "" if '"' in given else " Strings need double quotes.")
    try:
        data = Path(given[1:]).expanduser().read_bytes()
    except OSError as error:
        raise Problem(f"Cannot read {given[1:]!r} for {option}: {error.strerror}.") from None
    return _parse(given[1:], data)


def as_input(graph: Definition, given: Any) -> Any:
    """JSON input, meaning to a pydantic input schema what JSON means to pydantic."""
    schema = graph.declaration.input
    if schema.kind != "pydantic":
        return given
    from pydantic import ValidationError

    from .._state.json_input import JsonInput, by_field_name
    from .._state.validation import problems

    try:
        named = by_field_name(schema.source.model_fields, given)
        return JsonInput(schema.source, graph.program.channels).decode(named)
    except ValidationError as error:
        raise Problem(f"--input does not fit {schema.name} ({problems(error)}).") from None


def read_answer(text: str, schema: dict[str, Any] | None = None) -> Any:
    """JSON, or else plain words. What opens like JSON but is not is a mistake."""
    if schema is not None and schema.get("type") == "string" and not text.startswith('"'):
        return text
    try:
        return _parse("The answer", text)
    except Problem:
        if text.lstrip().startswith(("{", "[", '"')):
            raise
        return text


def _parse(source: str, data: str | bytes, advice: str = "") -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise Problem(f"{source} has the key {key!r} twice in one object. Remove one.")
        return found

    try:
        # Given bytes, `loads` tells UTF-8, UTF-16 and UTF-32 apart, with or without a BOM.
        return json.loads(data, object_pairs_hook=unique)
    except UnicodeDecodeError as error:
        raise Problem(
            f"{source} is not UTF-8 or UTF-16 text (at byte {error.start}). Save it as UTF-8."
        ) from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise Problem(f"{source} is empty. Give JSON, such as {{}}.") from None
        found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        raise Problem(
            f"{source} is not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, "
            f"column {error.colno}, where it {f'has {found!r}' if found else 'ends'}.{advice}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise Problem(f"{source} cannot be read as JSON: {error}") from None


def print_json(value: Any) -> None:
    is_unicode = (sys.stdout.encoding or "").lower() == "utf-8"
    print(json.dumps(_plain(value, ()), indent=2, ensure_ascii=not is_unicode))


def _plain(value: Any, inside: tuple[int, ...]) -> Any:
    """Piece by piece, so that one value with no JSON form becomes its repr and spoils no other."""
    if value is None or type(value) in (str, int, bool):
        return value
    if id(value) in inside:
        return "..."
    if isinstance(value, Interrupt):
        value = as_dict(value)
    within = (*inside, id(value))
    if isinstance(value, dict):
        return {_key(key): _plain(item, within) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, within) for item in value]
    from pydantic_core import to_jsonable_python

    try:
        plain = to_jsonable_python(value, bytes_mode="base64", fallback=_unknown)
        return json.loads(json.dumps(plain), parse_constant=str)  # JSON has no NaN
    except Exception:
        return repr(value)


def _key(key: Any) -> str:
    plain = _plain(key, ())
    return plain if isinstance(plain, str) else json.dumps(plain)


def _unknown(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
