"""The fields that a node says it writes, told without running it."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import cache, partial
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from .._graph.analysis.forecast import expected_supersteps
from .._graph.definition import Definition
from .._state.schema import has_fields, read_schema

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Writes(NamedTuple):
    fields: frozenset[str]
    annotation: Any = None
    optional: frozenset[str] = frozenset()  # declared only as keys that `annotation` allows

    def shared_with(self, other: Writes) -> frozenset[str]:
        """One partial-update type on every node says nothing about what each writes."""
        if self.annotation == other.annotation:
            return self.fields & other.fields
        return (self.fields | self.optional) & (other.fields | other.optional)


def declared_writes(graph: Definition, name: str) -> Writes:
    action = graph.program.nodes[name].action
    if action is None:
        return Writes(_subgraph_writes(graph.subgraphs[name]))
    fields, optional = _always_returned(action.fn), set[str]()
    returns = action.returns
    is_union = get_origin(returns) in (Union, UnionType)
    for schema in get_args(returns) if is_union else (returns,):
        # `-> State` is a common way to say "some part of the state".
        if has_fields(schema) and schema not in (graph.declaration.state.source, action.schema):
            for field in read_schema(schema).fields.values():
                may_omit = field.default or field.name in getattr(schema, "__optional_keys__", ())
                (optional if may_omit or is_union else fields).add(field.name)
    return Writes(frozenset(fields), returns, frozenset(optional))


def _subgraph_writes(child: Definition) -> frozenset[str]:
    program = child.program
    certain = {name for step in expected_supersteps(program.topology) for name in step.certain}
    written = frozenset(field for name in certain for field in declared_writes(child, name).fields)
    return written.intersection(program.output.names)


def _always_returned(fn: Any) -> set[str]:
    """The keys that are written out in every one of the function's `return`s."""
    while isinstance(fn, partial):
        fn = fn.func
    code = getattr(inspect.unwrap(fn), "__code__", None)
    found = _functions(code.co_filename).get(code.co_firstlineno, []) if code else []
    if len(found) != 1:  # no source, or several lambdas on one line
        return set()
    [function] = found
    if isinstance(function, ast.Lambda):
        return _keys(function.body)
    returned = [_keys(statement.value) for statement in _returns(function)]
    return set.intersection(*returned) if returned else set()


@cache
def _functions(filename: str) -> dict[int, list[_Function]]:
    found: dict[int, list[_Function]] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(filename)))):
        if isinstance(node, _Function):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _returns(node: ast.AST) -> Iterator[ast.Return]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child
        elif not isinstance(child, _Function):
            yield from _returns(child)


def _keys(value: ast.expr | None) -> set[str]:
    match value:
        case ast.Dict(keys=keys):
            return {k.value for k in keys if isinstance(k, ast.Constant) and type(k.value) is str}
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return {keyword.arg for keyword in keywords if keyword.arg}
        case ast.Call(func=ast.Name(id="Command"), keywords=keywords):
            given = {keyword.arg: keyword.value for keyword in keywords}
            return set() if "graph" in given else _keys(given.get("update"))
        case ast.IfExp(body=body, orelse=otherwise):
            return _keys(body) & _keys(otherwise)
    return set()
