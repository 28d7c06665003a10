"""Marks an answer that came as JSON, where a strict `date` is text and a tuple is a list.

Its node validates it each time that it runs, perhaps in another process. So the mark is saved with
the answer, and is part of the stored format.
"""

from __future__ import annotations

from typing import Any

_MARK = "bsp_async.json"


def marked(answer: Any) -> tuple[str, Any]:
    return _MARK, answer


def is_marked(answer: Any) -> bool:
    is_pair = type(answer) is tuple and len(answer) == 2
    return is_pair and type(answer[0]) is str and answer[0] == _MARK


def as_given(answer: Any) -> Any:
    return answer[1] if is_marked(answer) else answer
