"""What wraps the engine. `layers` orders those around a node, and `_graph/hooks.py` the hooks."""
