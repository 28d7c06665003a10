"""The methods that a LangGraph graph gets in place of its own.

Programs set a graph's attributes at any time, as in `graph.checkpointer = saver`. So its
`Definition` is made from them on first use, and again after one is set.
"""

from __future__ import annotations

import copy
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any, Self, cast, get_args
from weakref import WeakSet

from langgraph import types
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, ensure_config

from .._aio.threads import WaitingThread
from .._engine.program import Program
from .._features.configurable import Configurable
from .._features.layers import Layers
from .._features.streaming.buffer import Printer
from .._features.streaming.modes import Streaming
from .._features.streaming.subscription import StreamFormat
from .._graph.compiled import AnyGraph, CompiledStateGraph
from .._graph.definition import Defined, Definition, definition_of
from .._graph.driver import Driver
from .._graph.history import Thread
from .._graph.options import Durability, Options, RunOptions, read_options
from .._graph.stream import ChunkStream, stop_with
from .._graph.sync import read_in_sync, wait_for
from .._langchain.messages_mode import MessagesMode
from .._state.isolation import is_model
from .._state.schema import ROOT
from .._types.control import INTERRUPT, StateUpdate
from .._types.errors import NotSupportedError
from ._caches import own_cache
from ._callbacks import read_their_modes
from ._callers import CALL, called_by, lost_caller, read_by
from ._errors import raising_theirs
from ._inputs import LenientInput
from ._node_config import RUNTIME, TASK_ID
from ._pauses import their_interrupts
from ._releases import RUNTIME_FIELDS
from ._runs import Rules, adapt, own_config
from ._savers import ours_for
from ._shapes import TheirFormat, TheirStream, their_snapshot
from ._streams import TheirMessages, TheirPrinter, TheirStreaming
from ._threads.past import older_state, with_older
from ._threads.saver import importing
from ._values import own_patch

_IN_THE_PROGRAM = ("nodes", "retry_policy", "cache_policy")
_OPENED = "_bsp_opened"  # an option that LangChain hands from `astream_events` to `astream`


