"""Checks the options and the config of a call. Nothing unknown passes in silence."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._engine.program import Program
from .._engine.run import Hook
from .._langchain.wiring import merge_callbacks
from .._types.errors import (
    ArgumentTypeError,
    InvalidArgumentError,
    InvalidGraphError,
    NotSupportedError,
    nearest,
)
from .._types.policies import one_of, positive_int

Config = Mapping[str, Any]
Names = Literal["*"] | Sequence[str] | None
Durability = Literal["sync", "async", "exit"]
OnBusy = Literal["reject", "wait"]
StreamMode = Literal["values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"]

_MODES = ("values", "updates", "custom", "messages", "tasks", "checkpoints", "debug")
_COUNTS = ("recursion_limit", "max_concurrency", "stream_buffer")
_KEYS = (*_COUNTS, "configurable", "metadata", "tags", "callbacks", "run_name", "run_id")
_NOT_OFFERED = {
    "store": "a store. Pass your own client in `context`",
    "cache": "node caching. Cache inside the node",
    "cache_policy": "node caching. Cache inside the node",
    "trace_policy": "trace policies. Use an observer from bsp_async.tracing",
    "transformers": "stream transformers. Transform the chunks as you read them",
    "control": "RunControl. A Runner stops its runs at a barrier",
}


@dataclass(slots=True)
class Options:
    """One call's settings, checked."""

    config: dict[str, Any]
    context: Any = None
    interrupt_before: Collection[str] | None = None
    interrupt_after: Collection[str] | None = None
    durability: str = "sync"
    on_busy: str = "reject"
    observers: Sequence[Any] = ()
    output_keys: str | tuple[str, ...] | None = None
    print_modes: frozenset[str] = frozenset()
    is_v2: bool = False
    # For a Runner:
    hooks: Sequence[Hook] = ()
    owner: str | None = None
    admit: Any = None  # sees the thread as it was, once the lease is held, and may raise


def reject_unknown(what: str, known: Any, unknown: Mapping[str, Any]) -> None:
    """`known` is the valid names, or the method that has them as parameters."""
    for name, value in unknown.items():
        if name not in _NOT_OFFERED:
            advice = nearest(name, _keywords(known) if callable(known) else sorted(known))
            if not callable(known) and name in (*_KEYS, "thread_id"):
                advice = f"Pass it in the config: config={{{name!r}: ...}}."
            raise ArgumentTypeError(f"{what} has no option {name!r}. {advice}")
        if value is not None:
            raise NotSupportedError(f"{name}=: bsp_async does not offer {_NOT_OFFERED[name]}.")


def _keywords(fn: Any) -> tuple[str, ...]:
    code = fn.__code__
    return tuple(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])


def renamed(unknown: dict[str, Any], old: str, new: str, value: Any) -> Any:
    """The value of an option that LangGraph still takes by an older name."""
    if old not in unknown:
        return value
    warnings.warn(f"{old}= is now called {new}=.", DeprecationWarning, stacklevel=3)
    return unknown.pop(old)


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
        if key not in _KEYS:
            _reject_typo(key)
            others[key] = value
        elif value is None:
            continue
        elif key in _COUNTS:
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
    if others:
        read["configurable"] = {**others, **read.get("configurable", {})}
    if misplaced := [key for key in _COUNTS if key in read.get("configurable", ())]:
        raise InvalidArgumentError(
            f'{misplaced[0]!r} has no effect under "configurable". Put it at the top of the config.'
        )
    return read


def _reject_typo(key: object) -> None:
    from difflib import get_close_matches

    if key != "thread_id" and (close := get_close_matches(str(key), _KEYS, n=1, cutoff=0.8)):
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


def read_modes(what: str, given: Any) -> frozenset[str]:
    modes = given if isinstance(given, list | tuple | set | frozenset) else [given]
    for mode in modes:
        if mode == "tools":
            raise NotSupportedError(
                'bsp_async does not offer the "tools" stream mode. Use "custom".'
            )
        one_of(what, mode, _MODES)
    return frozenset(modes)


def read_names(what: str, given: Any, program: Program) -> frozenset[str] | None:
    if given is None:
        return None
    if not isinstance(given, Iterable):
        raise ArgumentTypeError(f'{what} takes a list of node names, or "*", not {given!r}.')
    names = [given] if isinstance(given, str) else list(given)
    if "*" in names:
        return frozenset(program.nodes)
    for name in names:
        if not isinstance(name, str) or name not in program.nodes:
            raise InvalidGraphError(
                f"{what} names {name!r}, which is not a node. {nearest(name, program.nodes)}"
            )
    return frozenset(names)


def read_keys(given: Any, program: Program) -> str | tuple[str, ...] | None:
    if given is None:
        return None
    keys = tuple(given) if isinstance(given, list | tuple) else (given,)
    for key in keys:
        one_of("output_keys", key, list(program.channels.fields))
    return given if isinstance(given, str) else keys
