"""The engine's one door to a saver."""

from .hook import Journal
from .store import Store

__all__ = ["Journal", "Store"]
