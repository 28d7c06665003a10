"""Which hooks a run gets, in one table. A new feature adds its line here.

A feature that few graphs use is imported when one does, to keep `import bsp_async` quick.
"""

from __future__ import annotations

from typing import Any

from .._engine.run import Hook, RunState
from .._features.breakpoints import Breakpoints
from .._features.cache.hook import cache_hook
from .._features.limits import RunLimit
from .._features.questions import Parking
from .._features.reporting import Watching
from .._features.store import store_hook
from .._features.streaming.buffer import Printer
from .._features.streaming.modes import Streaming
from .._features.streaming.subscription import StreamFormat, Subscription
from .._features.subgraphs.parent_writes import ParentWrites
from .._langchain.wiring import bridge
from .._types.control import Command
from .definition import Definition
from .options import Options


def add_hooks(
    graph: Definition,
    run: RunState,
    given: Any,
    options: Options,
    *,
    limit: RunLimit | None,
    journal: Hook | None,
    subscription: Subscription | None,
    parent_writes: ParentWrites | None = None,
) -> None:
    above = run.caller.step.run if run.caller else None
    inherited = [hook for its in above.hooks if (hook := its.for_child())] if above else []
    variant = options.variant
    readers = [variant(Streaming)(subscription)] if subscription else []
    if options.print_modes:
        printing = Subscription(variant(Printer)(), variant(StreamFormat)(options.print_modes))
        readers.append(variant(Streaming)(printing))
    chains = messages = observing = quorums = lookahead = None
    if readers or inherited or "callbacks" in run.config:
        chains, messages = bridge(run, given, readers, variant, is_adapted=graph.adapt is not None)
    if graph.observers or options.observers or (above and above.hooks and above.find(Watching)):
        from .._features.observing.hook import Observing

        outer = above.find(Observing) if above else None
        observing = Observing([*graph.observers, *options.observers], outer)
    may_park = journal and (
        above.find(Parking) if above else options.is_recovery or isinstance(given, Command)
    )
    breakpoints = breakpoints_of(graph, options)
    if graph.has_quorum:
        from .._features.quorum import Quorums

        quorums = Quorums()
    if graph.has_lookahead:
        from .._features.lookahead.hook import Lookahead

        lookahead = Lookahead(graph.program, breakpoints)
    # They open in this order and close in reverse. After a barrier they act in this order: save,
    # tell, and only then stop. Around a task the first is closest to it, so a quorum decides on
    # parked tasks, and the journal saves that decision.
    table = (
        store_hook(graph.store, above),
        cache_hook(graph.cache, run, inherits=graph.adapt is None),
        observing and observing.outermost,
        chains,  # it closes late, so it sees a failure to save
        limit,
        Parking() if may_park else None,
        quorums,
        parent_writes,
        journal,
        messages,  # so a task's messages come before its update
        *readers,
        *inherited,
        *options.hooks,  # a Runner's
        observing,
        lookahead,
        breakpoints,
    )
    run.hooks = hooks = list(filter(None, table))
    layers = graph.layers
    run.perform = layers.with_hooks(hooks, limit, lookahead) if hooks else layers.perform


def breakpoints_of(graph: Definition, options: Options) -> Breakpoints | None:
    before, after = options.interrupt_before, options.interrupt_after
    before = graph.interrupt_before if before is None else before
    after = graph.interrupt_after if after is None else after
    # A recovered run finds more in its checkpoint.
    return Breakpoints(before, after) if before or after or options.is_recovery else None
