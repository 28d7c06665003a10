"""Run a node's calls elsewhere: `add_node(..., executor=...)`. Plan and barrier stay here."""

from ._dask import DaskExecutor
from ._process import ProcessExecutor
from ._protocol import Executor, WorkerLostError

__all__ = ["DaskExecutor", "Executor", "ProcessExecutor", "WorkerLostError"]
