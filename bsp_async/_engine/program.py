"""A compiled graph as the engine sees it: everything that can be worked out before a run."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from .._state.channels import Channels
from .._state.views import View
from .._types.control import MISSING
from .._types.policies import HedgePolicy, Quorum, RetryPolicy, TimeoutPolicy
from .._types.topology import START, Topology, Waiting

if TYPE_CHECKING:
    from .joins import JoinRule
    from .run import Attempt, Outcome

Perform = Callable[["Attempt"], Coroutine[Any, Any, "Outcome"]]


@dataclass(slots=True)
class Action:
    """A user's function, and how to call it."""

    fn: Callable[..., Any]
    name: str
    is_async: bool
    extras: tuple[tuple[str, str], ...] = ()  # (parameter, what it is given)
    schema: Any = None  # the annotation of its first parameter, if that is a schema
    accepts: Any = None  # that annotation, whatever it is
    returns: Any = None  # its return annotation


@dataclass(slots=True)
class Router:
    action: Action
    view: View
    paths: Mapping[Any, str] | None
    label: str
    role: str
    tasks: Mapping[Any, tuple[Task, ...]]  # what each valid answer starts
    is_slow: bool = False  # a sync router runs on the loop until it is seen to block


@dataclass(frozen=True, slots=True)
class Policies:
    retry: tuple[RetryPolicy, ...] = ()
    timeout: TimeoutPolicy | None = None
    handler: Action | None = None
    handler_name: str = ""
    hedge: HedgePolicy | None = None
    quorum: Quorum | None = None
    speculative: bool = False
    max_concurrency: int | None = None

    def over(self, defaults: Policies) -> Policies:
        if not (defaults.retry or defaults.timeout or defaults.handler):
            return self
        handling = self if self.handler else defaults
        return replace(
            self,
            retry=self.retry or defaults.retry,
            timeout=self.timeout or defaults.timeout,
            handler=handling.handler,
            handler_name=handling.handler_name,
        )


@dataclass(eq=False, slots=True)
class Node:
    name: str
    label: str  # how a message begins that is about it
    view: View
    call: Perform  # one call of the function or subgraph, with no policy and no routing
    action: Action | None  # None for START and for a subgraph
    policies: Policies
    waiting: Waiting | None = None
    metadata: Mapping[str, Any] | None = None
    checkpointer: Any = False  # a subgraph's own setting
    edges: list[Task | ListJoin] = field(default_factory=list)  # as declared
    routers: list[Router] = field(default_factory=list)
    joins: tuple[str, ...] = ()  # the names of the list edges into it
    follow: Plan | None = None  # the next plan after it runs alone, where edges alone decide it
    perform: Perform | None = None  # `call` inside its policies, composed on first use
    history: dict[type, Any] = field(default_factory=dict)  # what policies learn across runs
    task: Task = field(init=False)
    alone: Plan = field(init=False)  # the plan in which only it runs

    def __post_init__(self) -> None:
        self.task = Task(self)
        self.alone = Plan((self.task,))

    @property
    def waits(self) -> bool:
        return self.waiting in ("all", "defer")

    def with_timeout(self, timeout: TimeoutPolicy) -> Node:
        """This node, for a `Send` that brings its own timeout. The task carries the value."""
        if self.policies.timeout is not None:
            return self
        if Node not in self.history:
            policies = replace(self.policies, timeout=timeout)
            self.history[Node] = replace(self, policies=policies, perform=None)
        twin: Node = self.history[Node]
        return twin


def task_key(node: str, origin: str = "", index: int = 0) -> str:
    """Unique in a step, and independent of what else is in it."""
    return f"{node}:{origin}.{index}" if origin else node


class Task:
    """One planned execution of a node. Tasks started by edges are shared between runs."""

    __slots__ = ("arg", "index", "node", "origin", "timeout")

    def __init__(
        self,
        node: Node,
        arg: Any = MISSING,
        origin: str = "",
        index: int = 0,
        timeout: TimeoutPolicy | None = None,
    ) -> None:
        self.node = node
        self.arg = arg
        self.origin = origin  # for a `Send`: a digest of the sending task and its step
        self.index = index  # and its place among that task's Sends
        self.timeout = timeout

    @property
    def key(self) -> str:
        return task_key(self.node.name, self.origin, self.index)

    @property
    def triggers(self) -> tuple[str, ...]:
        node = self.node
        return ("__pregel_push",) if self.origin else (f"branch:to:{node.name}", *node.joins)


@dataclass(frozen=True, eq=False, slots=True)
class ListJoin:
    name: str
    sources: frozenset[str]
    target: Task


@dataclass(slots=True)
class Plan:
    """The next step's tasks, and the work that is waiting for a later one."""

    tasks: Sequence[Task] = ()
    held: Sequence[Task] = ()  # triggered `join="all"` and `defer` tasks, in trigger order
    arrived: Mapping[ListJoin, frozenset[str]] = field(default_factory=dict)

    def _replace(self, **changes: Any) -> Plan:
        return replace(self, **changes)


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
    has_lookahead: bool
    types: list[Any]  # the annotations whose classes a saver may load

    def node(self, name: str) -> Node | None:
        return self.start if name == START else self.nodes.get(name)
