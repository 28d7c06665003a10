"""What a run will look like, for the `check` command. `compile` does not import this.

A router or a declared `goto` is taken to pick exactly one of its declared targets.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, islice
from typing import NamedTuple

from ..._engine.flow import Flow, cut_loops, postorder, reverse
from ..._engine.joins import JoinRule
from ..._types.topology import END, START, Topology


class Superstep(NamedTuple):
    certain: tuple[str, ...]  # reached by fixed edges alone
    possible: tuple[str, ...]  # a router decides whether, or when, these run


def expected_supersteps(topology: Topology, limit: int = 1000) -> list[Superstep]:
    """The first `limit` steps of a run in which no loop goes round again.

    Every declared route is shown at once, so a join stands after the longest of them. Undeclared
    routes are not followed.
    """
    flow = Flow(topology)
    lap = cut_loops(flow)
    names, number = flow.names, flow.number
    list_edges = [edge for edge in topology.list_edges if edge.target != END]
    one_lap = topology._replace(
        edges={
            name: [names[t] for t in lap.successors[vertex] if not flow.is_list_edge(t)]
            for name, vertex in number.items()
        },
        list_edges=[
            edge for vertex, edge in enumerate(list_edges, len(names)) if lap.successors[vertex]
        ],
        choices={},
        handler_gotos={},
    )
    certain = _certain_steps(topology)
    steps = []
    for step in islice(_steps(one_lap), limit):
        fixed = set(next(certain, ()))
        steps.append(
            Superstep(
                tuple(name for name in step if name in fixed),
                tuple(name for name in step if name not in fixed),
            )
        )
    return steps


def unreachable_nodes(topology: Topology) -> list[str]:
    """Nodes that no declared edge or route leads to. An undeclared router may reach any node."""
    flow = Flow(topology.with_handler_gotos())
    reached = _reachable(flow)
    return [name for name in topology.nodes if flow.number[name] not in reached]


def fewest_steps(topology: Topology) -> int | None:
    """No run ends in fewer steps than this. None if the graph loops whatever its routers pick.

    It is exact without joins, list edges and deferred nodes. With them it can be too low, because
    waiting behind a router is not counted. An undeclared router is taken to go to END.
    """
    to_finish = _steps_to_finish(topology)
    if START not in to_finish:
        return None
    fewest = to_finish[START] - 1
    routed = _behind_routers(topology)
    # A router may fill any other list edge sooner, and so shorten the run.
    list_edges = [edge for edge in topology.list_edges if routed.isdisjoint(edge.sources)]
    fixed = _steps(topology._replace(choices={}, list_edges=list_edges))
    for done, step in enumerate(islice(fixed, 2 * len(topology.nodes))):
        if any(name not in to_finish for name in step):
            return None
        fewest = max(fewest, done + max(to_finish[name] for name in step))
    return fewest


def parallel_pairs(
    topology: Topology, among: Collection[str] | None = None
) -> list[tuple[str, str]]:
    """Pairs of nodes that can run in the same step, in the order that the nodes were added.

    It is exact without joins, list edges and deferred nodes. Behind both a router and one of
    those, a pair can be missed. The answer is quadratic in a graph's width, so pass as `among`
    only the nodes of interest.
    """
    flow = Flow(topology)
    number = flow.number
    wanted = {number[name] for name in (topology.nodes if among is None else among)}
    prompt = {
        vertex
        for vertex in postorder(reverse(flow.successors), wanted)
        if not flow.is_list_edge(vertex)
        and topology.waiting.get(flow.names[vertex], "any") == "any"
    }
    beside = _run_beside(flow, prompt)
    pairs = {(a, b) for a in wanted for b in beside.get(a, set()) & wanted if a < b}
    for step in islice(_certain_steps(topology), 2 * len(topology.nodes)):
        pairs.update(combinations(sorted({number[name] for name in step} & wanted), 2))
    return [(flow.names[a], flow.names[b]) for a, b in sorted(pairs)]


def _run_beside(flow: Flow, prompt: set[int]) -> dict[int, set[int]]:
    """Step pairs of branches forward together, from each fork, over the `prompt` vertices."""
    beside: dict[int, set[int]] = {vertex: set() for vertex in prompt}
    news: dict[int, set[int]] = {}

    def pair(vertices: Iterable[int], partners: set[int]) -> None:
        for vertex in vertices:
            if vertex in prompt and (new := partners - beside[vertex] - {vertex}):
                beside[vertex] |= new
                news.setdefault(vertex, set()).update(new)

    for fork in _reachable(flow):
        arms = flow.arms[fork]
        for ordered in (arms, arms[::-1]):
            earlier: set[int] = set()
            for arm in ordered:
                pair(arm, earlier)
                earlier |= prompt.intersection(arm)
    while news:
        vertex = next(iter(news))
        moved = {target for partner in news.pop(vertex) for target in flow.successors[partner]}
        pair(flow.successors[vertex], moved & prompt)
    return beside


def _reachable(flow: Flow) -> set[int]:
    needed = [
        len(sources) if flow.is_list_edge(vertex) else 1
        for vertex, sources in enumerate(reverse(flow.successors))
    ]
    reached = [0]
    for vertex in reached:
        for target in flow.successors[vertex]:
            needed[target] -= 1
            if needed[target] == 0:
                reached.append(target)
    return set(reached) if set(flow.undeclared).isdisjoint(reached) else set(range(len(needed)))


def _behind_routers(topology: Topology) -> set[str]:
    flow = Flow(topology)
    if flow.undeclared:
        return set(topology.nodes)
    reached = postorder(flow.successors, (target for _, target in flow.optional))
    return {flow.names[vertex] for vertex in reached if not flow.is_list_edge(vertex)}


def _certain_steps(topology: Topology) -> Iterator[list[str]]:
    """The steps of the fixed edges, up to the waiting nodes whose turn a router can move."""
    movable = _behind_routers(topology)
    if topology.choices:
        movable.update(name for name, waiting in topology.waiting.items() if waiting == "defer")
    unsure = {name for name in movable if topology.waiting.get(name, "any") != "any"}
    unsure.update(edge.target for edge in topology.list_edges if movable.intersection(edge.sources))
    flow = Flow(topology)
    behind = postorder(flow.successors, (flow.number[name] for name in unsure - {END}))
    unsure.update(flow.names[vertex] for vertex in behind if not flow.is_list_edge(vertex))
    for step in _steps(topology._replace(choices={})):
        yield [name for name in step if name not in unsure]


def _steps(topology: Topology) -> Iterator[list[str]]:
    """A dry run along the fixed edges. It never ends if they form a loop."""
    rule = JoinRule(topology)
    missing = [set(edge.sources) for edge in topology.list_edges]
    lists_from: dict[str, list[int]] = {}
    for index, sources in enumerate(missing):
        for source in sources:
            lists_from.setdefault(source, []).append(index)
    held: dict[str | None, dict[str, None]] = {"all": {}, "defer": {}}
    step = [START]
    while True:
        triggered = [target for name in step for target in topology.edges.get(name, ())]
        touched: dict[int, None] = {}
        for name in step:
            for index in lists_from.get(name, ()):
                missing[index].discard(name)
                touched[index] = None
        for index in touched:
            if not missing[index]:
                missing[index].update(topology.list_edges[index].sources)
                triggered.append(topology.list_edges[index].target)
        ready: dict[str, None] = {}
        for name in triggered:
            if name != END:
                held.get(topology.waiting.get(name), ready)[name] = None
        if held["all"]:
            for name in rule.release(list(held["all"]), ready):
                ready[name] = held["all"].pop(name)
        if not ready:
            ready, held["defer"] = held["defer"], {}
        if not ready:
            return
        step = list(ready)
        yield step


def _steps_to_finish(topology: Topology) -> dict[str, int]:
    """By node, the fewest steps for it and all that it triggers. An endless node is left out.

    A node is settled once each of its arms has a settled target, so a breadth-first search
    backwards settles them in order of cost.
    """
    arms: dict[str, list[set[str]]] = {name: [] for name in (START, *topology.nodes)}
    for name, targets in topology.edges.items():
        arms[name] += ({target} for target in targets if target != END)
    for name, choices in topology.choices.items():
        options = ({target for _, target in choice.targets or ()} for choice in choices)
        arms[name] += (arm for arm in options if arm and END not in arm)
    arms_to: dict[str, list[tuple[str, int]]] = {}
    for name, its_arms in arms.items():
        for index, arm in enumerate(its_arms):
            for target in arm:
                arms_to.setdefault(target, []).append((name, index))

    unsettled = {name: set(range(len(its_arms))) for name, its_arms in arms.items()}
    cost = {name: 1 for name, its_arms in arms.items() if not its_arms}
    queue = deque(cost)
    while queue:
        target = queue.popleft()
        for name, index in arms_to.get(target, ()):
            unsettled[name].discard(index)
            if not unsettled[name] and name not in cost:
                cost[name] = cost[target] + 1
                queue.append(name)
    return cost
