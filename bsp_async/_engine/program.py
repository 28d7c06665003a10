"""A compiled graph as the engine sees it: plain data, worked out once and shared by every run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._state.channels import Channels
from .._state.views import View
from .._types.control import MISSING
from .._types.policies import NodePolicies, TimeoutPolicy
from .._types.runtime import Action
from .._types.topology import START, Topology, Waiting

if TYPE_CHECKING:
    from .joins import JoinRule


@dataclass(slots=True)
class Router:
    action: Action
    view: View
    paths: Mapping[Any, str] | None
    label: str
    role: str  # tells its calls from those of its node and of the node's other routers
    tasks: Mapping[Any, tuple[Task, ...]]  # what each valid answer starts
    is_slow: bool | None = None  # None while that is not known. See `routing`.


@dataclass(eq=False, slots=True, weakref_slot=True)
class Node:
    name: str
    label: str  # how an error message names it
    view: View  # the fields that it is shown
    action: Action | None  # None for START and for a subgraph
    policies: NodePolicies
    waiting: Waiting | None = None
    metadata: Mapping[str, Any] | None = None
    edges: list[Task | ListJoin] = field(default_factory=list)  # as declared
    routers: list[Router] = field(default_factory=list)
    joins: tuple[str, ...] = ()  # the names of the list edges into it
    follow: Plan | None = None  # the next plan after it runs alone, where edges alone decide it
    task: Task = field(init=False, repr=False)  # the one that an edge starts
    alone: Plan = field(init=False, repr=False)  # the plan in which only that task runs

    def __post_init__(self) -> None:
        self.task = Task(self)
        self.alone = Plan((self.task,))

    @property
    def waits(self) -> bool:
        return self.waiting in ("all", "defer")


def task_key(node: str, origin: str = "", index: int = 0) -> str:
    """Unique in a step, and independent of what else is in it."""
    return f"{node}:{origin}.{index}" if origin else node


class Task:
    """One planned execution of a node. Tasks started by edges are shared between runs."""

    __slots__ = ("arg", "index", "node", "origin", "saved_name", "timeout")

    def __init__(
        self,
        node: Node,
        arg: Any = MISSING,
        origin: str = "",
        index: int = 0,
        timeout: TimeoutPolicy | None = None,
    ) -> None:
        self.node = node
        self.saved_name = node.name  # its ids derive from this, so it outlasts a rename
        self.arg = arg
        self.origin = origin  # only a `Send` has one: a digest of its sender and the step
        self.index = index  # and its place among that task's Sends
        self.timeout = timeout

    @property
    def key(self) -> str:
        return task_key(self.saved_name, self.origin, self.index)

    @property
    def triggers(self) -> tuple[str, ...]:
        node = self.node
        return ("__pregel_push",) if self.origin else (f"branch:to:{node.name}", *node.joins)


class RenamedTask(Task):
    """One that an edge started while its node had another name. A plan has it as `node.task`."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.node.task

    def __hash__(self) -> int:
        return hash(self.node.task)


@dataclass(frozen=True, eq=False, slots=True)
class ListJoin:
    """`add_edge([a, b], j)`: starts `target` once every source has finished."""

    name: str
    sources: frozenset[str]
    target: Task


@dataclass(slots=True)
class Plan:
    """The next step's tasks, and the work that is waiting for a later one."""

    tasks: Sequence[Task] = ()
    held: Sequence[Task] = ()  # triggered `join="all"` and `defer` tasks, in trigger order
    arrived: Mapping[ListJoin, frozenset[str]] = field(default_factory=dict)  # sources so far


@dataclass(eq=False, slots=True, weakref_slot=True)
class Program:
    name: str
    topology: Topology
    channels: Channels
    nodes: dict[str, Node]  # without START
    start: Node
    public: View  # every field but those private to nodes
    output: View
    list_joins: dict[str, ListJoin]
    join_rule: JoinRule | None
    by_name: bool  # merge_order="name"
    strict: bool
    types: list[Any]  # every annotation that describes its values, its subgraphs' too
    subgraphs: dict[str, Program]  # by node
    hold_rule: Callable[..., Any] | None = None  # in place of `plan`'s, for the tasks that wait
    # For threads that earlier versions saved. The engine reads none of these.
    version: int = 1
    upgrades: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)  # by a node's former name

    def node(self, name: str) -> Node | None:
        """By its name, or by one that it had."""
        return self.start if name == START else self.nodes.get(self.renamed.get(name, name))
