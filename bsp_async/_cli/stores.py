"""The saver that `--db` names."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from .._graph.definition import Definition
from .._types.errors import nearest
from ..checkpoint import BaseCheckpointSaver, InMemorySaver, ThreadInfo
from ..checkpoint._internals import behind
from .problems import Problem
from .target import load_graph

if TYPE_CHECKING:
    from ..checkpoint._read_only import ReadOnlySaver

Saver = TypeVar("Saver", bound=BaseCheckpointSaver)

_FIRST_CONTACT = 3  # seconds. A wrong URL should not take as long as riding out a restart.
_MEANT_FOR_POSTGRES = re.compile(
    r"^postgres(ql)?:|(^|\s)(host|dbname|password)\s*=|^[^/:]+:[^/\\]+@"
)


def open_saver(
    db: str, graph: Definition | None, *, create: bool, runs: bool = True
) -> BaseCheckpointSaver:
    if runs and graph and graph.adapt and outlives_process(graph.saver):
        raise Problem(
            "This graph has a LangGraph saver, and --db would start the threads in it empty. "
            "Leave --db out."
        )
    types = _types_of(graph)
    if _is_postgres(db):
        from ..checkpoint import PostgresSaver

        with PostgresSaver(db, timeout=_FIRST_CONTACT, pool_size=1) as probe:
            probe.list_threads(limit=1)
        return _suited(PostgresSaver, graph)(db, types=types)
    from ..checkpoint import SqliteSaver

    return _suited(SqliteSaver, graph)(_sqlite_path(db, create=create, runs=runs), types=types)


def open_read_only(db: str, graph: Definition) -> ReadOnlySaver:
    """It creates no store, and upgrades none."""
    from ..checkpoint._read_only import ReadOnlyPostgres, ReadOnlySqlite

    if _is_postgres(db):
        return _suited(ReadOnlyPostgres, graph)(db, types=_types_of(graph))
    path = _sqlite_path(db, create=False, runs=False)
    return _suited(ReadOnlySqlite, graph)(path, types=_types_of(graph))


def _types_of(graph: Definition | None) -> tuple[Any, ...]:
    return graph.saver.types if graph and graph.saver else ()


def _is_postgres(db: str) -> bool:
    return db.startswith(("postgres://", "postgresql://"))


def _sqlite_path(db: str, *, create: bool, runs: bool) -> str:
    scheme, is_url, rest = db.partition("://")
    if is_url and scheme != "sqlite" and re.fullmatch(r"[\w+.-]+", scheme):
        raise Problem(f"--db takes a SQLite path or a postgresql:// URL, not a {scheme}:// one.")
    if (is_url and scheme != "sqlite") or _MEANT_FOR_POSTGRES.search(db):  # so it is not shown
        raise Problem(
            "--db takes a SQLite path or a URL, as in postgresql://user:password@host/database."
        )
    path = rest.removeprefix("/") if is_url else db
    if Path(beside := f"{path}.bsp").expanduser().is_file():  # where the switch keeps its threads
        if runs:
            raise Problem(
                f"{path!r} is the file of a LangGraph saver. Leave --db out, and give the graph "
                f"that saver. Or use --db {beside}, which has only the threads that have run here."
            )
        path = beside
    if not create and not Path(path).expanduser().exists():
        raise Problem(f"There is no file {path!r}. Check --db.")
    return path


def _suited(saver: type[Saver], graph: Definition | None) -> type[Saver]:
    """A LangGraph program may save any model or dataclass, and lists none."""
    if graph is None or graph.adapt is None:
        return saver
    from ..compat._savers.values import AnyClassCodec

    return type(saver.__name__, (saver,), {"_codec_class": AnyClassCodec})


def outlives_process(saver: BaseCheckpointSaver | None) -> bool:
    return saver is not None and not isinstance(behind(saver), InMemorySaver)


def saver_to_read(
    target: str | None, db: str | None
) -> tuple[BaseCheckpointSaver, Definition | None]:
    graph = None if target is None else load_graph(target)
    if db is not None:
        return open_saver(db, graph, create=False, runs=False), graph
    if graph is None or graph.saver is None or not outlives_process(graph.saver):
        raise Problem("Say where the threads are: --db threads.db, or --db postgresql://...")
    return graph.saver, graph


def find_thread(saver: BaseCheckpointSaver, thread_id: str) -> ThreadInfo | None:
    return anyio.run(saver.get_thread, thread_id)


def unknown_thread(saver: BaseCheckpointSaver, thread_id: str) -> Problem:
    known = [thread.thread_id for thread in saver.list_threads(limit=1000)]
    return Problem(f"There is no thread {thread_id!r}. {nearest(thread_id, known)}")
