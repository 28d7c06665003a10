"""The way to langchain-core's `Runnable`, for a program that may not have the extra."""

from __future__ import annotations

from typing import Any

from .._types.errors import needs_extra


def runnable_class(needed_by: str) -> Any:
    try:
        from langchain_core.runnables import Runnable
    except ImportError as error:
        raise ImportError(needs_extra(needed_by, "langchain-core", "langchain")) from error
    return Runnable
