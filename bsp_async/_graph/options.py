"""Checks the options of a call. Nothing unknown passes in silence."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, get_args

from .._engine.ending import OutputKeys
from .._engine.entry import Entry
from .._engine.program import Program
from .._engine.run import Hook
from .._features.streaming.subscription import StreamFormat
from .._state.isolation import is_model
from .._types.errors import (
    ArgumentTypeError,
    InvalidArgumentError,
    InvalidGraphError,
    NotSupportedError,
    nearest,
)
from .._types.policies import one_of
from .config import CONFIG_KEYS, Config, read_config
from .definition import Definition

if TYPE_CHECKING:
    from .._types.observer import Observer

Part = TypeVar("Part")

Names = Literal["*"] | Sequence[str] | None
Durability = Literal["sync", "async", "exit"]
OnBusy = Literal["reject", "wait"]
StreamMode = Literal["values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"]

_DURABILITIES = get_args(Durability)
_MODES = get_args(StreamMode)
_NOT_OFFERED = {
    "trace_policy": "trace policies. Use an observer from bsp_async.tracing",
    "transformers": "stream transformers. Transform the chunks as you read them",
    "control": "RunControl. A Runner stops its runs at a barrier",
}
_TAKEN_AS_NONE = {*_NOT_OFFERED, "store", "cache", "cache_policy"}  # by every call, since 0.1


class RunOptions(TypedDict, total=False):
    context: Any
    stream_mode: StreamMode | Sequence[StreamMode] | None
    subgraphs: bool
    version: Literal["v1", "v2"]
    output_keys: str | Sequence[str] | None
    interrupt_before: Names
    interrupt_after: Names
    durability: Durability | None
    on_busy: OnBusy
    observers: Sequence[Observer]
    print_mode: StreamMode | Sequence[StreamMode]
    debug: bool | None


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
    output_keys: OutputKeys = None
    print_modes: frozenset[str] = frozenset()
    is_v2: bool = False
    # For those who launch runs on a user's behalf:
    hooks: Sequence[Hook] = ()
    owner: str | None = None
    admit: Any = None  # sees the thread as it was, once the lease is held, and may raise
    is_recovery: bool = False  # no caller asked for it, so it passes no pause
    queued: Any = None  # the entry in the store's queue that it carries out, or makes
    # For those who adapt another API. `fit_input` gets the run, its entry and its saved thread.
    fit_input: Callable[[Any, Entry, Any], Entry] | None = None
    variants: Mapping[Any, Any] | None = None  # by the class or function that each stands in for

    def variant(self, usual: Part) -> Part:
        return self.variants.get(usual, usual) if self.variants else usual


def read_options(graph: Definition, config: Config | None, given: Mapping[str, Any]) -> Options:
    options = Options(read_config(config))
    if not (given or graph.debug):
        return options
    known, program = RunOptions.__optional_keys__, graph.program
    if not known.issuperset(given):
        reject_unknown("A run", known, {k: v for k, v in given.items() if k not in known})
    options.context = given.get("context")
    options.durability = one_of("durability", given.get("durability") or "sync", _DURABILITIES)
    options.on_busy = one_of("on_busy", given.get("on_busy", "reject"), ("reject", "wait"))
    options.is_v2 = one_of("version", given.get("version", "v1"), ("v1", "v2")) == "v2"
    options.output_keys = _read_keys(given.get("output_keys"), program)
    options.interrupt_before = read_names(
        "interrupt_before", given.get("interrupt_before"), program
    )
    options.interrupt_after = read_names("interrupt_after", given.get("interrupt_after"), program)
    options.observers = read_observers(given.get("observers", ()))
    options.print_modes = read_modes("print_mode", given.get("print_mode", ()))
    if graph.debug if given.get("debug") is None else given["debug"]:
        options.print_modes |= {"values", "updates"}
    return options


def read_stream_format(options: Options, given: Mapping[str, Any]) -> StreamFormat:
    mode = given.get("stream_mode")
    if not (modes := read_modes("stream_mode", "updates" if mode is None else mode)):
        raise InvalidArgumentError('stream_mode is empty. Name a mode, such as "updates".')
    names_mode, subgraphs = not isinstance(mode, str | None), bool(given.get("subgraphs"))
    return StreamFormat(modes, names_mode, subgraphs, options.is_v2, options.output_keys)


def reject_unknown(what: str, known: Any, unknown: Mapping[str, Any]) -> None:
    """`known` is the valid names, or the method that has them as parameters."""
    for name, value in unknown.items():
        if value is None and name in _TAKEN_AS_NONE:
            continue
        if name not in _NOT_OFFERED:
            advice = nearest(name, _keywords(known) if callable(known) else sorted(known))
            if not callable(known) and name in (*CONFIG_KEYS, "thread_id"):
                advice = f"Pass it in the config: config={{{name!r}: ...}}."
            raise ArgumentTypeError(f"{what} has no option {name!r}. {advice}")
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


def _read_keys(given: Any, program: Program) -> OutputKeys:
    if given is None:
        return None
    keys = tuple(given) if isinstance(given, list | tuple) else (given,)
    for key in keys:
        one_of("output_keys", key, list(program.channels.fields))
    return given if isinstance(given, str) else keys


def read_observers(observers: object) -> tuple[Any, ...]:
    if not isinstance(observers, list | tuple):
        raise ArgumentTypeError("observers takes a list, as in observers=[Timeline()].")
    if observers:
        from .._features.observing.hook import check_observer

        for observer in observers:
            check_observer(observer)
    return tuple(observers)


def read_context(graph: Definition, given: Any) -> Any:
    schema: Any = graph.context_schema
    if schema is None or not isinstance(given, Mapping):
        return given
    if is_model(schema):
        from .._state.validation import build

        return build(schema, dict(given), "The context")
    if not dataclasses.is_dataclass(schema):
        return given
    names = [field.name for field in dataclasses.fields(schema)]
    if unknown := [key for key in given if key not in names]:
        raise ArgumentTypeError(
            f"The context has no field {unknown[0]!r}. {nearest(unknown[0], names)}"
        )
    try:
        return graph.context_schema(**given)
    except TypeError as error:
        raise ArgumentTypeError(f"The context does not fit its schema: {error}.") from error
