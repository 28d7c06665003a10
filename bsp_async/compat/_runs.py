"""Starts a switched graph's run as LangGraph would: its config, its place and its step budget."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast
from uuid import UUID

from langgraph._internal._config import DEFAULT_RECURSION_LIMIT

from .._engine.execute.call import Call, running_call
from .._engine.outcome import WriteBuffer
from .._engine.program import Plan
from .._engine.run import Attempt, RunState, Step
from .._features.breakpoints import Breakpoints
from .._features.limits import RunLimit, run_limit
from .._features.saving import OtherSaversApart, saving_of
from .._graph.config import CONFIG_KEYS, thread_of
from .._graph.definition import Definition
from .._graph.launch import calling_node
from .._graph.options import Options
from .._journal.hook import Journal
from .._langchain.chains import Chains
from .._types.control import Stop
from .._types.errors import GraphRecursionError
from .._types.policies import positive_int
from .._types.runtime import CURRENT
from ._callbacks import Lifecycle
from ._chains import TheirChains
from ._journal import TheirJournal
from ._node_config import TASK_ID, CallersSettings
from ._pauses import PauseApart, SiblingsFinish
from ._releases import GraphDrained
from ._values import own_input

_PLACE = ("checkpoint_ns", "checkpoint_id", "checkpoint_map")


def own_config(config: Any) -> dict[str, Any]:
    """From one that LangGraph's `ensure_config` has made. A node's place names no checkpoint."""
    given = config["configurable"]
    left_out = _PLACE if TASK_ID in given else _PLACE[2:]
    own = {key: value for key, value in config.items() if key in CONFIG_KEYS and value}
    own["configurable"] = {
        key: value
        for key, value in given.items()
        if key not in left_out and not str(key).startswith("__pregel_")
    }
    if "metadata" in own:
        own["metadata"] = {k: v for k, v in own["metadata"].items() if k != "thread_id"}
    if not isinstance(given.get("thread_id"), str | int | UUID | None):
        own["configurable"]["thread_id"] = str(given["thread_id"])
    if config["recursion_limit"] == DEFAULT_RECURSION_LIMIT:
        del own["recursion_limit"]
    else:
        positive_int("recursion_limit", config["recursion_limit"])
    return own


class Rules(CallersSettings, OtherSaversApart):
    """LangGraph's rules for a run's steps."""

    is_nested = False  # it was given the config of a node, by hand or through the context
    given_by: Call | None = None  # that node's call
    names_thread = True  # False if it has only inherited one
    step_timeout: float | None = None
    output_keys: Collection[str] = ()
    shown: dict[str, Any] | None = None  # the values when one of those was last written
    _timer: asyncio.TimerHandle | None = None
    _late: TimeoutError | None = None

    async def open(self, run: RunState) -> None:
        self._limit = run.limit
        saving = saving_of(run)
        if saving and saving.resumed:
            run.limit = run.remaining = self._limit + 2
            self.shown = run.values

    async def before(self, step: Step) -> None:
        if not step.is_input:
            self._stop_if_drained()
        if self.step_timeout is not None:
            late = self._late = TimeoutError(
                f"Step {step.number} took over {self.step_timeout:g} s."
            )
            self._timer = step.run.family.loop.call_later(self.step_timeout, step.run.stop, late)

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        if self._timer is not None:
            self._timer.cancel()
        run = step.run
        if not buffer.writes.keys().isdisjoint(self.output_keys):
            self.shown = run.values
        if not run.plan.tasks:
            run.plan = Plan()  # a list edge that is still waiting gives no warning
        # Even with nothing left to do, so N steps need a limit of N + 1.
        if not (run.remaining or _is_at_breakpoint(run, buffer)):
            raise GraphRecursionError(
                f"Recursion limit of {self._limit} reached by graph {run.program.name!r}. If it "
                'needs more steps, pass a larger config["recursion_limit"]. Otherwise check the '
                "condition that ends the loop."
            )

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if (
            isinstance(error, asyncio.CancelledError)
            and self._late
            and run.stopped_by is self._late
        ):
            run.stopped_by = None  # it has failed. One that was only stopped would be recovered.
            raise self._late from None
        if isinstance(error, Stop):
            self._stop_if_drained()

    def _stop_if_drained(self) -> None:
        control = getattr(self.runtime, "control", None)
        if control is not None and control.drain_requested:
            raise GraphDrained(control.drain_reason or "shutdown") from None


def adapt(
    graph: Definition, given: Any, options: Options, step_timeout: float | None = None
) -> tuple[Definition, Any]:
    """For every run, whether the graph's own methods start it, or a Runner or the command line."""
    rules = next((hook for hook in options.hooks if isinstance(hook, Rules)), None)
    if rules is None:
        options.hooks = (*options.hooks, rules := Rules())
        rules.step_timeout = step_timeout
    if options.config.get("callbacks") or graph.config.get("callbacks"):
        options.hooks = (*options.hooks, Lifecycle())
    if _caller() is not None:
        options.hooks = (*options.hooks, SiblingsFinish())
    options.variants = {**_VARIANTS, **(options.variants or {})}
    if graph.checkpointer is not None and _is_left_behind(graph, options, rules):
        graph = replace(graph, checkpointer=None)
    if graph.saver is not None:
        graph = _placed(graph, options, rules)
    if graph.saver is None and not _saved_caller():
        graph = _with_unsaved_breakpoints(graph, options)
    if graph.store is None and rules.runtime.store is not None:
        graph = replace(graph, store=rules.runtime.store)
    if options.context is None:
        options.context = rules.runtime.context
    run_id = options.config.get("configurable", {}).get("run_id")
    return graph, own_input(graph.program, given, run_id)


