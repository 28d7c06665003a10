"""Sets a run up: its place under a parent, its saver and its limits."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._aio.scope import Scope
from .._engine.entry import Entry, begin, read_input, seed
from .._engine.execute.call import Call
from .._engine.run import Run, Tree
from .._features.limits import Permits
from .._features.once import ledger_of
from .._features.streaming.buffer import Outlet
from .._state.isolation import is_model
from .._types.errors import (
    ArgumentTypeError,
    EmptyInputError,
    InvalidArgumentError,
    InvalidGraphError,
    NoCheckpointerError,
    nearest,
)
from .._types.runtime import CURRENT
from .hooks import add_hooks, breakpoints_of
from .options import Options, merge_configs, require_thread, thread_of

if TYPE_CHECKING:
    from .._journal.hook import Journal
    from .compiled import AnyGraph

DEFAULT_LIMIT = 25
_HOW_TO_SAVE = (
    "Use compile(checkpointer=InMemorySaver()) or SqliteSaver(path), from bsp_async.checkpoint."
)


def calling_node(graph: AnyGraph, options: Options) -> Call | None:
    """The node that this call is a subgraph of, if there is one."""
    call = CURRENT.get()
    if not isinstance(call, Call):
        return None
    if call.is_on_thread and call.attempt.scope.cancelled:
        raise asyncio.CancelledError  # the one way to tell a thread to stop
    if call.is_over:
        if call.pause and graph._saver is None:
            # A task that `gather` left behind. The node's rerun makes this call, and saves it.
            raise asyncio.CancelledError
        return None
    if (saver := graph._saver) is None:
        return call
    above = call.attempt.step.run
    if above.journal is None or thread_of(options.config) not in (None, above.thread_id):
        options.config = merge_configs(above.config, options.config)
        return None  # with a saver and a thread of its own, it is a run apart
    check_same_saver(graph, saver, above.journal.store.saver)
    return call


def check_same_saver(child: AnyGraph, own: object, parents: object) -> None:
    if own is not parents:
        raise InvalidGraphError(
            f"Subgraph {child.name!r} has a saver of its own, but a subgraph is saved with its "
            "parent. Compile it with no checkpointer (or True, to keep its state between calls), "
            "and give the saver to the outermost graph."
        )


def root_run(graph: AnyGraph, given: Any, options: Options, outlet: Outlet | None = None) -> Run:
    config = merge_configs(graph._config, options.config)
    limit = config.get("recursion_limit") or graph._limit or DEFAULT_LIMIT
    context = None if options.context is None else _context(graph, options.context)
    scope = Scope()
    run = Run(graph._program, Tree(scope.loop), scope, config, context, limit)
    if config:
        run.thread_id = thread_of(config)
        if "max_concurrency" in config:
            run.permits = (Permits(config["max_concurrency"]),)
    entry = read_input(run, given)
    if graph._saver is not None:
        run.journal = _root_journal(graph, run, entry, options)
    else:
        _require_no_saver(graph, entry, options)
        begin(run, entry, {})
    add_hooks(graph, run, given, options, outlet)
    return run


def child_run(
    graph: AnyGraph,
    given: Any,
    options: Options,
    call: Call,
    outlet: Outlet | None = None,
    *,
    is_node: bool = False,
) -> Run:
    attempt = call.attempt
    above = attempt.step.run
    # On another loop it can share neither permits nor the saver's queue.
    is_attached = is_node or asyncio.get_running_loop() is above.tree.loop
    config = above.config
    if graph._config or options.config or attempt.callbacks:
        inherited = {**config, "callbacks": attempt.callbacks} if attempt.callbacks else config
        config = merge_configs(merge_configs(graph._config, inherited), options.config)
    context = above.context if options.context is None else _context(graph, options.context)
    scope = attempt.scope if is_node else Scope(attempt.scope if is_attached else None)
    limit = config.get("recursion_limit") or graph._limit or above.limit
    run = Run(graph._program, above.tree if is_attached else Tree(), scope, config, context, limit)
    is_own_call = is_attached and not is_node
    index = _called_index(graph, given, call) if is_own_call else call.next_child()
    run.parent, run.call_index, run.depth = call, index, above.depth + 1
    run.thread_id, run.hold = above.thread_id, attempt.hold
    run.is_persistent = graph.checkpointer is True
    run.wrote = [] if is_node else None
    entry = seed(run, given) if is_node else read_input(run, given)
    if entry.writes is None:
        raise InvalidArgumentError(
            f"{attempt.task.node.label} gave subgraph {graph.name!r} None or a Command. Pass the "
            "same input each time: a paused subgraph goes on by itself when its parent is resumed."
        )
    begin(run, entry, {})
    if not is_attached:
        run.tree.ledger = ledger_of(attempt)
    else:
        own = options.config.get("max_concurrency") or graph._config.get("max_concurrency")
        run.permits = (Permits(own), *above.permits) if own else above.permits
        if above.journal is not None and graph.checkpointer is not False:
            run.journal = type(above.journal)(run, above.journal.store, entry, None)
    add_hooks(graph, run, given, options, outlet)
    return run


def _called_index(graph: AnyGraph, given: Any, call: Call) -> int:
    if call.attempt.step.run.journal is None or graph.checkpointer is True:
        return call.next_child()
    from .._journal.children import child_index

    return child_index(call, graph._program, given)


def _root_journal(graph: AnyGraph, run: Run, entry: Entry, options: Options) -> Journal:
    from .._journal.hook import Journal
    from .._journal.session import Store

    assert graph._saver is not None
    where = dict(run.config.get("configurable", ()))
    thread_id = require_thread(run.config)
    if where.pop("checkpoint_ns", ""):
        raise InvalidArgumentError(
            "A run starts at the outermost graph, but this config has a subgraph's checkpoint_ns. "
            "Pass only the thread_id: the subgraph goes on from its own newest checkpoint."
        )
    checkpoint_id = where.pop("checkpoint_id", None)
    run.config = {**run.config, "configurable": where}
    store = Store(
        graph._saver,
        thread_id,
        durability=options.durability,
        wait=options.on_busy == "wait",
        owner=options.owner,
        admit=options.admit,
    )
    return Journal(run, store, entry, checkpoint_id)


def _require_no_saver(graph: AnyGraph, entry: Entry, options: Options) -> None:
    if graph.checkpointer is True:
        raise NoCheckpointerError(f"checkpointer=True is only for a subgraph. {_HOW_TO_SAVE}")
    if entry.command is not None:
        raise NoCheckpointerError(f"A Command as input needs a saved thread. {_HOW_TO_SAVE}")
    if entry.writes is None:
        raise EmptyInputError(
            "The input is None, which continues a saved run, but this graph has no checkpointer. "
            "To start from the defaults, pass {}."
        )
    if graph._has_inner_breakpoints or breakpoints_of(graph, options):
        raise NoCheckpointerError(
            f"A breakpoint needs a saver to keep the paused run. {_HOW_TO_SAVE}"
        )


def _context(graph: AnyGraph, given: Any) -> Any:
    schema: Any = graph._context_schema
    if schema is None or not isinstance(given, Mapping):
        return given
    if is_model(schema):
        from .._state.validation import build

        return build(schema, dict(given), "The context")
    if not dataclasses.is_dataclass(schema):
        return given
    names = [field.name for field in dataclasses.fields(schema)]
    if unknown := [key for key in given if key not in names]:
        raise ArgumentTypeError(
            f"The context has no field {unknown[0]!r}. {nearest(unknown[0], names)}"
        )
    try:
        return graph._context_schema(**given)  # type: ignore[misc]
    except TypeError as error:
        raise ArgumentTypeError(f"The context does not fit its schema: {error}.") from error
