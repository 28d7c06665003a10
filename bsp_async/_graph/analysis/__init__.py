"""What can be told about a graph from its topology alone."""

from bsp_async._graph.analysis.uneven import uneven_joins

__all__ = ["uneven_joins"]
