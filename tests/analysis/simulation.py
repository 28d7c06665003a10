"""Brute force: every run that a small topology allows, when a router picks one target."""

from itertools import product

from bsp_async._types.topology import END, START


def declared_successors(topology, node):
    routes = [t for choice in topology.choices.get(node, ()) for _, t in choice.targets or ()]
    lists = [edge.target for edge in topology.list_edges if node in edge.sources]
    return {*topology.edges.get(node, ()), *routes, *lists} - {END}


def can_reach(topology, source, target):
    seen, stack = set(), [source]
    while stack:
        node = stack.pop()
        if node == target or node in seen:
            continue
        seen.add(node)
        following = declared_successors(topology, node)
        if target in following or any(c.targets is None for c in topology.choices.get(node, ())):
            return True
        stack.extend(following)
    return False


def unreached_joins(topology, waiting, active):
    return [
        join
        for join in waiting
        if not any(can_reach(topology, other, join) for other in [*waiting, *active])
    ]


def every_run(topology, *, release=unreached_joins, max_steps=14):
    """Yield each run as a list of steps. A step maps its nodes to the nodes that triggered them."""
    stack = [([{START: set()}], {}, frozenset())]
    while stack:
        steps, waiting, arrived = stack.pop()
        if not steps[-1] or len(steps) > max_steps:
            yield [step for step in steps[1:] if step]
            continue
        fired = [(node, t) for node in steps[-1] for t in topology.edges.get(node, ())]
        for edge in topology.list_edges:
            arrived |= {(edge, node) for node in steps[-1] if node in edge.sources}
            if (needed := {(edge, source) for source in edge.sources}) <= arrived:
                arrived -= needed
                fired += [(source, edge.target) for source in edge.sources]
        options = [
            [(node, target) for _, target in choice.targets]
            for node in steps[-1]
            for choice in topology.choices.get(node, ())
        ]
        for picked in product(*options):
            step, still_waiting = _plan(topology, [*fired, *picked], waiting, release)
            stack.append(([*steps, step], still_waiting, arrived))


def _plan(topology, fired, waiting, release):
    step, waiting = {}, dict(waiting)
    for source, target in fired:
        if target != END:
            group = waiting if topology.waiting.get(target) in ("all", "defer") else step
            group[target] = {*group.get(target, ()), source}
    joins = [node for node in waiting if topology.waiting[node] == "all"]
    for node in release(topology, joins, list(step)):
        step[node] = waiting.pop(node)
    return (step, waiting) if step else (waiting, {})


def repeated(run):
    """The nodes that ran more than once, not counting the laps of `shapes.with_a_retry`."""
    ran = [node for step in run for node, sources in step.items() if sources != {"retry"}]
    return {node for node in ran if ran.count(node) > 1} - {"retry"}