def _own_limit(count: int | None, caller: Attempt | None) -> RunLimit | None:
    """`max_concurrency` is counted for each graph apart."""
    return run_limit(count, None)


_VARIANTS = {Chains: TheirChains, Journal: TheirJournal, run_limit: _own_limit}


def _caller() -> RunState | None:
    return call.attempt.step.run if (call := running_call()) else None


def _saved_caller() -> RunState | None:
    return run if (run := _caller()) and saving_of(run) else None


def _is_left_behind(graph: Definition, options: Options, rules: Rules) -> bool:
    """It has the thread of a node that is over. Saved, it would overwrite that node's own run."""
    call = rules.given_by or CURRENT.get()
    if _caller() is not None or not isinstance(call, Call):
        return False
    above = call.attempt.step.run
    if thread_of(options.config) != above.thread_id:
        return False
    return rules.is_nested or (not rules.names_thread and _shares_saver(graph, above.root))


def _shares_saver(graph: Definition, run: RunState) -> bool:
    journal = run.find(Journal)
    return journal is not None and graph.is_saved_by(journal.session.saver)


def _placed(graph: Definition, options: Options, rules: Rules) -> Definition:
    """A subgraph is saved with its parent, and its own saver is left unused.

    But one that is given a thread of its own is a run apart. If that is its caller's thread in its
    caller's saver, the two cannot both hold it. Then it keeps its state in a namespace there.
    """
    if rules.is_nested and _caller() is not None:
        return replace(graph, checkpointer=None)
    if (above := _saved_caller()) is None or thread_of(options.config) != above.thread_id:
        return graph
    is_ours = above.find(Rules) is None
    if _shares_saver(graph, above) or (is_ours and not rules.names_thread):
        return replace(graph, checkpointer=True)
    if is_ours:
        options.hooks = (*options.hooks, PauseApart(cast(Call, CURRENT.get()), graph.saver))
    options.variants = {**(options.variants or {}), calling_node: lambda *_: None}
    return graph


class _UnsavedBreakpoints(Breakpoints):
    async def open(self, run: RunState) -> None:
        """There is no earlier run to look at."""


def _with_unsaved_breakpoints(graph: Definition, options: Options) -> Definition:
    """Such a run stops and cannot go on. Our own API refuses to start it."""
    before, after = options.interrupt_before, options.interrupt_after
    before = graph.interrupt_before if before is None else before
    after = graph.interrupt_after if after is None else after
    if not (before or after or graph.has_inner_breakpoints):
        return graph
    options.interrupt_before = options.interrupt_after = ()
    options.hooks = (*options.hooks, _UnsavedBreakpoints(before, after))
    return replace(graph, subgraphs={})


def _is_at_breakpoint(run: RunState, buffer: WriteBuffer) -> bool:
    """One after a step comes before the step budget is looked at."""
    breakpoints, ran = run.find(Breakpoints), (one.task.node.name for one in buffer.outcomes)
    return breakpoints is not None and breakpoints.lie_between(ran, ())
