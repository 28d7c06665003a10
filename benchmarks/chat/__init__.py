"""A chat turn on a saved thread, beside LangGraph with and without its `DeltaChannel`."""

from benchmarks.chat.report import main

__all__ = ["main"]
