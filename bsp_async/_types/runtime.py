"""What a running node can see of its run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from functools import partial
from typing import Annotated, Any, Generic, TypeVar, overload

from .errors import InterruptTimeoutError, InvalidArgumentError, OutsideRunError
from .not_offered import ExplainsMissing
from .released import keep_released_name

Context = TypeVar("Context")
Result = TypeVar("Result")

When = float | timedelta | datetime  # a length of time from now, or a moment


class _Default(Enum):
    NONE = "no default"


class Managed(Enum):
    """Marks a field that the engine fills in for each step and never stores."""

    REMAINING_STEPS = "RemainingSteps"
    IS_LAST_STEP = "IsLastStep"


RemainingSteps = Annotated[int, Managed.REMAINING_STEPS]
IsLastStep = Annotated[bool, Managed.IS_LAST_STEP]


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Which attempt of which task is running."""

    task_id: str
    thread_id: str | None
    run_id: str | None
    checkpoint_id: str | None
    checkpoint_ns: str
    node_attempt: int
    node_first_attempt_time: float


@dataclass(slots=True)
class Action:
    """A user's function, and how to call it."""

    fn: Callable[..., Any]
    name: str
    is_async: bool
    extras: tuple[tuple[str, str], ...] = ()  # (parameter, the attribute of `Running` that it gets)
    schema: Any = None  # the annotation of its first parameter, if that is a schema
    accepts: Any = None  # that annotation, whatever it is
    returns: Any = None  # its return annotation


class Running:
    """One call of a node, router or error handler, in this process or on a worker."""

    error: Any = None  # the `NodeError` for a handler

    @property
    def runtime(self) -> Runtime[Any]:
        return Runtime(context=self.context, _running=self)

    @property
    def writer(self) -> StreamWriter:
        return StreamWriter(self)

    @property
    def previous(self) -> Any:
        return None

    def arguments(self, extras: tuple[tuple[str, str], ...]) -> dict[str, Any]:
        return {parameter: getattr(self, attribute) for parameter, attribute in extras}

    def fail_at_end(self, error: Exception) -> None:
        """The call is to end with this error, even if the function catches it."""

    @property
    @abstractmethod
    def context(self) -> Any: ...
    @property
    @abstractmethod
    def store(self) -> Any: ...
    @property
    @abstractmethod
    def config(self) -> dict[str, Any]: ...
    @property
    @abstractmethod
    def info(self) -> ExecutionInfo: ...
    @abstractmethod
    def write(self, chunk: Any) -> None: ...
    @abstractmethod
    async def send(self, chunk: Any) -> None: ...
    @abstractmethod
    def heartbeat(self) -> None: ...
    @abstractmethod
    def ask(self, value: Any, response_schema: Any, timeout: When | None) -> Any: ...
    @abstractmethod
    def sleep(self, duration: When) -> None: ...
    @abstractmethod
    async def once(self, key: str, effect: Callable[[], Any]) -> Any: ...
    @abstractmethod
    def once_sync(self, key: str, effect: Callable[[], Any]) -> Any: ...


CURRENT: ContextVar[Running | None] = ContextVar("bsp_async.current", default=None)


class StreamWriter:
    """Emits chunks in the `custom` stream mode. Does nothing when nobody streams that mode."""

    __slots__ = ("_running",)

    def __init__(self, _running: Running | None = None) -> None:
        self._running = _running

    def __call__(self, chunk: Any) -> None:
        """Emit now. On a full buffer a worker thread blocks; the loop cannot, and raises."""
        if self._running is not None:
            self._running.write(chunk)

    async def send(self, chunk: Any) -> None:
        """Emit, waiting while the buffer is full."""
        if self._running is not None:
            await self._running.send(chunk)


class Runtime(ExplainsMissing, Generic[Context]):
    """A node's handle on its run. `Runtime(context=...)` makes one for a node's unit test."""

    __slots__ = ("_previous", "_running", "_store", "context")

    def __init__(
        self,
        *,
        context: Context = None,  # type: ignore[assignment]
        store: Any = None,
        previous: Any = None,
        _running: Running | None = None,
    ) -> None:
        self.context = context
        self._store, self._previous, self._running = store, previous, _running

    @property
    def store(self) -> Any:
        """What `compile(store=...)` was given, or None."""
        return self._store if self._running is None else self._running.store

    @property
    def previous(self) -> Any:
        """In an entrypoint, what its last run on this thread saved. Otherwise None."""
        return self._previous if self._running is None else self._running.previous

    @property
    def stream_writer(self) -> StreamWriter:
        return StreamWriter(self._running)

    @property
    def execution_info(self) -> ExecutionInfo:
        return (self._running or _current("runtime.execution_info")).info

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of this task, across retries, pauses and crashes."""
        return self.execution_info.task_id

    def heartbeat(self) -> None:
        """Reset the node's idle timeout."""
        if self._running is not None:
            self._running.heartbeat()

    @overload
    async def once(
        self, key: str, fn: Callable[..., Awaitable[Result]], /, *args: Any, **kwargs: Any
    ) -> Result: ...
    @overload
    async def once(
        self, key: str, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Result: ...
    async def once(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` and record its result, so that a rerun of this task does not call it again.

        A crash between the call and its record still repeats it.
        """
        running = self._running or _current("runtime.once()")
        return await running.once(key, partial(fn, *args, **kwargs))

    def once_sync(
        self, key: str, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Result:
        """`once`, for sync nodes."""
        running = self._running or _current("runtime.once_sync()")
        result: Result = running.once_sync(key, partial(fn, *args, **kwargs))
        return result

    async def sleep(self, duration: When) -> None:
        """Pause the run for seconds or a `timedelta`, or until a `datetime`, holding nothing.

        At that time a watcher runs the node again from its start, and this returns.
        """
        (self._running or _current("runtime.sleep()")).sleep(duration)

    def sleep_sync(self, duration: When) -> None:
        """`sleep`, for sync nodes."""
        (self._running or _current("runtime.sleep_sync()")).sleep(duration)


def get_runtime(context_schema: type[Context] | None = None) -> Runtime[Context]:
    """The running node's `Runtime`. The argument only tells a type checker the context's type."""
    running = _current("get_runtime()")
    return Runtime(context=running.context, _running=running)


def get_config() -> dict[str, Any]:
    """The running node's config."""
    return _current("get_config()").config


def get_store() -> Any:
    """The running graph's store, or None if it has none."""
    return _current("get_store()").store


def get_stream_writer() -> StreamWriter:
    """The running node's writer for the `custom` stream mode."""
    return StreamWriter(_current("get_stream_writer()"))


def interrupt(
    value: Any,
    *,
    response_schema: Any = None,
    timeout: When | None = None,
    default: Any = _Default.NONE,
) -> Any:
    """Pause the run with a question. On resume the node runs again, and this returns the answer.

    Past its `timeout` it returns `default` instead, or with none raises `InterruptTimeoutError`.
    """
    running = _current("interrupt()")
    if timeout is None and default is not _Default.NONE:
        raise InvalidArgumentError("interrupt() returns its default at a deadline. Give a timeout.")
    try:
        return running.ask(value, response_schema, timeout)
    except InterruptTimeoutError:
        if default is _Default.NONE:
            raise
        return default


def _current(what: str) -> Running:
    if (running := CURRENT.get()) is None:
        raise OutsideRunError(
            f"{what} works only inside a running node or router. In a thread that you start "
            "yourself, carry the context over with contextvars.copy_context().run."
        )
    return running


keep_released_name(__name__, "bsp_async._runtime")
