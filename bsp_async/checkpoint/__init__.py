"""Savers: where a graph keeps its threads. See docs/storage.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._types.not_offered import missing_name as _missing_name
from ._base import BaseCheckpointSaver
from ._converter import Converter
from ._leases.lease import Lease
from ._memory import InMemorySaver
from ._rows import CheckpointRow, RecordRow, Stored, ThreadInfo, ThreadRow, ThreadStatus

if TYPE_CHECKING:
    from ._conformance import SaverConformance
    from ._postgres.saver import PostgresSaver
    from ._sqlite.saver import SqliteSaver

__all__ = [
    "BaseCheckpointSaver",
    "CheckpointRow",
    "Converter",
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

_LAZY = {
    "PostgresSaver": "_postgres.saver",
    "SaverConformance": "_conformance",
    "SqliteSaver": "_sqlite.saver",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise _missing_name(__name__, name)
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
