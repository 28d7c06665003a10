"""A call's `config`: checking it, merging it, and finding its thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._langchain.ambient import has_default_limit
from .._langchain.wiring import merge_callbacks
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.policies import positive_int

Config = Mapping[str, Any]

COUNTS = ("recursion_limit", "max_concurrency", "stream_buffer")
CONFIG_KEYS = (*COUNTS, "configurable", "metadata", "tags", "callbacks", "run_name", "run_id")


def read_config(config: Any) -> dict[str, Any]:
    """A checked copy. Other top-level keys, such as `thread_id`, go under "configurable"."""
    if config is None:
        return {}
    if not isinstance(config, Mapping):
        raise ArgumentTypeError(
            f'config must be a dict, as in {{"recursion_limit": 50}}, not {type(config).__name__}.'
        )
    read: dict[str, Any] = {}
    others = {}
    for key, value in config.items():
        if key not in CONFIG_KEYS:
            _reject_typo(key)
            others[key] = value
        elif value is None:
            continue
        elif key in COUNTS:
            read[key] = positive_int(f"config[{key!r}]", value)
        elif key in ("configurable", "metadata", "tags"):
            wanted: Any = list | tuple if key == "tags" else Mapping
            if not isinstance(value, wanted):
                kind = "list" if key == "tags" else "dict"
                raise ArgumentTypeError(
                    f"config[{key!r}] must be a {kind}, not {type(value).__name__}."
                )
            read[key] = list(value) if key == "tags" else dict(value)
        else:
            read[key] = value
    if "recursion_limit" in read and has_default_limit(config):
        del read["recursion_limit"]  # it must not replace the graph's own
    if others:
        read["configurable"] = {**others, **read.get("configurable", {})}
    if misplaced := [key for key in COUNTS if key in read.get("configurable", ())]:
        raise InvalidArgumentError(
            f'{misplaced[0]!r} has no effect under "configurable". Put it at the top of the config.'
        )
    return read


def _reject_typo(key: object) -> None:
    from difflib import get_close_matches

    if key != "thread_id" and (close := get_close_matches(str(key), CONFIG_KEYS, n=1, cutoff=0.8)):
        raise InvalidArgumentError(
            f"config has no key {key!r}. Did you mean {close[0]!r}? "
            'Put your own keys under "configurable".'
        )


def merge_configs(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    if not (base and over):
        return base or over
    merged = {**base, **over}
    for key in ("configurable", "metadata"):
        if key in base and key in over:
            merged[key] = {**base[key], **over[key]}
    if "tags" in base and "tags" in over:
        merged["tags"] = base["tags"] + [tag for tag in over["tags"] if tag not in base["tags"]]
    if "callbacks" in base and "callbacks" in over:
        merged["callbacks"] = merge_callbacks(base["callbacks"], over["callbacks"])
    return merged


def thread_of(config: Config) -> str | None:
    given = config.get("configurable", {}).get("thread_id")
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, int) or type(given).__name__ == "UUID":
        return str(given)
    raise ArgumentTypeError(
        f"thread_id must be text, an int or a UUID, not {type(given).__name__}."
    )


def require_thread(config: Config) -> str:
    if (thread_id := thread_of(config)) is None:
        raise InvalidArgumentError(
            "This graph has a checkpointer, so the call needs a thread: pass "
            'config={"configurable": {"thread_id": "..."}}.'
        )
    return thread_id
