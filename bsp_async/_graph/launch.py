"""Sets a run up: its place under a parent, its saver and its limits."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, cast

from .._aio.scope import Scope
from .._engine.entry import Entry, begin, read_input, seed
from .._engine.execute.call import Call
from .._engine.run import Attempt, RunFamily, RunState
from .._features.gate import gate_of
from .._features.limits import run_limit
from .._features.mixed_engines import refuse_foreign_parent
from .._features.node_call import config_within
from .._features.saving import OtherSaversApart, saving_of
from .._features.streaming.subscription import Subscription
from .._features.subgraphs.children import ChildRun, children_of
from .._features.subgraphs.parent_writes import ParentWrites
from .._types.errors import (
    EmptyInputError,
    GraphRecursionError,
    InvalidArgumentError,
    NoCheckpointerError,
)
from .._types.runtime import CURRENT
from .config import merge_configs, require_thread, thread_of
from .definition import DEEPEST_NESTING, Definition
from .hooks import add_hooks, breakpoints_of
from .options import Options, read_context

if TYPE_CHECKING:
    from .._journal.hook import Journal

_DEEPEST_UNSAVED = 1000
_HOW_TO_SAVE = (
    "Use compile(checkpointer=InMemorySaver()) or SqliteSaver(path), from bsp_async.checkpoint."
)


def calling_node(graph: Definition, options: Options) -> Call | None:
    """The node that this call is a subgraph of, if there is one."""
    call = CURRENT.get()
    if not isinstance(call, Call):
        return None
    if call.is_on_thread and call.attempt.scope.cancelled:
        raise asyncio.CancelledError  # the one way to tell a thread to stop
    if call.is_over:
        if call.pause and graph.saver is None:
            # A task that `gather` left behind. The node's rerun makes this call, and saves it.
            raise asyncio.CancelledError
        return None
    if graph.saver is None:
        return call
    above = call.attempt.step.run
    journal = _journal_of(above)
    thread_id = thread_of(options.config)
    if (
        journal is None
        or thread_id not in (None, above.thread_id)
        or (
            thread_id is not None
            and above.find(OtherSaversApart) is not None
            and not graph.is_saved_by(journal.session.saver)
        )
    ):
        options.config = merge_configs(above.config, options.config)
        return None  # with a saver and a thread of its own, it is a run apart
    graph.check_saved_by(journal.session.saver)
    return call


def root_run(
    graph: Definition, given: Any, options: Options, subscription: Subscription | None = None
) -> RunState:
    config, scope = merge_configs(graph.config, options.config), Scope()
    context = None if options.context is None else read_context(graph, options.context)
    run = RunState(
        graph.program, RunFamily(scope.loop), scope, config, context, graph.limit_under(config)
    )
    limit = journal = None
    if config:
        run.thread_id = thread_of(config)
        limit = run_limit(config.get("max_concurrency"), None)
    entry = read_input(run, given)
    if graph.saver is not None:
        journal = _root_journal(graph, run, entry, options)
    else:
        entry = options.fit_input(run, entry, None) if options.fit_input else entry
        _require_no_saver(graph, entry, options)
        begin(run, entry, {})
    add_hooks(graph, run, given, options, limit=limit, journal=journal, subscription=subscription)
    return run


def child_run(
    graph: Definition,
    given: Any,
    options: Options,
    attempt: Attempt,
    call: Call | None = None,
    subscription: Subscription | None = None,
) -> ChildRun:
    """For a graph that `call` invoked. With no call, the graph is itself the attempt's node."""
    above = attempt.step.run
    if above.depth >= DEEPEST_NESTING:
        _check_depth(graph, attempt)
    # On another loop it can share neither permits nor the saver's queue.
    is_attached = call is None or asyncio.get_running_loop() is above.family.loop
    scope = attempt.scope if call is None else Scope(attempt.scope if is_attached else None)
    family = above.family if is_attached else RunFamily(scope.loop)
    config = config_within(attempt)
    if graph.config or options.config:
        config = merge_configs(merge_configs(graph.config, config), options.config)
    context = above.context if options.context is None else read_context(graph, options.context)
    run = ChildRun(
        graph.program, family, scope, config, context, graph.limit_under(config, above.limit)
    )
    run.caller, run.depth, run.thread_id = attempt, above.depth + 1, above.thread_id
    run.is_persistent = graph.checkpointer is True
    parents_journal = _journal_of(above) if is_attached and above.hooks else None
    labels = {} if call is None else _place(run, call, given, options, parents_journal)
    entry = read_input(run, given) if call else seed(run, given, is_persistent=run.is_persistent)
    entry = options.fit_input(run, entry, None) if options.fit_input else entry
    if entry.writes is None:
        raise InvalidArgumentError(
            f"{attempt.task.node.label} gave subgraph {graph.name!r} None or a Command. Pass the "
            "same input each time: a paused subgraph goes on by itself when its parent is resumed."
        )
    begin(run, entry, {})
    own_limit = options.config.get("max_concurrency") or graph.config.get("max_concurrency")
    journal = None
    if parents_journal is not None and graph.checkpointer is not False:
        from .._journal.hook import Journal

        journal = options.variant(Journal)(run, parents_journal.session, entry)
        journal.writer.labels |= labels
    if subscription is not None:
        subscription.readers_gate = gate_of(attempt)
    is_limited = is_attached and (own_limit or above.hooks)
    add_hooks(
        graph,
        run,
        given,
        options,
        limit=options.variant(run_limit)(own_limit, attempt) if is_limited else None,
        journal=journal,
        subscription=subscription,
        parent_writes=ParentWrites() if call is None else None,
    )
    return run


