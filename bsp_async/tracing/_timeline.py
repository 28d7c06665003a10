"""`Timeline`: an observer that records runs, to print, to show in a notebook or to save."""

from __future__ import annotations

import os
from html import escape
from pathlib import Path

from .._types.errors import ArgumentTypeError
from .._types.observer import Event
from ._records import Recorder
from ._table import table


class Timeline:
    """Records each run that it observes. It can be read at any time, also in the middle of one.

    With `patches=False` it keeps no values: no patch, payload, question or error message.
    """

    def __init__(self, *, patches: bool = True) -> None:
        if not isinstance(patches, bool):
            raise ArgumentTypeError(f"patches takes True or False, not {patches!r}.")
        self._recorder = Recorder(patches)

    def on_event(self, event: Event, /) -> None:
        self._recorder.add(event)

    def clear(self) -> None:
        """Forget the runs that have started so far."""
        self._recorder.runs = []

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        from ._page import page

        return page(list(self._recorder.runs), self._recorder.keeps_values)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_html(), encoding="utf-8")

    def __repr__(self) -> str:
        if runs := list(self._recorder.runs):
            return "\n\n".join(map(table, runs))
        return "No run recorded yet. Pass observers=[timeline] to compile() or to a call."

    def _repr_html_(self) -> str:
        # In a frame, so that neither the notebook's styles nor its origin reach the page.
        return (
            '<iframe sandbox="allow-scripts" title="Timeline" '
            'style="width:100%;height:560px;border:1px solid #8884;resize:vertical" '
            f'srcdoc="{escape(self.to_html())}"></iframe>'
        )