class Switched(Defined):
    """Comes before LangGraph's class among a graph's bases. That has the attributes read here."""

    name: Any = "LangGraph"
    checkpointer: Any = None
    store: Any = None
    cache: Any = None
    config: Any = None
    _translated: tuple[Program, Layers] | None = None
    _defined: Definition | None = None

    def translate(self) -> tuple[Program, Layers]:
        raise NotImplementedError

    def take_over(self, theirs: Any, **attributes: Any) -> None:
        vars(self).update(vars(theirs), **attributes)
        self._own_saver()  # which refuses one that cannot be ours

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).update({name: value}, _defined=None)
        if name in _IN_THE_PROGRAM:
            vars(self)["_translated"] = None

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        other = copy.copy(self)
        for name, value in (update or {}).items():
            setattr(other, name, value)
        return other

    def _own_saver(self) -> Any:
        given = self.checkpointer
        return given if given is None or isinstance(given, bool) else ours_for(given)

    @property
    def _definition(self) -> Definition:  # type: ignore[override]
        if self._defined is None:
            translated = self._translated or self.translate()
            vars(self).update(
                _translated=translated, _defined=importing(self, self._define(*translated))
            )
        assert self._defined is not None
        return self._defined

    def _define(self, program: Program, layers: Layers) -> Definition:
        graph: Any = self
        bound = graph.config or {}
        config = {"configurable": {}, "recursion_limit": DEFAULT_RECURSION_LIMIT, **bound}
        return Definition(
            program if program.name == self.name else replace(program, name=self.name),
            layers,
            subgraphs=dict(self._subgraphs(program)),
            checkpointer=self._own_saver(),
            context_schema=graph.context_schema,
            interrupt_before=_known(graph.interrupt_before_nodes, program),
            interrupt_after=_known(graph.interrupt_after_nodes, program),
            limit=int(DEFAULT_RECURSION_LIMIT),
            observers=(),
            debug=graph.debug,
            config=own_config(config),
            store=self.store,
            cache=own_cache(self.cache),
            builder=getattr(self, "builder", None),
            adapt=partial(adapt, step_timeout=graph.step_timeout),
        )

    def _subgraphs(self: Any, program: Program) -> Iterator[tuple[str, Definition]]:
        for name in program.nodes:
            for found in self.nodes[name].subgraphs[:1]:
                if isinstance(found, Switched):
                    child = definition_of(found)
                    yield name, child if child.saver is None else replace(child, checkpointer=None)

    # Running

    def _options(self: Any, input: Any, config: Any, given: dict[str, Any], is_sync: bool) -> Any:
        graph, merged = self._definition, ensure_config(self.config, config)
        known = _known_options(given, graph.program, self.context_schema) if given else given
        options, rules = read_options(graph, None, known), Rules()
        options.config, options.hooks = own_config(merged), (rules,)
        private, place = merged["configurable"], options.config["configurable"]
        if "checkpoint_ns" in place and _first_node(place) not in graph.program.nodes:
            del place["checkpoint_ns"]
        if input is None or isinstance(input, types.Command):
            lenient = LenientInput(is_strict=bool(private.get("__pregel_strict_resume")))
            options.hooks, options.fit_input = (rules, lenient), lenient.fit
        options.variants = {
            Streaming: TheirStreaming,
            MessagesMode: TheirMessages,
            Printer: TheirPrinter,
            StreamFormat: partial(TheirFormat, subgraphs=bool(given.get("subgraphs"))),
        }
        rules.is_sync, rules.is_nested = is_sync, TASK_ID in private
        rules.given_by, rules.names_thread = private.get(CALL), _names_thread(config, self.config)
        rules.step_timeout = self.step_timeout
        rules.checkpointer = private.get("__pregel_checkpointer") or self.checkpointer
        rules.runtime = private.get(RUNTIME) or rules.runtime
        if given.get("control") is not None and "control" in RUNTIME_FIELDS:
            rules.runtime = rules.runtime.override(control=given["control"])
        return options

    async def run(self, input: Any, config: Any, given: dict[str, Any], *, is_sync: bool) -> Any:
        """`invoke` and `ainvoke`."""
        if (given.get("stream_mode") or "values") != "values":
            async with self._stream(input, config, given, is_sync) as chunks:
                return [chunk async for chunk in chunks]
        with raising_theirs():
            options = self._options(input, config, given, is_sync)
            is_v2, options.is_v2 = options.is_v2, True  # which keeps values and questions apart
            result = await _result(self._definition, input, options)
        value, asked = result.value, their_interrupts(result.interrupts)
        if type(value) is dict and not value and not self._definition.program.channels.is_root:
            value = None
        if is_v2:
            mapper = getattr(self, "_output_mapper", None)
            return types.GraphOutput(mapper(value) if mapper and value else value, asked)
        if not asked:
            return value
        return {**(value if isinstance(value, dict) else {}), INTERRUPT: list(asked)}

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        with called_by(lost_caller(self.config, config)):
            return await self.run(input, config, options, is_sync=False)

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        with called_by(lost_caller(self.config, config)):
            return wait_for(lambda: self.run(input, config, options, is_sync=True), WaitingThread())

    def _stream(self: Any, input: Any, config: Any, given: dict[str, Any], is_sync: bool) -> Any:
        options = self._options(input, config, given, is_sync)
        mode = given.get("stream_mode")
        if mode is None:
            is_passed_on = TASK_ID in ((config or {}).get("configurable") or ())  # not just ambient
            mode = "values" if is_passed_on else self.stream_mode
        keys = options.output_keys
        if keys is None and not self._definition.program.channels.is_root:
            keys = tuple(self.stream_channels_list)
        options.hooks[0].streamed_keys = keys
        modes, subgraphs = read_their_modes(mode, options), bool(given.get("subgraphs"))
        format = TheirFormat(modes, isinstance(mode, list), subgraphs, options.is_v2, keys)
        format.mapper = getattr(self, "_output_mapper", None)
        stream = TheirStream(ChunkStream(self._definition, input, options, format))
        stream.caller = lost_caller(self.config, config)
        if _OPENED in given:
            given[_OPENED].add(stream)
        return stream

    def astream(self, input: Any, config: Any = None, **options: Any) -> Any:
        return self._stream(input, config, options, False)

    def stream(self, input: Any, config: Any = None, **options: Any) -> Any:
        stream = self._stream(input, config, options, True)
        chunks = read_in_sync(stream)
        return chunks if stream.caller is None else read_by(stream.caller, chunks)

    def stream_events(self, input: Any, config: Any = None, **options: Any) -> Any:
        _refuse_version_3(options)
        return super().stream_events(input, config, **options)  # type: ignore[misc]

    def astream_events(self, input: Any, config: Any = None, **options: Any) -> Any:
        _refuse_version_3(options)
        streams = options[_OPENED] = WeakSet[Any]()
        events = super().astream_events(input, config, **options)  # type: ignore[misc]
        stop_with(events, streams)
        return events

    # Threads

    def _at(self: Any, config: Any) -> tuple[AnyGraph, dict[str, Any]]:
        """This graph behind our own API, and the config for that."""
        merged = ensure_config(self.config, config)
        return CompiledStateGraph(self._definition), own_config(merged)

    async def aget_state(self, config: Any, *, subgraphs: bool = False) -> types.StateSnapshot:
        graph, own = self._at(config)
        older = await older_state(self._definition.saver, own, subgraphs)
        return older or their_snapshot(
            await graph.aget_state(own, subgraphs=subgraphs), self._definition
        )

    def get_state(self, config: Any, *, subgraphs: bool = False) -> types.StateSnapshot:
        return wait_for(lambda: self.aget_state(config, subgraphs=subgraphs))

    async def aget_state_history(self, config: Any, **options: Any) -> AsyncIterator[Any]:
        graph, own = self._at(config)
        history: Any = graph.aget_state_history(own, **options)
        whole: Any = with_older(self._definition, own, history, options)
        async with aclosing(whole):
            async for snapshot in whole:
                yield snapshot

    def get_state_history(self, config: Any, **options: Any) -> Iterator[Any]:
        with closing(read_in_sync(self.aget_state_history(config, **options))) as history:
            yield from history

    async def abulk_update_state(self, config: Any, supersteps: Sequence[Sequence[Any]]) -> Any:
        graph, own = self._at(config)
        program = _program_at(graph, own)
        with raising_theirs():
            return await graph.abulk_update_state(
                own,
                [
                    [
                        StateUpdate(own_patch(program, one[0], "The update"), *one[1:])
                        for one in step
                    ]
                    for step in supersteps
                ],
            )

    def bulk_update_state(self, config: Any, supersteps: Sequence[Sequence[Any]]) -> Any:
        return wait_for(lambda: self.abulk_update_state(config, supersteps))


