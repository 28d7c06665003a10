"""Imports point one way, the phases stand apart, and `import bsp_async` stays light."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "bsp_async"

# From the top down. A module may import from its own row and from those below it.
LAYERS = [
    {"__init__", "__main__", "_cli", "_observer"},
    {"compat"},
    {"web", "tracing", "prebuilt", "_functional"},
    {"_runner"},
    {"_graph"},
    {"_journal", "_langchain", "executors"},
    {"_features"},
    {"_engine"},
    {"_state", "checkpoint", "cache"},
    {"_aio"},
    {"_types"},
]
PHASES = ("_engine.plan", "_engine.execute", "_engine.barrier")
PREVIEWS = ("_engine.execute.routing",)  # a router sees what its task's writes would commit
PURE = ("_engine.plan", "_engine.barrier", "_engine.joins", "_engine.outcome", "_state")
IMPURE = ("asyncio", "time", "datetime", "random", "threading", "checkpoint", "_aio", "_engine.run")
HEAVY = {"anyio", "asyncpg", "distributed", "fastapi", "jsonschema", "langchain_core", "langgraph"}
HEAVY |= {"msgpack", "opentelemetry", "pydantic", "rich", "sqlite3", "typer", "uvloop"}


@cache
def modules():
    """Each module's syntax tree, by its name below the package."""
    return {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
        for path in PACKAGE.rglob("*.py")
    }


@cache
def imports():
    """(importer, imported), those in functions and TYPE_CHECKING blocks too."""
    pairs = set()
    for name, tree in modules().items():
        package = f"bsp_async.{name}".rpartition(".")[0]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = ""
                if isinstance(node, ast.ImportFrom):
                    base = resolve_name("." * node.level + (node.module or ""), package) + "."
                pairs |= {(name, base + alias.name) for alias in node.names}
    return sorted(pairs)


def within(name, *parents):
    name = name.removeprefix("bsp_async.")
    return any(name == parent or name.startswith(f"{parent}.") for parent in parents)


def depth(name):
    """A public name, taken from the package itself, is at the top."""
    return next((row for row, layer in enumerate(LAYERS) if within(name, *layer)), 0)


def test_every_module_has_a_layer():
    assert {name.partition(".")[0] for name in modules()} == set().union(*LAYERS)


def test_imports_point_down():
    ours = [(name, target) for name, target in imports() if target.startswith("bsp_async.")]
    assert ("_engine.loop", "bsp_async._engine.barrier.barrier") in ours
    assert [(name, target) for name, target in ours if depth(target) < depth(name)] == []


def module_of(target):
    """The module that an imported name comes from."""
    name = target.removeprefix("bsp_async.")
    parent = name.rpartition(".")[0]
    choices = (name, f"{name}.__init__", parent, f"{parent}.__init__", "__init__")
    return next(choice for choice in choices if choice in modules())


def test_no_modules_import_each_other_in_a_circle():
    order = TopologicalSorter()
    for name, target in imports():
        if target.startswith("bsp_async."):
            order.add(name, module_of(target))
    names = list(order.static_order())  # raises CycleError, which names the circle
    assert names.index("_engine.barrier") < names.index("_engine.loop") < names.index("__init__")


def test_the_engine_imports_no_feature_and_no_store():
    ours = [pair for pair in imports() if within(pair[0], "_engine") and "bsp_async." in pair[1]]
    allowed = ("_engine", "_state", "_aio", "_types")
    assert ours and [pair for pair in ours if not within(pair[1], *allowed)] == []


@pytest.mark.parametrize("phase", PHASES)
def test_a_phase_imports_no_other_phase(phase):
    others = [other for other in PHASES if other != phase]
    own = [(n, target) for n, target in imports() if within(n, phase) and not within(n, *PREVIEWS)]
    assert own and [(name, target) for name, target in own if within(target, *others)] == []


@pytest.mark.parametrize("part", PURE)
def test_the_pure_parts_have_no_await_clock_or_store(part):
    trees = {name: tree for name, tree in modules().items() if within(name, part)}
    awaiting = [
        name
        for name, tree in trees.items()
        if any(isinstance(node, ast.AsyncFunctionDef | ast.Await) for node in ast.walk(tree))
    ]
    assert trees and awaiting == []
    assert [pair for pair in imports() if pair[0] in trees and within(pair[1], *IMPURE)] == []


def test_importing_the_package_and_running_a_graph_load_no_heavy_library():
    script = """
import asyncio, sys, typing
from bsp_async import *

builder = StateGraph(typing.TypedDict("State", {"x": int})).add_node("a", lambda state: {"x": 1})
assert asyncio.run(builder.add_edge(START, "a").compile().ainvoke({})) == {"x": 1}
print(*sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert HEAVY & set(done.stdout.split()) == set()
