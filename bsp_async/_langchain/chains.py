"""Tells the config's callback handlers of the graph and its nodes, as nested chain runs."""

from __future__ import annotations

from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForChainRun,
    BaseCallbackHandler,
    BaseCallbackManager,
)

from .._engine.execute.call import Call
from .._engine.program import Node, Perform
from .._engine.run import Attempt, Hook, Outcome, Run
from .._features.streaming.modes import output, with_interrupts
from .._state.isolation import own_items
from .._state.patches import as_patch
from .._state.schema import ROOT
from .._state.views import lend_value
from .._types.control import ParentCommand, Pause, Stop
from .._types.errors import NotSupportedError
from .tokens import Tokens

_NOT_FAILURES = (Pause, Stop, ParentCommand)


def has_listener(callbacks: Any) -> bool:
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks
    for handler in handlers:
        if any(base.__name__ == "GraphCallbackHandler" for base in type(handler).__mro__):
            raise NotSupportedError(
                "bsp_async does not offer GraphCallbackHandler. Use an observer from "
                'bsp_async.tracing, or read "__interrupt__" from the result.'
            )
    return any(isinstance(h, BaseCallbackHandler) and type(h) is not Tokens for h in handlers)


class Chains(Hook):
    _graph: AsyncCallbackManagerForChainRun | None = None

    def __init__(self, given: Any) -> None:
        self._given = given

    async def open(self, run: Run) -> None:
        config = run.config
        manager = AsyncCallbackManager.configure(
            config["callbacks"],
            inheritable_tags=config.get("tags"),
            inheritable_metadata=config.get("metadata"),
        )
        # A subgraph inherits its parent's config, but the id and the name are the parent's own.
        own = config if run.parent is None else {}
        self._graph = await manager.on_chain_start(
            None, self._given, own.get("run_id"), name=own.get("run_name") or run.program.name
        )
        run.config = {**config, "callbacks": self._graph.get_child()}  # for routers

    def wrap_call(self, node: Node, perform: Perform) -> Perform:
        async def reported(attempt: Attempt) -> Outcome:
            step = attempt.step
            if step.is_input:
                return await perform(attempt)
            assert self._graph is not None
            manager = self._graph.get_child(f"graph:step:{step.number}")
            manager.add_metadata(Call(attempt).config["metadata"])
            chain = await manager.on_chain_start(None, _input_of(attempt), name=node.name)
            attempt.callbacks = chain.get_child()
            try:
                outcome = await perform(attempt)
            except BaseException as error:
                await _end(chain, {}, error)
                raise
            finally:
                attempt.callbacks = None
            await _end(chain, as_patch(step.run.program.channels, outcome.writes), None)
            return outcome

        return reported

    async def close(self, run: Run, error: BaseException | None) -> None:
        if self._graph is not None:
            await _end(self._graph, output(run), error)


def _input_of(attempt: Attempt) -> Any:
    """As a dict: building the schema's instance could fail, which is for the node to report."""
    if attempt.task.origin:
        return lend_value(attempt.task.arg)[0]
    shown = own_items(attempt.task.node.view.select(attempt.step.values))
    return shown.get(ROOT, shown)


async def _end(
    chain: AsyncCallbackManagerForChainRun, result: Any, error: BaseException | None
) -> None:
    if error is not None and not isinstance(error, _NOT_FAILURES):
        await chain.on_chain_error(error)
    elif isinstance(error, Pause) and error.interrupts:
        await chain.on_chain_end(with_interrupts(result, list(error.interrupts)))
    else:
        await chain.on_chain_end(result)
