"""The model, and nothing else. Start at `loop`."""
