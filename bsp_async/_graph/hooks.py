"""Which hooks a run gets, and in what order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._engine.run import Hook, Run
from .._features.breakpoints import Breakpoints
from .._features.layers import run_layers
from .._features.limits import LendPermit
from .._features.lookahead.hook import Lookahead
from .._features.streaming.buffer import Outlet, Printer
from .._features.streaming.modes import Events
from .._features.subgraphs.parent_writes import NoteWrites
from .._langchain.wiring import bridge
from .options import Options

if TYPE_CHECKING:
    from .compiled import AnyGraph

_NOTE_WRITES = NoteWrites()


def add_hooks(
    graph: AnyGraph, run: Run, given: Any, options: Options, outlet: Outlet | None
) -> None:
    """In the order in which they act after a barrier: save, tell, and only then stop."""
    hooks: list[Hook] = []
    inherited: list[Hook] = []
    observing = None
    if run.parent is not None:
        attempt = run.parent.attempt
        above = attempt.step.run
        if attempt.grant is not None and run.tree is above.tree:
            hooks.append(LendPermit(attempt.grant))
        if run.wrote is not None:
            hooks.append(_NOTE_WRITES)
        inherited = [hook for source in above.hooks if (hook := source.for_child(run))]
        observing = above.observing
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
    if observing or graph._observers or options.observers:
        from .._features.observing.hook import Observing

        run.observing = Observing([*graph._observers, *options.observers], observing)
        hooks = [run.observing.outermost, *hooks, run.observing]
    breakpoints = breakpoints_of(graph, options)
    lookahead = Lookahead(run, breakpoints) if run.program.has_lookahead else None
    if lookahead or breakpoints:
        hooks += filter(None, (lookahead, breakpoints))
    run.hooks = hooks
    if run.permits or (hooks and hooks != [_NOTE_WRITES]):  # which wraps no task
        run.outlets = tuple([hook.outlet for hook in hooks if isinstance(hook, Events)])
        run.perform = run_layers(run, lookahead)


def breakpoints_of(graph: AnyGraph, options: Options) -> Breakpoints | None:
    before = graph._before if options.interrupt_before is None else options.interrupt_before
    after = graph._after if options.interrupt_after is None else options.interrupt_after
    return Breakpoints(before, after) if before or after else None
