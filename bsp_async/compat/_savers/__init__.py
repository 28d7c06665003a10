"""LangGraph's savers under the switch. The user keeps theirs, and ours works behind it."""

from .stores import ours_for
from .switch import Replace, switch_savers
from .theirs import as_stored_by_langgraph

__all__ = ["Replace", "as_stored_by_langgraph", "ours_for", "switch_savers"]
