"""The model, one task at a time and with no regard for speed. It uses nothing of the engine."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bsp_async import START
from tests.analysis.rule import Rule

from .random_graphs import mix


class Task(NamedTuple):
    node: str
    payload: Any = None  # only a Send has one


@dataclass
class Trace:
    states: list[dict]  # after the input, and after each committed step
    steps: list[list[tuple[str, dict]]] = field(default_factory=list)  # each task and its input
    writes: list[tuple[str, Any]] = field(default_factory=list)
    ending: str = "done"  # or "limit", or "conflict"


def apply(state, writes):
    state = dict(state)
    for key, value in writes:
        merge = {"log": list.__add__, "digest": mix}.get(key)
        state[key] = merge(state[key], value) if merge else value
    return state


def interpret(graph, state, limit):
    trace, arrived = Trace([state]), {}
    tasks, waiting = plan(graph, graph.entries, [], [])
    while tasks:
        if len(trace.steps) == limit:
            trace.ending = "limit"
            break
        inputs = [(task.node, task.payload or state) for task in tasks]
        trace.steps.append(inputs)
        writes, named, sent = [], [], []
        for name, seen in inputs:
            own, chosen = perform(graph.nodes[name], seen, state)
            writes += own
            named += fire_edges(graph, name, arrived)
            named += [target for target in chosen if isinstance(target, str)]
            sent += [Task(send.node, send.arg) for send in chosen if not isinstance(send, str)]
        if [key for key, _ in writes].count("plain") > 1:
            trace.ending = "conflict"
            break
        trace.states.append(state := apply(state, writes))
        trace.writes += writes
        arrived = {edge: names for edge, names in arrived.items() if names != set(edge[0])}
        tasks, waiting = plan(graph, named, sent, waiting)
    return trace


def perform(node, seen, state):
    """A task's writes, and the targets that its `goto` and its routers choose."""
    if node.child is None:
        writes = list(node.patch(seen).items())
    else:
        writes = interpret(node.child, seen, limit=None).writes
    chosen = node.goto.pick(seen) if node.goto else []
    for router in node.routers:
        chosen += router.pick(apply(state, writes))
    return writes, chosen


def fire_edges(graph, source, arrived):
    for edge in graph.edges:
        if source in edge[0]:
            arrived.setdefault(edge, set()).add(source)
            if arrived[edge] == set(edge[0]):
                yield edge[1]


def plan(graph, named, sent, waiting):
    """The next step's tasks in merge order, and those that still wait."""
    triggered = [*map(Task, dict.fromkeys(named)), *sent]
    ready, waiting = [], list(waiting)
    for task in triggered:
        if not graph.nodes[task.node].waits:
            ready.append(task)
        elif task.payload or task not in waiting:
            waiting.append(task)
    joins = {task.node for task in waiting if graph.nodes[task.node].waits == "all"}
    going = {join for join in joins if may_go(graph, join, ready, joins)}
    if not (ready or joins):
        going = {task.node for task in waiting}
    released = [task for task in waiting if task.node in going]
    by_name = [task for task in ready + released if not task.payload]
    by_send = [task for task in released + ready if task.payload]
    return by_name + by_send, [task for task in waiting if task.node not in going]


def may_go(graph, join, ready, joins):
    declared, undeclared = {START: set(graph.entries)}, set()
    for name, node in graph.nodes.items():
        declared[name] = {target for sources, target in graph.edges if name in sources}
        for choice in filter(None, [node.goto, *node.routers]):
            declared[name].update(choice.targets) if choice.is_declared else undeclared.add(name)
    order = [START, *graph.nodes]
    forward = {n: {t for t in declared[n] if order.index(t) > order.index(n)} for n in order}
    rule, one_lap = Rule(declared, undeclared), Rule(forward, ())
    return rule.may_go(join, joins, [task.node for task in ready]) and not any(
        rule.holds(other, join) and join in one_lap.reached(other) for other in joins
    )