def _check_depth(graph: Definition, attempt: Attempt) -> None:
    """A saved subgraph names all those above it, so what is stored grows as the depth cubed."""
    above = attempt.step.run
    limit = _DEEPEST_UNSAVED if saving_of(above) is None else DEEPEST_NESTING
    if above.depth >= limit:
        raise GraphRecursionError(
            f"{attempt.task.node.label} called graph {graph.name!r} from subgraphs nested "
            f"{limit:,} deep, which is the limit. Check the condition that ends the recursion, or "
            "use a loop or Send."
        )


def _journal_of(run: RunState) -> Journal | None:
    """Without loading `_journal`, which a graph with no saver never needs."""
    return cast("Journal | None", saving_of(run))


def _place(
    run: ChildRun, call: Call, given: Any, options: Options, journal: Journal | None
) -> dict[str, Any]:
    """Returns what its checkpoints must say of that place."""
    run.role = call.role
    if journal is None:
        run.index = next(children_of(call).indexes)
        return {}
    from .._journal.children import place_child
    from .._journal.travel import known_by

    settings = run.config.get("configurable"), options.context
    place_child(run, call, given, settings, journal.session.saver)
    return known_by(run, call, given, journal.session.saver)


def _root_journal(graph: Definition, run: RunState, entry: Entry, options: Options) -> Journal:
    from .._journal.hook import Journal
    from .._journal.read import check_address
    from .._journal.session import ThreadSession

    assert graph.saver is not None
    where = dict(run.config.get("configurable", ()))
    thread_id = require_thread(run.config)
    ns = check_address("checkpoint_ns", where.pop("checkpoint_ns", None))
    if ns:
        refuse_foreign_parent(graph.name, where)
    checkpoint_id = where.pop("checkpoint_id", None)
    run.config = {**run.config, "configurable": where}
    session = ThreadSession(
        graph.saver,
        thread_id,
        start_at=checkpoint_id,
        start_in=ns or "",
        durability=options.durability,
        wait=options.on_busy == "wait",
        owner=options.owner,
        admit=options.admit,
        is_recovery=options.is_recovery,
        queued=options.queued,
    )
    before, after = options.interrupt_before or (), options.interrupt_after or ()
    if before or after:
        session.call_breakpoints = [sorted(before), sorted(after)]
    entry.fit = options.fit_input
    return options.variant(Journal)(run, session, entry)


def _require_no_saver(graph: Definition, entry: Entry, options: Options) -> None:
    if graph.checkpointer is True:
        raise NoCheckpointerError(f"checkpointer=True is only for a subgraph. {_HOW_TO_SAVE}")
    if entry.command is not None:
        raise NoCheckpointerError(f"A Command as input needs a saved thread. {_HOW_TO_SAVE}")
    if entry.writes is None:
        raise EmptyInputError(
            "The input is None, which continues a saved run, but this graph has no checkpointer. "
            "To start from the defaults, pass {}."
        )
    if graph.has_inner_breakpoints or breakpoints_of(graph, options):
        raise NoCheckpointerError(
            f"A breakpoint needs a saver to keep the paused run. {_HOW_TO_SAVE}"
        )
