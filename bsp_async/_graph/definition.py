"""All that `compile` settled about a graph. `CompiledStateGraph` is its public face."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._engine.program import Program
from .._features.layers import Layers
from .._state.schema import Schema
from .._types.errors import ArgumentTypeError, InvalidArgumentError, InvalidGraphError, nearest
from .._types.topology import Topology

if TYPE_CHECKING:
    from ..cache import BaseCache
    from ..checkpoint import BaseCheckpointSaver

DEFAULT_LIMIT = 25
DEEPEST_NESTING = 200
_REPLACEABLE = ("checkpointer", "store", "cache", "name")


class Declaration(NamedTuple):
    """What a graph's author wrote, for those who describe it or guard its data. No run reads it."""

    state: Schema
    input: Schema
    output: Schema
    schemas: Sequence[Schema]  # all, the state's first
    public: tuple[str, ...]  # every field but the private ones
    topology: Topology


@dataclass(eq=False, slots=True)
class Definition:
    """Never edited. `copy`, `with_config` and the CLI make changed copies."""

    program: Program
    layers: Layers
    subgraphs: Mapping[str, Definition]  # by node
    checkpointer: BaseCheckpointSaver | bool | None  # as given
    context_schema: Any
    interrupt_before: Collection[str]
    interrupt_after: Collection[str]
    limit: int | None
    observers: Sequence[Any]
    debug: bool
    config: dict[str, Any]
    store: Any
    cache: BaseCache | None
    builder: Any  # the `StateGraph` that it was compiled from
    # For a graph that another library declared. It takes a call's graph, input and `Options`, may
    # edit the last, and gives the graph and the input to run.
    adapt: Callable[[Definition, Any, Any], tuple[Definition, Any]] | None = None
    declare: Callable[[], Declaration] | None = None  # for such a graph, if its program says less
    saver: BaseCheckpointSaver | None = field(init=False)
    nesting: int = field(init=False)  # how many levels of subgraphs its nodes are
    has_inner_breakpoints: bool = field(init=False)
    has_lookahead: bool = field(init=False)
    has_quorum: bool = field(init=False)

    def __post_init__(self) -> None:
        self.saver = _read_saver(self.checkpointer)
        if self.cache is not None:
            check_cache(self.cache)
        self.nesting = max((child.nesting + 1 for child in self.subgraphs.values()), default=0)
        if self.nesting > DEEPEST_NESTING:
            raise InvalidGraphError(
                f"Graph {self.name!r} has subgraphs nested {self.nesting} deep, and the limit is "
                f"{DEEPEST_NESTING}. Put the levels side by side, or use a loop or Send."
            )
        self.has_inner_breakpoints = any(
            child.interrupt_before or child.interrupt_after or child.has_inner_breakpoints
            for child in self.subgraphs.values()
        )
        nodes = self.program.nodes.values()
        self.has_lookahead = any(node.policies.speculative for node in nodes)
        self.has_quorum = any(node.policies.quorum for node in nodes)

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def declaration(self) -> Declaration:
        if self.declare is not None:
            return self.declare()
        program, channels = self.program, self.program.channels
        schemas = channels.state, channels.input, program.output.schema
        return Declaration(*schemas, channels.schemas, program.public.names, program.topology)

    @property
    def keeps_state(self) -> bool:
        """As a subgraph: whether it, or one inside it, remembers its earlier calls."""
        return self.checkpointer is True or any(c.keeps_state for c in self.subgraphs.values())

    def limit_under(self, config: Mapping[str, Any], inherited: int = DEFAULT_LIMIT) -> int:
        return config.get("recursion_limit") or self.limit or inherited

    def checked(self) -> Definition:
        for child in self.subgraphs.values():
            child.check_saved_by(self.saver)
        return self

    def updated(self, update: object) -> Definition:
        """A copy with other values for some of `_REPLACEABLE`."""
        if not isinstance(update, Mapping):
            raise ArgumentTypeError(
                f'copy() takes a dict, as in copy({{"checkpointer": saver}}), not {update!r}.'
            )
        changes = dict(update)
        for key in changes:
            if key not in _REPLACEABLE:
                raise InvalidArgumentError(
                    f"copy() cannot change {key!r}. {nearest(key, _REPLACEABLE)} For any other "
                    "setting, use graph.builder.compile(...)."
                )
        if "name" in changes:
            changes["program"] = replace(self.program, name=read_graph_name(changes.pop("name")))
        return replace(self, **changes).checked()

    def is_saved_by(self, parents: object) -> bool:
        """Whether it has no saver but that one."""
        if self.saver is None:
            return True
        from ..checkpoint._internals import behind

        return behind(self.saver) is behind(parents)

    def check_saved_by(self, parents: object) -> None:
        if not self.is_saved_by(parents):
            raise InvalidGraphError(
                f"Subgraph {self.name!r} has a saver of its own, but a subgraph is saved with its "
                "parent. Compile it with no checkpointer (or True, to keep its state between "
                "calls), and give the saver to the outermost graph."
            )


class Defined:
    """The base of `CompiledStateGraph`, by which the modules below it know one."""

    _definition: Definition


def definition_of(graph: object) -> Definition:
    if not isinstance(graph, Defined):
        if is_langgraphs(graph, "Pregel"):
            raise ArgumentTypeError(
                "This graph was compiled for LangGraph's engine. To run it on ours, call "
                "bsp_async.compat.install() before the imports that make graphs."
            )
        raise ArgumentTypeError(
            f"Expected a compiled graph, not {type(graph).__name__}. Pass builder.compile()."
        )
    return graph._definition  # noqa: SLF001


def is_langgraphs(value: object, *classes: str) -> bool:
    """Whether it is an instance of one of LangGraph's classes, without importing that."""
    bases = type(value).__mro__
    return any(b.__name__ in classes and b.__module__.startswith("langgraph.") for b in bases)


def read_graph_name(name: object) -> str:
    if not isinstance(name, str | None):
        raise ArgumentTypeError(f"A graph's name must be text, not {type(name).__name__}.")
    return name or "graph"


def check_cache(cache: object) -> None:
    from ..cache import BaseCache

    if not isinstance(cache, BaseCache):
        kind = cache if isinstance(cache, type) else type(cache)
        given = "the class" if kind is cache else "an instance of"
        is_theirs = any(base.__module__.startswith("langgraph.") for base in kind.__mro__)
        raise ArgumentTypeError(
            "cache must be InMemoryCache() or another BaseCache from bsp_async.cache, not "
            f"{given} {kind.__module__}.{kind.__name__}."
            + (" LangGraph's caches cannot be used." if is_theirs else "")
        )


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
