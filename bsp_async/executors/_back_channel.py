"""The channel from a running call back to its caller: a question in bytes, an answer in bytes.

A call opens it only when it has something to say. Each question starts with the call's own
random token, and one without a live token is hung up on before anything in it is unpickled.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from multiprocessing.util import Finalize
from typing import Any, Protocol

from .._types.errors import NotSupportedError

TOKEN_BYTES = 16
HUNG_UP = b""
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")

# By token, what answers each call in progress. It may block.
servers: dict[bytes, Callable[[bytes], bytes]] = {}


class Unreachable(Exception):
    """The worker has no way to the caller."""


class BackChannel(Protocol):
    """A worker's end. It is pickled with the call."""

    def open(self) -> None:
        """On the executor's own thread, before the node starts."""

    def exchange(self, question: bytes) -> bytes:
        """Block for the answer, or HUNG_UP. Several threads may do so at once."""

    def close(self) -> None: ...


def answer(question: bytes) -> bytes:
    server = servers.get(question[:TOKEN_BYTES])
    return HUNG_UP if server is None else server(question[TOKEN_BYTES:])


class LocalChannel:
    """For a worker on the caller's machine: a Unix socket in a private folder, or a named pipe."""

    def __init__(self) -> None:
        self._address = _listen()
        self._idle: list[Any] = []

    def open(self) -> None:
        self._idle = []

    def exchange(self, question: bytes) -> bytes:
        try:
            connection = self._idle.pop()
        except IndexError:
            try:
                connection = Client(self._address)
            except (OSError, ValueError) as error:
                raise Unreachable from error
        try:
            connection.send_bytes(question)
            reply: bytes = connection.recv_bytes()
        except (OSError, EOFError):
            connection.close()
            return HUNG_UP
        self._idle.append(connection)
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


_listeners: dict[int, Listener] = {}  # by process id, since a fork inherits no thread
_creation = threading.Lock()


def _listen() -> Any:
    with _creation:
        if (listener := _listeners.get(os.getpid())) is None:
            listener = _listeners[os.getpid()] = _new_listener()
            start_thread(_accept, listener)
        return listener.address


def _new_listener() -> Listener:
    try:
        return Listener(backlog=128)
    except OSError as error:
        if "path too long" not in str(error):  # it has no errno
            raise
    for parent in _SHORT_FOLDERS:
        with suppress(OSError):
            folder = tempfile.mkdtemp(prefix="bsp_async-", dir=parent)
            Finalize(None, shutil.rmtree, (folder, True), exitpriority=-1)  # after the listener's
            return Listener(os.path.join(folder, "socket"), backlog=128)
    raise NotSupportedError(
        f"An executor's workers need a Unix socket, but the path {tempfile.gettempdir()!r} is too "
        f"long for one, and it cannot be made in {' or '.join(_SHORT_FOLDERS)} either. "
        "Set TMPDIR to a folder whose path has 60 bytes or fewer."
    )


def _accept(listener: Listener) -> None:
    pause = threading.Event()
    while True:
        try:
            start_thread(_converse, listener.accept())
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            pause.wait(0.1)


def _converse(connection: Any) -> None:
    with connection, suppress(OSError, EOFError):
        while reply := answer(connection.recv_bytes()):
            connection.send_bytes(reply)


def start_thread(fn: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=fn, args=args, name="bsp_async executor", daemon=True)
    thread.start()
    return thread
