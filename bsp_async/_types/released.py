"""Saved threads and pickles know a class by its module, so public ones keep their first module."""

import sys
from types import FunctionType


def keep_released_name(module: str, released: str) -> None:
    """Call it at the end of `module`, whose classes and functions then go by `released`."""
    found = sys.modules[released] = sys.modules[module]
    for value in vars(found).values():
        if isinstance(value, type | FunctionType) and value.__module__ == module:
            value.__module__ = released