async def _result(graph: Definition, input: Any, options: Options) -> Any:
    """What the last `values` chunk would hold, which is nothing if no output field was written."""
    rules, keys = cast(Rules, options.hooks[0]), options.output_keys
    rules.output_keys = [keys] if isinstance(keys, str) else keys or graph.program.output.names
    driver = Driver(graph, input, options)
    await driver.join()
    ending, run = driver.ending(), driver.run
    if run.step is None and not graph.program.channels.is_root:
        run.values = rules.shown or {}
    return driver.result_of(ending)


def _known_options(given: dict[str, Any], program: Program, context_schema: Any) -> dict[str, Any]:
    """LangGraph ignores an option that it does not know, and a breakpoint at no node."""
    known = {k: v for k, v in given.items() if k in RunOptions.__optional_keys__ and v is not None}
    for key in known.keys() & {"interrupt_before", "interrupt_after"}:
        known[key] = _known(known[key], program) if known[key] else None
    if not hasattr(types, "GraphOutput"):  # this release has only version 1
        known.pop("version", None)
    if known.get("output_keys") == ROOT:
        del known["output_keys"]
    if known.get("durability") not in get_args(Durability):
        known.pop("durability", None)
    known["context"] = _as_context(context_schema, known.get("context"))
    return known


def _first_node(configurable: Mapping[str, Any]) -> str:
    return re.split("[:|]", configurable["checkpoint_ns"] or "")[0]


def _names_thread(*configs: Any) -> bool:
    """Whether the caller chose the thread, and did not just pass on the config of our own node."""
    for config in filter(None, configs):
        given = config.get("configurable") or ()
        if "thread_id" in config or ("thread_id" in given and type(given) is not Configurable):
            return True
    return False


def _as_context(schema: Any, given: Any) -> Any:
    is_class = isinstance(schema, type) and (is_model(schema) or is_dataclass(schema))
    return schema(**given) if is_class and isinstance(given, dict) else given


def _program_at(graph: AnyGraph, config: dict[str, Any]) -> Program:
    thread = Thread(definition_of(graph), config)
    return (thread.graph or thread.root).program


def _known(names: Any, program: Program) -> frozenset[str]:
    return frozenset(program.nodes if names == "*" else (n for n in names if n in program.nodes))


def _refuse_version_3(options: Mapping[str, Any]) -> None:
    if options.get("version") == "v3":
        raise NotSupportedError(
            'The switch does not offer version="v3" events. LangGraph feeds them, and the '
            'transformers that hide text in them, from inside its own engine. Use version="v2", '
            "or stream()."
        )
