"""Answers a remote call's questions, on threads, as if a sync node were asking them.

- Once the call is closed, the worker is hung up on, which it takes as a cancellation.
- A `once` is claimed here and performed there. A claim lasts until the worker reports or is gone,
  even past the close, or a retry would perform the effect a second time.
"""

from __future__ import annotations

import asyncio
import os
import threading
from concurrent.futures import Future
from typing import Any

from ..._aio.threads import not_counted
from ..._features.node_call import NodeCall
from ..._features.once import LocalClaim
from ..._types.control import ControlFlow
from ..._types.errors import SerializationError
from .._back_channel import HUNG_UP, TOKEN_BYTES, servers
from .._pickle_errors import cannot_send
from .._pickling import dumps, loads
from .._protocol import Stoppable
from .messages import Relayed


class _GivenUp(Exception):
    """The effect failed on the worker, or the worker is gone."""


class CallServer:
    def __init__(self, call: NodeCall) -> None:
        self.call = call
        self.label = call.attempt.task.node.label
        self.token = os.urandom(TOKEN_BYTES)
        self._remote: Future[Any] | None = None
        self._is_closed = False
        self._claims: dict[int, LocalClaim] = {}
        self._executions: list[bytes] = []  # Dask starts the call again when its worker dies
        self._signals: list[ControlFlow] = []  # alive until their stand-ins come home
        self._lock = threading.RLock()
        servers[self.token] = self._answer

    def attend(self, remote: Future[Any]) -> None:
        with self._lock:
            self._remote = remote
        remote.add_done_callback(self._give_up)
        self._hang_up()

    def close(self) -> Future[Any] | None:
        """The call's future, if it got as far as the executor."""
        with self._lock:
            self._is_closed, remote = True, self._remote
        self._hang_up()
        return remote

    def _hang_up(self) -> None:
        with self._lock:
            if not self._is_closed or (self._claims and not isinstance(self._remote, Stoppable)):
                return
            servers.pop(self.token, None)
            remote, self._remote = self._remote, None  # a cycle would keep the run's pickles
        if remote is not None:
            remote.cancel()

    def _give_up(self, remote: Future[Any] | None = None) -> None:
        def release(_: object = None) -> None:
            with self._lock:
                claims, self._claims = self._claims, {}
            for claim in claims.values():
                claim.release()
            self._hang_up()

        if isinstance(remote, Stoppable) and remote.is_started:
            remote.ended.add_done_callback(release)
        else:
            release()

    def _answer(self, question: bytes) -> bytes:
        execution, verb, details = loads(question)
        with self._lock:
            if execution not in self._executions:
                self._executions.append(execution)
                if len(self._executions) > 1:
                    self._give_up()
            if execution != self._executions[-1] or (self._is_closed and verb != "performed"):
                return HUNG_UP
        try:
            with not_counted():
                reply = False, getattr(self, f"_{verb}")(*details)
        except (asyncio.CancelledError, _GivenUp):
            return HUNG_UP
        except ControlFlow as signal:
            self._signals.append(signal)
            Relayed.originals[key := os.urandom(12).hex()] = signal
            reply = True, key
        except Exception as error:
            reply = True, error
        try:
            return dumps(reply)
        except Exception as error:
            return dumps((True, cannot_send(self.label, "the answer", reply[1], error)))

    def load(self, what: str, data: bytes, resolve: Any = None) -> Any:
        try:
            return loads(data, resolve)
        except Exception as error:
            raise SerializationError(
                f"{self.label} ran on a worker, but {what} cannot be loaded here "
                f"({type(error).__name__}: {error}). Use plain data, or install the same code "
                "on both sides."
            ) from error

    def _write(self, chunks: list[bytes], beats: set[bool]) -> None:
        for is_write in beats:
            self.call.heartbeat(is_write=is_write)
        for chunk in chunks:
            self.call.write(self.load("a stream chunk", chunk))

    def _ask(self, position: int, data: bytes) -> Any:
        value, schema, timeout = self.load("its question", data)
        with self._lock:
            return self.call.ask(value, schema, timeout, position)

    def _sleep(self, position: int, data: bytes) -> None:
        duration = self.load("its sleep", data)
        with self._lock:
            self.call.sleep(duration, position)

    def _claim(self, number: int, key: str) -> tuple[bool, Any]:
        """Whether the worker is to perform the effect. If not, its recorded result."""
        claim, claims = LocalClaim(self.call.attempt, key), self._claims
        if not claim.take():
            return False, claim.result()
        with self._lock:
            if claims is self._claims and not self._is_closed:  # else it went while we waited
                claims[number] = claim
                return True, None
        claim.release()
        raise _GivenUp

    def _performed(self, number: int, data: bytes | None) -> Any:
        with self._lock:
            claim = self._claims.pop(number, None)
        if claim is None:
            raise _GivenUp
        try:
            if data is None:
                raise _GivenUp
            claim.record(self.load("a result of once()", data))
        finally:
            claim.release()
            self._hang_up()
        return claim.result()
