"""How a user has a saver keep a type of which it knows nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from .._types.errors import ArgumentTypeError, InvalidArgumentError

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Converter(Generic[T]):
    """Saves instances of exactly `cls`. List it in a saver's `types`.

    `save` turns one into any value that can be saved, and `load` turns that back.
    """

    cls: type[T]
    _: KW_ONLY
    save: Callable[[T], Any]
    load: Callable[[Any], T]

    def __post_init__(self) -> None:
        if not (isinstance(self.cls, type) and callable(self.save) and callable(self.load)):
            raise ArgumentTypeError(
                "Converter takes a class and two functions: Converter(Money, save=str, load=Money)."
            )
        if self.cls in (type(None), bool, int, float, str, bytes, list, dict):
            raise InvalidArgumentError(
                f"A {self.cls.__name__} is always saved as it is. Give the Converter a class of "
                "your own or of a library."
            )
