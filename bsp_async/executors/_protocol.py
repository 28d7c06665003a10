"""What the engine asks of an executor, and the two things that ours do beyond it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, runtime_checkable

from .._types.errors import GraphError


@runtime_checkable
class Executor(Protocol):
    """Somewhere to run a call. Every `concurrent.futures.Executor` is one."""

    def submit(self, fn: Callable[..., Any], /, *args: Any) -> Future[Any]:
        """Have `fn(*args)` called, and return its future.

        It is called off the event loop. `fn`, `args` and the result all suit plain `pickle`.
        The future is cancelled when its result is no longer wanted.
        """


class WorkerLostError(GraphError, ConnectionError):
    """A worker died under a call. The default `RetryPolicy` runs the node again."""


class Shared:
    """A large argument of many calls. Our executors ship it once; others with each call.

    The function receives something with the same `read` method.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.copies: dict[object, Any] = {}  # by executor: where it put this. Freed with us.

    def read(self) -> bytes:
        return self.data

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.data,)


class Stoppable(Future[Any]):
    """The future of a call that `cancel` stops even while it runs."""

    def __init__(self) -> None:
        super().__init__()
        self.is_started = False
        self.ended: Future[None] = Future()  # of a started call: none of its code runs any more
