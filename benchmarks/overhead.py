"""What the engine itself costs, beside LangGraph, with default settings on both sides."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks import workloads
from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    ROOT,
    Comparison,
    Timing,
    compare,
    compare_sync,
    engines,
    print_comparisons,
    run,
)

ASYNC_WORKLOADS = [
    ("think/act loop, 50 steps", workloads.think_and_act, 30),
    ("chain of 100", workloads.chain, 50),
    ("100-step routed loop that appends", workloads.appending_loop, 30),
    ("1,000 Sends", workloads.sends, 15),
    ("3-way diamond", workloads.diamond, 15),
    ("50 Sends into a 3-node subgraph", workloads.sends_into_subgraph, 20),
    ("chain of 100, pydantic state of 25 fields", workloads.pydantic_chain, 10),
]
SYNC_WORKLOADS = [
    ("chain of 100, sync under invoke", partial(workloads.chain, node=workloads.increment_sync), 3),
    ("3-way diamond, sync under invoke", partial(workloads.diamond, sync=True), 3),
]

_IMPORTS = {
    OURS: "from bsp_async import END, START, Command, Send, StateGraph",
    LANGGRAPH: (
        "from langgraph.graph import END, START, StateGraph\n"
        "from langgraph.types import Command, Send"
    ),
}
_TIMED_IMPORT = """
import time
wall, cpu = time.perf_counter(), time.process_time()
{}
print([time.perf_counter() - wall, time.process_time() - cpu])
"""


def time_imports(rounds: int) -> dict[str, Timing]:
    """Each import is in a new interpreter, whose own start is not counted."""
    timings = {name: Timing() for name in _IMPORTS}
    with tempfile.TemporaryDirectory() as cache:
        # A cache of our own, so that both sides have bytecode even in a read-only install.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for warm in [False] + [True] * rounds:
            for name, statement in _IMPORTS.items():
                command = [sys.executable, "-c", _TIMED_IMPORT.format(statement)]
                wall, cpu = json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))
                if warm:
                    timings[name].latencies.append(wall)
                    timings[name].cpu += cpu
    return timings


def main(quick: bool) -> None:
    seconds = 0.2 if quick else 6
    comparisons = []
    for title, build, target in ASYNC_WORKLOADS:
        calls = {engine.name: build(engine).ainvoke for engine in engines()}
        comparisons.append(Comparison(title, run(compare(calls, seconds)), target))
    for title, build, target in SYNC_WORKLOADS:
        calls = {engine.name: build(engine).invoke for engine in engines()}
        comparisons.append(Comparison(title, compare_sync(calls, seconds), target))
    comparisons.append(Comparison("import, bytecode cached", time_imports(1 if quick else 10), 5))
    print_comparisons(comparisons)
