"""`CompiledStateGraph`: the ways to run a graph."""

from __future__ import annotations

import copy
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, Unpack
from weakref import WeakValueDictionary

from typing_extensions import TypeVar

from .._aio.threads import WaitingThread
from .._types.control import Command
from .._types.not_offered import RefusesSettings
from .arguments import own, own_each, own_inputs, owning
from .batch import as_completed, in_order
from .cache_methods import CacheMethods
from .config import Config, merge_configs, read_config
from .definition import Definition
from .driver import Driver
from .options import RunOptions, read_options, read_stream_format
from .runnable_methods import RunnableMethods
from .stream import AsyncStream, ChunkStream
from .subgraph_listing import subgraphs_of
from .sync import read_in_sync, wait_for
from .thread_methods import ThreadMethods

if TYPE_CHECKING:
    from ..checkpoint import BaseCheckpointSaver
    from .drawing import GraphDrawing

State = TypeVar("State", default=Any)
Context = TypeVar("Context", default=Any)
Input = TypeVar("Input", default=Any)
Output = TypeVar("Output", default=Any)

_Given: TypeAlias = Input | Mapping[str, Any] | Command[Any] | None

# By the id of their definitions, which are all that a parent keeps of its subgraphs.
_graphs: WeakValueDictionary[int, AnyGraph] = WeakValueDictionary()


class CompiledStateGraph(
    ThreadMethods,
    CacheMethods,
    RunnableMethods,
    RefusesSettings,
    Generic[State, Context, Input, Output],
):
    """Made by `StateGraph.compile`. It never changes, and serves any number of runs at once."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        _graphs[id(definition)] = self

    @property
    def name(self) -> str:
        return self._definition.program.name

    @property
    def checkpointer(self) -> BaseCheckpointSaver | bool | None:
        return self._definition.checkpointer

    @property
    def store(self) -> Any:
        return self._definition.store

    @property
    def builder(self) -> Any:
        """The `StateGraph` that this was compiled from, to compile again with other options."""
        return self._definition.builder

    def __repr__(self) -> str:
        return (
            f"<CompiledStateGraph {self.name!r} with {len(self._definition.program.nodes)} nodes>"
        )

    def with_config(self, config: Config | None = None, **keys: Any) -> Self:
        """This graph with other defaults for its calls' configs."""
        merged = merge_configs(self._definition.config, read_config(config))
        return self._as(replace(self._definition, config=merge_configs(merged, read_config(keys))))

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """This graph with another "checkpointer", "store", "cache" or "name"."""
        return self._as(self._definition.updated({} if update is None else update))

    def _as(self, definition: Definition) -> Self:
        other = copy.copy(self)  # with whatever attributes a library has set on it
        vars(other)["_definition"] = definition
        _graphs[id(definition)] = other
        return other

    def get_graph(self, config: Config | None = None, *, xray: bool = True) -> GraphDrawing:
        """The graph's shape, to draw. With `xray=False` a subgraph is one box."""
        from .drawing import drawing_of

        return drawing_of(self._definition, xray=xray)

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, AnyGraph]]:
        """`(node name, graph)` for each subgraph. With `recurse` also theirs, named as "a|b"."""
        for name, child in subgraphs_of(self._definition, recurse):
            if namespace in (None, name):
                yield name, _graphs.get(id(child)) or CompiledStateGraph(child)

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, AnyGraph]]:
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    @owning(input=own, config=own)
    async def ainvoke(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> Any:
        """Run to the end or to a pause, and return the output fields."""
        if options and (options.get("stream_mode") or "values") != "values":
            async with self.astream(input, config, **options) as chunks:
                return [chunk async for chunk in chunks]
        graph = self._definition
        return await Driver(graph, input, read_options(graph, config, options)).result()

    def invoke(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> Any:
        return wait_for(lambda: self.ainvoke(input, config, **options), WaitingThread())

    def astream(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> AsyncStream:
        """The run's chunks as they come. Use `async with` to have a `break` wait for cleanup."""
        checked = read_options(self._definition, config, options)
        format = read_stream_format(checked, options)
        return AsyncStream(ChunkStream(self._definition, own(input), checked, format))

    def stream(
        self, input: _Given[Input], config: Config | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Any, None, None]:
        return read_in_sync(self.astream(input, config, **options))

    @owning(inputs=own_inputs, config=own_each)
    async def abatch(
        self,
        inputs: Iterable[_Given[Input]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        """One run for each input, all at once. The results are in the inputs' order."""
        return await in_order(self._batch(inputs, config, return_exceptions, options))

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
        return self._batch(own_inputs(inputs), own_each(config), return_exceptions, options)

    def batch_as_completed(
        self,
        inputs: Iterable[_Given[Input]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> Iterator[tuple[int, Any]]:
        return read_in_sync(
            self.abatch_as_completed(inputs, config, return_exceptions=return_exceptions, **options)
        )

    def _batch(
        self, inputs: Any, config: Any, return_exceptions: bool, options: RunOptions
    ) -> AsyncGenerator[tuple[int, Any], None]:
        run = partial(self.ainvoke, **options)
        return as_completed(run, self._definition.config, inputs, config, return_exceptions)


AnyGraph = CompiledStateGraph[Any, Any, Any, Any]
