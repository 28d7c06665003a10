"""The vocabulary that every other package shares. Nothing here runs a graph."""
