"""Finds the graph that `file.py:name` or `module:name` means."""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import redirect_stdout
from difflib import get_close_matches
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

from .._graph.build.builder import StateGraph, node_names
from .._graph.compiled import CompiledStateGraph
from .._graph.definition import Definition, definition_of, is_langgraphs
from .._types.errors import listed, nearest
from .problems import Problem

SWITCHED_COMMAND = "python -m bsp_async.compat -m bsp_async"


def load_module(target: str) -> tuple[ModuleType, str, str]:
    """With its place as given, and the name that follows the colon."""
    if "://" in target or "password=" in target:  # so it is not shown
        raise Problem("GRAPH takes file.py:name or module:name. A database goes after --db.")
    place, colon, name = target.rpartition(":")
    if not colon or (PureWindowsPath(target).drive == f"{place}:" and target.endswith(".py")):
        place, name = target, ""
    if os.getcwd() not in sys.path:  # as under `python -m`
        sys.path.insert(0, os.getcwd())
    with redirect_stdout(sys.stderr):  # what a module prints is no part of the result
        is_file = place.endswith(".py") or "/" in place or os.sep in place
        return _import_file(place) if is_file else _import_module(place), place, name


def load_graph(target: str) -> Definition:
    module, place, name = load_module(target)
    with redirect_stdout(sys.stderr):
        found = _named(module, place, name) if name else _only_graph(module, place)
        graph = found.compile() if _is_builder(found) else found
    if not isinstance(graph, CompiledStateGraph):
        raise Problem(
            f"{target} is a LangGraph graph, so it needs the switch. Write `{SWITCHED_COMMAND}` "
            "in place of `bsp-async`, and keep the rest of the command."
        )
    return definition_of(graph)


def _is_builder(value: Any) -> bool:
    return isinstance(value, StateGraph) or is_langgraphs(value, "StateGraph")


def _is_graph(value: Any) -> bool:
    """A builder counts."""
    is_compiled = isinstance(value, CompiledStateGraph) or is_langgraphs(value, "Pregel")
    return is_compiled or _is_builder(value)


def _import_file(place: str) -> ModuleType:
    path = Path(place).expanduser().absolute()
    if not path.is_file():
        names = [other.name for other in path.parent.glob("*.py")]
        close = get_close_matches(path.name, names, n=1)
        advice = f"Did you mean {close[0]!r}?" if close else "Give it as path/to/file.py:name."
        raise Problem(f"There is no file {place!r}. {advice}")
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    for folder in dict.fromkeys((str(root), str(path.parent))):
        if folder not in sys.path:  # a script finds its neighbours, and a package its own name
            sys.path.insert(0 if folder == str(root) else len(sys.path), folder)
    # Under its real name where it can be, so that a worker process can import its nodes.
    name = ".".join(parts)
    if _origin(name) == path.resolve():
        return import_module(name)
    name = f"_bsp_async_{path.stem.replace('.', '_')}"
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _origin(name: str) -> Path | None:
    try:
        spec = find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _import_module(place: str) -> ModuleType:
    missing = Problem(f"There is no module {place!r}. Give file.py:name or module:name.")
    if not place or place.startswith("."):
        raise missing
    try:
        return import_module(place)
    except ModuleNotFoundError as error:
        if f"{place}.".startswith(f"{error.name}."):
            raise missing from None
        raise  # it is there, and one of its own imports is not


def _graphs(module: ModuleType) -> dict[str, Any]:
    """Those that can run, if there are any. One of LangGraph's may be just a part of ours."""
    found = {name: value for name, value in vars(module).items() if _is_graph(value)}
    if any(
        is_langgraphs(v, "Pregel") and isinstance(v, CompiledStateGraph) for v in found.values()
    ):
        return found
    ours = {n: v for n, v in found.items() if isinstance(v, CompiledStateGraph | StateGraph)}
    return ours or found


def _named(module: ModuleType, place: str, name: str) -> Any:
    graphs = _graphs(module)
    advice = nearest(name, graphs) if graphs else "It has no graph at its top level."
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise Problem(f"{place} has no {name!r}. {advice}")
        found = getattr(found, part)
    subject = f"{place}:{name} is"
    if needs_no_arguments(found):
        found, subject = found(), f"{place}:{name} returned"
    if not _is_graph(found):
        kind = type(found)
        if callable(found) and not graphs:
            advice = f"If it builds one, add the line graph = {name}(...) and name that."
        raise Problem(f"{subject} a {kind.__name__}, not a graph or a builder. {advice}")
    return found


def needs_no_arguments(found: Any) -> bool:
    """Whether it is a plain function that may build a graph. A node needs its state."""
    if not inspect.isfunction(inspect.unwrap(found)) or inspect.iscoroutinefunction(found):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError:
        return False
    return True


def _only_graph(module: ModuleType, place: str) -> Any:
    graphs = _graphs(module)
    compiled = {n: graph for n, graph in graphs.items() if not _is_builder(graph)}
    # A builder beside one compiled graph is taken to be its source. Two may be parent and child.
    if len(graphs) == 1 or (len(compiled) == 1 and len(graphs) == 2 and _is_pair(graphs)):
        return next(iter((compiled or graphs).values()))
    if not graphs:
        raise Problem(
            f"{place} has no graph or builder at its top level. If a function builds one, name "
            f"it, as in {place}:FUNCTION."
        )
    raise Problem(f"Say which graph, as in {place}:{[*graphs][-1]}. It has {listed([*graphs])}.")


def _is_pair(graphs: dict[str, Any]) -> bool:
    builder, compiled = sorted(graphs.values(), key=_is_builder, reverse=True)
    if not (isinstance(builder, StateGraph) and isinstance(compiled, CompiledStateGraph)):
        return getattr(compiled, "builder", None) is builder
    return node_names(builder) == list(definition_of(compiled).program.nodes)
