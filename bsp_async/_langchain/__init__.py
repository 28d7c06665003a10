"""The bridge to langchain-core.

`wiring`, `ambient` and `messages_mode` never import it. The other modules do, and are loaded only
for a program that already has.
"""
