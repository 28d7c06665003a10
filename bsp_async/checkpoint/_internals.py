"""What the rest of the package may know of a saver, beyond the contract that users see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from .._types.errors import NotSupportedError
from ._base import BaseCheckpointSaver
from ._codec.chain import Head
from ._codec.codec import Codec
from ._heads import Heads
from ._leases.lease import Lease
from ._queue.contract import Queue
from ._rows import CheckpointRow, RecordRow, Stored

T = TypeVar("T")


def behind(saver: T) -> T:
    """The saver that this one only stands in front of, or else itself. For telling two apart."""
    return cast(T, getattr(saver, "_behind", saver))


def codec_class(saver: BaseCheckpointSaver) -> type[Codec]:
    """The kind of codec with which this saver's rows are written and read."""
    return saver._codec_class  # noqa: SLF001


def heads_of(saver: BaseCheckpointSaver) -> Heads:
    return saver._heads  # noqa: SLF001


async def load_newest(
    saver: BaseCheckpointSaver, thread_id: str, ns: str, lease: Lease | None = None
) -> tuple[Stored | None, Head | None]:
    """With the head that `open_chain` must be given. `lease` is one that has written nothing."""
    if (known := heads_of(saver).take(thread_id, ns)) is None:
        return await saver.load(thread_id, ns), None
    return await saver._load_since(thread_id, known.row, lease), known  # noqa: SLF001


def queue_of(saver: BaseCheckpointSaver) -> Queue | None:
    return saver._open_queue()  # noqa: SLF001


def require_queue(saver: BaseCheckpointSaver, what: str) -> Queue:
    if (queue := queue_of(saver)) is None:
        raise NotSupportedError(
            f"{what} needs a saver that keeps timers, queued runs and signals, and "
            f"{type(saver).__name__} does not. Use InMemorySaver, SqliteSaver or PostgresSaver, or "
            "a subclass of one."
        )
    return queue


def keeps_resting_status(saver: BaseCheckpointSaver) -> bool:
    """Whether a thread whose holder is gone has the status of its last write."""
    return saver._keeps_resting_status  # noqa: SLF001


def owe_cancel(saver: BaseCheckpointSaver, lease: Lease) -> None:
    """After its release has failed: keep trying to release it as "cancelled"."""
    saver._late.owe(saver.release_thread, lease)  # noqa: SLF001


def write_now_of(
    saver: BaseCheckpointSaver,
) -> Callable[[Lease, Sequence[CheckpointRow | RecordRow]], bool]:
    """The saver's `write` with no await. It returns False if it did nothing."""
    return saver._write_now  # noqa: SLF001
