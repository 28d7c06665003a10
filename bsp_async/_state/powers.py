"""What a reducer's code can do to its arguments, which says how much of them to copy for it.

This is a guess from bytecode, because a user's function has nowhere to declare it. It errs towards
copying, though it trusts constructors and plain operators not to edit what they are given. It stays
for its worth: adding one dict to a list of 1,000 takes 2.5 µs, and 1,400 µs with the copy (Python
3.11). A copy of 1,000 messages takes over ten times that.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dis import get_instructions
from functools import lru_cache, partial
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .isolation import SCALARS

_HARMLESS_MODULES = ("copy", "itertools", "math", "operator")
_REFLECTIVE = frozenset({"getattr", "setattr", "delattr", "vars", "attrgetter", "methodcaller"})


@lru_cache(maxsize=512)
def cannot_edit(code: CodeType) -> bool:
    """True for the likes of `lambda a, b: a + b`: no call, no store, no in-place operator."""
    return not any(
        step.opname.startswith(("CALL", "DELETE", "STORE_ATTR", "STORE_S")) or _is_in_place(step)
        for step in get_instructions(code)
    )


def _is_in_place(step: Any) -> bool:
    return bool(step.opname == "BINARY_OP" and step.argrepr.endswith("="))


class Powers:
    """Of a reducer that can edit containers: which objects inside them it can edit too."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._is_unbounded = False  # it sets attributes, or calls code that we cannot read
        self._operates_in_place = False  # on something other than its own arguments
        self._names: set[str] = set()  # of the attributes and methods that it uses
        self._has_a_name: dict[type, bool] = {}
        self._read: set[int] = set()
        self._read_value(fn)
        self._names -= {"copy", "model_copy"}

    def may_reach_into(self, value: Any) -> bool:
        if self._is_unbounded:
            return True
        kind = type(value)
        if (has_a_name := self._has_a_name.get(kind)) is None:
            has_a_name = self._has_a_name[kind] = any(hasattr(kind, name) for name in self._names)
        held = getattr(value, "__dict__", {})
        return has_a_name or not SCALARS.issuperset(map(type, map(held.get, self._names)))

    def may_operate_on(self, value: Any) -> bool:
        """As `current[key] += new` does on an array."""
        return self._operates_in_place and hasattr(type(value), "__iadd__")

    def _read_value(self, value: Any) -> None:
        """Something that the code names, and so may call."""
        if id(value) in self._read or hasattr(value, "_traits"):  # ours edit nothing
            return
        self._read.add(id(value))
        if isinstance(value, FunctionType):
            self._read_code(value.__code__, value.__globals__)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # not bound yet
                    self._read_value(cell.cell_contents)
            for default in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()):
                self._read_value(default)
        elif isinstance(value, partial):
            for part in (value.func, *value.args, *value.keywords.values()):
                self._read_value(part)
        elif isinstance(value, ModuleType):
            self._is_unbounded |= value.__name__ not in _HARMLESS_MODULES
        elif isinstance(value, BuiltinFunctionType):
            self._is_unbounded |= value.__name__ in _REFLECTIVE
        elif not (type(value) in SCALARS or isinstance(value, type)):
            self._is_unbounded = True

    def _read_code(self, code: CodeType, names: dict[str, Any]) -> None:
        self._is_unbounded |= not _REFLECTIVE.isdisjoint(code.co_names)
        arguments = code.co_varnames[: code.co_argcount]
        for step, following in pairwise(get_instructions(code)):
            if step.opname in ("STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME"):
                self._is_unbounded = True
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                self._names.add(step.argval)
            elif step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
                self._names.add("__setitem__")
            elif step.opname == "LOAD_GLOBAL":
                self._read_value(names.get(step.argval))
            elif _is_in_place(step):
                stored = following.argval  # from Python 3.13, with the name that is loaded next
                name = stored[0] if isinstance(stored, tuple) else stored
                self._operates_in_place |= name not in arguments
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._read_code(constant, names)
