"""Checks `compile`'s `version`, `upgrades` and `renamed`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import iscoroutinefunction, signature
from typing import Any

from ..._engine.program import Program
from ..._state.schema import ROOT
from ..._types.errors import ArgumentTypeError, InvalidArgumentError, nearest
from ..._types.policies import positive_int
from ..._types.topology import END, START


def with_version(program: Program, version: object, upgrades: object, renamed: object) -> Program:
    number = positive_int("version", version)
    functions = _read_upgrades(upgrades, number)
    if program.channels.is_root:
        functions = {key: partial(_of_single_value, fn) for key, fn in functions.items()}
    former_names = _read_renamed(renamed, program)
    return replace(program, version=number, upgrades=functions, renamed=former_names)


def _of_single_value(function: Callable[[Any], Any], values: dict[str, Any]) -> dict[str, Any]:
    return {ROOT: function(values[ROOT])} if ROOT in values else values


def _read_upgrades(upgrades: object, version: int) -> dict[int, Callable[[Any], Any]]:
    if not isinstance(upgrades, Mapping | None):
        raise ArgumentTypeError(
            "upgrades takes a function for each version to upgrade from, as in "
            f"upgrades={{1: fn}}, not a {type(upgrades).__name__}."
        )
    for key, function in (upgrades or {}).items():
        positive_int("Each key of upgrades", key)
        if key >= version:
            raise InvalidArgumentError(
                f"upgrades[{key}] leads from version {key} to {key + 1}, but the graph is version "
                f"{version}. Pass version={key + 1}, or key each by the version that it reads."
            )
        if not _takes_values(function):
            raise ArgumentTypeError(
                f"upgrades[{key}] must be a plain function, not async, that takes version {key}'s "
                f"values and returns version {key + 1}'s: def upgrade(values): ..."
            )
    return dict(upgrades or {})


def _takes_values(function: Any) -> bool:
    if not callable(function) or iscoroutinefunction(function):
        return False
    try:
        signature(function).bind({})
    except TypeError:
        return False
    except ValueError:  # a builtin that does not say what it takes
        pass
    return True


def _read_renamed(renamed: object, program: Program) -> dict[str, str]:
    """Each former name, with the one that its node has now."""
    if renamed is None:
        return {}
    if not isinstance(renamed, Mapping) or not all(
        isinstance(name, str) for pair in renamed.items() for name in pair
    ):
        raise ArgumentTypeError(
            f'renamed takes nodes\' names, as in renamed={{"old": "new"}}, not {renamed!r}.'
        )
    current = {}
    for old, new in renamed.items():
        if old in (START, END):
            raise InvalidArgumentError(f"renamed has {old!r}, which is no node. Leave it out.")
        if old in program.nodes:
            raise InvalidArgumentError(
                f"renamed says that {old!r} is now {new!r}, but the graph still has a node "
                f'{old!r}. Write each entry as {{"old": "new"}}, and give no node an old name.'
            )
        passed = {old}
        while new in renamed and new not in passed and new not in program.nodes:
            passed.add(new)
            new = renamed[new]
        if new not in program.nodes:
            raise InvalidArgumentError(
                f"renamed says that {old!r} is now {new!r}, which is not a node. "
                f"{nearest(new, program.nodes)}"
            )
        current[old] = new
    return current
