"""The commands and their options. Each imports its work only when it is the one called."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Run, check, draw and serve bsp_async graphs.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_CARRY_ON = "--carry-on"
_GRAPH = "file.py:name or module:name, of a builder, a compiled graph or a function that makes one."

Graph = Annotated[str, Argument(metavar="GRAPH", help=_GRAPH, show_default=False)]
SaversGraph = Annotated[
    str | None, Argument(metavar="[GRAPH]", help=f"{_GRAPH} Not needed with --db.")
]
Db = Annotated[
    str | None,
    Option(metavar="PATH|URL", help="A SQLite file or a Postgres URL, in place of its own saver."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="The step budget.")]
Prune = Annotated[
    int | None, Option(min=1, metavar="KEEP", help="Drop all but the newest KEEP checkpoints.")
]


def mark_bare_resume(arguments: list[str]) -> list[str]:
    """typer has no option whose value may be left out, so that form becomes a hidden flag."""
    return [
        _CARRY_ON if word == "--resume" and following.startswith(("--", "-q", "-h")) else word
        for word, following in zip(arguments, [*arguments[1:], "--"], strict=False)
    ]


@app.command()
def run(
    graph: Graph,
    input: Annotated[
        str | None, Option(metavar="JSON", help="The input: JSON text, @file, or - for stdin.")
    ] = None,
    db: Db = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Default: a new one.")] = None,
    resume: Annotated[
        str | None,
        Option(metavar="[ANSWER]", help="Answer the thread's pause. Alone, just continue it."),
    ] = None,
    carry_on: Annotated[bool, Option(_CARRY_ON, hidden=True)] = False,
    context: Annotated[
        str | None, Option(metavar="JSON", help="The run's context, given like --input.")
    ] = None,
    recursion_limit: Limit = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE.html", help="Save the timeline page.")
    ] = None,
    no_patches: Annotated[
        bool, Option("--no-patches", help="Leave state values out of the timeline.")
    ] = False,
    as_json: AsJson = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> int:
    """Run a graph. Progress goes to stderr, and the result to stdout."""
    from .run import Request, run

    return run(
        Request(
            graph, input, db, thread, resume, carry_on, context, recursion_limit,
            trace, not no_patches, as_json, quiet,
        )
    )  # fmt: skip


@app.command()
def check(
    graph: Graph,
    db: Annotated[
        str | None,
        Option(metavar="PATH|URL", help="Also list the threads there that it could not continue."),
    ] = None,
    recursion_limit: Limit = None,
    as_json: AsJson = False,
) -> int:
    """Show the expected supersteps and find mistakes. Exits 1 on a finding."""
    from .check import check

    return check(graph, db, recursion_limit, as_json)


@app.command()
def draw(
    graph: Graph,
    flat: Annotated[bool, Option("--flat", help="Draw each subgraph as one box.")] = False,
) -> None:
    """Print a graph as a Mermaid flowchart."""
    from .._graph.drawing import drawing_of
    from .target import load_graph

    print(drawing_of(load_graph(graph), xray=not flat).draw_mermaid(), end="")


@app.command()
def threads(
    graph: SaversGraph = None,
    db: Db = None,
    status: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="running, interrupted, sleeping, queued, failed, cancelled, stopped or done.",
        ),
    ] = None,
    prune: Prune = None,
    as_json: AsJson = False,
) -> None:
    """List saved threads, or prune them."""
    from .threads import list_threads

    list_threads(graph, db, status, prune, as_json)


@app.command()
def history(
    thread: Annotated[str, Option(metavar="ID", help="The thread.", show_default=False)],
    graph: SaversGraph = None,
    db: Db = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Only the last N steps.")] = None,
    subgraphs: Annotated[bool, Option("--subgraphs", help="Their steps too.")] = False,
    prune: Prune = None,
    as_json: AsJson = False,
) -> None:
    """Show what each step of a thread changed, or prune it."""
    from .history import show_history

    show_history(graph, db, thread, limit, subgraphs, prune, as_json)


@app.command()
def cancel(
    thread: Annotated[str, Option(metavar="ID", help="The thread.", show_default=False)],
    graph: SaversGraph = None,
    db: Db = None,
) -> int:
    """Cancel a running or stopped thread, so that nothing recovers it. Needs no server."""
    from .cancel import cancel

    return cancel(graph, db, thread)


@app.command("import-threads")
def import_threads(
    graph: Annotated[
        str, Argument(metavar="GRAPH", help="file.py:name or module:name, of the LangGraph graph.")
    ],
    from_db: Annotated[
        str | None,
        Option(metavar="PATH|URL", help="LangGraph's database, in place of the graph's saver."),
    ] = None,
    into: Annotated[
        str | None,
        Option(metavar="GRAPH", help="The same graph on bsp_async's API. Not for the switch."),
    ] = None,
    db: Db = None,
    thread: Annotated[
        list[str] | None, Option(metavar="ID", help="Only this one. May be repeated.")
    ] = None,
    owner_key: Annotated[
        str | None, Option(metavar="KEY", help="The metadata entry that names a thread's owner.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Drop what bsp_async has of each --thread first.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check each thread, and write none.")
    ] = False,
) -> int:
    """Import the threads that LangGraph stored. Exits 1 if any is refused."""
    from .importing import Request, import_threads

    return import_threads(
        Request(graph, from_db, into, db, thread or [], owner_key, replace, dry_run)
    )


@app.command()
def serve(
    graph: Graph,
    db: Db = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but the default needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None,
        Option(
            envvar="BSP_ASYNC_TOKEN",
            metavar="SECRET",
            help="Require the header 'Authorization: Bearer SECRET'.",
        ),
    ] = None,
    list_threads: Annotated[
        bool, Option("--list-threads", help="Let any client list every thread.")
    ] = False,
    signals: Annotated[
        bool, Option("--signals", help="Let clients write input fields in mid-run.")
    ] = False,
) -> None:
    """Serve a graph over HTTP."""
    from .serve import serve

    serve(graph, db, host, port, token, list_threads=list_threads, signals=signals)


@app.command()
def worker(
    graph: Graph,
    db: Db = None,
    context: Annotated[
        str | None, Option(metavar="JSON", help="Each run's context: JSON text, @file, or -.")
    ] = None,
    max_runs: Annotated[int, Option(min=1, metavar="N", help="The most runs at once.")] = 1000,
    recursion_limit: Limit = None,
    delete_after: Annotated[
        float | None, Option(metavar="SECONDS", help="Delete finished threads after this long.")
    ] = None,
    keep_checkpoints: Annotated[
        int | None, Option(min=1, metavar="N", help="Prune finished threads to their newest N.")
    ] = None,
) -> None:
    """Take a graph's queued runs, due timers and stopped threads, until Ctrl-C or SIGTERM."""
    from .worker import work

    work(
        *(graph, db, context, max_runs),
        config={"recursion_limit": recursion_limit},
        delete_after=delete_after,
        keep_checkpoints=keep_checkpoints,
    )
