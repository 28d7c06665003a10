"""What can be told about a graph from its topology alone."""

from .uneven import uneven_joins

__all__ = ["uneven_joins"]
