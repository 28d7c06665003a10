"""`CompiledStateGraph`: the ways to run a graph and to read its threads."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypedDict, Unpack

from typing_extensions import TypeVar

from .._engine.program import Program
from .._types.control import Command, StateSnapshot
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.not_offered import RefusesSettings
from .._types.policies import one_of
from .batch import as_completed, in_order
from .driver import AsyncStream, Driver, read_in_sync, wait_for
from .launch import check_same_saver
from .options import (
    Config,
    Durability,
    Names,
    OnBusy,
    Options,
    StreamMode,
    merge_configs,
    read_config,
    read_keys,
    read_modes,
    read_names,
    reject_unknown,
)

if TYPE_CHECKING:
    from .._types.observer import Observer
    from ..checkpoint import BaseCheckpointSaver
    from .drawing import GraphDrawing

State = TypeVar("State", default=Any)
Context = TypeVar("Context", default=Any)
Input = TypeVar("Input", default=Any)
Output = TypeVar("Output", default=Any)

_Given: TypeAlias = Input | Mapping[str, Any] | Command[Any] | None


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


class CompiledStateGraph(RefusesSettings, Generic[State, Context, Input, Output]):
    """Made by `StateGraph.compile`. It never changes, and serves any number of runs at once."""

    def __init__(
        self,
        program: Program,
        subgraphs: Mapping[str, AnyGraph],
        *,
        checkpointer: BaseCheckpointSaver | bool | None,
        context_schema: type[Context] | None,
        interrupt_before: Names,
        interrupt_after: Names,
        recursion_limit: int | None,
        observers: Sequence[Observer],
        debug: bool,
    ) -> None:
        self._program = program
        self._subgraphs = subgraphs
        self._checkpointer = checkpointer
        self._saver = _read_saver(checkpointer)
        self._context_schema = context_schema
        self._before = read_names("interrupt_before", interrupt_before, program) or frozenset()
        self._after = read_names("interrupt_after", interrupt_after, program) or frozenset()
        self._limit = recursion_limit
        self._observers = _read_observers(observers)
        self._debug = debug
        self._config: dict[str, Any] = {}
        self._has_inner_breakpoints = False
        for child in subgraphs.values():
            self._has_inner_breakpoints |= bool(child._before or child._after)
            self._has_inner_breakpoints |= child._has_inner_breakpoints
            if child._saver is not None:
                check_same_saver(child, child._saver, self._saver)

    @property
    def name(self) -> str:
        return self._program.name

    @property
    def checkpointer(self) -> BaseCheckpointSaver | bool | None:
        return self._checkpointer

    def __repr__(self) -> str:
        return f"<CompiledStateGraph {self.name!r} with {len(self._program.nodes)} nodes>"

    def with_config(self, config: Config | None = None, **keys: Any) -> Self:
        """This graph with other defaults for its calls' configs."""
        bound = copy.copy(self)
        bound._config = merge_configs(
            merge_configs(self._config, read_config(config)), read_config(keys)
        )
        return bound

    def get_graph(self, config: Config | None = None, *, xray: bool = True) -> GraphDrawing:
        """The graph's shape, to draw. With `xray=False` a subgraph is one box."""
        from .drawing import GraphDrawing

        inner = {name: child.get_graph() for name, child in self._subgraphs.items() if xray}
        return GraphDrawing(self._program.topology, inner)

    async def ainvoke(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> Any:
        """Run to the end or to a pause, and return the output fields."""
        if options and (options.get("stream_mode") or "values") != "values":
            async with self.astream(input, config, **options) as chunks:
                return [chunk async for chunk in chunks]
        return await Driver(self, input, self._options(config, options)).result()

    def invoke(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> Any:
        return wait_for(lambda: self.ainvoke(input, config, **options))

    def astream(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> AsyncStream:
        """The run's chunks as they come. Use `async with` to have a `break` wait for cleanup."""
        return self._stream(input, self._options(config, options), options)

    def stream(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Any, None, None]:
        return read_in_sync(self.astream(input, config, **options))

    async def abatch(
        self,
        inputs: Iterable[_Given[Input]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        """One run for each input, all at once. The results are in the inputs' order."""
        return await in_order(as_completed(self, inputs, config, return_exceptions, options))

    def batch(
        self,
        inputs: Iterable[_Given[Input]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        return wait_for(
            lambda: self.abatch(inputs, config, return_exceptions=return_exceptions, **options)
        )

    def abatch_as_completed(
        self,
        inputs: Iterable[_Given[Input]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncIterator[tuple[int, Any]]:
        """`(index, result)` for each input, as its run ends."""
        return as_completed(self, inputs, config, return_exceptions, options)

    def batch_as_completed(
        self,
        inputs: Iterable[_Given[Input]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> Iterator[tuple[int, Any]]:
        return read_in_sync(as_completed(self, inputs, config, return_exceptions, options))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread at its newest checkpoint, or at the config's `checkpoint_id`."""
        from .history import Thread

        return await Thread(self, config).state(subgraphs=subgraphs)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return wait_for(lambda: self.aget_state(config, subgraphs=subgraphs))

    def aget_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        """Every checkpoint of every branch, newest first. `filter` matches their metadata."""
        from .history import Thread

        return Thread(self, config).history(filter, before, limit)

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        return read_in_sync(
            self.aget_state_history(config, filter=filter, before=before, limit=limit)
        )

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Write `values` as if `as_node` had returned them. Returns the new checkpoint's config."""
        from .history import Thread

        return await Thread(self, config).update(values, as_node, task_id)

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        return wait_for(lambda: self.aupdate_state(config, values, as_node, task_id))

    def _options(self, config: Config | None, given: RunOptions) -> Options:
        options = Options(read_config(config))
        if not (given or self._debug):
            return options
        known = RunOptions.__optional_keys__
        if not known.issuperset(given):
            reject_unknown("A run", known, {k: v for k, v in given.items() if k not in known})
        program = self._program
        options.context = given.get("context")
        options.durability = one_of("durability", given.get("durability") or "sync", _DURABILITIES)
        options.on_busy = one_of("on_busy", given.get("on_busy", "reject"), ("reject", "wait"))
        options.is_v2 = one_of("version", given.get("version", "v1"), ("v1", "v2")) == "v2"
        options.output_keys = read_keys(given.get("output_keys"), program)
        options.interrupt_before = read_names(
            "interrupt_before", given.get("interrupt_before"), program
        )
        options.interrupt_after = read_names(
            "interrupt_after", given.get("interrupt_after"), program
        )
        options.observers = _read_observers(given.get("observers", ()))
        options.print_modes = read_modes("print_mode", given.get("print_mode", ()))
        if self._debug if given.get("debug") is None else given["debug"]:
            options.print_modes |= {"values", "updates"}
        return options

    def _stream(self, input: Any, options: Options, given: RunOptions) -> AsyncStream:
        mode = given.get("stream_mode")
        modes = read_modes("stream_mode", "updates" if mode is None else mode)
        if not modes:
            raise InvalidArgumentError('stream_mode is empty. Name a mode, such as "updates".')
        names_mode = not (mode is None or isinstance(mode, str))
        return AsyncStream(self, input, options, modes, names_mode, bool(given.get("subgraphs")))


AnyGraph = CompiledStateGraph[Any, Any, Any, Any]

_DURABILITIES = ("sync", "async", "exit")


def _read_saver(checkpointer: object) -> BaseCheckpointSaver | None:
    if checkpointer is None or isinstance(checkpointer, bool):
        return None
    from ..checkpoint import BaseCheckpointSaver

    if isinstance(checkpointer, BaseCheckpointSaver):
        return checkpointer
    raise ArgumentTypeError(
        "checkpointer must be a saver from bsp_async.checkpoint, such as InMemorySaver(), not "
        f"{checkpointer!r}. LangGraph's savers and their stored checkpoints cannot be used."
    )


def _read_observers(observers: object) -> tuple[Any, ...]:
    if not isinstance(observers, list | tuple):
        raise ArgumentTypeError("observers takes a list, as in observers=[Timeline()].")
    if observers:
        from .._features.observing.hook import check_observer

        for observer in observers:
            check_observer(observer)
    return tuple(observers)
