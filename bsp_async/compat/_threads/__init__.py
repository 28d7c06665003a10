"""Carries the threads that LangGraph stored over to our savers. See docs/importing.md.

`steps` reads one of LangGraph's checkpoints, `rows` makes ours of a thread's newest ones, and
`importer` decides when. `saver` has that happen on first use, and `past` shows the older ones.
"""
