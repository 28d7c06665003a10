"""Sets a run up: its place under a parent, its saver, its limits and its hooks."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._engine.breakpoints import Breakpoints
from .._engine.entry import Entry, begin, read_input, seed
from .._engine.events import Events
from .._engine.execute.call import Call
from .._engine.execute.layers import run_layers
from .._engine.execute.lookahead import Lookahead
from .._engine.ledger import ledger_of
from .._engine.permits import LendPermit, Permits
from .._engine.run import Hook, Run, Tree
from .._engine.stream import Outlet, Printer
from .._engine.tasks import Scope
from .._engine.wrote import NoteWrites
from .._errors import (
    ArgumentTypeError,
    EmptyInputError,
    InvalidArgumentError,
    InvalidGraphError,
    NoCheckpointerError,
    nearest,
)
from .._langchain.wiring import bridge
from .._runtime import CURRENT
from .._state.isolation import is_model
from .options import Options, merge_configs, require_thread, thread_of

if TYPE_CHECKING:
    from .._engine.journal import Journal
    from .compiled import AnyGraph

_DEFAULT_LIMIT = 25
_NOTE_WRITES = NoteWrites()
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
    limit = config.get("recursion_limit") or graph._limit or _DEFAULT_LIMIT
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
    _add_hooks(graph, run, given, options, outlet, [], [])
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
    run.parent, run.call_index, run.depth = call, call.next_child(), above.depth + 1
    run.thread_id, run.hold = above.thread_id, attempt.hold
    run.is_persistent = graph.checkpointer is True
    first: list[Hook] = []
    if not is_attached:
        run.tree.ledger = ledger_of(attempt)
    elif above.permits or "max_concurrency" in config:
        own = options.config.get("max_concurrency") or graph._config.get("max_concurrency")
        run.permits = (Permits(own), *above.permits) if own else above.permits
    if is_attached and attempt.grant is not None:
        first.append(LendPermit(attempt.grant))
    if is_node:
        run.wrote = []
        first.append(_NOTE_WRITES)
    entry = seed(run, given) if is_node else read_input(run, given)
    if entry.writes is None:
        raise InvalidArgumentError(
            f"{attempt.task.node.label} gave subgraph {graph.name!r} None or a Command. Pass the "
            "same input each time: a paused subgraph goes on by itself when its parent is resumed."
        )
    begin(run, entry, {})
    if is_attached and above.journal is not None and graph.checkpointer is not False:
        run.journal = type(above.journal)(run, above.journal.store, entry, None)
    inherited_hooks = [hook for source in above.hooks if (hook := source.for_child(run))]
    _add_hooks(graph, run, given, options, outlet, first, inherited_hooks)
    return run


def _add_hooks(
    graph: AnyGraph,
    run: Run,
    given: Any,
    options: Options,
    outlet: Outlet | None,
    hooks: list[Hook],
    inherited: list[Hook],
) -> None:
    """In the order in which they act after a barrier: save, tell, and only then stop."""
    if run.journal is not None:
        hooks.append(run.journal)
    if outlet is not None:
        hooks.append(Events(outlet))
    if options.print_modes:
        hooks.append(Events(Outlet(Printer(), options.print_modes, True, False, False, None, None)))
    hooks += inherited
    hooks += options.hooks
    if outlet or inherited or options.print_modes or options.hooks or "callbacks" in run.config:
        bridge(run, hooks, given)
    above = run.parent.attempt.step.run.observing if run.parent else None
    if above or graph._observers or options.observers:
        from .._engine.observing import Observing

        run.observing = Observing([*graph._observers, *options.observers], above)
        hooks = [run.observing.outermost, *hooks, run.observing]
    breakpoints = _breakpoints(graph, options)
    lookahead = Lookahead(run, breakpoints) if run.program.has_lookahead else None
    if lookahead or breakpoints:
        hooks += filter(None, (lookahead, breakpoints))
    run.hooks = hooks
    if run.permits or (hooks and hooks != [_NOTE_WRITES]):
        run.outlets = tuple([hook.outlet for hook in hooks if isinstance(hook, Events)])
        run.perform = run_layers(run, lookahead)


def _breakpoints(graph: AnyGraph, options: Options) -> Breakpoints | None:
    before = graph._before if options.interrupt_before is None else options.interrupt_before
    after = graph._after if options.interrupt_after is None else options.interrupt_after
    return Breakpoints(before, after) if before or after else None


def _root_journal(graph: AnyGraph, run: Run, entry: Entry, options: Options) -> Journal:
    from .._engine.journal import Journal, Store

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
    if graph._has_inner_breakpoints or _breakpoints(graph, options):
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
