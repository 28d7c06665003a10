"""A graph's version, and patches that are saved under one version and applied under another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._engine.program import Program
from .._types.control import Overwrite, as_edit
from .._types.errors import CheckpointError, SerializationError, listed
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import unpack_plain, unseal
from . import format as fmt
from .deploy import layout_of
from .session import codec_for
from .upgrade import Upgrade


class NewerVersion(CheckpointError):
    """A later version of the graph saved this, so it is left for a replica that has that one."""


def newer_version(what: str, version: int, graph: str, own: int) -> NewerVersion:
    return NewerVersion(
        f"{what} was saved by version {version} of {graph}, and this is version {own}. Nothing "
        f"was changed. Leave it to a process that has version {version} or later."
    )


def dump_patch(
    program: Program, saver: BaseCheckpointSaver, patch: Mapping[str, Any], what: str
) -> bytes:
    """`what`, such as "the signal", names the patch in an error."""
    if untracked := sorted(program.channels.untracked.intersection(patch)):
        raise SerializationError(
            f"Cannot save {what}: it has {listed(untracked)}, and an untracked field is never "
            "saved. Leave it out, and pass such a value through the context."
        )
    codec, rows = codec_for(program, saver), fmt.pack_writes(patch.items())
    try:
        return codec.encode(rows, what)
    except SerializationError:
        for name, value, *_ in rows:
            codec.pack(value, f"field {name!r} of {what}")
        raise


def load_patch(
    program: Program, saver: BaseCheckpointSaver, data: bytes, version: int
) -> dict[str, Any]:
    """What `dump_patch` made under that version of the graph, as a patch for this one."""
    if version > program.version:
        raise newer_version("This patch", version, f"graph {program.name!r}", program.version)
    codec = codec_for(program, saver)
    if version == program.version:
        rows = codec.decode(data)
    else:
        upgrade = Upgrade(program, codec, version, None)
        rows = upgrade.writes(unpack_plain(unseal(data)), {})
        layout_of(program, codec).refit_writes(rows, upgrade.touched)
    return {
        name: (as_edit(value) if kind == ["edit"] else Overwrite(value)) if kind else value
        for name, value, *kind in rows
    }


def defaults_since(
    program: Program, saver: BaseCheckpointSaver, input_data: bytes, version: int
) -> dict[str, Any]:
    """What the upgrades would have added to a new thread, had its input been saved back then."""
    if version == program.version:
        return {}
    codec = codec_for(program, saver)
    upgrade = Upgrade(program, codec, version, None)
    given = {row[0]: row[1] for row in unpack_plain(unseal(input_data))} if input_data else {}
    rows = [[name, value, True] for name, value in upgrade.state({}, given).items()]
    layout_of(program, codec).refit_writes(rows, upgrade.touched)
    return {name: value for name, value, _ in rows if name in program.channels.names}
