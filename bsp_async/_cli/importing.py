"""`bsp-async import-threads`"""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from .._graph.definition import Definition, definition_of
from .._types.errors import nearest, needs_extra
from ..checkpoint import BaseCheckpointSaver
from ..checkpoint._internals import behind
from ..tracing._text import counted, printable
from .problems import FAILED, Problem, say
from .stores import open_saver, outlives_process
from .target import load_graph, load_module, needs_no_arguments

if TYPE_CHECKING:
    from ..compat._threads.importer import Importer

_REFUSED, _FOREIGN = "refused", "of other graphs"


class Request(NamedTuple):
    graph: str
    from_db: str | None
    into: str | None
    db: str | None
    threads: list[str]
    owner_key: str | None
    replace: bool
    is_dry: bool


def import_threads(request: Request) -> int:
    if request.replace and not request.threads:
        raise Problem("--replace drops what a thread has done on bsp_async. Name it with --thread.")
    if request.db is not None and request.into is None:
        raise Problem("--db goes with --into. To name LangGraph's database, use --from-db.")
    if request.into is None:
        from ..compat import install

        install()
    if find_spec("langgraph") is None:
        raise Problem(needs_extra("import-threads", "LangGraph", "compat"))
    from ..compat._threads.importer import Importer

    graph = _their_graph(request.graph)
    with ExitStack() as stack:
        theirs = _their_saver(graph, request.from_db, stack)
        into, ours = _destination(request, graph, theirs)
        importer = Importer(graph, theirs, into, stack.enter_context(ours))
        importer.owner_key = request.owner_key
        # On our own API a router shows no thread that lacks its graph's name.
        importer.gives_name = bool(request.threads or request.into)
        tally = anyio.run(_import_all, importer, request)
    parts = ", ".join(f"{count} {what}" for what, count in sorted(tally.items()))
    say(f"{counted(tally.total(), 'thread')}{parts and ': '}{parts}.")
    if tally[_FOREIGN]:
        say(
            "A thread with a node or a field that this graph lacks is left for its own graph. If "
            "an earlier version of this one wrote it, name it with --thread."
        )
    return FAILED if tally[_REFUSED] else 0


def _needs(module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise Problem(f"Reading LangGraph's threads needs: pip install '{package}'") from None


def _their_graph(target: str) -> Any:
    from langgraph.graph import StateGraph
    from langgraph.pregel import Pregel

    module, place, name = load_module(target)
    graphs = [key for key, value in vars(module).items() if isinstance(value, Pregel)]
    name = name or (graphs[0] if len(graphs) == 1 else "")
    found: Any = getattr(module, name, None)
    with redirect_stdout(sys.stderr):
        found = found() if needs_no_arguments(found) else found
        found = found.compile() if isinstance(found, StateGraph) else found
    if not isinstance(found, Pregel):
        advice = nearest(name, graphs) if graphs else "Your graph on bsp_async goes after --into."
        raise Problem(f"Name the LangGraph graph that wrote the threads: {place}:NAME. {advice}")
    return found


def _their_saver(graph: Any, db: str | None, stack: ExitStack) -> Any:
    from ..compat._savers.kinds import kind_of

    if db is None:
        saver = graph.checkpointer
        if not hasattr(saver, "get_tuple") or kind_of(saver) == "memory":
            raise Problem("Say where LangGraph's threads are: --from-db threads.db, or a URL.")
        return saver
    if db.startswith(("postgres://", "postgresql://")):
        module = _needs("langgraph.checkpoint.postgres", "langgraph-checkpoint-postgres")
        opening = module.PostgresSaver.from_conn_string(db)
    elif "://" in db or "password=" in db:  # so it is not shown
        raise Problem("--from-db takes a SQLite path or a postgresql:// URL.")
    elif not (path := Path(db).expanduser()).is_file():
        raise Problem(f"There is no file {db!r}. Check --from-db.")
    else:
        module = _needs("langgraph.checkpoint.sqlite", "langgraph-checkpoint-sqlite")
        opening = module.SqliteSaver.from_conn_string(str(path))
    try:
        return stack.enter_context(opening)
    except Exception as error:  # whose text may quote the URL
        raise Problem(f"Cannot open --from-db ({type(error).__name__}). Check it.") from None


def _destination(
    request: Request, graph: Any, theirs: Any
) -> tuple[Definition, BaseCheckpointSaver]:
    from ..compat._savers import ours_for

    if request.into is None:
        return definition_of(graph), ours_for(theirs)
    into = load_graph(request.into)
    if request.db is not None:
        return into, open_saver(request.db, into, create=True)
    if into.saver is None or not outlives_process(into.saver):
        raise Problem("Say where the threads are to go: --db threads.db, or --db postgresql://...")
    return into, behind(into.saver)


async def _import_all(importer: Importer, request: Request) -> Counter[str]:
    from ..compat._savers.heads import thread_ids

    tally = Counter[str]()
    for thread_id in request.threads or await thread_ids(importer.saver):
        try:
            tally[await _import_one(importer, thread_id, request)] += 1
        except Exception as error:  # one thread's damage must not hold up the others
            print(printable(f"{thread_id}: {' '.join(str(error).split()) or repr(error)}"))
            tally[_REFUSED] += 1
    return tally


async def _import_one(importer: Importer, thread_id: str, request: Request) -> str:
    from ..compat._savers.heads import heads_of
    from ..compat._savers.theirs import acall
    from ..compat._threads.importer import split_text

    if "" not in (heads := await heads_of(importer.saver, thread_id)):
        raise Problem("LangGraph has no such thread. Check --thread.")
    if not request.threads:
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        if not await importer.has_written(await acall(importer.saver, "get_tuple", config)):
            return _FOREIGN
    standing = await importer.standing(thread_id, heads)
    if standing in ("new", "stale") or request.replace:
        if request.is_dry:
            await importer.translate(thread_id, heads)
            return "to import"
        standing = await importer.bring(thread_id, heads, replace=request.replace)
    if standing == "split" and not request.replace:
        raise Problem(split_text(thread_id))
    return "already imported" if standing == "current" and not request.replace else "imported"
