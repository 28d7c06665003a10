"""What to do about a node that fails or is slow. Each policy checks its own values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from inspect import iscoroutinefunction
from typing import Any, Literal, NamedTuple, Self

from .errors import ArgumentTypeError, InvalidArgumentError, nearest
from .released import keep_released_name
from .runtime import Action
from .transient import is_transient

RetryOn = type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool]


class _RetryFields(NamedTuple):
    initial_interval: float
    backoff_factor: float
    max_interval: float
    max_attempts: int
    jitter: bool
    retry_on: RetryOn


class RetryPolicy(_RetryFields):
    """Run a failed node again. `max_attempts` includes the first."""

    __slots__ = ()

    def __new__(
        cls,
        initial_interval: float = 0.5,
        backoff_factor: float = 2.0,
        max_interval: float = 128.0,
        max_attempts: int = 3,
        jitter: bool = True,
        retry_on: RetryOn = is_transient,
    ) -> Self:
        classes = retry_on if isinstance(retry_on, list | tuple) else [retry_on]
        is_predicate = callable(retry_on) and not isinstance(retry_on, type)
        if not is_predicate and not all(
            isinstance(item, type) and issubclass(item, Exception) for item in classes
        ):
            raise ArgumentTypeError(
                "RetryPolicy's retry_on must be an exception class, a tuple of them, or a "
                f"function that takes the error, not {retry_on!r}."
            )
        if not isinstance(jitter, bool):
            raise ArgumentTypeError(f"RetryPolicy's jitter must be True or False, not {jitter!r}.")
        return super().__new__(
            cls,
            seconds("RetryPolicy's initial_interval", initial_interval, zero=True),
            number("RetryPolicy's backoff_factor", backoff_factor, "above 0", lambda x: x > 0),
            seconds("RetryPolicy's max_interval", max_interval, zero=True),
            positive_int("RetryPolicy's max_attempts", max_attempts),
            jitter,
            retry_on,
        )

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> Self:  # type: ignore[override]
        return cls(*iterable)  # so that `_replace` is checked too


@dataclass(frozen=True, kw_only=True, slots=True)
class TimeoutPolicy:
    """Bound one attempt: in all (`run_timeout`), or between signs of life (`idle_timeout`)."""

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    def __post_init__(self) -> None:
        if self.run_timeout is None and self.idle_timeout is None:
            raise InvalidArgumentError("TimeoutPolicy needs a run_timeout or an idle_timeout.")
        one_of("TimeoutPolicy's refresh_on", self.refresh_on, ("auto", "heartbeat"))
        for name in ("run_timeout", "idle_timeout"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, seconds(f"TimeoutPolicy's {name}", value))


@dataclass(frozen=True, slots=True)
class HedgePolicy:
    """Start a second attempt when the first is slow, and keep whichever succeeds first.

    Slow means `after` seconds, or else the node's own recent `quantile`. `budget` caps second
    attempts as a share of the node's calls.
    """

    after: float | timedelta | None = None
    quantile: float = 0.95
    budget: float = 0.1

    def __post_init__(self) -> None:
        if self.after is not None:
            object.__setattr__(self, "after", seconds("HedgePolicy's after", self.after, zero=True))
        number("HedgePolicy's quantile", self.quantile, "between 0 and 1", lambda x: 0 < x < 1)
        share("HedgePolicy's budget", self.budget)


@dataclass(frozen=True, slots=True)
class Quorum:
    """Go on once `count` (or a `share`) of a node's tasks in a step have succeeded."""

    count: int | None = None
    share: float | None = field(default=None, kw_only=True)
    grace: float | timedelta = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        if (self.count is None) == (self.share is None):
            raise InvalidArgumentError(
                "Quorum takes either a count or a share: Quorum(8) or Quorum(share=0.8)."
            )
        if self.count is not None:
            positive_int("Quorum's count", self.count)
        else:
            share("Quorum's share", self.share)
        object.__setattr__(self, "grace", seconds("Quorum's grace", self.grace, zero=True))


