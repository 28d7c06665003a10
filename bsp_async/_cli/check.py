"""`bsp-async check`: the supersteps to expect, and the mistakes that show without a run."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from textwrap import indent
from typing import NamedTuple

from .._graph.analysis import doubtful_joins, uneven_joins
from .._graph.analysis.forecast import (
    expected_supersteps,
    fewest_steps,
    parallel_pairs,
    unreachable_nodes,
)
from .._graph.definition import DEFAULT_LIMIT, Definition
from .._state.schema import reducer_advice
from .._types.errors import UnevenJoinWarning, listed
from ..tracing._text import counted, printable
from .declared import declared_writes
from .problems import FAILED
from .target import load_graph
from .values import print_json


class Finding(NamedTuple):
    kind: str
    message: str
    subgraph: str = ""


def check(target: str, db: str | None, limit: int | None, as_json: bool) -> int:
    graph = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnevenJoinWarning)  # they come as findings
            graph = load_graph(target)
    except UnevenJoinWarning as refusal:  # from compile(strict=True), so there is no graph to read
        findings = [Finding("uneven join", str(refusal))]
    else:
        findings = list(_findings(graph, limit, DEFAULT_LIMIT, (), set()))
    threads = None
    if graph and db is not None:
        from .check_threads import check_threads

        threads = check_threads(graph, db)
    if as_json:
        steps = expected_supersteps(graph.declaration.topology) if graph else []
        print_json(
            {
                "supersteps": [step._asdict() for step in steps],
                "findings": [finding._asdict() for finding in findings],
                **({"threads": threads.as_json()} if threads else {}),
            }
        )
    else:
        print("\n".join([*(_forecast(graph) if graph else ()), *_listing(findings)]))
        if threads:
            print("\n".join(["", *threads.lines()]))
    return FAILED if findings or (threads and threads.stuck) else 0


def _forecast(graph: Definition) -> Iterator[str]:
    topology = graph.declaration.topology
    steps = expected_supersteps(topology)
    yield f"Expected supersteps of {graph.name!r}:"
    for number, step in enumerate(steps, 1):
        names = [*step.certain, *(f"{name}?" for name in step.possible)]
        yield f"{number:>3}  {printable(', '.join(names))}"
    if any(step.possible for step in steps):
        yield "A router decides on those with a ?. A loop is shown once."
    for source, choices in topology.choices.items():
        for choice in choices:
            if choice.targets is None:
                yield f"Router {choice.name!r} of {source!r} declares no targets, so none is shown."
    yield ""


def _listing(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        where = f" in subgraph {finding.subgraph!r}" if finding.subgraph else ""
        yield f"{finding.kind}{where}:"
        yield indent("\n".join(map(printable, finding.message.split("\n"))), "  ") + "\n"
    yield f"{counted(len(findings), 'finding')}." if findings else "No findings."


def _findings(
    graph: Definition, asked: int | None, inherited: int, path: tuple[str, ...], seen: set[object]
) -> Iterator[Finding]:
    asked = asked or graph.config.get("recursion_limit")
    limit, topology = asked or graph.limit or inherited, graph.declaration.topology
    if (graph.program, limit) in seen:
        return
    seen.add((graph.program, limit))
    for kind, messages in (
        ("uneven join", uneven_joins(topology)),
        ("join in a loop", doubtful_joins(topology)),
        ("missing reducer", _clashes(graph)),
        ("unreachable node", map(_unreachable, unreachable_nodes(topology))),
        ("step budget", _budget(fewest_steps(topology), limit)),
    ):
        yield from (Finding(kind, message, "/".join(path)) for message in messages)
    for name, child in graph.subgraphs.items():
        yield from _findings(child, asked, limit, (*path, name), seen)


def _clashes(graph: Definition) -> Iterator[str]:
    program = graph.program
    fields = program.channels.fields
    plain = {name for name, field in fields.items() if field.reducer is None}
    plain -= program.channels.unguarded
    writes = {name: declared_writes(graph, name) for name in program.nodes}
    suspects = [name for name, its in writes.items() if plain & (its.fields | its.optional)]
    writers: dict[str, set[str]] = {}
    for first, second in parallel_pairs(graph.declaration.topology, suspects):
        for field in plain & writes[first].shared_with(writes[second]):
            writers.setdefault(field, set()).update((first, second))
    for name in filter(writers.__contains__, fields):
        yield (
            f"{listed([node for node in suspects if node in writers[name]])} write {name!r} and "
            "can run in the same step, but it has no reducer.\n"
            f"{reducer_advice(fields[name])}"
        )


def _unreachable(name: str) -> str:
    return (
        f"No edge or declared route from START leads to {name!r}.\n"
        "Add an edge, or remove the node. If a Command(goto=...) goes there, declare it on the "
        f"node that returns it: add_node(..., destinations=[{name!r}])."
    )


def _budget(fewest: int | None, limit: int) -> Iterator[str]:
    if fewest is None:
        yield (
            "Every run loops until its budget is spent, whatever the routers pick.\n"
            "Give the loop a router that can return END."
        )
    elif fewest > limit:
        yield (
            f"The shortest run takes {fewest} steps, but the limit is {limit}.\n"
            f"Use compile(recursion_limit={fewest}) or more."
        )
