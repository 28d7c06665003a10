"""What can be told about a graph from its topology alone."""

from .uneven import doubtful_joins, uneven_joins

__all__ = ["doubtful_joins", "uneven_joins"]
