"""The files through which a process pool's large values pass.

Writing one releases the GIL, as pickling it into a pipe would not, and one file serves every
worker. A worker that is killed halfway through a file also leaves no pipe half written.
"""

from __future__ import annotations

import tempfile
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

from ._protocol import Shared

_placing = threading.Lock()


class Spooled(NamedTuple):
    path: str

    def read(self) -> bytes:
        return Path(self.path).read_bytes()

    def discard(self) -> None:
        Path(self.path).unlink(missing_ok=True)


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
            weakref.finalize(shared, spooled.discard)
    copy: Spooled = shared.copies[folder]
    return copy
