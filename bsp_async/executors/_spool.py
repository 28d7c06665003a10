"""The files through which a process pool's large values pass.

Writing one releases the GIL, as pickling it into a pipe would not, and one file serves every
worker. A worker that is killed halfway through a file also leaves no pipe half written.
"""

from __future__ import annotations

import _thread
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from ._protocol import Shared

_placing = threading.Lock()


class Spooled(NamedTuple):
    path: str

    def read(self) -> bytes:
        return Path(self.path).read_bytes()

    def discard(self) -> None:
        Path(self.path).unlink(missing_ok=True)


class Ticket:
    """A file that a worker removes as it starts a call. If it dies, that tells whether it had."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._path = os.path.join(folder, f"ticket-{threading.get_ident()}")

    def __enter__(self) -> Self:
        with suppress(OSError):  # the call will count as started, which is the safe guess
            os.close(os.open(self._path, os.O_CREAT))
        return self

    def __exit__(self, *exception: object) -> None:
        self.use()

    def use(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    @property
    def is_unused(self) -> bool:
        return os.path.exists(self._path)


def when_collected(owner: object, cleanup: Callable[[], None]) -> None:
    """On a new thread, since the collector may strike on the event loop, or under any lock."""
    weakref.finalize(owner, _thread.start_new_thread, cleanup, ()).atexit = False


def spool(folder: str, data: bytes) -> Spooled:
    descriptor, path = tempfile.mkstemp(dir=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
    except OSError as error:
        Spooled(path).discard()
        error.add_note(f"ProcessExecutor passes large values through {folder}. Set TMPDIR to move.")
        raise
    return Spooled(path)


def spool_once(folder: str, shared: Shared) -> Spooled:
    with _placing:
        if folder not in shared.copies:
            spooled = shared.copies[folder] = spool(folder, shared.data)
            when_collected(shared, spooled.discard)
    copy: Spooled = shared.copies[folder]
    return copy
