"""What LangGraph adds to LangChain's callbacks: pauses and resumes, tool events, trace policies."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from langchain_core.callbacks.manager import ahandle_event

from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Hook, RunState, Step
from .._features.breakpoints import Breakpoints
from .._features.node_call import NodeCall
from .._features.saving import checkpoint_id_of, saving_of
from .._graph.options import Options, StreamMode, read_modes
from .._langchain.chains import handlers_in
from .._langchain.wiring import merge_callbacks
from .._types.control import Pause
from .._types.policies import Traced
from .._types.runtime import CURRENT
from ._node_config import input_of
from ._pauses import their_interrupts
from ._releases import HAS_TOOLS_MODE, GraphCallbackHandler, StreamToolCallHandler


class Lifecycle(Hook):
    """Tells each `GraphCallbackHandler` of every graph that resumes, and of a root that pauses."""

    _ran: list[str] | None = None  # the nodes of the last step, until another begins

    async def open(self, run: RunState) -> None:
        if (saving := saving_of(run)) is not None and saving.resumed:
            await _tell(run, "on_resume", "GraphResumeEvent", status="pending")

    async def before(self, step: Step) -> None:
        self._ran = None

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        self._ran = [outcome.task.node.name for outcome in buffer.routing_outcomes]

    async def close(self, run: RunState, error: BaseException | None) -> None:
        if not isinstance(error, Pause) or run.caller is not None:
            return
        status: Any = "pending"
        if self._ran is not None and (breakpoints := run.find(Breakpoints)):
            is_after = breakpoints.lie_between(self._ran, ())
            status = "interrupt_after" if is_after else "interrupt_before"
        if (saving := saving_of(run)) is not None:
            await saving.flush()  # so that a handler can read the questions from the thread
        asked = their_interrupts(error.interrupts)
        await _tell(run, "on_interrupt", "GraphInterruptEvent", status=status, interrupts=asked)


async def _tell(run: RunState, method: str, event_class: str, **details: Any) -> None:
    callbacks = run.config.get("callbacks")
    if handlers := [h for h in handlers_in(callbacks) if isinstance(h, GraphCallbackHandler)]:
        from langgraph import callbacks as theirs  # which a release with such handlers has

        event = getattr(theirs, event_class)(
            run_id=getattr(callbacks, "parent_run_id", None),
            checkpoint_id=checkpoint_id_of(run) or run.id,
            checkpoint_ns=run.ns,
            **details,
        )
        await ahandle_event([*handlers], method, None, event)


class _ToolEvents(StreamToolCallHandler):  # type: ignore[misc]
    """One serves a run and all its subgraphs. Each stream takes what it has asked for."""

    def __init__(self) -> None:
        super().__init__(_write_tool_event, subgraphs=True)


def _write_tool_event(chunk: tuple[Any, str, Any]) -> None:
    if isinstance(call := CURRENT.get(), NodeCall):
        call.write(chunk[2], "tools")


def read_their_modes(given: Any, options: Options) -> frozenset[str]:
    """Ours and "tools", for which it adds a handler to the options. Any other is ignored."""
    modes = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    own = read_modes("stream_mode", [mode for mode in modes if mode in get_args(StreamMode)])
    if "tools" not in modes or not HAS_TOOLS_MODE:
        return own
    callbacks = options.config.get("callbacks") or []
    if not any(isinstance(handler, _ToolEvents) for handler in handlers_in(callbacks)):
        options.config["callbacks"] = merge_callbacks(callbacks, [_ToolEvents()])
    return own | {"tools"}


def own_trace_policy(policy: Any) -> Traced | None:
    if policy is None:
        return None
    return Traced(
        policy.process_inputs and partial(_processed, policy.process_inputs, input_of),
        policy.process_outputs and partial(_processed, policy.process_outputs, _result_of),
    )


def _result_of(outcome: Outcome) -> Any:
    return getattr(outcome, "returned", dict(outcome.writes))  # an error handler's has only writes


def _processed(process: Callable[[Any], Any], read: Callable[[Any], Any], source: Any) -> Any:
    try:
        return process(read(source))
    except Exception:  # what it was meant to hide stays hidden
        text = "A trace policy raised, so the trace gets an empty payload."
        logging.getLogger("bsp_async").warning(text, exc_info=True)
        return {}
