"""Names this process so that another can prove it dead, and need not wait for its lease."""

from __future__ import annotations

import os
from collections import deque
from functools import cache

# Tokens that this process gave up but could not clear, because the store was out of reach.
abandoned: deque[str] = deque(maxlen=10_000)
# The holder of a lease for retention. It reads as dead, so any run may take its thread at once.
GIVES_WAY = "upkeep"


def this_process() -> str:
    """`<boot and namespaces> <pid> <start time>`, with `?` first where nothing can be proved."""
    return _identity(os.getpid())


def is_dead(holder: str, token: str) -> bool:
    """True only on proof: the same boot and pid namespace, and that process is gone."""
    ours = this_process()
    if holder == ours:
        return token in abandoned
    if holder == GIVES_WAY:
        return True
    parts = holder.split(" ")
    if len(parts) != 3 or parts[0] == "?" or parts[0] != ours.split(" ")[0]:
        return False
    try:
        os.kill(int(parts[1]), 0)
        state, started = _status(int(parts[1]))
    except ProcessLookupError:
        return True
    except (OSError, ValueError):
        return False  # another user's process, which /proc may hide
    return state in "ZX" or started != parts[2]  # not yet reaped, or its pid was used again


@cache
def _identity(pid: int) -> str:
    try:
        if os.readlink("/proc/self") != str(pid):
            return f"? {pid} 0"  # /proc shows another pid namespace
        with open("/proc/sys/kernel/random/boot_id") as file:
            boot = file.read().strip()
        # Start times are shown as seen from the reader's time namespace.
        spaces = [f"/proc/self/ns/{kind}" for kind in ("pid", "time")]
        inodes = [str(os.stat(path).st_ino) for path in spaces if os.path.exists(path)]
        return f"{'/'.join([boot, *inodes]) if inodes else '?'} {pid} {_status(pid)[1]}"
    except OSError:
        return f"? {pid} 0"


def _status(pid: int) -> tuple[str, str]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].decode().split()
    return fields[0], fields[19]
