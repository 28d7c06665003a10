"""What it costs to build and compile a graph, as a web handler might on every request."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import workloads
from benchmarks.harness import (
    Comparison,
    Engine,
    check_equal,
    compare_sync,
    engines,
    format_seconds,
    our_engine,
    print_comparisons,
    print_table,
    run,
)


def _new_node() -> Callable:
    """A new closure each time, as in a handler, so that a cache by function cannot help."""

    async def node(state: workloads.Counter) -> dict[str, int]:
        return {"count": state["count"] + 1}

    return node


def add_nodes(engine: Engine, count: int) -> Any:
    builder = engine.StateGraph(workloads.Counter)
    for index in range(count):
        builder.add_node(f"n{index}", _new_node())
    return builder.add_edge(engine.START, "n0")


def chain(engine: Engine, count: int) -> Any:
    builder = add_nodes(engine, count)
    for index in range(1, count):
        builder.add_edge(f"n{index - 1}", f"n{index}")
    return builder


def fan(engine: Engine, count: int) -> Any:
    builder = add_nodes(engine, count)
    for index in range(1, count - 1):
        builder.add_edge("n0", f"n{index}").add_edge(f"n{index}", f"n{count - 1}")
    return builder


def diamonds(engine: Engine, count: int) -> Any:
    builder = add_nodes(engine, count)
    for top in range(0, count - 3, 3):
        for side in (top + 1, top + 2):
            builder.add_edge(f"n{top}", f"n{side}").add_edge(f"n{side}", f"n{top + 3}")
    return builder


def skippable_diamonds(engine: Engine, count: int) -> Any:
    """Forks and paths of unequal length all the way, so the join check has no quick way out."""
    builder = add_nodes(engine, count)
    for top in range(0, count - 4, 4):
        router, fork, left, right, join = (f"n{top + offset}" for offset in range(5))
        builder.add_conditional_edges(router, lambda state, fork=fork: fork, [fork, join])
        for side in (left, right):
            builder.add_edge(fork, side).add_edge(side, join)
    return builder


def _build_diamond(engine: Engine) -> Any:
    return workloads.diamond_builder(engine).compile()


def _without_result(call: Callable[[], Any]) -> None:
    call()


def _compare(title: str, calls: dict[str, Callable[[], Any]], seconds: float) -> Comparison:
    """Two engines' graphs cannot be compared, so run one of each beforehand and compare that."""
    results = {}
    for name, call in calls.items():
        made = call()
        graph = made if hasattr(made, "ainvoke") else made.compile()
        results[name] = run(graph.ainvoke({"count": 0}, {"recursion_limit": 1000}))
    check_equal(results)
    timed = {name: partial(_without_result, call) for name, call in calls.items()}
    return Comparison(title, compare_sync(timed, seconds))


def _compile_seconds(builder: Any) -> float:
    started = time.process_time()
    builder.compile()
    return time.process_time() - started


def report(quick: bool) -> None:
    seconds = 0.1 if quick else 2
    both = engines()
    cases = {
        "build and compile a diamond": {e.name: partial(_build_diamond, e) for e in both},
        "add 100 nodes": {e.name: partial(add_nodes, e, 100) for e in both},
        "compile a chain of 100": {e.name: chain(e, 100).compile for e in both},
    }
    print_comparisons([_compare(title, calls, seconds) for title, calls in cases.items()])

    small, large = (100, 1000) if quick else (1000, 10_000)
    rows = []
    for build in (chain, fan, diamonds, skippable_diamonds):
        builders = [build(our_engine(), count) for count in (small, large)]
        rounds = [[_compile_seconds(builder) for builder in builders] for _ in range(3)]
        few, many = map(min, zip(*rounds, strict=True))
        growth = (many / large) / (few / small)
        title = build.__name__.replace("_", " ")
        rows.append([title, format_seconds(few), format_seconds(many), f"{growth:.2f}x"])
    print_table(
        ["compile, bsp_async", f"{small:,} nodes", f"{large:,} nodes", "Growth per node"],
        rows,
        "CPU time, the least of three. It includes the check for uneven joins.",
    )
