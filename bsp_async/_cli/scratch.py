"""The saver for a run that was given none, which lets it pause and be answered."""

from __future__ import annotations

import os
from typing import Any

from ..checkpoint import InMemorySaver
from ..checkpoint._codec.codec import Codec
from ..checkpoint._codec.standard import Unsupported

_MARK = os.urandom(16)
_kept: dict[int, Any] = {}


class _LenientCodec(Codec):
    """Keeps by reference what cannot be saved: with no saver at all, the graph would have run."""

    def _lower(self, value: Any, depth: int) -> Any:
        try:
            return super()._lower(value, depth)
        except (Unsupported, RecursionError) as error:
            if isinstance(error, RecursionError) and depth > 1:
                raise  # so a value that contains itself is kept from its top
            _kept[id(value)] = value
            return [_MARK, id(value)]

    def _build(self, items: list[Any]) -> Any:
        if len(items) == 2 and type(items[0]) is bytes and items[0] == _MARK:
            return _kept[items[1]]
        return super()._build(items)


class ScratchSaver(InMemorySaver):
    _codec_class = _LenientCodec
