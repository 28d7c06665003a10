"""A call's input and config belong to its run from the moment of the call.

The run may start much later: at the first `await` or read, or after its thread is free. By then
the caller may be filling the same dict for its next call.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from operator import call
from typing import Any, TypeVar, cast

from .._state.isolation import copy_items
from .._state.views import copy_value
from .._types.control import Command, Send

Method = TypeVar("Method", bound=Callable[..., Any])


def own(given: Any) -> Any:
    """A copy as deep as a node's copy of the state."""
    if type(given) is dict:
        return copy_items(given)
    if isinstance(given, Command):
        update, goto = own_each(given.update, _own_pair), own_each(given.goto)
        return replace(given, update=update, resume=own(given.resume), goto=goto)
    if isinstance(given, Send):
        return replace(given, arg=own(given.arg))
    try:
        return copy_value(given)[0]
    except Exception:  # a dict that refuses changes, which needs no copy
        return given


def own_each(given: Any, own_item: Callable[[Any], Any] = own) -> Any:
    """For an argument that is one value, or a list of them."""
    return type(given)(map(own_item, given)) if type(given) in (list, tuple) else own(given)


def own_inputs(inputs: Any) -> Any:
    is_batch = isinstance(inputs, Iterable) and not isinstance(inputs, Mapping | str)
    return list(map(own, inputs)) if is_batch else inputs


def _own_pair(pair: Any) -> Any:
    return own_each(pair) if type(pair) is tuple else pair


def owning(**copiers: Callable[[Any], Any]) -> Callable[[Method], Method]:
    """Copy an `async def` method's first arguments as it is called, not as it is awaited."""
    in_order = tuple(copiers.values())

    def decorate(method: Method) -> Method:
        @wraps(method)
        def wrapper(self: Any, /, *args: Any, **named: Any) -> Any:
            for name in named.keys() & copiers.keys() if named else ():
                named[name] = copiers[name](named[name])
            return method(self, *map(call, in_order, args), *args[len(in_order) :], **named)

        return cast(Method, _marked_async(wrapper))

    return decorate


def _marked_async(fn: Any) -> Any:
    """Libraries ask `inspect.iscoroutinefunction` whether to await what they are given."""
    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(fn)
    # On 3.11 the flag is all that it looks at, and the interpreter does not.
    fn.__code__ = fn.__code__.replace(co_flags=fn.__code__.co_flags | inspect.CO_COROUTINE)
    return fn
