"""The bridge to langchain-core.

`wiring`, `ambient`, `messages_mode`, `tracing` and `extra` can be loaded without it. The other
modules import it, and are loaded only for a program that already has, or that asks for them.
"""
