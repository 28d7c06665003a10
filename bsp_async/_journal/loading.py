"""A stored checkpoint as a graph reads it: refused if it is newer, else brought up to date."""

from __future__ import annotations

from collections.abc import Mapping

from .._engine.program import Program
from ..checkpoint._codec.chain import Chain, Head, Packed, open_chain
from ..checkpoint._codec.codec import Codec, unpack_plain, unseal
from ..checkpoint._rows import Stored
from . import format as fmt
from .deploy import layout_of
from .read import Saved, as_upgraded, decoded
from .renames import with_new_names
from .stamps import Stamp
from .upgraded import upgraded
from .versions import newer_version


def load(
    program: Program, codec: Codec, thread_id: str, stored: Stored, known: Head | None = None
) -> tuple[Saved, Chain]:
    """The checkpoint, and a chain that goes on from it."""
    packed, chain = open_chain(codec, stored.chain, known)
    return interpret(program, codec, thread_id, packed, stored.records), chain


def interpret(
    program: Program, codec: Codec, thread_id: str, as_stored: Packed, records: Mapping[str, bytes]
) -> Saved:
    packed = as_upgraded(as_stored, records)
    stamp, of_records = stamps_of(packed, records)
    _refuse(program, thread_id, of_records)  # before any of its classes is looked for
    is_older = stamp.versions.get("", 1) < program.version
    if is_older:
        saved = upgraded(program, codec, thread_id, packed, records, stamp, of_records)
    else:
        saved = decoded(codec, packed, records)
    if program.renamed:
        saved = with_new_names(program, saved)
    saved = layout_of(program, codec).refit_state(saved)
    if is_older or packed is not as_stored:
        saved.is_upgraded, saved.replaced = is_older, as_stored.field_names
        saved.stamp = saved.stamp or saved.checkpoint.stamp
        if is_older:  # they are a part of its values now
            saved.erased = [key for key in records if key.startswith(fmt.VALUE)]
    return saved


def stamps_of(packed: Packed, records: Mapping[str, bytes]) -> tuple[Stamp, Stamp]:
    """The checkpoint's, and that of its records, which is never the older."""
    stamp = Stamp.read(packed.stamp)
    data = records.get(fmt.SCHEMA)
    return stamp, stamp if data is None else Stamp.read(unpack_plain(unseal(data)))


def stored_stamp(stored: Stored | None) -> Stamp:
    if stored is None:
        return Stamp.read(None)
    return Stamp.read(as_upgraded(open_chain(Codec(), stored.chain)[0], stored.records).stamp)


def refuse_newer(program: Program, thread_id: str, stored: Stored | None) -> None:
    if stored is not None:
        packed, _ = open_chain(Codec(), stored.chain)
        _refuse(program, thread_id, stamps_of(packed, stored.records)[1])


def _refuse(program: Program, thread_id: str, stamp: Stamp) -> None:
    """Its subgraphs' versions count too, or the refusal would come in the middle of a run."""
    for path, version in stamp.versions.items():
        graph: Program | None = program
        for name in filter(None, path.split("|")):
            graph = graph and graph.subgraphs.get(graph.renamed.get(name, name))
        if graph is not None and version > graph.version:
            which = f"the subgraph at {path!r}" if path else f"graph {program.name!r}"
            raise newer_version(f"Thread {thread_id!r}", version, which, graph.version)
