"""Savers: where a graph keeps its threads. See docs/storage.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bsp_async._not_offered import missing_name as _missing_name
from bsp_async.checkpoint._base import BaseCheckpointSaver
from bsp_async.checkpoint._lease import Lease
from bsp_async.checkpoint._memory import InMemorySaver
from bsp_async.checkpoint._rows import (
    CheckpointRow,
    RecordRow,
    Stored,
    ThreadInfo,
    ThreadRow,
    ThreadStatus,
)

if TYPE_CHECKING:
    from bsp_async.checkpoint._conformance import SaverConformance
    from bsp_async.checkpoint._postgres import PostgresSaver
    from bsp_async.checkpoint._sqlite import SqliteSaver

__all__ = [
    "BaseCheckpointSaver",
    "CheckpointRow",
    "InMemorySaver",
    "Lease",
    "PostgresSaver",
    "RecordRow",
    "SaverConformance",
    "SqliteSaver",
    "Stored",
    "ThreadInfo",
    "ThreadRow",
    "ThreadStatus",
]

_LAZY = {"PostgresSaver": "_postgres", "SaverConformance": "_conformance", "SqliteSaver": "_sqlite"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise _missing_name(__name__, name)
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