@dataclass(frozen=True, slots=True, kw_only=True)
class CachePolicy:
    """Reuse a node's result for an equal input, for `ttl` seconds or until it is evicted.

    The key is the input, the context and the config's `configurable`, or else what `key_func`
    returns. Nodes of one name and `namespace` share their results, across processes too.
    """

    key_func: Callable[..., Any] | None = None
    ttl: float | timedelta | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        key_func = self.key_func
        if key_func is not None and (not callable(key_func) or iscoroutinefunction(key_func)):
            raise ArgumentTypeError(
                "CachePolicy's key_func must be a sync function that takes the node's input, not "
                f"{key_func!r}."
            )
        if self.namespace is not None and not (isinstance(self.namespace, str) and self.namespace):
            raise ArgumentTypeError(
                f"CachePolicy's namespace must be a name, such as 'search-v1', not "
                f"{self.namespace!r}."
            )
        if self.ttl is not None:
            object.__setattr__(self, "ttl", seconds("CachePolicy's ttl", self.ttl))


def as_timeout(what: str, value: float | timedelta | TimeoutPolicy) -> TimeoutPolicy:
    if isinstance(value, TimeoutPolicy):
        return value
    return TimeoutPolicy(run_timeout=seconds(what, value))


def number(what: str, value: Any, wanted: str, accepts: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ArgumentTypeError(f"{what} must be a number {wanted}, not {value!r}.")
    if not (math.isfinite(value) and accepts(value)):
        raise InvalidArgumentError(f"{what} must be a number {wanted}, not {value!r}.")
    return value


def seconds(what: str, value: Any, *, zero: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if zero:
        return number(what, value, "of seconds, 0 or more", lambda x: x >= 0)
    return number(what, value, "of seconds above 0", lambda x: x > 0)


def share(what: str, value: Any) -> float:
    return number(what, value, "above 0 and at most 1", lambda x: 0 < x <= 1)


def positive_int(what: str, value: Any) -> int:
    if type(value) is int and value > 0:
        return value
    error = InvalidArgumentError if type(value) is int else ArgumentTypeError
    raise error(f"{what} must be a whole number, 1 or more, not {value!r}.")


def one_of(what: str, value: Any, valid: Sequence[str]) -> str:
    if value not in valid:
        raise InvalidArgumentError(f"{what} cannot be {value!r}. {nearest(value, valid)}")
    return str(value)


class Traced(NamedTuple):
    """What LangChain's tracers get in place of a node's input and output. None changes nothing."""

    input: Callable[[Any], Any] | None  # of the attempt
    output: Callable[[Any], Any] | None  # of its outcome


@dataclass(frozen=True, slots=True)
class NodePolicies:
    """A node's options as declared. Features read them, and the engine never does."""

    retry: tuple[RetryPolicy, ...] = ()
    timeout: TimeoutPolicy | None = None
    handler: Action | None = None
    handler_name: str = ""
    hedge: HedgePolicy | None = None
    quorum: Quorum | None = None
    speculative: bool = False
    max_concurrency: int | None = None
    executor: Any = None
    cache: CachePolicy | None = None
    cache_owner: str = ""  # the namespace of its entries, once it is compiled with a policy
    traced: Traced | None = None
    checkpointer: Any = False  # of a node that is a subgraph

    def over(self, defaults: NodePolicies) -> NodePolicies:
        if not (defaults.retry or defaults.timeout or defaults.handler or defaults.cache):
            return self
        handling = self if self.handler else defaults
        return replace(
            self,
            retry=self.retry or defaults.retry,
            timeout=self.timeout or defaults.timeout,
            cache=self.cache or defaults.cache,
            handler=handling.handler,
            handler_name=handling.handler_name,
        )


keep_released_name(__name__, "bsp_async._policies")
