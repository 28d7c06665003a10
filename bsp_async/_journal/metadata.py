"""What a checkpoint records of its call's config, for finding it later."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..checkpoint._codec.codec import Codec, holds_secret

_SCALARS = (str, int, float, bool)
_ADDRESS = ("thread_id", "checkpoint_id", "checkpoint_ns")
_DEPTH = 2  # in the body, and in its metadata


def recorded_metadata(codec: Codec, config: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's metadata and scalar configurable keys.

    They are not state, so an entry that cannot be saved is left out, as is one with a secret.
    """
    configurable = {
        key: value
        for key, value in config.get("configurable", {}).items()
        # By convention a key that starts with two underscores holds a secret.
        if type(value) in _SCALARS and key not in _ADDRESS and not str(key).startswith("__")
    }
    recorded = {}
    for key, value in {**config.get("metadata", {}), **configurable}.items():
        with suppress(Exception):
            name = str.__str__(key) if isinstance(key, str) else key  # as of a StrEnum
            data = codec.pack([name, value], "metadata", _DEPTH - 1)
            if type(value) in _SCALARS or not holds_secret(data):
                # A copy, which no later edit can make unsaveable.
                recorded[name] = value if type(value) in _SCALARS else codec.unpack(data)[1]
    return recorded
