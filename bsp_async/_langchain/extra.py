"""The way to langchain-core's `Runnable`, for a program that may not have the extra."""

from __future__ import annotations

from typing import Any

HOW_TO_INSTALL = (
    "It comes with bsp-async's `langchain` extra: pip install '.[langchain]' in a clone."
)


def runnable_class(needed_by: str) -> Any:
    try:
        from langchain_core.runnables import Runnable
    except ImportError as error:
        raise ImportError(f"{needed_by} needs langchain-core. {HOW_TO_INSTALL}") from error
    return Runnable
