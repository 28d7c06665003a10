"""What is called in place of a node's action, to have that run on an executor."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from inspect import iscoroutinefunction
from typing import Any

from ..._features.node_call import NodeCall
from ..._types.errors import ArgumentTypeError, InvalidGraphError
from ..._types.runtime import CURRENT, Action
from .caller import call_remotely
from .threads import call_on_threads


def remote_action(name: str, action: Action | None, executor: Any) -> Action:
    if action is None:
        raise InvalidGraphError(
            f"Node {name!r} is a subgraph, whose steps and checkpoints must stay with its "
            "parent's, so it cannot have an executor. Give the executor to the subgraph's nodes."
        )
    _check(name, executor)
    ancestors = [kind.__name__ for kind in type(executor).__mro__]
    shares_memory = (
        isinstance(executor, ThreadPoolExecutor) and "InterpreterPoolExecutor" not in ancestors
    )
    send = call_on_threads if shares_memory else call_remotely

    async def elsewhere(state: Any) -> Any:
        call = CURRENT.get()
        assert isinstance(call, NodeCall)
        return await send(executor, action, call, state)

    return replace(action, fn=elsewhere, is_async=True, extras=())


def _check(name: str, executor: Any) -> None:
    submit = getattr(executor, "submit", None)
    kinds = {(kind.__module__, kind.__name__) for kind in type(executor).__mro__}
    if isinstance(executor, type):
        problem = f"the class {executor.__name__}. Pass an instance: {executor.__name__}(...)."
    elif ("distributed.client", "Client") in kinds:
        problem = "a Dask client. Wrap it: DaskExecutor(client), from bsp_async.executors."
    elif not callable(submit) or iscoroutinefunction(submit):
        problem = (
            f"a {type(executor).__name__}, with no plain submit() method. Pass a ProcessExecutor "
            "or DaskExecutor from bsp_async.executors, or any concurrent.futures.Executor."
        )
    else:
        return
    raise ArgumentTypeError(f"Node {name!r}'s executor is {problem}")
