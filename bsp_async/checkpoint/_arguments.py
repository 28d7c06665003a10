"""Checks of the arguments that savers take."""

from __future__ import annotations

import math

from .._types.errors import ArgumentTypeError, InvalidArgumentError


def check_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ArgumentTypeError(f"{name} takes a number of seconds, not {type(value).__name__}.")
    if not 0 < value < math.inf:
        raise InvalidArgumentError(f"{name} must be finite and above 0, not {value!r}.")


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int):
        raise ArgumentTypeError(f"{name} takes a whole number, not {type(value).__name__}.")
    if value < least:
        raise InvalidArgumentError(f"{name} must be at least {least}, not {value}.")


def check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        kind = type(value).__name__
        raise ArgumentTypeError(f"{name} must be text, not {kind}. Pass str({name}).")


def check_filters(**values: object) -> None:
    for name, value in values.items():
        if value is not None:
            check_text(name, value)
