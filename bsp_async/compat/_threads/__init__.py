"""Carries the threads that LangGraph stored over to our savers. See docs/importing.md.

`steps` reads one of LangGraph's checkpoints, and `places` puts it in our layout. `rows` does so for
a thread's newest ones, and `importer` decides when. `saver` has that happen on first use, and
`past` shows the older ones.
"""
