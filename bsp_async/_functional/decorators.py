"""The two decorators. The rest of the package loads when one is first used."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Sequence
from datetime import timedelta
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Never, ParamSpec, Protocol, TypeVar, overload

from .._graph.build.actions import name_of
from .._graph.build.nodes import read_policies
from .._graph.compiled import AnyGraph, CompiledStateGraph
from .._graph.definition import Definition
from .._graph.options import reject_unknown, renamed
from .._types.errors import ArgumentTypeError
from .._types.policies import CachePolicy, RetryPolicy, TimeoutPolicy
from .final import Final

if TYPE_CHECKING:
    from ..checkpoint import BaseCheckpointSaver

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Given = TypeVar("Given", covariant=True)

_Retry = RetryPolicy | Sequence[RetryPolicy] | None
_Timeout = float | timedelta | TimeoutPolicy | None


class _Future(Protocol[Given]):
    def __await__(self) -> Generator[Any, None, Given]: ...
    def result(self, timeout: float | None = None) -> Given: ...
    def done(self) -> bool: ...
    def cancel(self) -> bool: ...


class _Decorator(Protocol):
    @overload
    def __call__(
        self, fn: Callable[Arguments, Awaitable[Result]], /
    ) -> Callable[Arguments, _Future[Result]]: ...
    @overload
    def __call__(
        self, fn: Callable[Arguments, Result], /
    ) -> Callable[Arguments, _Future[Result]]: ...


@overload
def task(fn: Callable[Arguments, Awaitable[Result]], /) -> Callable[Arguments, _Future[Result]]: ...
@overload
def task(fn: Callable[Arguments, Result], /) -> Callable[Arguments, _Future[Result]]: ...
@overload
def task(
    *,
    name: str | None = None,
    retry_policy: _Retry = None,
    cache_policy: CachePolicy | None = None,
    timeout: _Timeout = None,
) -> _Decorator: ...
def task(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    retry_policy: _Retry = None,
    cache_policy: CachePolicy | None = None,
    timeout: _Timeout = None,
    **unknown: Never,
) -> Any:
    """Make a function's calls start at once, return futures, and not repeat on a resume."""
    retry_policy = renamed(unknown, "retry", "retry_policy", retry_policy)
    reject_unknown("@task", task, unknown)

    def decorate(fn: Any) -> Any:
        from .task import TaskFunction

        own = name_of(fn) if name is None else name
        policies = read_policies(own, retry_policy, timeout, None, cache_policy)
        function = TaskFunction(fn, own, policies)

        def start(*args: Any, **kwargs: Any) -> Any:
            return function.start(args, kwargs)

        vars(update_wrapper(start, fn)).update(
            clear_cache=function.clear_cache, aclear_cache=function.aclear_cache, _task_name=own
        )
        return start

    return decorate if fn is None else decorate(fn)


class entrypoint:
    """Make a function of one input into a graph, with a graph's ways to run and to read threads."""

    final = Final

    def __init__(
        self,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        store: Any = None,
        cache: Any = None,
        context_schema: Any = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: _Retry = None,
        timeout: _Timeout = None,
        **unknown: Never,
    ) -> None:
        if callable(checkpointer) and not isinstance(checkpointer, type):
            raise ArgumentTypeError("@entrypoint needs its parentheses: write @entrypoint().")
        retry_policy = renamed(unknown, "retry", "retry_policy", retry_policy)
        context_schema = renamed(unknown, "config_schema", "context_schema", context_schema)
        reject_unknown("@entrypoint()", entrypoint.__init__, unknown)
        self._policies = retry_policy, timeout, None, cache_policy
        self._define = partial(
            Definition,
            checkpointer=checkpointer,
            store=store,
            cache=cache,
            context_schema=context_schema,
        )

    def __call__(self, fn: Callable[..., Any]) -> AnyGraph:
        from .program import function_program

        name = name_of(fn)
        program, layers = function_program(fn, name, read_policies(name, *self._policies))
        unset: dict[str, Any] = {"interrupt_before": (), "interrupt_after": (), "observers": ()}
        unset |= {"subgraphs": {}, "limit": None, "debug": False, "config": {}, "builder": None}
        return CompiledStateGraph(self._define(program, layers, **unset))
