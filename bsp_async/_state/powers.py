"""What a reducer's code can do to its arguments, which says how much of them to copy for it.

This is a guess from bytecode, because a user's function has nowhere to declare it. It stays for its
worth: adding one dict to a list of 1,000 takes 2.5 µs, and 1,400 µs with the copy (Python 3.11).

For containers it errs towards copying. Other objects are costly to copy, and may be known by their
identity. So one is copied only on some sign of an edit: in the reducer, in a function that it
names, or in a method of the object that it calls.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dis import Instruction, get_instructions
from functools import lru_cache, partial
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType
from typing import Any

from .._types.control import MISSING
from .isolation import SCALARS

_REFLECTIVE = frozenset({"setattr", "delattr", "vars", "__dict__", "__setattr__"})
_TRUSTED = frozenset({*sys.stdlib_module_names, "bsp_async", "numpy", "pydantic"})
_MOST_FUNCTIONS = _MOST_KINDS = 100
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


@lru_cache(maxsize=512)
def cannot_edit(code: CodeType) -> bool:
    """True for the likes of `lambda a, b: a + b`: no call, no store, no in-place operator.

    It trusts plain operators not to edit their operands.
    """
    return not any(
        step.opname.startswith(("CALL", "DELETE", "STORE_ATTR", "STORE_S")) or _is_in_place(step)
        for step in get_instructions(code)
    )


def _is_in_place(step: Instruction) -> bool:
    return step.opname == "BINARY_OP" and step.argrepr.endswith("=")


class Powers:
    """Of a reducer that can edit containers: which objects inside them it can edit too.

    `kinds` are the classes of those objects, whose methods count as its code.
    """

    def __init__(self, fn: Callable[..., Any], kinds: frozenset[type] = frozenset()) -> None:
        self._fn, self._kinds = fn, kinds
        self.edits_arrays = False
        self.named: dict[int, Any] = {}  # its globals and the like, by id
        self._sets_any = False  # attribute, by a name that it works out
        self._set: tuple[str, ...] = ()  # the attributes that it assigns
        self._used: dict[str, set[Any]] = {}  # those that it reads, and the keys it takes from each
        self._functions = 0
        self._read_value(fn, is_reducer=True)
        self._read_methods()

    def over(self, kind: type) -> Powers:
        """With one more class. It is a new object, since runs on several loops share this one."""
        if kind in self._kinds:
            return self
        return Powers(self._fn, frozenset([kind, *list(self._kinds)[:_MOST_KINDS]]))

    def exposed(self, value: Any, held: dict[str, Any]) -> list[str] | None:
        """Which of an object's attributes lead to what it may edit. None if it edits nothing."""
        if self._sets_any:
            return list(held)
        used = self._used
        names = [
            name for name in used.keys() & held.keys() if not _is_harmless(held[name], used[name])
        ]
        is_set = self._set and any(hasattr(value, name) for name in self._set)
        return names if names or is_set else None

    def _read_methods(self) -> None:
        """Those that it calls by name, on its items or on a class, module or object it names."""
        known = -1
        while known != (known := len(self.named) + len(self._used)):
            owners = [value for value in self.named.values() if type(value) is not FunctionType]
            for owner in (*self._kinds, *owners):
                for name in (*self._used, *(() if isinstance(owner, type) else ["__call__"])):
                    found = getattr_static(owner, name, None)
                    found = getattr(found, "fget", found) if type(found) is property else found
                    if isinstance(found, FunctionType | staticmethod | classmethod):
                        self._read_value(getattr(found, "__func__", found))

    def _read_value(self, value: Any, *, is_reducer: bool = False) -> None:
        if type(value) in SCALARS or id(value) in self.named:
            return
        self.named[id(value)] = value
        parts: list[Any] = []
        if isinstance(value, partial):
            parts = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, MethodType):
            parts = [value.__func__, value.__self__]
        elif type(value) is dict:  # a table of functions
            parts = [item for item in list(value.values()) if type(item) is FunctionType]
        elif isinstance(value, FunctionType) and self._is_worth_reading(value):
            self._functions += 1
            own = value.__code__.co_varnames[:2] if is_reducer else ()
            parts = [value.__globals__.get(name) for name in self._read_code(value.__code__, own)]
            parts += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # not bound yet
                    parts.append(cell.cell_contents)
        for part in parts:
            self._read_value(part)

    def _is_worth_reading(self, fn: FunctionType) -> bool:
        package = str(fn.__globals__.get("__name__")).partition(".")[0]
        return package not in _TRUSTED and self._functions < _MOST_FUNCTIONS

    def _read_code(self, code: CodeType, own: tuple[str, ...]) -> Iterator[str]:
        """Yields the names of its globals. `own` are the reducer's arguments, which are copies."""
        self._sets_any |= not _REFLECTIVE.isdisjoint(code.co_names)
        self.edits_arrays |= ("out",) in code.co_consts
        steps = list(get_instructions(code))
        for name in _unspoken(code, steps):
            self._used.setdefault(name, set()).add(MISSING)
        for place, step in enumerate(steps[:-1]):
            following = steps[place + 1]
            if step.opname in ("STORE_ATTR", "DELETE_ATTR") and step.argval not in self._set:
                self._set += (step.argval,)
            elif step.opname in _ATTRIBUTE:
                self._used.setdefault(step.argval, set()).add(_key(steps[place + 1 : place + 3]))
            elif step.opname == "LOAD_GLOBAL":
                yield step.argval
            elif _is_in_place(step):
                stored = following.argval  # from Python 3.13, with the name that is loaded next
                self.edits_arrays |= (stored[0] if type(stored) is tuple else stored) not in own
            elif step.opname == "STORE_SLICE" or (
                following.opname == "STORE_SUBSCR"
                and (step.opname == "BUILD_SLICE" or type(step.argval) is slice)
            ):
                self.edits_arrays = True
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._read_code(constant, ())


def _unspoken(code: CodeType, steps: list[Instruction]) -> Iterator[str]:
    """The attributes that the code uses without a dot."""
    operations = {step.opname for step in steps}
    if not operations.isdisjoint(("STORE_SUBSCR", "DELETE_SUBSCR")):
        yield from ("__getitem__", "__setitem__", "__delitem__")
    if any(map(_is_in_place, steps)):
        yield from ("__iadd__", "__isub__", "__imul__", "__ior__", "__iand__")
    if "getattr" in code.co_names or "MATCH_CLASS" in operations:
        for constant in code.co_consts:
            items = constant if type(constant) is tuple else (constant,)
            yield from (item for item in items if type(item) is str)


def _key(steps: list[Instruction]) -> Any:
    """The key, if these steps go on with `["key"]` or `.get("key")`."""
    if len(steps) == 2:
        first, second = steps
        is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
        if first.opname == "LOAD_CONST" and type(first.argval) is str and is_subscript:
            return first.argval
        is_get = first.opname in _ATTRIBUTE and first.argval == "get"
        if is_get and second.opname == "LOAD_CONST" and type(second.argval) is str:
            return second.argval
    return MISSING


def _is_harmless(item: Any, keys: set[Any]) -> bool:
    """Whether the code gets only scalars out of an attribute, by those keys."""
    if type(item) is dict and MISSING not in keys:
        return SCALARS.issuperset(map(type, map(item.get, keys)))
    return type(item) in SCALARS
