"""Answers a remote call's questions, on threads, as if a sync node were asking them."""

from __future__ import annotations

import asyncio
import os
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from ..._aio.threads import not_counted
from ..._engine.execute.call import Call
from ..._types.control import Signal
from ..._types.errors import SerializationError
from .._back_channel import HUNG_UP, TOKEN_BYTES, desks, start_thread
from .._pickle_errors import cannot_send
from .._pickling import dumps, loads
from .._protocol import Stoppable
from .messages import Relayed


class _GivenUp(Exception):
    """The effect failed on the worker, or the worker is gone."""


class _Claim:
    """One `once`. A thread holds the key in the ledger while the worker performs the effect."""

    def __init__(self, call: Call, key: str) -> None:
        self.is_granted: Future[bool] = Future()  # False if the result is on record already
        self.performed: Future[Any] = Future()
        self.recorded: Future[Any] = Future()
        start_thread(self._hold, call, key)

    def _hold(self, call: Call, key: str) -> None:
        try:
            self.recorded.set_result(call.once_sync(key, self._grant))
        except BaseException as error:
            self.recorded.set_exception(error)
        if not self.is_granted.done():
            self.is_granted.set_result(False)

    def _grant(self) -> Any:
        if not self.performed.done():
            self.is_granted.set_result(True)
        return self.performed.result()

    def give_up(self) -> None:
        with suppress(InvalidStateError):
            self.performed.set_exception(_GivenUp())


class Desk:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.label = call.attempt.task.node.label
        self.token = os.urandom(TOKEN_BYTES)
        self._remote: Future[Any] | None = None
        self._is_closed = False
        self._claims: dict[int, _Claim] = {}
        self._executions: list[bytes] = []  # Dask starts the call again when its worker dies
        self._signals: list[Signal] = []  # alive until their stand-ins come home
        self._lock = threading.RLock()
        desks[self.token] = self._answer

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
        """An effect that cannot be stopped is heard out, or a retry would perform it again."""
        with self._lock:
            if not self._is_closed or (self._claims and not isinstance(self._remote, Stoppable)):
                return
            desks.pop(self.token, None)
            remote, self._remote = self._remote, None  # a cycle would keep the run's pickles
        if remote is not None:
            remote.cancel()

    def _give_up(self, remote: Future[Any] | None = None) -> None:
        def release(_: object = None) -> None:
            with self._lock:
                claims, self._claims = self._claims, {}
            for claim in claims.values():
                claim.give_up()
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
                if self._claims:
                    self._give_up()
            if execution != self._executions[-1] or (self._is_closed and verb != "performed"):
                return HUNG_UP
        try:
            with not_counted():
                reply = False, getattr(self, f"_{verb}")(*details)
        except (asyncio.CancelledError, _GivenUp):
            return HUNG_UP
        except Signal as signal:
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
        value, schema = self.load("its question", data)
        with self._lock:
            return self.call.ask(value, schema, position)

    def _claim(self, number: int, key: str) -> tuple[bool, Any]:
        """Whether the worker is to perform the effect. If not, its recorded result."""
        with self._lock:
            if self._is_closed:
                raise _GivenUp
            claim = self._claims[number] = _Claim(self.call, key)
        if claim.is_granted.result():
            return True, None
        return False, self._settle(number, claim)

    def _performed(self, number: int, data: bytes | None) -> Any:
        if (claim := self._claims.get(number)) is None:
            raise _GivenUp
        with suppress(InvalidStateError):
            try:
                if data is None:
                    raise _GivenUp
                claim.performed.set_result(self.load("a result of once()", data))
            except (_GivenUp, SerializationError) as error:
                claim.performed.set_exception(error)
        return self._settle(number, claim)

    def _settle(self, number: int, claim: _Claim) -> Any:
        try:
            return claim.recorded.result()
        finally:
            with self._lock:
                if self._claims.get(number) is claim:
                    del self._claims[number]
            self._hang_up()
