"""The barrier's long tail, beside LangGraph. See also `python -m benchmarks.tail --help`."""

from benchmarks.tail.suite import main

__all__ = ["main"]
